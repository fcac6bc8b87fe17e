"""The calls that only a real GPU would miss: barriers, flushes and checks for errors."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, check, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import OutOfMemoryError
from webgl_engine.gl import egl
from webgl_engine.gl.commands import _FETCH_BARRIER, _IMAGE_BARRIER, _Hazards
from webgl_engine.gl.device import gpu_of

LETTERS = {"DispatchCompute": "D", "DrawArrays": "D", "MemoryBarrier": "B", "Flush": "F"}
RELEASE_BEHAVIOR = 0x82FB
INDEX = "int compute(int index) { return index; }"


@pytest.fixture
def calls(device, monkeypatch):
    """A letter for each launch, barrier and flush."""
    driver, seen = gpu_of(device).driver, []

    def noting(function, letter):
        return lambda *arguments: seen.append(letter) or function(*arguments)

    for gl in (driver.gl, driver.blocking):
        for name, letter in LETTERS.items():
            monkeypatch.setattr(gl, name, noting(getattr(gl, name), letter))
    monkeypatch.setattr(egl, "flush", noting(egl.flush, "F"))
    return seen


@pytest.mark.parametrize("device", ["compute"], indirect=True)
def test_a_barrier_follows_each_dispatch_of_a_chain(device, calls):
    nodes = [node("Neg", "x", "n"), node("Transpose", "n", "t"), node("Abs", "t", "a")]
    check(device, [*nodes, node("Softmax", "a")], {"x": normal(3, 5)})
    assert re.fullmatch("(DB){3,}", "".join(calls).replace("F", ""))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=3), st.integers(0, 5)), max_size=12))
def test_the_right_barrier_lies_between_any_two_dispatches_that_conflict(dispatches):
    hazards = _Hazards()
    barriers = [hazards.dispatch(reads, [write]) for reads, write in dispatches]
    for later, (reads, write) in enumerate(dispatches):
        for earlier, (earlier_reads, earlier_write) in enumerate(dispatches[:later]):
            between = barriers[earlier + 1 : later + 1]
            if earlier_write in reads:
                assert any(bits & _FETCH_BARRIER for bits in between)
            if write in (*earlier_reads, earlier_write):
                assert any(bits & _IMAGE_BARRIER for bits in between)


@pytest.mark.parametrize("work", [{"flops": 10**13}, {"iterations": 16_000}], ids=str)
def test_the_parts_of_a_long_launch_are_flushed_one_by_one(device, calls, monkeypatch, work):
    monkeypatch.setattr("webgl_engine.textures.steps._LAUNCH_FLOPS_PER_PROCESSOR", 0)
    with we.InferenceHandler(device) as handler:
        handler.run(we.Program(INDEX, {}, "int32", (1_000_000,), **work), [])
    assert re.fullmatch("(DF){5,}DF+", "".join(calls).replace("B", ""))


def test_work_is_flushed_by_the_engine_and_not_by_unbinding(device, calls):
    x, gpu = normal(5), gpu_of(device)
    with we.InferenceSession(make_model(node("Neg", "x"), {"x": x}), device=device) as session:
        session.run_tensors(None, {"x": x})
        assert re.search("DB?F$", "".join(calls))
    with gpu.current:
        assert gpu.driver.gl.integer(RELEASE_BEHAVIOR) == 0


def test_a_launch_that_the_driver_failed_is_an_error(device, calls, monkeypatch):
    """The outputs stay on the GPU, so no later transfer notices in the launch's place."""
    gl, x, errors = gpu_of(device).driver.gl, normal(5), [0x0505, 0x0505]
    get_error = gl.GetError
    monkeypatch.setattr(gl, "GetError", lambda: errors.pop() if calls and errors else get_error())
    calls.clear()
    with we.InferenceSession(make_model(node("Neg", "x"), {"x": x}), device=device) as session:
        with pytest.raises(OutOfMemoryError, match="running shaders"):
            session.run_tensors(None, {"x": x})
        assert_same(session.run(None, {"x": x}), [-x])
