"""The engine in an application's context: neither disturbs the other."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import moderngl
import numpy as np
import pytest
from application import (
    MODES,
    NETWORK,
    as_batch,
    egl_application,
    expected_from,
    gl,
    infer,
    new_context,
    pixels_of,
    random_pixels,
    run_script,
    texture_of,
)
from gl_state import FRAGMENT, VERTEX, check_both_directions, disturbances, snapshot

import webgl_engine as we
from webgl_engine.errors import ClosedError, DeviceError, InvalidArgumentError
from webgl_engine.gl.platform.binding import current_binding, switch

DISTURBANCES = disturbances(is_old=False)
PIXELS = random_pixels(5, 7)
KINDS = ("Texture", "Program", "Buffer", "Framebuffer", "Sampler", "Query", "VertexArray")


@pytest.fixture
def ctx():
    with egl_application() as context:
        yield context


def assert_infers(session, frame):
    np.testing.assert_allclose(infer(session, frame).numpy(), expected_from(PIXELS), atol=1e-5)


@pytest.mark.parametrize("raw", [False, True], ids=["moderngl", "raw"])
@pytest.mark.parametrize("mode", MODES)
def test_all_state_at_once(ctx, mode, raw):
    given = None if raw else ctx
    check_both_directions(
        ctx, lambda: we.Device.attach(given, **MODES[mode]), DISTURBANCES.values()
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", DISTURBANCES)
def test_each_item_of_state(ctx, mode, name):
    check_both_directions(ctx, lambda: we.Device.attach(ctx, **MODES[mode]), [DISTURBANCES[name]])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fragment", "compute"])
def test_a_glx_window(mode):
    run_script("gl_state.py", mode, window=True)


def test_state_that_changes_between_frames(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx, stage="fragment") as device:
        session = we.InferenceSession(NETWORK, device=device)
        for disturb in DISTURBANCES.values():
            disturb(ctx)
            before = snapshot(ctx)
            assert_infers(session, frame)
            assert snapshot(ctx) == before


def test_an_engine_owned_device_beside_the_application(ctx):
    frame = texture_of(ctx, PIXELS)
    for name, disturb in DISTURBANCES.items():
        if "pack" not in name:  # The test reads the frame back.
            disturb(ctx)
    before, binding = snapshot(ctx), current_binding()
    with we.Device() as device:
        session = we.InferenceSession(NETWORK, device=device)
        (result,) = session.run(None, {"x": as_batch(PIXELS)[:, :3]})
        for texture in (frame, frame.glo):
            with pytest.raises(InvalidArgumentError, match=r"Device\.attach"):
                we.Tensor.from_texture(texture, device=device)
        with pytest.raises(InvalidArgumentError, match=r"Device\.attach"):
            we.Tensor(result).to_texture(device=device)
    np.testing.assert_allclose(result, expected_from(PIXELS), atol=1e-5)
    assert (snapshot(ctx), current_binding(), moderngl.get_context()) == (before, binding, ctx)
    gl.ClampColor(0x891C, 0)
    np.testing.assert_array_equal(pixels_of(frame), PIXELS)


@pytest.mark.parametrize("gc_mode", [None, "auto", "context_gc"])
@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_the_engine_frees_all_its_objects_and_no_others(ctx, gc_mode, ending):
    ctx.gc_mode = gc_mode
    frame = texture_of(ctx, PIXELS)
    framebuffer = ctx.framebuffer(frame)
    window = ctx.simple_framebuffer((2, 2))
    before = {kind: gl.live(kind) for kind in KINDS}
    device = we.Device.attach(ctx)
    session = we.InferenceSession(NETWORK, device=device)
    result = infer(session, frame)
    we.Tensor.from_framebuffer(window, device=device)
    assert len(gl.live("Texture")) > len(before["Texture"])
    if ending == "closed":
        device.close()
    del device, session, result
    gc.collect()
    gc.collect()
    assert {kind: gl.live(kind) for kind in KINDS} == before
    assert not ctx.objects
    assert framebuffer.read(components=4) == PIXELS.tobytes()


def test_pending_errors_neither_fail_a_run_nor_get_lost(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx) as device:
        session = we.InferenceSession(NETWORK, device=device)
        for mistake, error in [
            (lambda: gl.Enable(1), "GL_INVALID_ENUM"),
            (lambda: gl.Viewport(0, 0, -1, 0), "GL_INVALID_VALUE"),
            (lambda: gl.EndTransformFeedback(), "GL_INVALID_OPERATION"),
        ]:
            mistake()
            assert_infers(session, frame)
            assert (ctx.error, ctx.error) == (error, "GL_NO_ERROR")


def test_a_program_released_while_in_use_causes_no_error(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx) as device:
        program = ctx.program(VERTEX, FRAGMENT)
        gl.UseProgram(program.glo)
        program.release()
        we.Tensor.from_texture(frame, device=device)
        assert (ctx.error, gl.get(0x8B8D)[0]) == ("GL_NO_ERROR", 0)


def test_the_applications_image_writes_are_waited_for(ctx):
    """Only a real GPU can fail this: llvmpipe finishes each dispatch before the next."""
    frame = ctx.texture((256, 256), 1, dtype="f4")
    fill = ctx.compute_shader("""#version 430
        layout(local_size_x = 16, local_size_y = 16) in;
        layout(binding = 0, r32f) writeonly uniform image2D frame;
        uniform float value;
        void main() { imageStore(frame, ivec2(gl_GlobalInvocationID.xy), vec4(value)); }""")
    frame.bind_to_image(0)
    with we.Device.attach(ctx) as device:
        for value in range(10):
            fill["value"] = value
            fill.run(16, 16)
            assert (we.Tensor.from_texture(frame, device=device).numpy() == value).all()


def test_modes_that_would_swallow_commands_are_refused(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx) as device:
        session = we.InferenceSession(NETWORK, device=device)
        query = ctx.query(samples=True)
        with query:
            pass
        with query.crender, pytest.raises(DeviceError, match="conditional rendering"):
            infer(session, frame)
        gl.UseProgram(ctx.program(VERTEX, varyings=["v"]).glo)
        gl.BindBufferBase(0x8C8E, 0, ctx.buffer(reserve=64).glo)
        gl.BeginTransformFeedback(0)
        with pytest.raises(DeviceError, match="transform feedback"):
            infer(session, frame)
        gl.EndTransformFeedback()
        assert ctx.error == "GL_NO_ERROR"
        assert_infers(session, frame)


def test_the_context_given_need_not_be_the_current_one(ctx):
    frame = texture_of(ctx, PIXELS)
    with egl_application() as other:
        decoy, binding = texture_of(other, PIXELS // 2), current_binding()
        assert decoy.glo == frame.glo
        with we.Device.attach(ctx) as device:
            assert_infers(we.InferenceSession(NETWORK, device=device), frame)
            with pytest.raises(InvalidArgumentError, match="another context"):
                we.Tensor.from_texture(decoy, device=device)
        assert current_binding() == binding
        np.testing.assert_array_equal(pixels_of(decoy), PIXELS // 2)


def test_another_thread_gets_an_error_while_the_context_is_current_here(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx) as device, ThreadPoolExecutor(1) as thread:
        session = we.InferenceSession(NETWORK, device=device)
        with pytest.raises(DeviceError, match="another thread"):
            thread.submit(infer, session, frame).result()
        assert_infers(session, frame)


@pytest.mark.slow
@pytest.mark.parametrize("host", ["moderngl", "egl", "egl_terminated", "panda3d_headless"])
def test_any_order_of_ending_is_silent(host):
    assert run_script("endings.py", host) == ""


@pytest.mark.slow
@pytest.mark.parametrize("host", ["glfw", "panda3d"])
def test_any_order_of_ending_is_silent_in_a_window(host):
    assert run_script("endings.py", host, window=True) == ""


def test_closing_while_the_context_is_out_of_reach_frees_at_its_next_use(ctx):
    with we.Device.attach(ctx) as device, ThreadPoolExecutor(1) as thread:
        session = we.InferenceSession(NETWORK, device=device)
        session.run(None, {"x": as_batch(PIXELS)[:, :3]})
        thread.submit(session.close).result()
        assert device.stats().texture_bytes == 0


def test_use_after_the_application_released_its_context():
    with egl_application() as ctx:
        frame, device = texture_of(ctx, PIXELS), we.Device.attach(ctx)
        session = we.InferenceSession(NETWORK, device=device)
    with pytest.raises(ClosedError):
        infer(session, frame)
    session.close()
    device.close()
    with pytest.raises(InvalidArgumentError, match="released"):
        we.Device.attach(ctx)


def test_an_own_device_outlives_a_context_that_was_destroyed_while_current(ctx):
    binding = current_binding()
    new_context().release()
    device = we.Device()
    for call in (device.finish, device.close):
        new_context().release()
        call()
        assert current_binding() is None
    switch(None, binding)


def test_a_context_that_took_over_the_handle_is_left_alone(ctx):
    """Deleting the engine's objects stands in for a new context at the old one's address."""
    device = we.Device.attach()
    tensor = we.Tensor([1.0]).to(device)
    (sampler,), textures = gl.live("Sampler"), gl.live("Texture")
    gl.DeleteSamplers(1, ctypes.byref(ctypes.c_uint(sampler)))
    with pytest.raises(DeviceError, match="destroyed"):
        tensor.numpy()
    device.close()
    assert gl.live("Texture") == textures


def test_attaching_to_nothing():
    previous = current_binding()
    switch(previous, None)
    with pytest.raises(DeviceError, match="make it current"):
        we.Device.attach()
    switch(None, previous)
    with pytest.raises(InvalidArgumentError, match=r"moderngl\.Context"):
        we.Device.attach("window")


def test_closing_right_after_a_session_and_a_texture_were_dropped(ctx):
    frame = texture_of(ctx, PIXELS)
    with we.Device.attach(ctx) as device:
        session = we.InferenceSession(NETWORK, device=device)
        infer(session, frame).to_texture()
        del session
        gc.collect()
    assert gl.live("Texture") == [frame.glo]
