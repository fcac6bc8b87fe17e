"""The player in Chromium. use_player.js has the checks."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from installed import ROOT
from sites import RENDERERS, Site
from support import make_model, node, normal

from benchmarks.browser import run_script
from webgl_engine.cli import main

pytestmark = pytest.mark.slow

CHECKS = re.findall(r"(?m)^  async (\w+)\(", Path(__file__).with_name("use_player.js").read_text())


def export_small_models(site):
    def export(name, nodes, feeds, weights=None):
        site.export(name, make_model(nodes, feeds, weights), feeds)

    for name, dtype in (("invert", np.float32), ("invert-halves", np.float16)):
        export(
            name, node("Sub", "one x"), {"x": normal(1, 3, 4, 6, dtype=dtype)}, {"one": dtype(1)}
        )
    export("bytes", node("Identity", "x"), {"x": np.zeros((2, 3, 3), np.uint8)})
    export("random", node("RandomUniform", "", shape=[40]), {})
    look_up = onnx.helper.make_node("Gather", ["table", "__proto__"], ["</script><img src=x>"])
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    export("look-up", look_up, {"__proto__": np.zeros(3, np.int64)}, {"table": table})


def damage_copies(path):
    (weights,) = shutil.copytree(path / "look-up", path / "truncated").glob("weights-*")
    weights.write_bytes(weights.read_bytes()[:40])
    huge = [{"bits": 32, "width": 1, "height": 10**6, "texels": 10**6}]
    for name, changes in {"newer": {"format": 2}, "huge": {"textures": huge}}.items():
        plan = shutil.copytree(path / "invert", path / name) / "plan.json"
        plan.write_text(json.dumps(json.loads(plan.read_text()) | changes))


def add_the_example_and_the_manuals_page(path):
    shutil.copytree(ROOT / "examples/web", path / "example", ignore=lambda *_: ["model"])
    upscaler = str(ROOT / "examples/upscale/upscaler.onnx")
    assert not main(["export", upscaler, "--shape=frame=1,3,36,64", f"-o{path}/example/model"])

    nodes = [node("GlobalAveragePool", "x", "p"), node("Flatten", "p", "y")]
    onnx.save(make_model(nodes, {"x": normal(1, 3, 2, 2)}), path / "classifier.onnx")
    arguments = [f"{path}/classifier.onnx", "--shape=x=1,3,224,224", f"-o{path}/manual/web"]
    assert not main(["export", *arguments])
    page = re.search(r"(?s)```html\n(.*?)```", (ROOT / "docs/web.md").read_text("utf-8"))[1]
    (path / "manual/index.html").write_text(page, "utf-8")
    shutil.copy(ROOT / "examples/cat.jpg", path / "manual")


@pytest.mark.parametrize("renderer", RENDERERS)
def test_the_player(renderer, tmp_path):
    export_small_models(Site(tmp_path))
    damage_copies(tmp_path)
    add_the_example_and_the_manuals_page(tmp_path)
    outcomes = run_script(tmp_path, "use_player.js", renderer, seconds=300)
    assert list(outcomes) == CHECKS
    failed = [f"{name}: {text}" for name, text in outcomes.items() if text != "passed"]
    assert not failed, "\n".join(failed)
