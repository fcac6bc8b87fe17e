"""No barrier or fence is missing from the calls that sessions, frames and handlers issue."""

import moderngl
import numpy as np
import pytest
from call_order import BUFFER_UPDATE, FETCH, FRAMEBUFFER, IMAGE, TEXTURE_UPDATE, CallOrder
from frames.application import egl_application
from support import make_model, node, normal

import webgl_engine as we
from webgl_engine.gl.objects.staging import StagingBuffer
from webgl_engine.textures.verdicts import Verdict

NODES = [
    node("Conv", "x w", "a", pads=[1, 1, 1, 1]),
    node("Softmax", "a", "b", axis=1),
    node("Conv", "b w", "c", pads=[1, 1, 1, 1]),
    node("ArgMax", "c", "best", axis=1),
    node("GatherElements", "a best", "picked", axis=1),
    node("Add", "c picked"),
]


def faults(monkeypatch, ignored=0, *, mapped=True, flat=True, stage="compute"):
    order = CallOrder(monkeypatch, ignored)
    feeds = [{"x": normal(1, 4, 96, width)} for width in (96, 96, 100, 90, 96)]
    model = make_model(NODES, feeds[0], {"w": normal(4, 4, 3, 3)})
    with egl_application() as application, we.Device.attach(application, stage=stage) as device:
        device.context.maps_buffers = mapped
        if not flat:
            object.__setattr__(device.context.capabilities, "max_buffer_texels", 0)
        with we.InferenceSession(model, device=device, fallback="error") as session:
            assert len(list(session.stream(None, feeds, depth=3))) == len(feeds)
            (state,) = session.run_tensors(None, feeds[0])
            for _ in range(2):
                frame = state.to_texture()
                assert isinstance(frame, moderngl.Texture)
                (state,) = session.run_tensors(
                    None, {"x": we.Tensor.from_texture(frame, channels="RGBA", device=device)}
                )
            assert np.isfinite(state.transpose().numpy()).all()
            session.profile(feeds[0])
            session.run(None, feeds[0])
    assert order.dispatches or stage == "fragment"
    return order.faults


@pytest.mark.parametrize("stage", ["compute", "fragment"])
@pytest.mark.parametrize(("mapped", "flat"), [(True, True), (True, False), (False, True)])
def test_nothing_is_missing(monkeypatch, mapped, flat, stage):
    assert not faults(monkeypatch, mapped=mapped, flat=flat, stage=stage)


@pytest.mark.parametrize(
    ("bit", "flat", "fault"),
    [
        (FETCH, True, "a fetch after an image store"),
        (IMAGE, True, "an image store after another use"),
        (BUFFER_UPDATE, True, "a buffer transfer after an image store"),
        (FRAMEBUFFER, False, "reading pixels after an image store"),
        (TEXTURE_UPDATE, False, "writing pixels after an image store"),
    ],
)
def test_the_checker_finds_each_kind_of_barrier_missing(monkeypatch, bit, flat, fault):
    assert fault in faults(monkeypatch, bit, flat=flat)


def test_the_checker_finds_a_fence_missing(monkeypatch):
    monkeypatch.setattr(StagingBuffer, "mark_busy", lambda self: None)
    # Without the fence, a real GPU's verdict on the indices may be any bytes.
    monkeypatch.setattr(Verdict, "enforce", lambda self: None)
    assert faults(monkeypatch) == {"the host used mapped memory before its fence"}
