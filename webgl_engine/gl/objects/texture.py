"""OpenGL's two kinds of texture, used as flat arrays of texels."""

import ctypes
from typing import TypeAlias

import moderngl

from webgl_engine.codegen.formats import FLAT, TexelFormat, TextureSpec
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import Functions
from webgl_engine.tensors.sizes import ceil_div

_FEWEST_TEXELS = 128
_PIXEL_FORMATS = {
    "f": (GL.RED, GL.RG, GL.RGB, GL.RGBA),
    "i": (GL.RED_INTEGER, GL.RG_INTEGER, GL.RGB_INTEGER, GL.RGBA_INTEGER),
}
_PIXEL_TYPES = {
    "f1": GL.UNSIGNED_BYTE, "f2": GL.HALF_FLOAT, "f4": GL.FLOAT,
    "u1": GL.UNSIGNED_BYTE, "u2": GL.UNSIGNED_SHORT, "u4": GL.UNSIGNED_INT,
    "i1": GL.BYTE, "i2": GL.SHORT, "i4": GL.INT,
}  # fmt: skip
# For one, two and four channels.
INTERNAL_FORMATS = {
    "f1": (GL.R8, GL.RG8, GL.RGBA8),
    "f2": (GL.R16F, GL.RG16F, GL.RGBA16F),
    "f4": (GL.R32F, GL.RG32F, GL.RGBA32F),
    "u1": (GL.R8UI, GL.RG8UI, GL.RGBA8UI),
    "u2": (GL.R16UI, GL.RG16UI, GL.RGBA16UI),
    "u4": (GL.R32UI, GL.RG32UI, GL.RGBA32UI),
}


def internal_format(format: TexelFormat) -> int:
    return INTERNAL_FORMATS[format.code][format.channels // 2]


def pixel_arguments(format: TexelFormat) -> tuple[int, int]:
    """The `format` and `type` of OpenGL's transfer calls."""
    code, channels = format
    return _PIXEL_FORMATS["f" if code[0] == "f" else "i"][channels - 1], _PIXEL_TYPES[code]


def rounded_up(count: int) -> int:
    """By an eighth at most, so that similar tensors fit."""
    step = 1 << max(count.bit_length() - 4, 0)
    return ceil_div(count, step) * step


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
    def allocate(
        cls, context: Context, spec: TextureSpec, max_side: int, *, roomy: bool
    ) -> "Texture2D":
        width = min(spec.width, 1 << max(spec.texels - 1, 0).bit_length())
        height = max(ceil_div(spec.texels, width), 3)
        height = rounded_up(height) if roomy else height
        # llvmpipe compiles a shader again when a texture's sides become powers of two.
        size = width, min(height + (height.bit_count() == 1), max_side)
        handle = context.moderngl.texture(size, spec.format.channels, dtype=spec.format.code)
        try:
            handle.filter = (moderngl.NEAREST, moderngl.NEAREST)
            if context.driver.is_es and context.driver.has(driver.IMAGES):
                # There, only an immutable texture can be an image. moderngl has left it bound.
                context.gl.TexStorage2D(GL.TEXTURE_2D, 1, internal_format(spec.format), *size)
            context.gl.check(f"allocating a texture of {size[0]} x {size[1]}")
        except BaseException:
            handle.release()
            raise
        texture = cls(handle, spec.width)
        context.stats.count_storage(texture.byte_size)
        return texture

    def delete(self, context: Context) -> None:
        self.handle.release()
        context.stats.count_storage(-self.byte_size)


class BufferTexture:
    """A texture over a buffer of its own. moderngl has no class for these."""

    row_length = FLAT

    @property
    def handle(self) -> "BufferTexture":
        return self

    def __init__(self, context: Context, spec: TextureSpec, *, roomy: bool) -> None:
        gl, texels = context.gl, max(spec.texels, 1)
        self.format = spec.format
        if roomy:
            texels = min(rounded_up(max(texels, _FEWEST_TEXELS)), context.max_buffer_texels)
        self.capacity = texels
        self.byte_size = self.capacity * spec.format.texel_bytes
        self.name, self.buffer = gl.generate("Textures"), gl.generate("Buffers")
        try:
            gl.BindBuffer(GL.PIXEL_PACK_BUFFER, self.buffer)
            size = ctypes.c_ssize_t(self.byte_size)
            gl.BufferStorage(GL.PIXEL_PACK_BUFFER, size, None, GL.DYNAMIC_STORAGE_BIT)
            gl.BindBuffer(GL.PIXEL_PACK_BUFFER, 0)
            gl.ActiveTexture(GL.TEXTURE0)
            gl.BindTexture(GL.TEXTURE_BUFFER, self.name)
            gl.TexBuffer(GL.TEXTURE_BUFFER, internal_format(spec.format), self.buffer)
            gl.check(f"allocating a texture of {self.byte_size} bytes")
        except BaseException:
            self._release(gl)
            raise
        context.stats.count_storage(self.byte_size)

    def delete(self, context: Context) -> None:
        self._release(context.gl)
        context.stats.count_storage(-self.byte_size)

    def _release(self, gl: Functions) -> None:
        gl.delete("Textures", self.name)
        gl.delete("Buffers", self.buffer)


Texture: TypeAlias = Texture2D | BufferTexture
