"""An export beside ONNX Runtime Web, in one page of Chromium: `python -m benchmarks.web`.

It needs `chromium` and `npm`. Times are medians from a typed array to a typed array.
"""

import argparse
import gzip
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.tools.update_model_dims import update_inputs_outputs_dims

from benchmarks import browser
from benchmarks.report import cell, markdown
from examples.resnet import REPOSITORIES, load_photo, load_resnet
from webgl_engine.export import folder, planning
from webgl_engine.export.manifest import Manifest

ROOT = Path(__file__).parents[1]
SITE = ROOT / "build" / "benchmarks" / "web"
ORT = "node_modules/onnxruntime-web/dist"
# What each peer downloads beside the model.
RUNTIMES = {
    "webgl-engine": ["export/player.js", "export/plan.json"],
    "ORT WebGL": [f"{ORT}/ort.webgl.min.mjs"],
    "ORT WebGL, packed": [f"{ORT}/ort.webgl.min.mjs"],
    "ORT WASM": [f"{ORT}/ort.wasm.bundle.min.mjs", f"{ORT}/ort-wasm-simd-threaded.wasm"],
}


def prepare(name: str) -> np.ndarray:
    """Write the model for each peer, and its feed. Gives onnxruntime's result."""
    photo = load_photo(ROOT / "examples" / "cat.jpg")
    model = update_inputs_outputs_dims(
        load_resnet(name), {"image": list(photo.shape)}, {"logits": [1, 1000]}
    )
    # The WebGL back end does not fold BatchNormalization, so all get a file where that is done.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(SITE / "model.onnx")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    recorded = planning.record(onnx.load(SITE / "model.onnx"), {}, {})
    folder.write(Manifest(recorded), SITE / "export")
    (SITE / "feed").write_bytes(photo.tobytes())
    return np.asarray(session.run(None, {"image": photo})[0]).ravel()


def compare(name: str, renderer: str, runs: int) -> str:
    expected = prepare(name)
    answer = browser.run_script(SITE, "web.js", renderer, {"peers": list(RUNTIMES), "runs": runs})
    rows = [["", "ms", "Times ours", "Error", "Code, KB", "Gzipped, KB", "Weights, KB"]]
    for peer, found in answer["peers"].items():
        error = np.linalg.norm(found["values"] - expected) / np.linalg.norm(expected)
        ratio = found["ms"] / answer["peers"]["webgl-engine"]["ms"]
        code = [(SITE / path).read_bytes() for path in RUNTIMES[peer]]
        (weights,) = SITE.glob("export/weights-*" if peer == "webgl-engine" else "model.onnx")
        zipped = sum(len(gzip.compress(part)) for part in code)
        sizes = [size / 1000 for size in (sum(map(len, code)), zipped, weights.stat().st_size)]
        rows.append([peer, *map(cell, (float(found["ms"]), ratio, float(error), *sizes))])
    return markdown(f"{name} on {answer['renderer']}, ORT Web {answer['version']}", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(REPOSITORIES))
    parser.add_argument("--renderer", choices=browser.RENDERERS, default="gpu")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    SITE.mkdir(parents=True, exist_ok=True)
    install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(SITE)]
    subprocess.run([*install, "onnxruntime-web"], check=True)
    shutil.copy(Path(__file__).with_suffix(".js"), SITE)
    for name in args.models:
        print(compare(name, args.renderer, args.runs), flush=True)


if __name__ == "__main__":
    main()
