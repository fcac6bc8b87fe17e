"""Setting an application's OpenGL state aside while the engine works, and putting it back.

Clip control is missing on purpose: it cannot change one triangle that covers the viewport.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from webgl_engine.codegen.program import MAX_TARGETS
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import Call, Function, Functions, issue

TEXTURE_UNITS = 16
# A result, and two caches.
IMAGE_UNITS = 3

_FRAMEBUFFER_BINDINGS = {
    GL.DRAW_FRAMEBUFFER: GL.DRAW_FRAMEBUFFER_BINDING,
    GL.READ_FRAMEBUFFER: GL.READ_FRAMEBUFFER_BINDING,
}
_PIXEL_BUFFER_BINDINGS = {
    GL.PIXEL_PACK_BUFFER: GL.PIXEL_PACK_BUFFER_BINDING,
    GL.PIXEL_UNPACK_BUFFER: GL.PIXEL_UNPACK_BUFFER_BINDING,
}
_PIXEL_STORE = dict.fromkeys(GL.PIXEL_STORE_MODES, 0)
_PIXEL_STORE |= {GL.UNPACK_ALIGNMENT: 1, GL.PACK_ALIGNMENT: 1}
_PIXEL_TRANSFER = dict.fromkeys((GL.MAP_COLOR, *GL.COLOR_BIASES), 0.0)
_PIXEL_TRANSFER |= dict.fromkeys(GL.COLOR_SCALES, 1.0)


class Setting(NamedTuple):
    """One piece of state, as values laid out by the struct format `values`.

    `queries` lack their last argument, the place for their share of the values, and come after the
    calls in `select`. `write` gives the calls that set the values. `ours` is what the engine needs
    them to be, or None if it overwrites them as it goes.
    """

    queries: list[Call]
    values: str
    write: Callable[..., list[Call]]
    ours: tuple[float, ...] | None = None
    select: tuple[Call, ...] = ()


class SavedState:
    """Reads all the settings into one block of memory, and writes only those that matter.

    A renderer calls with the same state in every frame, so the calls that follow from a block's
    contents are worked out once.
    """

    def __init__(self, settings: list[Setting]) -> None:
        self._settings = settings
        self._block = ctypes.create_string_buffer(sum(struct.calcsize(s.values) for s in settings))
        self._reads: list[Call] = []
        self._changes = functools.lru_cache(maxsize=64)(self._work_out_changes)
        self._undo: list[Call] = []
        offset = 0
        for setting in settings:
            self._reads += setting.select
            for function, arguments in setting.queries:
                self._reads.append((function, (*arguments, ctypes.byref(self._block, offset))))
                offset += struct.calcsize(setting.values) // len(setting.queries)

    def replace(self) -> None:
        """Remember the present state, and set the engine's."""
        issue(self._reads)
        ours, self._undo = self._changes(self._block.raw)
        issue(ours)

    def restore(self) -> None:
        issue(self._undo)

    def _work_out_changes(self, block: bytes) -> tuple[list[Call], list[Call]]:
        ours: list[Call] = []
        undo: list[Call] = []
        offset = 0
        for setting in self._settings:
            theirs = struct.unpack_from(setting.values, block, offset)
            offset += struct.calcsize(setting.values)
            if theirs != setting.ours:
                ours += setting.write(*setting.ours) if setting.ours else []
                undo[:0] = [*setting.select, *setting.write(*theirs)]
        return ours, undo


def integer_setting(
    gl: Functions, name: int, setter: Function, *first: int, ours: int | None = None
) -> Setting:
    """The integer that glGet knows as `name`, and that `setter(*first, value)` sets."""
    return Setting(
        [(gl.GetIntegerv, (name,))],
        "i",
        lambda value: [(setter, (*first, value))],
        None if ours is None else (ours,),
    )


def switch_setting(gl: Functions, name: int, ours: tuple[int] | None = (0,)) -> Setting:
    """A capability of glEnable."""
    return Setting(
        [(gl.GetIntegerv, (name,))],
        "i",
        lambda on: [(gl.Enable if on else gl.Disable, (name,))],
        ours,
    )


def framebuffer_settings(gl: Functions, ours: int | None = None) -> Iterator[Setting]:
    for target, binding in _FRAMEBUFFER_BINDINGS.items():
        yield integer_setting(gl, binding, gl.BindFramebuffer, target, ours=ours)


def engine_settings(context: Context) -> list[Setting]:
    """All the state that the engine depends on or overwrites."""
    return [*_bindings(context), *_rasterizer(context), *_transfers(context)]


def per_sample_settings(context: Context) -> list[Setting]:
    """What matters only to a draw into a framebuffer with depth, stencil or several samples."""
    switches = [GL.DEPTH_TEST, GL.STENCIL_TEST, GL.SAMPLE_COVERAGE, GL.SAMPLE_ALPHA_TO_COVERAGE]
    switches += [GL.SAMPLE_MASK] * context.driver.has(driver.SAMPLE_MASK)
    switches += [] if context.driver.is_es else [GL.SAMPLE_ALPHA_TO_ONE]
    return [switch_setting(context.gl, name) for name in switches]


def _bindings(context: Context) -> Iterator[Setting]:
    gl = context.gl
    yield from framebuffer_settings(gl, context.framebuffer)
    yield integer_setting(
        gl, GL.VERTEX_ARRAY_BINDING, gl.BindVertexArray, ours=context.vertex_array
    )
    # A program that was deleted while in use ends when we replace it, and none takes its place.
    yield Setting(
        [(gl.GetIntegerv, (GL.CURRENT_PROGRAM,))],
        "i",
        lambda name: [(gl.UseProgram, (0,)), (gl.UseProgram, (name,))],
    )
    yield integer_setting(gl, GL.ACTIVE_TEXTURE, gl.ActiveTexture)
    for unit in reversed(range(TEXTURE_UNITS)):
        yield _texture_unit(context, unit)
        yield integer_setting(gl, GL.SAMPLER_BINDING, gl.BindSampler, unit, ours=0)
    if context.driver.has(driver.COMPUTE):
        yield from (_image_unit(gl, unit) for unit in range(IMAGE_UNITS))


def _texture_unit(context: Context, unit: int) -> Setting:
    gl, targets = context.gl, {GL.TEXTURE_2D: GL.TEXTURE_BINDING_2D}
    if context.driver.has(driver.BUFFER_TEXTURES):
        targets[GL.TEXTURE_BUFFER] = GL.TEXTURE_BINDING_BUFFER
    return Setting(
        [(gl.GetIntegerv, (binding,)) for binding in targets.values()],
        f"{len(targets)}i",
        lambda *names: [(gl.BindTexture, pair) for pair in zip(targets, names, strict=True)],
        select=((gl.ActiveTexture, (GL.TEXTURE0 + unit,)),),
    )


def _image_unit(gl: Functions, unit: int) -> Setting:
    queries: list[Call] = [(gl.GetIntegeri_v, (name, unit)) for name in GL.IMAGE_BINDINGS]
    return Setting(queries, "6i", lambda *values: [(gl.BindImageTexture, (unit, *values))])


def _rasterizer(context: Context) -> Iterator[Setting]:
    gl, has = context.gl, context.driver.has
    switches = [GL.CULL_FACE, GL.DITHER, GL.RASTERIZER_DISCARD]
    switches += [GL.FRAMEBUFFER_SRGB] * has(driver.SRGB_SWITCH)
    if not context.driver.is_es:
        # NVIDIA restarts primitives even in a draw without indices.
        switches += [GL.PRIMITIVE_RESTART, GL.POLYGON_SMOOTH, GL.COLOR_LOGIC_OP, *GL.CLIP_DISTANCES]
    elif has(driver.CLIP_DISTANCES):
        # Mesa's glGet does not know these on ES.
        yield from (
            _asked_switch(gl.IsEnabled, gl.Enable, gl.Disable, x) for x in GL.CLIP_DISTANCES
        )
    if context.is_compatibility_profile:
        switches += [GL.ALPHA_TEST, GL.POLYGON_STIPPLE]
        yield integer_setting(
            gl, GL.CLAMP_FRAGMENT_COLOR, gl.ClampColor, GL.CLAMP_FRAGMENT_COLOR, ours=GL.FIXED_ONLY
        )
    yield from (switch_setting(gl, name) for name in switches)
    if has(driver.INDEXED_BLENDING):
        for output in range(MAX_TARGETS):
            yield from output_settings(gl, output)
    else:
        yield switch_setting(gl, GL.BLEND)
        yield _colour_mask(gl.GetBooleanv, gl.ColorMask)

    def polygon_mode(front: int, back: int) -> list[Call]:
        # A core profile has one mode, and some drivers then leave the second value unwritten.
        if back == front or not context.is_compatibility_profile:
            return [(gl.PolygonMode, (GL.FRONT_AND_BACK, front))]
        return [(gl.PolygonMode, (GL.FRONT, front)), (gl.PolygonMode, (GL.BACK, back))]

    if has(driver.POLYGON_MODE):
        yield Setting([(gl.GetIntegerv, (GL.POLYGON_MODE,))], "2i", polygon_mode, (GL.FILL,) * 2)
    if has(driver.VIEWPORT_ARRAYS):
        yield _indexed_switch(gl, GL.SCISSOR_TEST, 0)
        yield Setting(
            [(gl.GetFloatv, (GL.VIEWPORT,))],
            "4f",
            lambda *box: [(gl.ViewportIndexedfv, (0, struct.pack("4f", *box)))],
        )
    else:
        yield switch_setting(gl, GL.SCISSOR_TEST)
        yield Setting([(gl.GetIntegerv, (GL.VIEWPORT,))], "4i", lambda *box: [(gl.Viewport, box)])


def _indexed_switch(gl: Functions, name: int, index: int) -> Setting:
    # NVIDIA's glGet does not report index 0 alone, so only glIsEnabledi will do.
    return _asked_switch(gl.IsEnabledi, gl.Enablei, gl.Disablei, name, index)


def _asked_switch(is_on: Function, enable: Function, disable: Function, *which: int) -> Setting:
    def query(place: Any) -> None:
        ctypes.memmove(place, struct.pack("i", is_on(*which) & 0xFF), 4)

    return Setting([(query, ())], "i", lambda on: [(enable if on else disable, which)], (0,))


def output_settings(gl: Functions, output: int) -> list[Setting]:
    """What each output of a fragment shader has of its own, where blending is indexed."""
    mask = _colour_mask(gl.GetBooleani_v, gl.ColorMaski, output)
    return [_indexed_switch(gl, GL.BLEND, output), mask]


def _colour_mask(getter: Function, setter: Function, *output: int) -> Setting:
    return Setting(
        [(getter, (GL.COLOR_WRITEMASK, *output))],
        "4B",
        lambda *mask: [(setter, (*output, *mask))],
        (1, 1, 1, 1),
    )


def _transfers(context: Context) -> Iterator[Setting]:
    gl = context.gl
    for target, binding in _PIXEL_BUFFER_BINDINGS.items():
        yield integer_setting(gl, binding, gl.BindBuffer, target, ours=0)
    for name, ours in _PIXEL_STORE.items():
        yield integer_setting(gl, name, gl.PixelStorei, name, ours=ours)
    if context.driver.is_es:
        return
    for name in (GL.UNPACK_SWAP_BYTES, GL.PACK_SWAP_BYTES):
        yield integer_setting(gl, name, gl.PixelStorei, name, ours=0)
    yield integer_setting(
        gl, GL.CLAMP_READ_COLOR, gl.ClampColor, GL.CLAMP_READ_COLOR, ours=GL.FIXED_ONLY
    )
    if context.is_compatibility_profile:
        yield from (_pixel_transfer(gl, name, ours) for name, ours in _PIXEL_TRANSFER.items())


def _pixel_transfer(gl: Functions, name: int, ours: float) -> Setting:
    return Setting(
        [(gl.GetFloatv, (name,))],
        "f",
        lambda value: [(gl.PixelTransferf, (name, ctypes.c_float(value)))],
        (ours,),
    )
