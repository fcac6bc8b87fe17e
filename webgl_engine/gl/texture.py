"""Textures used as flat arrays.

In a two-dimensional one, texel `t` is at (t % width, t // width). A buffer texture is flat in
memory too, so neighbouring texels share cache lines, but nothing can draw to it.
"""

import ctypes
from typing import NamedTuple, TypeAlias

import moderngl

from webgl_engine.errors import LimitError
from webgl_engine.gl import api
from webgl_engine.gl.driver import Driver

# One width for nearly all textures lets any of them hold any smaller tensor, and lets shaders
# address them with a constant mask and shift.
_USUAL_WIDTH = 512
# The width that asks for a buffer texture.
FLAT = 0
_FEWEST_TEXELS = 128
_DYNAMIC_STORAGE = 0x0100
_PIXEL_FORMATS = {"f": (0x1903, 0x8227, 0x1907, 0x1908), "i": (0x8D94, 0x8228, 0x8D98, 0x8D99)}
_PIXEL_TYPES = {
    "f1": 0x1401, "f2": 0x140B, "f4": 0x1406,
    "u1": 0x1401, "u2": 0x1403, "u4": 0x1405,
    "i1": 0x1400, "i2": 0x1402, "i4": 0x1404,
}  # fmt: skip
# For one, two and four channels.
_INTERNAL_FORMATS = {
    "f2": (0x822D, 0x822F, 0x881A),
    "f4": (0x822E, 0x8230, 0x8814),
    "u1": (0x8232, 0x8238, 0x8D7C),
    "u2": (0x8234, 0x823A, 0x8D76),
    "u4": (0x8236, 0x823C, 0x8D70),
}


class TexelFormat(NamedTuple):
    """`code` is moderngl's: a kind and the bytes of a channel, as in "f4" or "u1"."""

    code: str
    channels: int = 4

    @property
    def texel_bytes(self) -> int:
        return int(self.code[-1]) * self.channels

    @property
    def pixel_arguments(self) -> tuple[int, int]:
        """The `format` and `type` of OpenGL's transfer calls."""
        formats = _PIXEL_FORMATS["f" if self.code[0] == "f" else "i"]
        return formats[self.channels - 1], _PIXEL_TYPES[self.code]

    @property
    def image_qualifier(self) -> str:
        """The format's name in a GLSL layout qualifier."""
        suffix = {"f": "f", "u": "ui", "i": "i"}[self.code[0]]
        return f"{'rgba'[: self.channels]}{8 * int(self.code[-1])}{suffix}"


class TextureSpec(NamedTuple):
    """What a tensor needs of a texture."""

    format: TexelFormat
    width: int
    texels: int

    @classmethod
    def fitting(cls, format: TexelFormat, texels: int, max_side: int) -> "TextureSpec":
        width = min(_USUAL_WIDTH, 1 << (max_side.bit_length() - 1))
        while texels > width * max_side and width < max_side:
            width = min(2 * width, max_side)
        if texels > width * max_side:
            raise LimitError(
                f"a tensor of {texels} texels does not fit the device's largest texture, "
                f"{max_side} x {max_side}"
            )
        return cls(format, width, texels)

    def size(self, max_side: int, *, roomy: bool) -> tuple[int, int]:
        """The width and height to allocate; `roomy` rounds up, so that similar tensors fit."""
        width = min(self.width, 1 << max(self.texels - 1, 0).bit_length())
        height = max(-(-self.texels // width), 3)
        if roomy:
            height = _rounded_up(height)
        # llvmpipe compiles a shader again when a texture's sides become powers of two.
        if height & (height - 1) == 0:
            height += 1
        return width, min(height, max_side)


def _rounded_up(count: int) -> int:
    """By an eighth at most."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


class Texture2D:
    """A moderngl texture and its place in the device's accounts."""

    def __init__(self, handle: moderngl.Texture, row_length: int | None = None) -> None:
        """`row_length` is the width by which shaders address it, if a short texture is narrower."""
        self.handle = handle
        self.name: int = handle.glo
        self.format = TexelFormat(handle.dtype, handle.components)
        self.width, self.height = handle.size
        self.row_length = row_length or self.width
        self.capacity = self.width * (self.height if self.width == self.row_length else 1)
        self.byte_size = self.width * self.height * self.format.texel_bytes

    @classmethod
    def allocate(cls, driver: Driver, spec: TextureSpec, size: tuple[int, int]) -> "Texture2D":
        handle = driver.context.texture(size, spec.format.channels, dtype=spec.format.code)
        try:
            handle.filter = (moderngl.NEAREST, moderngl.NEAREST)
            driver.gl.check(f"allocating a texture of {size[0]} x {size[1]}")
        except BaseException:
            handle.release()
            raise
        texture = cls(handle, spec.width)
        driver.stats.count_storage(texture.byte_size)
        return texture

    def serves(self, spec: TextureSpec) -> bool:
        format, row_length, texels = spec
        return texels <= self.capacity and format == self.format and row_length == self.row_length

    def delete(self, driver: Driver) -> None:
        self.handle.release()
        driver.stats.count_storage(-self.byte_size)


class BufferTexture:
    """A texture over a buffer of its own."""

    row_length = FLAT

    def __init__(self, driver: Driver, spec: TextureSpec, *, roomy: bool) -> None:
        gl, texels = driver.gl, max(spec.texels, 1)
        self.format = spec.format
        if roomy:
            texels = min(_rounded_up(max(texels, _FEWEST_TEXELS)), driver.max_buffer_texels)
        self.capacity = texels
        self.byte_size = self.capacity * spec.format.texel_bytes
        self.name, self.buffer = gl.generate("Textures"), gl.generate("Buffers")
        try:
            gl.BindBuffer(api.PIXEL_PACK_BUFFER, self.buffer)
            size = ctypes.c_ssize_t(self.byte_size)
            gl.BufferStorage(api.PIXEL_PACK_BUFFER, size, None, _DYNAMIC_STORAGE)
            gl.BindBuffer(api.PIXEL_PACK_BUFFER, 0)
            gl.ActiveTexture(api.TEXTURE0)
            gl.BindTexture(api.TEXTURE_BUFFER, self.name)
            internal_format = _INTERNAL_FORMATS[spec.format.code][spec.format.channels // 2]
            gl.TexBuffer(api.TEXTURE_BUFFER, internal_format, self.buffer)
            gl.check(f"allocating a texture of {self.byte_size} bytes")
        except BaseException:
            self._release(gl)
            raise
        driver.stats.count_storage(self.byte_size)

    def delete(self, driver: Driver) -> None:
        self._release(driver.gl)
        driver.stats.count_storage(-self.byte_size)

    def _release(self, gl: api.Functions) -> None:
        gl.delete("Textures", self.name)
        gl.delete("Buffers", self.buffer)


Texture: TypeAlias = Texture2D | BufferTexture
