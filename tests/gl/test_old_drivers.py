"""The quirks of macOS and of old drivers, simulated."""

import ctypes

import numpy as np
import pytest
from support import make_model, node, normal

import webgl_engine as we
from webgl_engine.gl import enums as GL
from webgl_engine.gl.platform import driver, native
from webgl_engine.gl.platform.functions import Functions
from webgl_engine.runtime.placement import FallbackWarning


def profile_on(device):
    feeds = {"x": normal(64, 64)}
    model = make_model([node("MatMul", "x x", "p"), node("Softmax", "p")], feeds)
    with we.InferenceSession(model, device=device) as session:
        return session.profile(feeds).kernels


def test_where_timestamps_are_zero_elapsed_time_is_measured():
    with we.Device() as device:
        gl, blocking, stamps, spans = device.context.gl, device.context.blocking, set(), []
        stamp, begin, result = gl.QueryCounter, gl.BeginQuery, blocking.GetQueryObjectui64v
        gl.QueryCounter = lambda query, kind: (stamps.add(query), stamp(query, kind))
        gl.BeginQuery = lambda kind, query: (spans.append(kind), begin(kind, query))
        blocking.GetQueryObjectui64v = lambda query, *rest: query in stamps or result(query, *rest)
        kernels = profile_on(device)
    assert set(spans) == {GL.TIME_ELAPSED} and len(spans) >= len(kernels) > 1
    assert all(0 <= kernel.seconds < 10 for kernel in kernels)


def test_without_timers_the_hosts_clock_serves(monkeypatch):
    monkeypatch.setattr(driver, "TIMERS", driver.Feature())
    with we.Device() as device:
        device.context.gl.QueryCounter = None
        assert all(0 < kernel.seconds < 10 for kernel in profile_on(device))


def test_apple_silicon_gets_no_doubles(monkeypatch):
    string = Functions.string
    monkeypatch.setattr(
        Functions, "string", lambda gl, x: "Apple M3 Pro" if x == GL.RENDERER else string(gl, x)
    )
    feeds = {"x": np.float64([1 + 2**-40])}
    model = make_model(node("Mul", "x x"), feeds)
    with we.Device() as device, pytest.warns(FallbackWarning, match="Mul"):
        assert we.InferenceSession(model, device=device).run(None, feeds)[0] == feeds["x"] ** 2


def test_an_error_that_moderngl_leaves_behind_does_not_stop_a_device(monkeypatch):
    wrap = native.wrap_current

    def leaving_an_error(loader):
        context = wrap(loader)
        ctypes.CFUNCTYPE(None)(loader.load_opengl_function("glEnable"))(0)
        return context

    monkeypatch.setattr(native, "wrap_current", leaving_an_error)
    with we.Device() as device:
        assert device.float_readback
