"""The wheel holds the whole engine and works away from the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from test_docs import python_in

ROOT = Path(__file__).parents[1]
BUILD_INPUTS = ["setup.cfg", "pyproject.toml", "README.md", "LICENSE"]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, by way of the source archive, so no stale build file can help it."""
    source = tmp_path_factory.mktemp("source")
    for name in BUILD_INPUTS:
        shutil.copy(ROOT / name, source)
    for name in ("webgl_engine", "shaders"):
        shutil.copytree(ROOT / name, source / name)
    run(sys.executable, "-m", "build", cwd=source)
    return next(source.glob("dist/*.whl"))


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("webgl_engine/**/*.py")}
    expected = {".".join(folder.parts) for folder in folders} | {"webgl_engine.shaders"}
    assert set(config["options"]["packages"].split()) == expected


@pytest.mark.slow
def test_wheel_holds_every_source_file(wheel):
    expected = {
        (Path(target) / path.relative_to(ROOT / folder)).as_posix()
        for folder, target in {
            "webgl_engine": "webgl_engine",
            "shaders": "webgl_engine/shaders",
        }.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    names = set(zipfile.ZipFile(wheel).namelist())
    assert "webgl_engine/py.typed" in names
    assert any(name.endswith("LICENSE") for name in names)
    assert {name for name in names if name.startswith("webgl_engine/")} == expected


@pytest.mark.slow
def test_the_readme_runs_on_the_wheel_with_only_its_declared_dependencies(wheel, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", wheel, cwd=tmp_path)
    code = python_in(ROOT / "README.md") + "\nprint(we.__file__)"
    printed = run(programs / "python", "-c", code, cwd=tmp_path)
    assert printed.startswith("[[0.09 0.24 0.67]] <Device") and str(tmp_path) in printed
    assert "usage" in run(programs / "webgl-engine", "--help", cwd=tmp_path).lower()
