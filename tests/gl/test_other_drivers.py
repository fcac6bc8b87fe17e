"""What stands in for the drivers that cannot be tried: other Mesas, and a second GLSL compiler."""

import contextlib
import dataclasses
import itertools
import json
import re
import subprocess

import numpy as np
import onnx
import pytest
from drivers import pytest_on, python_on
from generated.comparison import report
from generated.families import generate
from onnx.backend.test.loader import load_model_tests

import webgl_engine as we
from webgl_engine.cli import self_test
from webgl_engine.codegen.render import fixed_shader, vertex_source
from webgl_engine.gl.objects import programs
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.textures.verdicts import Verdict

ES_STAGES = {"ES 3.1": "compute", "ES 3.0": "fragment"}
EVERY_MODE = "-m", "not slow or other_mode"
CORE_SET = [
    "codegen/test_accessors.py",
    "kernels/test_elementwise.py",
    "textures/test_handler.py",
    "runtime/test_recording.py",
    "api/test_tensor.py",
    "test_fault_cases.py",
    "test_generated_graphs.py",
]


def chosen_on(driver):
    return json.loads(python_on(driver, "-m", "webgl_engine", "info", "--json"))["chosen"]


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["softpipe", "3.3"])
def test_the_core_set_passes_on_opengl_3_3(driver):
    chosen = chosen_on(driver)
    assert chosen["version"].startswith("3.3") and chosen["stage"] == "fragment"
    pytest_on(driver, *EVERY_MODE, "-k", "fragment or limited", *CORE_SET)


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["Mesa 26", "zink"])
def test_the_core_set_and_the_self_test_pass_on_a_new_mesa(driver):
    chosen = chosen_on(driver)
    assert "Mesa 26" in chosen["version"] and chosen["stage"] == "compute"
    assert ("zink" in chosen["renderer"]) == (driver == "zink")
    python_on(driver, "-m", "webgl_engine", "info", "--test")
    pytest_on(driver, *EVERY_MODE, "-k", "not limited", *CORE_SET, "frames/test_textures.py")


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "stage"), ES_STAGES.items())
def test_kernels_and_frames_pass_on_the_least_es(driver, stage):
    chosen = chosen_on(driver)
    assert driver in chosen["version"] and chosen["stage"] == stage
    assert not (chosen["float_targets"] or chosen["max_buffer_texels"] or chosen["doubles"])
    tests = ["kernels", "codegen/test_accessors.py", "gl/test_es.py", "cli/test_self_test.py"]
    pytest_on(driver, "-p", "least_device", "-m", "", *tests)


@pytest.mark.slow
@pytest.mark.parametrize("driver", ES_STAGES)
def test_real_models_pass_on_the_least_es(driver):
    tests = ["test_resnets.py::test_matches_onnxruntime", "test_real_models.py::test_minilm"]
    pytest_on(driver, "-p", "least_device", "-m", "", "-k", "not resnet50", *tests)


@pytest.mark.slow
@pytest.mark.parametrize("driver", ES_STAGES)
def test_onnxs_node_tests_pass_on_the_least_es(driver):
    """All that pass on the desktop do. Only a need for doubles may send one to the fallback."""
    changes = json.loads(python_on(driver, "-m", "compat.changed_outcomes"))
    assert changes
    assert {name: x for name, x in changes.items() if x != ["cpu", "needs doubles"]} == {}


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


@pytest.mark.parametrize("es", [False, True])
def test_glslang_accepts_the_fixed_shaders_and_refuses_loose_glsl(es, tmp_path):
    shader = fixed_shader("stage/encode_floats", es, ("source",))
    assert not glslang_errors([vertex_source(shader)], "vertex", tmp_path)
    assert not glslang_errors([shader.source], "fragment", tmp_path)
    loose = shader.source.replace("uint bits = floatBitsToUint", "uint bits = floatBitsToInt")
    assert len(glslang_errors([shader.source, loose, shader.source], "fragment", tmp_path)) == 1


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
        es = {
            "is_software": False,
            "es": True,
            "doubles": False,
            "float_targets": stage == "compute",
        }
        classes = [{"is_software": True}, {"is_software": False}, es]
        for changes, case in itertools.product(classes, cases):
            gpu.capabilities = dataclasses.replace(gpu.capabilities, **changes)
            names = [value.name for value in case.model.graph.input]
            feeds = dict(zip(names, map(as_feed, case.data_sets[0][0]), strict=False))
            with contextlib.suppress(we.EngineError):
                we.InferenceSession(case.model, device=device, fallback="error").run(None, feeds)
    version = "#version 310 es" if stage == "compute" else "#version 300 es"
    assert len(sources) / 2 > sum(source.startswith(version) for source in sources) > 500
    assert not glslang_errors(sources, stage, tmp_path)


@pytest.mark.slow
def test_glslang_accepts_the_self_tests_kernels_as_es(stage, sources, tmp_path, monkeypatch):
    """With the work groups of a GPU, which few of ONNX's tests are large enough to call for."""
    with we.Device(stage=stage) as device:
        gpu, changes = device.context, {"is_software": False, "es": True, "doubles": False}
        monkeypatch.setattr(gpu.programs, "_compile", lambda shader: None)
        monkeypatch.setattr(CommandList, "run", lambda *arguments: None)
        monkeypatch.setattr(Verdict, "enforce", lambda verdict: None)
        monkeypatch.setattr(self_test, "_error", lambda *arrays: 0)
        gpu.capabilities = dataclasses.replace(gpu.capabilities, **changes)
        sources.clear()
        assert not self_test.run(device)["failures"]
    assert all(" es\n" in source[:20] for source in sources)
    assert not glslang_errors(sources, stage, tmp_path)
