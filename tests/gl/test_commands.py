"""The calls that only a real GPU would miss: barriers, flushes and checks for errors."""

import re

import pytest
from support import assert_same, check, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import OutOfMemoryError
from webgl_engine.gl.platform import egl

LETTERS = {"DispatchCompute": "D", "DrawArrays": "D", "MemoryBarrier": "B", "Flush": "F"}
RELEASE_BEHAVIOR = 0x82FB
INDEX = "int compute(int index) { return index; }"


@pytest.fixture
def calls(device, monkeypatch):
    """A letter for each launch, barrier and flush."""
    driver, seen = device.context, []

    def noting(function, letter):
        return lambda *arguments: seen.append(letter) or function(*arguments)

    for gl in (driver.gl, driver.blocking):
        for name, letter in LETTERS.items():
            monkeypatch.setattr(gl, name, noting(getattr(gl, name), letter))
    monkeypatch.setattr(egl, "flush", noting(egl.flush, "F"))
    return seen


@pytest.mark.parametrize("device", ["compute"], indirect=True)
@pytest.mark.usefixtures("no_inlining")
def test_a_barrier_lies_before_and_after_each_dispatch_of_a_chain(device, calls):
    nodes = [node("Neg", "x", "n"), node("Transpose", "n", "t"), node("Abs", "t", "a")]
    check(device, [*nodes, node("Softmax", "a")], {"x": normal(3, 5)})
    assert re.fullmatch("B(DB){3,}", "".join(calls).replace("F", ""))


@pytest.mark.parametrize("work", [{"flops": 10**13}, {"iterations": 16_000}], ids=str)
def test_the_parts_of_a_long_launch_are_flushed_one_by_one(device, calls, monkeypatch, work):
    monkeypatch.setattr("webgl_engine.plans.steps._LAUNCH_FLOPS_PER_PROCESSOR", 0)
    with we.InferenceHandler(device) as handler:
        handler.run(we.Program(INDEX, {}, "int32", (1_000_000,), **work), [])
    assert re.fullmatch("(DF){5,}DF+", "".join(calls).replace("B", ""))


def test_work_is_flushed_by_the_engine_and_not_by_unbinding(device, calls):
    x, gpu = normal(5), device.context
    with we.InferenceSession(make_model(node("Neg", "x"), {"x": x}), device=device) as session:
        session.run_tensors(None, {"x": x})
        assert re.search("DB?F$", "".join(calls))
    with gpu:
        assert gpu.gl.integer(RELEASE_BEHAVIOR) == 0


def test_a_launch_that_the_driver_failed_is_an_error(device, calls, monkeypatch):
    """The outputs stay on the GPU, so no later transfer notices in the launch's place."""
    gl, x, errors = device.context.gl, normal(5), [0x0505, 0x0505]
    get_error = gl.GetError
    monkeypatch.setattr(gl, "GetError", lambda: errors.pop() if calls and errors else get_error())
    calls.clear()
    with we.InferenceSession(make_model(node("Neg", "x"), {"x": x}), device=device) as session:
        with pytest.raises(OutOfMemoryError, match="running shaders"):
            session.run_tensors(None, {"x": x})
        assert_same(session.run(None, {"x": x}), [-x])
