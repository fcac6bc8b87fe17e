"""Finding out the size and format of one level of an application's texture."""

import functools
from typing import NamedTuple

import numpy as np

from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.codegen.render import fixed_shader
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.gl.objects.transfers import Download
from webgl_engine.gl.platform.functions import queried
from webgl_engine.plans.barriers import Barrier
from webgl_engine.plans.plan import Command, Plan
from webgl_engine.tensors.dtypes import DType, as_dtype

_INTEGER_KINDS = {GL.INT: "int", GL.UNSIGNED_INT: "uint"}
_SAMPLERS = {
    GL.TEXTURE_2D: "2D",
    GL.TEXTURE_2D_ARRAY: "2DArray",
    GL.TEXTURE_3D: "3D",
    GL.TEXTURE_CUBE_MAP: "Cube",
}
# By the type and the bits of red. Each has the channels of any other with the same.
_FOUR_CHANNELS = {
    (GL.UNSIGNED_NORMALIZED, 10): GL.RGB10_A2,
    (GL.FLOAT, 11): GL.RGBA16F,
    (GL.FLOAT, 16): GL.RGBA16F,
    (GL.FLOAT, 32): GL.RGBA32F,
    (GL.UNSIGNED_INT, 8): GL.RGBA8UI,
    (GL.UNSIGNED_INT, 10): GL.RGBA16UI,
    (GL.UNSIGNED_INT, 16): GL.RGBA16UI,
    (GL.UNSIGNED_INT, 32): GL.RGBA32UI,
    (GL.INT, 8): GL.RGBA8I,
    (GL.INT, 16): GL.RGBA16I,
    (GL.INT, 32): GL.RGBA32I,
}


class Values(NamedTuple):
    """What a format holds. `integers` is their type, if they are such."""

    integers: DType | None
    is_grey: bool
    is_depth: bool

    @classmethod
    def of(cls, red_type: int, red_bits: int, has_green: int, has_depth: int) -> "Values":
        kind, bits = _INTEGER_KINDS.get(red_type), 1 << (red_bits - 1).bit_length()
        return cls(as_dtype(f"{kind}{bits}") if kind else None, not has_green, bool(has_depth))


class Level(NamedTuple):
    size: tuple[int, int]
    # Each is 0 unless it is an array texture, or a multisampled one.
    layers: int
    samples: int
    internal_format: int
    values: Values


class QueriedLevels:
    """The texture must be bound to the first unit."""

    def __init__(self, context: Context) -> None:
        self._gl, self._values = context.gl, dict[int, Values]()

    def describe(self, name: int, target: int, level: int) -> Level:
        image = GL.TEXTURE_CUBE_MAP_POSITIVE_X if target == GL.TEXTURE_CUBE_MAP else target
        ask = functools.partial(queried, self._gl.GetTexLevelParameteriv, image, level)
        size, format = (
            (ask(GL.TEXTURE_WIDTH), ask(GL.TEXTURE_HEIGHT)),
            ask(GL.TEXTURE_INTERNAL_FORMAT),
        )
        if not (values := self._values.get(format)):
            red = GL.TEXTURE_RED_TYPE, GL.TEXTURE_RED_SIZE
            values = Values.of(*map(ask, (*red, GL.TEXTURE_GREEN_TYPE, GL.TEXTURE_DEPTH_TYPE)))
            if 0 not in size:
                self._values[format] = values
        layers = ask(GL.TEXTURE_DEPTH) if target == GL.TEXTURE_2D_ARRAY else 0
        samples = max(ask(GL.TEXTURE_SAMPLES), 1) if target == GL.TEXTURE_2D_MULTISAMPLE else 0
        return Level(size, layers, samples, format, values)


class ProbedLevels:
    """The same for ES 3.0, where a framebuffer has to tell the format, and a shader the size."""

    def __init__(self, context: Context) -> None:
        self._context, self._gl = context, context.gl
        self._pool = Pool(context, 4)

    def describe(self, name: int, target: int, level: int) -> Level:
        gl, theirs = self._gl, self._gl.integer(GL.DRAW_FRAMEBUFFER_BINDING)
        gl.BindFramebuffer(GL.FRAMEBUFFER, self._context.framebuffer)
        try:
            format, values = self._format(name, target, level)
            width, height, depth = self._base_size(name, target, values) if format else (0, 0, 0)
        finally:
            gl.BindFramebuffer(GL.FRAMEBUFFER, theirs)
        halvings = max(level - queried(gl.GetTexParameteriv, target, GL.TEXTURE_BASE_LEVEL), 0)
        size = width and max(width >> halvings, 1), height and max(height >> halvings, 1)
        return Level(size, depth if target == GL.TEXTURE_2D_ARRAY else 0, 0, format, values)

    def _format(self, name: int, target: int, level: int) -> tuple[int, Values]:
        """The format is 0 if the level has no storage."""
        gl, point = self._gl, (GL.FRAMEBUFFER, GL.COLOR_ATTACHMENT0)
        if target in (GL.TEXTURE_2D_ARRAY, GL.TEXTURE_3D):
            gl.FramebufferTextureLayer(*point, name, level, 0)
        else:
            image = GL.TEXTURE_CUBE_MAP_POSITIVE_X if target == GL.TEXTURE_CUBE_MAP else target
            gl.FramebufferTexture2D(*point, image, name, level)
        ask = functools.partial(queried, gl.GetFramebufferAttachmentParameteriv, *point)
        kind, encoding = ask(GL.COMPONENT_TYPE), ask(GL.COLOR_ENCODING)
        red, green, _, alpha, depth = map(ask, range(GL.RED_SIZE, GL.DEPTH_SIZE + 1))
        self._context.attach(0)
        # Some drivers refuse these questions about a level without storage.
        gl.take_errors()
        format = GL.SRGB8_ALPHA8 if encoding == GL.SRGB else GL.RGBA8
        format = _FOUR_CHANNELS.get((kind, red), format) if red or alpha or depth else 0
        return format, Values.of(kind, red, green, depth)

    def _base_size(self, name: int, target: int, values: Values) -> tuple[int, int, int]:
        context, gl = self._context, self._gl
        prefix = "" if values.integers is None else values.integers.kind
        shader = fixed_shader(
            "frames/texture_size", True, ("source",), prefix=prefix, kind=_SAMPLERS[target]
        )
        draw = Command(shader, (), (0, 0, 1, 1), (), (0,), Barrier.NONE, False)
        result = self._pool.texture(TextureSpec(TexelFormat("u4"), 1, 1))
        try:
            gl.BindTexture(target, name)
            gl.BindSampler(0, context.plain_sampler)
            CommandList(context, Plan((draw,), Barrier.NONE)).run([result.name])
            width, height, depth = Download(context, self._pool, result, np.zeros(3, "u4")).result()
            return int(width), int(height), int(depth)
        finally:
            gl.BindSampler(0, 0)
            self._pool.give_back(result)
