"""What stands in for the drivers that cannot be tried: OpenGL 3.3, and a second GLSL compiler."""

import contextlib
import dataclasses
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated.comparison import report
from generated.families import generate
from onnx.backend.test.loader import load_model_tests

import webgl_engine as we
from webgl_engine.codegen.linker import read_shader
from webgl_engine.gl.objects import programs
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.textures.verdicts import Verdict

DRIVERS = {
    "softpipe": {"GALLIUM_DRIVER": "softpipe"},
    "llvmpipe": {
        "GALLIUM_DRIVER": "llvmpipe",
        "MESA_GL_VERSION_OVERRIDE": "3.3",
        "MESA_GLSL_VERSION_OVERRIDE": "330",
        "MESA_EXTENSION_OVERRIDE": "-GL_ARB_compute_shader",
    },
}
CORE_SET = [
    "codegen/test_accessors.py",
    "kernels/test_elementwise.py",
    "textures/test_handler.py",
    "runtime/test_recording.py",
    "api/test_tensor.py",
    "test_fault_cases.py",
    "test_generated_graphs.py",
]
MESA_VENDOR_FILE = "/usr/share/glvnd/egl_vendor.d/50_mesa.json"


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
def test_the_core_set_passes_on_opengl_3_3(driver, tmp_path):
    environment = {
        **os.environ,
        **DRIVERS[driver],
        "LIBGL_ALWAYS_SOFTWARE": "1",
        "__EGL_VENDOR_LIBRARY_FILENAMES": MESA_VENDOR_FILE,
        "MESA_SHADER_CACHE_DIR": str(tmp_path),
    }

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=Path(__file__).parents[1],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        return done.stdout

    device = python("-c", "import webgl_engine; print(webgl_engine.Device())")
    assert driver in device and "fragment stage" in device
    python("-m", "pytest", "-q", "--tb=short", "-k", "fragment or limited", *CORE_SET)


@pytest.fixture(params=["compute", "fragment"])
def stage(request):
    return request.param


def glslang_errors(sources, stage, folder):
    assert sources
    suffix = {"compute": "comp", "fragment": "frag", "vertex": "vert"}[stage]
    paths = [folder / f"{number}.{suffix}" for number in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    done = subprocess.run(["glslangValidator", *paths], capture_output=True, text=True)
    return re.findall(r".*\n(?:ERROR.*\n)+", done.stdout) or done.returncode


def test_glslang_accepts_the_fixed_shaders_and_refuses_loose_glsl(tmp_path):
    assert not glslang_errors([read_shader("stage/vertex")], "vertex", tmp_path)
    assert not glslang_errors([read_shader("stage/encode_floats")], "fragment", tmp_path)
    loose = "#version 330 core\nout uint result;\nvoid main() { result = 1; }"
    sound = read_shader("stage/encode_floats")
    assert len(glslang_errors([sound, loose, sound], "fragment", tmp_path)) == 1


@pytest.fixture
def sources(stage, monkeypatch):
    """The source of every program that is made for the stage, as the keys of a dict."""
    seen, get = {}, programs.ProgramCache.get

    def noting(cache, shader):
        if shader.is_compute == (stage == "compute"):
            seen[shader.source] = None
        return get(cache, shader)

    monkeypatch.setattr(programs.ProgramCache, "get", noting)
    return seen


@pytest.mark.parametrize("count", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_glslang_accepts_the_shaders_of_generated_graphs(stage, sources, count, tmp_path):
    with we.Device(stage=stage) as device:
        sources.clear()
        assert not any(report(device, generate(seed)) for seed in range(count))
    assert not glslang_errors(sources, stage, tmp_path)


def as_feed(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_glslang_accepts_the_shaders_of_every_operator(stage, sources, tmp_path, monkeypatch):
    """Kernels differ by the class of device. Only their text matters, so the driver sees none."""
    cases = [
        case
        for case in load_model_tests(kind="node")
        if "expanded" not in case.name and "Loop" not in {n.op_type for n in case.model.graph.node}
    ]
    with we.Device(stage=stage) as device:
        gpu = device.context
        monkeypatch.setattr(gpu.programs, "_compile", lambda shader: None)
        monkeypatch.setattr(CommandList, "run", lambda *arguments: None)
        monkeypatch.setattr(Verdict, "enforce", lambda verdict: None)
        for is_software, case in itertools.product([True, False], cases):
            gpu.capabilities = dataclasses.replace(gpu.capabilities, is_software=is_software)
            names = [value.name for value in case.model.graph.input]
            feeds = dict(zip(names, map(as_feed, case.data_sets[0][0]), strict=False))
            with contextlib.suppress(we.EngineError):
                we.InferenceSession(case.model, device=device, fallback="error").run(None, feeds)
    assert len(sources) > 500
    assert not glslang_errors(sources, stage, tmp_path)
