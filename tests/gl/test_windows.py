"""The engine on Windows' Python, under Wine, which passes WGL on to llvmpipe."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import onnx
import pytest
from installed import ROOT, conda_environment, requirements, run
from support import make_model, node, normal, run_onnxruntime

pytestmark = pytest.mark.slow

FEEDS = {"x": normal(1, 3, 9, 7)}
MODEL = make_model(
    [node("Conv", "x w", "c", pads=[1] * 4), node("Relu", "c", "r"), node("Softmax", "r")],
    FEEDS,
    {"w": normal(8, 3, 3, 3)},
)


def add_wheels(folder):
    wheels = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary=:all:"]
    # pip follows the markers of the system that it runs on, so it misses what tqdm needs there.
    names = [*requirements(), "colorama"]
    target = folder / "Lib" / "site-packages"
    run(sys.executable, "-m", "pip", "install", "--no-compile", *wheels, "--target", target, *names)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its name, and those of its files, have spaces and other scripts."""
    path = tmp_path_factory.mktemp("windows") / "My Files ünï 文件"
    shutil.copytree(ROOT / "webgl_engine", path / "webgl_engine")
    shutil.copytree(ROOT / "shaders", path / "webgl_engine" / "shaders")
    (path / "webgl_engine-0.dist-info").mkdir()
    (path / "webgl_engine-0.dist-info" / "METADATA").write_text("Name: webgl-engine\nVersion: 0\n")
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    options = {"save_as_external_data": True, "location": "веса 1.bin", "size_threshold": 0}
    onnx.save(model, path / "модель 模型.onnx", **options)
    np.save(path / "вход 1.npy", FEEDS["x"])
    np.save(path / "expected.npy", run_onnxruntime(MODEL, FEEDS)[0])
    return path


@pytest.fixture(scope="module")
def python(folder):
    """Runs Windows' Python in the folder, and gives what it prints."""
    home = conda_environment("python=3.11", platform="win-64", then=add_wheels)
    prefix = folder.with_name("wine")
    environment = os.environ | {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # No offers to download .NET or to debug, and the C library that numpy needs.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
        "WINEPATH": str(home / "Library" / "bin"),
        "PYTHONPATH": ".",
        "PYTHONIOENCODING": "utf-8",
        "LC_ALL": "C.UTF-8",
        "__GLX_VENDOR_LIBRARY_NAME": "mesa",
    }
    screen = subprocess.Popen(["Xvfb", "-displayfd", "1", "-noreset"], stdout=subprocess.PIPE)
    environment["DISPLAY"] = f":{screen.stdout.readline().decode().strip()}"

    # Wine's services start here, or they would hold the first program's pipes open.
    prefix.mkdir()
    for command in (["wineserver", "--persistent"], ["wine", "wineboot"]):
        subprocess.run(command, env=environment, stdout=DEVNULL, stderr=DEVNULL, check=True)

    def call(*arguments):
        options = {"cwd": folder, "env": environment, "input": "", "timeout": 300}
        return run("wine", home / "python.exe", *arguments, **options).stdout

    yield call
    subprocess.run(["wineserver", "-k"], env=environment)
    screen.terminate()
    screen.communicate()


def script(folder, text):
    name = "скрипт 1.py"
    (folder / name).write_text(text, "utf-8")
    return name


def test_on_windows(python, folder):
    """One test, since Wine takes longer to start than the checks to run."""
    printed = python(script(folder, Path(__file__).with_name("on_windows.py").read_text("utf-8")))
    assert "win32 passed" in printed

    arguments = ["модель 模型.onnx", "x=вход 1.npy", "-o", "выход 输出.npz"]
    python("-m", "webgl_engine", "run", *arguments)
    expected = np.load(folder / "expected.npy")
    np.testing.assert_allclose(np.load(folder / "выход 输出.npz")["y"], expected, atol=1e-5)

    program = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
numpy.save("by exec.npy", session.run(None, {"x": numpy.load("вход 1.npy")})[0])
print(type(session).__module__, sys.argv[1])
"""
    printed = python("-m", "webgl_engine", "exec", script(folder, program), "модель 模型.onnx")
    assert "webgl_engine" in printed and "модель 模型.onnx" in printed
    np.testing.assert_allclose(np.load(folder / "by exec.npy"), expected, atol=1e-5)
