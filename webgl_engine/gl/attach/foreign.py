"""An application's textures: finding out what they are, and using them without changing them."""

import contextlib
import ctypes
import functools
import operator
import weakref
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import moderngl

from webgl_engine.codegen.formats import TexelFormat
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.application import binding_of, is_released
from webgl_engine.gl.attach.guest import GuestContext
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.texture import INTERNAL_FORMATS

TextureLike: TypeAlias = moderngl.Texture | int

_MULTISAMPLE_ADVICE = "resolve it into a plain texture first, with glBlitFramebuffer"


class ColourFormat(TexelFormat):
    """The format of a texture that is displayed. Unlike a tensor's, it may be normalised."""

    __slots__ = ()

    @property
    def image_qualifier(self) -> str:
        return super().image_qualifier.replace("8f", "8")


_IMAGE_FORMATS = {
    internal_format: ColourFormat(code, channels)
    for code in ("f1", "f2", "f4")
    for channels, internal_format in zip((1, 2, 4), INTERNAL_FORMATS[code], strict=True)
}


class Picture(NamedTuple):
    """All that matters about a texture apart from its name and its contents."""

    size: tuple[int, int]
    internal_format: int
    is_grey: bool
    is_depth: bool
    base_level: int
    # Image stores to a texture that lacks the mipmaps it asks for are dropped in silence.
    surely_complete: bool

    @property
    def is_srgb(self) -> bool:
        return self.internal_format in GL.SRGB_FORMATS

    @property
    def takes_image_stores(self) -> bool:
        return self.surely_complete and self.internal_format in _IMAGE_FORMATS

    @property
    def format(self) -> TexelFormat:
        """The format for which a shader has to round."""
        other = ColourFormat("f2" if self.internal_format == GL.RGB16F else "f4")
        return _IMAGE_FORMATS.get(self.internal_format, other)


class ForeignTextures:
    """Needs the context to be current."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own_contexts = {context.moderngl.mglo}
        self._kinds: dict[int, tuple[bool, bool, bool]] = {}
        self._value = ctypes.c_int()
        self._pointer = ctypes.byref(self._value)

    def name_of(self, texture: TextureLike) -> int:
        """Each context numbers its own textures, so another's name would mean a different one."""
        if not isinstance(texture, moderngl.Texture):
            if isinstance(texture, bool) or not hasattr(texture, "__index__"):
                kind = type(texture).__name__
                raise InvalidArgumentError(f"a moderngl.Texture or a name is needed, not a {kind}")
            self._application_context()
            return operator.index(texture)
        if is_released(texture) or is_released(texture.ctx):
            raise InvalidArgumentError("the texture has been released")
        if texture.samples:
            raise InvalidArgumentError(
                f"the texture is multisampled: {_MULTISAMPLE_ADVICE} or ctx.copy_framebuffer"
            )
        if texture.ctx.mglo not in self._own_contexts:
            self._application_context()
            if not binding_of(texture.ctx).shares_context_with(self._context.binding):
                raise InvalidArgumentError(
                    "the texture belongs to another context than the device's; "
                    "if the two share their objects, pass texture.glo"
                )
            self._own_contexts.add(texture.ctx.mglo)
        return texture.glo

    def describe(self, name: int) -> Picture:
        """Ask the driver each time: an application may give a name new storage at any moment."""
        gl = self._context.gl
        if not (0 < name < 2**32 and gl.IsTexture(name)):
            raise InvalidArgumentError(f"the context has no texture {name}")
        gl.ActiveTexture(GL.TEXTURE0)
        gl.BindTexture(GL.TEXTURE_2D, name)
        if gl.GetError():
            raise InvalidArgumentError(
                f"texture {name} is not a GL_TEXTURE_2D; if multisampled, {_MULTISAMPLE_ADVICE}"
            )
        level = self._parameter(GL.TEXTURE_BASE_LEVEL)
        size = self._of_level(level, GL.TEXTURE_WIDTH), self._of_level(level, GL.TEXTURE_HEIGHT)
        if 0 in size:
            raise InvalidArgumentError(f"texture {name} has no storage")
        internal_format = self._of_level(level, GL.TEXTURE_INTERNAL_FORMAT)
        if internal_format not in self._kinds:
            red, green, depth = (
                self._of_level(level, part)
                for part in (GL.TEXTURE_RED_TYPE, GL.TEXTURE_GREEN_TYPE, GL.TEXTURE_DEPTH_TYPE)
            )
            self._kinds[internal_format] = (
                red in (GL.INT, GL.UNSIGNED_INT),
                not green,
                bool(depth),
            )
        is_integer, is_grey, is_depth = self._kinds[internal_format]
        if is_integer:
            raise InvalidArgumentError(
                f"texture {name} holds integers; use a normalised or float format such as 'f1'"
            )
        complete = self._parameter(GL.TEXTURE_MIN_FILTER) in (GL.NEAREST, GL.LINEAR) or bool(
            self._context.moderngl.version_code >= 420
            and self._parameter(GL.TEXTURE_IMMUTABLE_FORMAT)
        )
        return Picture(size, internal_format, is_grey, is_depth, level, complete)

    @contextlib.contextmanager
    def sampled_plainly(self, count: int) -> Iterator[None]:
        """Have a sampler override the filters and comparison modes of a shader's first textures."""
        try:
            for unit in range(count):
                self._context.gl.BindSampler(unit, self._context.plain_sampler)
            yield
        finally:
            for unit in range(count):
                self._context.gl.BindSampler(unit, 0)

    def check_drawable(self, name: int, picture: Picture) -> None:
        if picture.is_depth or picture.base_level:
            raise InvalidArgumentError("only level 0 of a colour texture can be written")
        self._context.attach(name)
        status = self._context.gl.CheckFramebufferStatus(GL.FRAMEBUFFER)
        self._context.attach(0)
        if status != GL.FRAMEBUFFER_COMPLETE:
            raise InvalidArgumentError(
                f"this driver cannot draw to format {picture.internal_format:#x}: use an RGBA one"
            )

    def create(self, size: tuple[int, int], components: int, dtype: str) -> moderngl.Texture:
        """A texture for the application, which ends when it is released or dropped."""
        context = self._context
        largest = context.gl.integer(GL.MAX_TEXTURE_SIZE)
        if max(size) > largest:
            raise LimitError(f"a texture of size {size} is past the driver's limit of {largest}")
        context.run_deferred()
        texture = self._application_context().texture(size, components, dtype=dtype)
        release = functools.partial(context.deferred.append, texture.mglo.release)
        weakref.finalize(texture, release).atexit = False
        context.gl.check(f"allocating a texture of {size[0]} x {size[1]}")
        return texture

    def _application_context(self) -> moderngl.Context:
        if not isinstance(self._context, GuestContext):
            raise InvalidArgumentError(
                "this device has a context of its own, so it cannot share textures with the "
                "application: open it with Device.attach"
            )
        return self._context.application_context

    def _parameter(self, name: int) -> int:
        self._context.gl.GetTexParameteriv(GL.TEXTURE_2D, name, self._pointer)
        return self._value.value

    def _of_level(self, level: int, name: int) -> int:
        self._context.gl.GetTexLevelParameteriv(GL.TEXTURE_2D, level, name, self._pointer)
        return self._value.value
