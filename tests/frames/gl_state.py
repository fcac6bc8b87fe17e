"""Every way in which an application can leave OpenGL, and a check of the engine against each.

Run as a script, this checks them in a GLX window with a compatibility profile.
"""

import ctypes
import sys

import moderngl
import numpy as np
import pytest
from application import (
    MODES,
    NETWORK,
    TEXTURE_2D,
    as_batch,
    expected_from,
    gl,
    infer,
    pixels_of,
    random_pixels,
    texture_of,
)

import webgl_engine as we

VERTEX = "#version 330\nout float v; void main() { v = 1.0; gl_Position = vec4(0, 0, 0, 1); }"
FRAGMENT = "#version 330\nout vec4 colour; void main() { colour = vec4(1); }"
UNITS = range(32)
# Buffer, array and multisample textures, with the names of their bindings.
OTHER_TARGETS = {0x8C2A: 0x8C2C, 0x8C1A: 0x8C1D, 0x9100: 0x9104}
SWITCHES = {
    "cull": 0x0B44,
    "blend": 0x0BE2,
    "discard": 0x8C89,
    "scissor": 0x0C11,
    "depth": 0x0B71,
    "stencil": 0x0B90,
    "logic op": 0x0BF2,
    "srgb": 0x8DB9,
    "dither": 0x0BD0,
    "polygon smooth": 0x0B41,
    "polygon offset": 0x8037,
    "depth clamp": 0x864F,
    "alpha to coverage": 0x809E,
    "alpha to one": 0x809F,
    "sample coverage": 0x80A0,
    "sample mask": 0x8E51,
    "seamless cube maps": 0x884F,
    "primitive restart": 0x8F9D,
    **{f"clip distance {i}": 0x3000 + i for i in range(8)},
}
OLD_SWITCHES = {"alpha test": 0x0BC0, "polygon stipple": 0x0B42}
PIXEL_STORE = {
    f"{direction} {name}": (first + offset, value)
    for direction, first in (("unpack", 0x0CF0), ("pack", 0x0D00))
    for offset, name, value in (
        (0, "swap bytes", 1),
        (2, "row length", 3),
        (3, "skip rows", 1),
        (4, "skip pixels", 1),
        (5, "alignment", 8),
    )
}
PIXEL_TRANSFER = (0x0D10, 0x0D14, 0x0D15, 0x0D18, 0x0D19, 0x0D1A, 0x0D1B, 0x0D1C, 0x0D1D)


def arm_the_switches(is_old):
    """Make each switch ruinous once it is on."""
    gl.CullFace(0x0408)
    gl.BlendFunc(0, 0)
    gl.BlendFunci(1, 1, 1)
    gl.Scissor(0, 0, 1, 1)
    gl.DepthFunc(0x0200)
    gl.StencilFunc(0x0200, 0, 0xFF)
    gl.LogicOp(0x1500)
    gl.SampleCoverage(ctypes.c_float(0), 0)
    gl.SampleMaski(0, 0)
    gl.PrimitiveRestartIndex(1)
    if is_old:
        gl.AlphaFunc(0x0200, ctypes.c_float(0))
        gl.PolygonStipple(bytes(128))


def bind_units(ctx):
    for unit in UNITS:
        ctx.texture((1, 1), 4).use(unit)
        for target in OTHER_TARGETS:
            gl.BindTexture(target, gl.new("Textures"))
    gl.BindRenderbuffer(0x8D41, gl.new("Renderbuffers"))
    ctx.texture((1, 1), 4).use(ctx.default_texture_unit)
    gl.ActiveTexture(0x84C0 + 5)


def bind_samplers(ctx):
    for unit in UNITS:
        gl.BindSampler(unit, gl.new("Samplers"))


def bind_images_and_buffers(ctx):
    for unit in range(8):
        ctx.texture((2, 2), 2, dtype="i2").bind_to_image(unit, write=False)
        ctx.buffer(reserve=64).bind_to_uniform_block(unit)
        ctx.buffer(reserve=64).bind_to_storage_buffer(unit)


def bind_framebuffers(ctx):
    ctx.simple_framebuffer((3, 2)).use()
    gl.BindFramebuffer(0x8CA8, ctx.simple_framebuffer((2, 2)).glo)


def bind_program(ctx):
    program = ctx.program(VERTEX, FRAGMENT)
    gl.BindVertexArray(gl.new("VertexArrays"))
    gl.UseProgram(program.glo)


def set_viewports(ctx):
    for index in range(3):
        gl.ViewportIndexedfv(index, np.float32([index + 0.5, 1, 2, 3]).tobytes())
    gl.Enablei(SWITCHES["scissor"], 2)


def mask_writes(ctx):
    gl.ColorMask(0, 1, 0, 0)
    gl.ColorMaski(1, 1, 0, 0, 1)
    gl.DepthMask(0)
    gl.StencilMask(0)


def disturbances(is_old):
    switches = SWITCHES | (OLD_SWITCHES if is_old else {})
    # First, because moderngl resets the scissor test and the masks when it binds a framebuffer.
    found = {"framebuffers": bind_framebuffers}
    found |= {name: lambda ctx, code=code: gl.Enable(code) for name, code in switches.items()}
    found |= {
        "blend on one buffer": lambda ctx: gl.Enablei(SWITCHES["blend"], 1),
        "polygon mode": lambda ctx: gl.PolygonMode(0x0408, 0x1B01),
        "clip control": lambda ctx: gl.ClipControl(0x8CA2, 0x935F),
        "clamped reads": lambda ctx: gl.ClampColor(0x891C, 1),
        "texture units": bind_units,
        "samplers": bind_samplers,
        "images and buffers": bind_images_and_buffers,
        "program": bind_program,
        "viewports": set_viewports,
        "masks": mask_writes,
        "pack buffer": lambda ctx: gl.BindBuffer(0x88EB, ctx.buffer(reserve=16).glo),
        "unpack buffer": lambda ctx: gl.BindBuffer(0x88EC, ctx.buffer(reserve=16).glo),
    }
    found |= {name: lambda ctx, a=pair: gl.PixelStorei(*a) for name, pair in PIXEL_STORE.items()}
    if is_old:
        found["front polygon mode"] = lambda ctx: gl.PolygonMode(0x0404, 0x1B00)
        found["clamped fragments"] = lambda ctx: gl.ClampColor(0x891B, 1)
        found["pixel transfer"] = lambda ctx: [
            gl.PixelTransferf(name, ctypes.c_float(3)) for name in PIXEL_TRANSFER
        ]
    return found


def snapshot(ctx, is_old=False):
    names = [*SWITCHES.values(), *(code for code, _ in PIXEL_STORE.values())]
    names += [0x8B8D, 0x85B5, 0x8CA6, 0x8CAA, 0x88ED, 0x88EF, 0x8894, 0x84E0, 0x8CA7]
    names += [0x0B40, 0x891C, 0x935C, 0x935D, 0x0B72, 0x0B98, 0x8F9E, 0x0C01, 0x0C02, 0x8A28]
    names += [*OLD_SWITCHES.values(), *PIXEL_TRANSFER, 0x891B] if is_old else []
    state = {name: gl.get(name) for name in names}
    indexed = [0x0BA2, 0x0C10, 0x0BE2, 0x0C23, 0x80C8, 0x80C9, 0x8A28, 0x90D3]
    indexed += [0x8F3A, 0x8F3B, 0x8F3C, 0x8F3D, 0x8F3E, 0x906E]
    state |= {(name, index): gl.get(name, index) for name in indexed for index in range(8)}
    state["scissor tests"] = [gl.IsEnabledi(0x0C11, index) & 0xFF for index in range(8)]
    for unit in (*UNITS, ctx.default_texture_unit):
        gl.ActiveTexture(0x84C0 + unit)
        state["unit", unit] = [*map(gl.get, (0x8069, 0x8919, *OTHER_TARGETS.values()))]
    gl.ActiveTexture(int(state[0x84E0][0]))
    assert gl.GetError() == 0
    return state | {"moderngl": (ctx.fbo, ctx.mglo.fbo, ctx.default_texture_unit, ctx.gc_mode)}


def check_both_directions(ctx, attach, disturbs, is_old=False):
    """Under the disturbances, the engine's results are right and the state stays as it is."""
    pixels = random_pixels(5, 7)
    frame, expected = texture_of(ctx, pixels), expected_from(pixels)
    screens = [ctx.texture((7, 5), 4, dtype="f4"), ctx.texture((7, 5), 3, dtype="f2")]
    srgb = ctx.texture((7, 5), 4, internal_format=0x8C43)
    layers = ctx.texture_array((7, 5, 1), 4, pixels.tobytes())
    colours = [ctx.renderbuffer((7, 5), samples=4), ctx.texture((7, 5), 4, samples=4)]
    scene = ctx.framebuffer(colours, ctx.depth_renderbuffer((7, 5), samples=4))
    scene.clear(1.0, 0.0, 1.0, 1.0)
    words = np.arange(-2500, 2501, dtype=np.int16)  # Several rows, so that row lengths matter.
    arm_the_switches(is_old)
    for disturb in disturbs:
        disturb(ctx)
    before = snapshot(ctx, is_old)

    with attach() as device, we.InferenceSession(NETWORK, device=device) as session:
        assert snapshot(ctx, is_old) == before
        result = infer(session, frame)
        textures = [*(result.to_texture(into=screen) for screen in screens), result.to_texture()]
        we.Tensor.from_texture(frame, device=device, channels=4).to_texture(into=srgb)
        layer = we.Tensor.from_texture(layers, device=device, channels=4)
        layer.to_framebuffer(scene, attachment=1)
        magenta = np.reshape([1, 0, 1, 1], (4, 1, 1))
        for which, shown in {0: magenta, 1: as_batch(pixels), "depth": 1}.items():
            x = we.Tensor.from_framebuffer(scene, device=device, attachment=which, channels=4)
            assert np.abs(x.numpy() - shown).max() < 1e-6
        (from_host,) = session.run(None, {"x": as_batch(pixels)[:, :3]})
        np.testing.assert_allclose(from_host, expected, atol=1e-5)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)
        with we.InferenceHandler(device) as handler:
            packed = handler.pack(handler.texture_data(we.Tensor(words)))
            np.testing.assert_array_equal(handler.read(packed), words)
        with pytest.raises(we.EngineError):
            session.run(None, {"x": np.zeros((1, 5, 2, 2), np.float32)})
        assert snapshot(ctx, is_old) == before
    assert snapshot(ctx, is_old) == before

    gl.BindBuffer(0x88EB, 0)
    gl.ClampColor(0x891C, 0)
    for code, _ in PIXEL_STORE.values():
        gl.PixelStorei(code, int(code in (0x0CF5, 0x0D05)))
    for name in PIXEL_TRANSFER if is_old else ():
        gl.PixelTransferf(name, ctypes.c_float(name in (0x0D14, 0x0D18, 0x0D1A, 0x0D1C)))
    for texture in textures:
        tolerance = 1e-5 if texture.dtype == "f4" else 4e-3
        np.testing.assert_allclose(as_batch(pixels_of(texture))[:, :3], expected, atol=tolerance)
    np.testing.assert_array_equal(pixels_of(srgb), pixels)


class Window:
    """An X window with a current GLX context, made as GLFW or Qt would make it."""

    def __init__(self):
        x11, self._glx = ctypes.CDLL("libX11.so.6"), ctypes.CDLL("libGL.so.1")
        pointer, glx = ctypes.c_void_p, self._glx
        for function in (x11.XOpenDisplay, glx.glXChooseVisual, glx.glXCreateContext):
            function.restype = pointer
        self._display = display = pointer(x11.XOpenDisplay(None))
        rgba_double_buffered = (ctypes.c_int * 3)(4, 5, 0)
        visual = pointer(glx.glXChooseVisual(display, 0, rgba_double_buffered))
        root = ctypes.c_ulong(x11.XDefaultRootWindow(display))
        self._window = ctypes.c_ulong(x11.XCreateSimpleWindow(display, root, 0, 0, 8, 8, 0, 0, 0))
        x11.XMapWindow(display, self._window)
        self._context = pointer(glx.glXCreateContext(display, visual, None, 1))
        assert glx.glXMakeCurrent(display, self._window, self._context)

    def is_current(self):
        self._glx.glXGetCurrentContext.restype = ctypes.c_void_p
        handles = self._glx.glXGetCurrentContext(), self._glx.glXGetCurrentDrawable()
        return handles == (self._context.value, self._window.value)


def check_in_a_window(mode):
    window = Window()
    pixels = random_pixels(5, 7)
    with we.Device.attach(**MODES[mode]) as device:
        name = gl.texture(pixels)
        tensor = we.Tensor.from_texture(name, device=device, channels=4)
        np.testing.assert_allclose(tensor.numpy(), as_batch(pixels), atol=1e-6)
        tensor.to_framebuffer(0, region=(1, 2, 7, 5))
        shown = we.Tensor.from_framebuffer(0, device=device).numpy()
        assert shown.shape == (1, 3, 8, 8)
        np.testing.assert_allclose(shown[..., 1:6, 1:], as_batch(pixels)[:, :3], atol=1e-6)
        gl.Recti(-1, -1, 1, 1)  # Mesa holds these vertices back.
        assert (we.Tensor.from_framebuffer(0, device=device).numpy() == 1).all()
        gl.NewList(1, 0x1300)
        with pytest.raises(we.EngineError, match="display list"):
            tensor.numpy()
        gl.EndList()
        Window()
        with pytest.raises(we.EngineError, match="must be current"):
            tensor.numpy()
    gl.BindTexture(TEXTURE_2D, 0)

    window = Window()
    ctx = moderngl.create_context()
    ctx.screen.clear(1.0, 0.0, 1.0)
    everything = disturbances(is_old=True).values()
    check_both_directions(ctx, lambda: we.Device.attach(ctx, **MODES[mode]), everything, True)
    for attach in (we.Device.attach, we.Device):
        before = snapshot(ctx, is_old=True)
        with attach(**MODES[mode]) as device:
            (result,) = we.InferenceSession(NETWORK, device=device).run(
                None, {"x": as_batch(pixels)[:, :3]}
            )
        np.testing.assert_allclose(result, expected_from(pixels), atol=1e-5)
        assert window.is_current()
        assert snapshot(ctx, is_old=True) == before
    assert ctx.screen.read((0, 0, 1, 1)) == bytes([255, 0, 255])


if __name__ == "__main__":
    check_in_a_window(sys.argv[1])
