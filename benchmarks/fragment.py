"""The fragment stage's Conv and MatMul over four render targets, against the plain form.

python -m benchmarks.fragment [--cache FOLDER]
"""

import argparse
import statistics
import time
from pathlib import Path
from unittest import mock

import platformdirs

import webgl_engine as we
from benchmarks.workloads import MODELS, Case, prepare
from webgl_engine.kernels import tilings


def milliseconds(device: we.Device, case: Case) -> float:
    feeds, times = case.feeds(), list[float]()
    with we.InferenceSession(case.file(".onnx"), device=device) as session:
        case.check(session.run(None, feeds)[0], 1e-4)
        while len(times) < 3 or sum(times) < 1.5:
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[len(times) // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = platformdirs.user_cache_path("webgl-engine") / "benchmarks"
    parser.add_argument("--cache", type=Path, default=default, help="folder for exported models")
    cache = parser.parse_args().cache
    with we.Device(stage="fragment") as device:
        print(device.renderer)
        for model in ("resnet50", "minilm"):
            case = Case(cache, model, 1)
            prepare([case])
            blocks = milliseconds(device, case)
            with mock.patch.object(tilings, "for_fragments", lambda problem: tilings.PLAIN):
                plain = milliseconds(device, case)
            print(f"{MODELS[model]}: {blocks:.1f} ms, plain {plain:.1f} ms ({plain / blocks:.2f}x)")


if __name__ == "__main__":
    main()
