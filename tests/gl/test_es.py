"""OpenGL ES: a device of its own, and one in an application's context.

test_other_drivers.py runs this again on ES 3.1 and 3.0 without their optional extensions.
"""

import contextlib
import ctypes
import dataclasses

import numpy as np
import pytest
from frames.application import (
    NETWORK,
    TEXTURE_2D,
    as_batch,
    assert_close,
    expected_from,
    gl,
    random_pixels,
)
from support import check, make_model, node, normal, relative_error, run_onnxruntime

import webgl_engine as we
from webgl_engine.codegen.layouts import Layout
from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.platform import egl
from webgl_engine.gl.platform.binding import current_binding, switch
from webgl_engine.runtime.placement import FallbackWarning

WINDOW = 12, 10
PIXELS = random_pixels(*WINDOW[::-1])
SPECIAL = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 1e-42, 3.4e38, -1.2345678, 7])


@pytest.fixture(scope="module")
def es():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEBGL_ENGINE_API", "es")
        device = we.Device()
    with device:
        assert device.context.driver.name.startswith("OpenGL ES")
        yield device


def test_a_network_runs_at_several_sizes(es):
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Relu", "c", "r"), node("Softmax", "r")]
    runs = [{"x": normal(1, 5, side, 7)} for side in (6, 9, 30)]
    check(es, nodes, runs, {"w": normal(6, 5, 3, 3)})


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int16", "int32", "int64"])
def test_every_format_is_written_and_read_exactly(es, dtype, channels):
    with np.errstate(all="ignore"):
        values = SPECIAL.astype(dtype) if "float" in dtype else (normal(9) * 99).astype(dtype)
    with we.InferenceHandler(es) as handler:
        source = we.Tensor(values[::-1]).to(es)
        data = handler.texture_data(source, Layout("none", channels=channels))
        assert handler.read(data).tobytes() == values[::-1].tobytes()


def test_every_half_float_is_read_from_an_integer_texture(es, monkeypatch):
    without = dataclasses.replace(es.context.capabilities, float_targets=False)
    monkeypatch.setattr(es.context, "capabilities", without)
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)[None]
    program = we.Program(
        "vec4 compute(int row, int quad) { return get4_x(row, quad); }",
        {"x": we.Access(Layout.packed(1, half=True), groups=(1, 1), quads=True)},
        "float32",
        values.shape,
        layout=Layout.packed(1),
        entry="quad",
    )
    with we.InferenceHandler(es) as handler:
        found = handler.read(handler.run(program, [we.Tensor(values)]))
    np.testing.assert_array_equal(found, values)
    assert np.signbit(found[0, 1 << 15])


def test_half_precision_and_profiles(es):
    feeds = {"x": normal(9, 40)}
    model = make_model(
        [node("MatMul", "x w", "p"), node("MatMul", "p w")], feeds, {"w": normal(40, 40)}
    )
    with we.InferenceSession(model, device=es, precision="float16") as session:
        assert (
            0 < relative_error(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0]) < 2e-3
        )
        assert session.profile(feeds).seconds > 0


def test_doubles_fall_back_or_are_refused_by_name(es):
    feeds = {"x": np.float64([1 + 2**-40])}
    model = make_model(node("Mul", "x x"), feeds)
    with pytest.raises(UnsupportedError, match="Mul 'y'"):
        we.InferenceSession(model, device=es, fallback="error")
    with pytest.warns(FallbackWarning):
        assert we.InferenceSession(model, device=es).run(None, feeds)[0] == feeds["x"] ** 2


def test_an_egl_without_a_list_of_devices_has_its_default_display(monkeypatch):
    address_of = egl._address_of
    monkeypatch.setattr(egl, "_address_of", lambda n: 0 if "Devices" in n else address_of(n))
    monkeypatch.setenv("EGL_PLATFORM", "surfaceless")
    with we.Device() as device:
        check(device, node("Neg", "x"), {"x": normal(5)})


# In an application


@contextlib.contextmanager
def es_window():
    """A pbuffer stands in for the window."""
    library, handle = ctypes.CDLL("libEGL.so.1"), ctypes.c_void_p
    library.eglCreateContext.restype = library.eglCreatePbufferSurface.restype = handle
    previous, helper = current_binding(), egl.EglContext(egl.devices()[0], 300, es=True)
    display, config = helper._display, handle()
    wishes = {0x3033: 1, 0x3040: 0x40, 0x3025: 24} | dict.fromkeys(range(0x3021, 0x3025), 8)
    found = ctypes.byref(config), 1, ctypes.byref(ctypes.c_int())
    assert library.eglChooseConfig(display, egl._attributes(wishes), *found)
    size = egl._attributes({0x3057: WINDOW[0], 0x3056: WINDOW[1]})
    surface = handle(library.eglCreatePbufferSurface(display, config, size))
    api = library.eglQueryAPI()
    library.eglBindAPI(0x30A0)
    context = handle(library.eglCreateContext(display, config, None, egl._attributes({0x3098: 3})))
    assert library.eglMakeCurrent(display, surface, surface, context)
    try:
        yield
    finally:
        switch(current_binding(), previous)
        library.eglBindAPI(api)
        library.eglDestroyContext(display, context)
        library.eglDestroySurface(display, surface)
        helper.release()


@pytest.fixture
def attached():
    with es_window(), we.Device.attach() as device:
        assert device.context.driver.is_es and not gl.GetError()
        yield device
        assert not gl.GetError()


def immutable(pixels, internal_format=GL.RGBA8, layout=GL.RGBA, kind=GL.UNSIGNED_BYTE):
    name, size = gl.new("Textures"), pixels.shape[1::-1]
    gl.BindTexture(TEXTURE_2D, name)
    gl.TexStorage2D(TEXTURE_2D, 1, internal_format, *size)
    gl.TexSubImage2D(TEXTURE_2D, 0, 0, 0, *size, layout, kind, pixels.tobytes())
    return name


def framebuffer_of(*textures):
    name = gl.new("Framebuffers")
    gl.BindFramebuffer(GL.FRAMEBUFFER, name)
    for point, texture in enumerate(textures, GL.COLOR_ATTACHMENT0):
        gl.FramebufferTexture2D(GL.FRAMEBUFFER, point, TEXTURE_2D, texture, 0)
    return name


def pixels_in(texture=None):
    pixels = np.zeros_like(PIXELS)
    gl.BindFramebuffer(GL.FRAMEBUFFER, framebuffer_of(texture) if texture else 0)
    gl.ReadPixels(0, 0, *WINDOW, GL.RGBA, GL.UNSIGNED_BYTE, ctypes.c_void_p(pixels.ctypes.data))
    return pixels


TEXTURES = {
    "unsized": lambda pixels: gl.texture(pixels, GL.RGBA),
    "immutable": immutable,
    "sRGB": lambda pixels: immutable(pixels, GL.SRGB8_ALPHA8),
}


@pytest.mark.parametrize("kind", TEXTURES)
def test_a_texture_comes_in_and_goes_out(attached, kind):
    tensor = we.Tensor.from_texture(TEXTURES[kind](PIXELS), device=attached, channels=4)
    assert_close(tensor, as_batch(PIXELS))
    target = tensor.to_texture(into=TEXTURES[kind](0 * PIXELS))
    # A driver's own conversion to sRGB need not be exact.
    assert_close(pixels_in(target).astype(int), PIXELS, atol=kind == "sRGB")


def test_floats_integers_and_layers_come_in(attached):
    floats, ids = random_pixels(3, 5, 1, np.float32), np.arange(15, dtype="u2").reshape(3, 5, 1)
    gl.PixelStorei(GL.UNPACK_ALIGNMENT, 1)
    texture = immutable(floats, GL.R32F, GL.RED, GL.FLOAT)
    assert_close(we.Tensor.from_texture(texture, device=attached), as_batch(floats).repeat(3, 1))
    texture = immutable(ids, GL.R16UI, GL.RED_INTEGER, GL.UNSIGNED_SHORT)
    read = we.Tensor.from_texture(texture, device=attached, channels=1, dtype="uint16")
    assert read.numpy()[0, 0].tolist() == ids[::-1, :, 0].tolist()
    layers, array = np.stack([PIXELS, 255 - PIXELS]), gl.new("Textures")
    gl.BindTexture(GL.TEXTURE_2D_ARRAY, array)
    data = GL.RGBA, GL.UNSIGNED_BYTE, layers.tobytes()
    gl.TexImage3D(GL.TEXTURE_2D_ARRAY, 0, GL.RGBA8, *WINDOW, 2, 0, *data)
    read = we.Tensor.from_texture(array, device=attached, channels=4)
    assert_close(read, np.concatenate(list(map(as_batch, layers))))


def test_a_large_frame_is_averaged_in_two_passes(attached):
    pixels = random_pixels(400, 400)
    read = we.Tensor.from_texture(immutable(pixels), device=attached, size=(1, 1), antialias=True)
    assert_close(read, as_batch(pixels)[:, :3].mean((2, 3), keepdims=True), atol=5e-3)


def test_a_texture_without_storage_is_refused(attached):
    name = gl.new("Textures")
    gl.BindTexture(TEXTURE_2D, name)
    with pytest.raises(InvalidArgumentError, match="no storage"):
        we.Tensor.from_texture(name, device=attached)


@pytest.mark.parametrize("samples", [0, 4, None], ids=["renderbuffer", "multisampled", "window"])
def test_colour_and_depth_come_in(attached, samples):
    name = 0 if samples is None else framebuffer_of()
    formats = {GL.COLOR_ATTACHMENT0: GL.RGBA8, GL.DEPTH_ATTACHMENT: GL.DEPTH_COMPONENT24}
    for point, internal_format in formats.items() if name else ():
        gl.BindRenderbuffer(GL.RENDERBUFFER, buffer := gl.new("Renderbuffers"))
        gl.RenderbufferStorageMultisample(GL.RENDERBUFFER, samples, internal_format, *WINDOW)
        gl.FramebufferRenderbuffer(GL.FRAMEBUFFER, point, GL.RENDERBUFFER, buffer)
    gl.ClearColor(*map(ctypes.c_float, (0.2, 0.4, 0.6, 1)))
    gl.ClearDepthf(ctypes.c_float(0.25))
    gl.Clear(GL.COLOR_BUFFER_BIT | GL.DEPTH_BUFFER_BIT)
    colours = we.Tensor.from_framebuffer(name, device=attached)
    assert_close(colours, np.float32([0.2, 0.4, 0.6])[None, :, None, None] * np.ones(WINDOW[::-1]))
    depth = we.Tensor.from_framebuffer(name, device=attached, attachment="depth", channels=1)
    assert_close(depth, np.full((1, 1, *WINDOW[::-1]), 0.25))


def test_any_attachment_and_the_window_are_drawn_to(attached):
    tensor, textures = (
        we.Tensor(as_batch(PIXELS)).to(attached),
        [immutable(0 * PIXELS) for _ in "ab"],
    )
    name = framebuffer_of(*textures)
    tensor.to_framebuffer(name, attachment=1)
    assert gl.get(GL.DRAW_BUFFER0)[0] == GL.COLOR_ATTACHMENT0
    read = we.Tensor.from_framebuffer(name, device=attached, attachment=1, channels=4)
    assert_close(read, as_batch(PIXELS))
    assert not pixels_in(textures[0]).any()
    tensor.to_framebuffer(0)
    assert (pixels_in() == PIXELS).all()


def test_the_applications_state_neither_disturbs_nor_changes(attached):
    source, target = immutable(PIXELS), immutable(0 * PIXELS)
    switches = [GL.BLEND, GL.CULL_FACE, GL.RASTERIZER_DISCARD, GL.SCISSOR_TEST, GL.DEPTH_TEST]
    for switch_name in switches:
        gl.Enable(switch_name)
    gl.CullFace(GL.FRONT_AND_BACK)
    gl.BlendFunc(0, 0)
    gl.Scissor(0, 0, 1, 1)
    gl.ColorMask(0, 1, 0, 0)
    gl.Viewport(1, 2, 3, 4)
    for mode in GL.PIXEL_STORE_MODES:
        gl.PixelStorei(mode, 3)
    gl.BindSampler(0, gl.new("Samplers"))
    framebuffer_of(target)
    names = [*switches, *GL.PIXEL_STORE_MODES, GL.COLOR_WRITEMASK, GL.VIEWPORT, GL.SAMPLER_BINDING]
    names += [GL.TEXTURE_BINDING_2D, GL.DRAW_FRAMEBUFFER_BINDING, GL.BLEND_SRC_RGB]
    before = list(map(gl.get, names))
    with we.Device.attach() as device, we.InferenceSession(NETWORK, device=device) as session:
        (y,) = session.run_tensors(None, {"x": we.Tensor.from_texture(source, device=device)})
        assert_close(y, expected_from(PIXELS), atol=1e-5)
        y.to_texture(into=target)
    assert list(map(gl.get, names)) == before
    for mode in GL.PIXEL_STORE_MODES:
        gl.PixelStorei(mode, 0)
    assert_close(as_batch(pixels_in(target))[:, :3], expected_from(PIXELS).clip(0, 1), atol=0.003)
