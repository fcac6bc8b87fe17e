"""The engine works with the oldest version of each dependency that setup.cfg allows."""

import re
import site
import sys
import venv

import pytest
from installed import ROOT, installed, requirements, run

# Most others need onnx's newest opsets, or its reference implementation without the old faults.
TESTS = [
    "cli",
    "contrib/test_rewritten_files.py",
    "frames/test_textures.py",
    "graph/test_graph_weights.py",
    "graph/test_graph_loading.py::test_weights_that_do_not_fit",
    "released",
    "runtime/test_recording.py",
    "test_exports.py",
    "test_generated_graphs.py",
]
OLDEST = [re.sub(r">=([^,]+).*", r"==\1", each) for each in requirements("video")]


def install(folder):
    venv.create(folder, symlinks=True, with_pip=True)
    run(folder / "bin/pip", "install", "--no-compile", *OLDEST)
    run(folder / "bin/pip", "install", "--no-deps", "--editable", ROOT)
    # The tests' own tools come from this environment, after those packages.
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "tools.pth").write_text(site.getsitepackages()[0])


def test_every_dependency_has_a_lower_bound():
    assert all("==" in each for each in OLDEST)


@pytest.mark.slow
def test_the_engine_runs_on_them():
    python = installed(f"oldest-{sys.version_info.minor}", install) / "bin/python"
    assert run(python, "-c", "import onnx; print(onnx.__version__)").stdout == "1.19.0\n"
    chosen = ["-k", "not fragment and not limited", *TESTS]
    options = {"cwd": ROOT / "tests", "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
    run(python, "-m", "pytest", "-q", "--tb=short", *chosen, **options)
