"""Plans are plain data, which can be made for a device that is not there."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_model, node, normal

import webgl_engine as we
from webgl_engine.plans.barriers import Barrier, Hazards
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.runtime.engine import Engine
from webgl_engine.runtime.history import History
from webgl_engine.runtime.signatures import Numbers, RunSignature
from webgl_engine.runtime.spec import SessionSpec
from webgl_engine.runtime.values import from_host

LARGE_GPU = Capabilities(
    stage="compute",
    is_software=False,
    float_readback=True,
    doubles=True,
    max_texture_size=32_768,
    max_buffer_texels=1 << 27,
    shared_memory_bytes=49_152,
    loop_limit=None,
    processors=132,
)


def plan_for(capabilities, model, feeds):
    handler = we.InferenceHandler(capabilities, buffer_textures=True)
    runner = Engine(SessionSpec(model, "error", "float32", True, {}), handler).runner
    values = {name: from_host(array) for name, array in feeds.items()}
    return runner.record(0, Numbers(RunSignature(values)), History(), False).plan


def block_plan():
    nodes = [
        node("Conv", "x w", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("GlobalAveragePool", "r", "p"),
        node("Flatten", "p", "f"),
        node("MatMul", "f head", "logits"),
        node("Softmax", "logits"),
    ]
    feeds = {"x": np.zeros((32, 128, 28, 28), np.float32)}
    weights = {"w": normal(128, 128, 3, 3), "head": normal(128, 1000)}
    return plan_for(LARGE_GPU, make_model(nodes, feeds, weights), feeds)


@pytest.mark.parametrize(
    ("channels", "outputs", "side", "shader"),
    [
        (16, 16, 256, "product/conv"),
        (64, 64, 256, "winograd/fused"),
        (768, 256, 64, "winograd/outputs"),
        (512, 512, 7, "product/conv"),
    ],
)
def test_a_3x3_conv_takes_the_form_that_suits_its_size(channels, outputs, side, shader):
    feeds = {"x": np.zeros((1, channels, side, side), np.float32)}
    weights = {"w": np.ones((outputs, channels, 3, 3), np.float32)}
    model = make_model(node("Conv", "x w", pads=[1] * 4), feeds, weights)
    assert plan_for(LARGE_GPU, model, feeds).costs[-2].shader == shader


def test_a_plan_for_a_large_gpu_takes_its_kernels():
    plan = block_plan()
    shaders = [cost.shader for cost in plan.costs]
    assert shaders[1] == "winograd/fused"
    assert shaders[-1] == "reduction/normalize_rows"
    assert "shared vec4" in plan.commands[1].shader.source
    assert all(Barrier.FETCH in command.barrier for command in plan.commands[1:])
    assert len(plan.scratch) < len(plan.commands) - 1
    assert pickle.loads(pickle.dumps(plan)) == plan == block_plan()


def test_planning_needs_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    script = f"import sys; sys.path[:0] = {sys.path}; import test_plans as t; "
    script += "print(len(t.block_plan().commands))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"{len(block_plan().commands)}\n", done.stderr


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=3), st.integers(0, 5)), max_size=12))
def test_the_right_barrier_lies_between_any_two_dispatches_that_conflict(dispatches):
    hazards = Hazards()
    barriers = [hazards.dispatch(reads, [write]) for reads, write in dispatches]
    for later, (reads, write) in enumerate(dispatches):
        for earlier, (earlier_reads, earlier_write) in enumerate(dispatches[:later]):
            between = barriers[earlier + 1 : later + 1]
            if earlier_write in reads:
                assert any(Barrier.FETCH in barrier for barrier in between)
            if write in (*earlier_reads, earlier_write):
                assert any(Barrier.IMAGE in barrier for barrier in between)
