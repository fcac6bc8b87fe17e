"""Setting an application's OpenGL state aside while the engine works, and putting it back.

The depth and stencil tests, multisampling and clip control are missing on purpose. They cannot
change one triangle that covers a single-sampled colour attachment, so they are left as they are.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from webgl_engine.gl import api
from webgl_engine.gl.driver import Driver

TEXTURE_UNITS = 16

_CULL_FACE, _DITHER, _BLEND, _SCISSOR_TEST = 0x0B44, 0x0BD0, 0x0BE2, 0x0C11
_POLYGON_SMOOTH, _COLOR_LOGIC_OP = 0x0B41, 0x0BF2
_RASTERIZER_DISCARD, _FRAMEBUFFER_SRGB = 0x8C89, 0x8DB9
PRIMITIVE_RESTART = 0x8F9D
_CLIP_DISTANCES = range(0x3000, 0x3008)
_VIEWPORT, _COLOR_WRITEMASK, _POLYGON_MODE = 0x0BA2, 0x0C23, 0x0B40
_FRONT, _BACK, _FRONT_AND_BACK, _FILL = 0x0404, 0x0405, 0x0408, 0x1B02
_CLAMP_FRAGMENT_COLOR, _CLAMP_READ_COLOR, _FIXED_ONLY = 0x891B, 0x891C, 0x891D
_CURRENT_PROGRAM, _VERTEX_ARRAY_BINDING = 0x8B8D, 0x85B5
_ACTIVE_TEXTURE, _SAMPLER_BINDING, _TEXTURE_BINDING_BUFFER = 0x84E0, 0x8919, 0x8C2C
_FRAMEBUFFER_BINDINGS = {0x8CA9: 0x8CA6, 0x8CA8: 0x8CAA}  # Draw, read.
_PIXEL_BUFFER_BINDINGS = {api.PIXEL_PACK_BUFFER: 0x88ED, api.PIXEL_UNPACK_BUFFER: 0x88EF}
_IMAGE_BINDING = (0x8F3A, 0x8F3B, 0x8F3C, 0x8F3D, 0x8F3E, 0x906E)  # glBindImageTexture's arguments.
# Swap bytes, row length, skip rows, skip pixels and alignment: for unpacking, then for packing.
_PIXEL_STORE = dict.fromkeys((0x0CF0, 0x0CF2, 0x0CF3, 0x0CF4, 0x0D00, 0x0D02, 0x0D03, 0x0D04), 0)
_PIXEL_STORE |= {0x0CF5: 1, 0x0D05: 1}
# Only compatibility profiles have these. The last are the colour map, biases and scales.
_ALPHA_TEST, _POLYGON_STIPPLE = 0x0BC0, 0x0B42
_PIXEL_TRANSFER = dict.fromkeys((0x0D10, 0x0D15, 0x0D19, 0x0D1B, 0x0D1D), 0.0)
_PIXEL_TRANSFER |= dict.fromkeys((0x0D14, 0x0D18, 0x0D1A, 0x0D1C), 1.0)

Call = tuple[Callable[..., Any], tuple[Any, ...]]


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
        _issue(self._reads)
        ours, self._undo = self._changes(self._block.raw)
        _issue(ours)

    def restore(self) -> None:
        _issue(self._undo)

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


def _issue(calls: list[Call]) -> None:
    for function, arguments in calls:
        function(*arguments)


def integer_setting(
    gl: api.Functions, name: int, setter: Callable[..., Any], *first: int, ours: int | None = None
) -> Setting:
    """The integer that glGet knows as `name`, and that `setter(*first, value)` sets."""
    return Setting(
        [(gl.GetIntegerv, (name,))],
        "i",
        lambda value: [(setter, (*first, value))],
        None if ours is None else (ours,),
    )


def switch_setting(gl: api.Functions, name: int, ours: tuple[int] | None = (0,)) -> Setting:
    """A capability of glEnable."""
    return Setting(
        [(gl.GetIntegerv, (name,))],
        "i",
        lambda on: [(gl.Enable if on else gl.Disable, (name,))],
        ours,
    )


def framebuffer_settings(gl: api.Functions, ours: int | None = None) -> Iterator[Setting]:
    for target, binding in _FRAMEBUFFER_BINDINGS.items():
        yield integer_setting(gl, binding, gl.BindFramebuffer, target, ours=ours)


def engine_settings(driver: Driver) -> list[Setting]:
    """All the state that the engine depends on or overwrites."""
    return [*_bindings(driver), *_rasterizer(driver), *_transfers(driver)]


def _bindings(driver: Driver) -> Iterator[Setting]:
    gl = driver.gl
    yield from framebuffer_settings(gl, driver.framebuffer)
    yield integer_setting(gl, _VERTEX_ARRAY_BINDING, gl.BindVertexArray, ours=driver.vertex_array)
    # A program that was deleted while in use ends when we replace it, and none takes its place.
    yield Setting(
        [(gl.GetIntegerv, (_CURRENT_PROGRAM,))],
        "i",
        lambda name: [(gl.UseProgram, (0,)), (gl.UseProgram, (name,))],
    )
    yield integer_setting(gl, _ACTIVE_TEXTURE, gl.ActiveTexture)
    for unit in reversed(range(TEXTURE_UNITS)):
        yield _texture_unit(gl, unit)
        yield integer_setting(gl, _SAMPLER_BINDING, gl.BindSampler, unit, ours=0)
    if driver.context.version_code >= 430:
        yield _image_unit(gl, 0)


def _texture_unit(gl: api.Functions, unit: int) -> Setting:
    targets = {api.TEXTURE_2D: api.TEXTURE_BINDING_2D, api.TEXTURE_BUFFER: _TEXTURE_BINDING_BUFFER}
    return Setting(
        [(gl.GetIntegerv, (binding,)) for binding in targets.values()],
        "2i",
        lambda *names: [(gl.BindTexture, pair) for pair in zip(targets, names, strict=True)],
        select=((gl.ActiveTexture, (api.TEXTURE0 + unit,)),),
    )


def _image_unit(gl: api.Functions, unit: int) -> Setting:
    queries: list[Call] = [(gl.GetIntegeri_v, (name, unit)) for name in _IMAGE_BINDING]
    return Setting(queries, "6i", lambda *values: [(gl.BindImageTexture, (unit, *values))])


def _rasterizer(driver: Driver) -> Iterator[Setting]:
    gl = driver.gl
    switches = [_CULL_FACE, _DITHER, _POLYGON_SMOOTH, _COLOR_LOGIC_OP, *_CLIP_DISTANCES]
    # NVIDIA restarts primitives even in a draw without indices.
    switches += [_RASTERIZER_DISCARD, _FRAMEBUFFER_SRGB, PRIMITIVE_RESTART]
    if driver.is_compatibility_profile:
        switches += [_ALPHA_TEST, _POLYGON_STIPPLE]
        yield integer_setting(
            gl, _CLAMP_FRAGMENT_COLOR, gl.ClampColor, _CLAMP_FRAGMENT_COLOR, ours=_FIXED_ONLY
        )
    yield from (switch_setting(gl, name) for name in switches)
    for output in range(api.MAX_TARGETS):
        yield _indexed_switch(gl, _BLEND, output)
        yield _colour_mask(gl, output)

    def polygon_mode(front: int, back: int) -> list[Call]:
        # A core profile has one mode, and some drivers then leave the second value unwritten.
        if back == front or not driver.is_compatibility_profile:
            return [(gl.PolygonMode, (_FRONT_AND_BACK, front))]
        return [(gl.PolygonMode, (_FRONT, front)), (gl.PolygonMode, (_BACK, back))]

    yield Setting([(gl.GetIntegerv, (_POLYGON_MODE,))], "2i", polygon_mode, (_FILL, _FILL))
    if driver.has_viewport_arrays:
        yield _indexed_switch(gl, _SCISSOR_TEST, 0)
        yield Setting(
            [(gl.GetFloatv, (_VIEWPORT,))],
            "4f",
            lambda *box: [(gl.ViewportIndexedfv, (0, struct.pack("4f", *box)))],
        )
    else:
        yield switch_setting(gl, _SCISSOR_TEST)
        yield Setting([(gl.GetIntegerv, (_VIEWPORT,))], "4i", lambda *box: [(gl.Viewport, box)])


def _indexed_switch(gl: api.Functions, name: int, index: int) -> Setting:
    # NVIDIA's glGet does not report index 0 alone, so only glIsEnabledi will do.
    def query(place: Any) -> None:
        ctypes.memmove(place, struct.pack("i", gl.IsEnabledi(name, index) & 0xFF), 4)

    return Setting(
        [(query, ())], "i", lambda on: [(gl.Enablei if on else gl.Disablei, (name, index))], (0,)
    )


def _colour_mask(gl: api.Functions, output: int) -> Setting:
    return Setting(
        [(gl.GetBooleani_v, (_COLOR_WRITEMASK, output))],
        "4B",
        lambda *mask: [(gl.ColorMaski, (output, *mask))],
        (1, 1, 1, 1),
    )


def _transfers(driver: Driver) -> Iterator[Setting]:
    gl = driver.gl
    for target, binding in _PIXEL_BUFFER_BINDINGS.items():
        yield integer_setting(gl, binding, gl.BindBuffer, target, ours=0)
    for name, ours in _PIXEL_STORE.items():
        yield integer_setting(gl, name, gl.PixelStorei, name, ours=ours)
    yield integer_setting(gl, _CLAMP_READ_COLOR, gl.ClampColor, _CLAMP_READ_COLOR, ours=_FIXED_ONLY)
    if driver.is_compatibility_profile:
        yield from (_pixel_transfer(gl, name, ours) for name, ours in _PIXEL_TRANSFER.items())


def _pixel_transfer(gl: api.Functions, name: int, ours: float) -> Setting:
    return Setting(
        [(gl.GetFloatv, (name,))],
        "f",
        lambda value: [(gl.PixelTransferf, (name, ctypes.c_float(value)))],
        (ours,),
    )
