"""An application's textures: finding out what they are, and using them without changing them."""

import ctypes
import functools
import operator
import weakref
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import moderngl

from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.gl import api
from webgl_engine.gl.commands import CommandList
from webgl_engine.gl.gpu import Gpu
from webgl_engine.gl.guest import GuestDriver
from webgl_engine.gl.host import binding_of, is_released
from webgl_engine.gl.programs import CompiledProgram
from webgl_engine.gl.texture import TexelFormat

TextureLike: TypeAlias = moderngl.Texture | int

_WIDTH, _HEIGHT, _INTERNAL_FORMAT = 0x1000, 0x1001, 0x1003
_BASE_LEVEL, _MIN_FILTER, _IMMUTABLE_FORMAT = 0x813C, 0x2801, 0x912F
_RED_TYPE, _GREEN_TYPE, _DEPTH_TYPE = 0x8C10, 0x8C11, 0x8C16
_INTEGER_TYPES = (0x1404, 0x1405)
_SRGB_FORMATS = range(0x8C40, 0x8C50)
_RGB16F = 0x881B
_MULTISAMPLE_ADVICE = "resolve it into a plain texture first, with glBlitFramebuffer"


class ColourFormat(TexelFormat):
    """The format of a texture that is displayed. Unlike a tensor's, it may be normalised."""

    __slots__ = ()

    @property
    def image_qualifier(self) -> str:
        return super().image_qualifier.replace("8f", "8")


_IMAGE_FORMATS = {
    internal_format: ColourFormat(code, channels)
    for code, formats in (
        ("f1", (0x8229, 0x822B, 0x8058)),
        ("f2", (0x822D, 0x822F, 0x881A)),
        ("f4", (0x822E, 0x8230, 0x8814)),
    )
    for channels, internal_format in zip((1, 2, 4), formats, strict=True)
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
        return self.internal_format in _SRGB_FORMATS

    @property
    def takes_image_stores(self) -> bool:
        return self.surely_complete and self.internal_format in _IMAGE_FORMATS

    @property
    def format(self) -> TexelFormat:
        """The format for which a shader has to round."""
        other = ColourFormat("f2" if self.internal_format == _RGB16F else "f4")
        return _IMAGE_FORMATS.get(self.internal_format, other)


class ForeignTextures:
    """Needs the context to be current."""

    def __init__(self, gpu: Gpu) -> None:
        self._driver, self._binding = gpu.driver, gpu.context.binding
        self._own_contexts = {gpu.driver.context.mglo}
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
            if not binding_of(texture.ctx).shares_context_with(self._binding):
                raise InvalidArgumentError(
                    "the texture belongs to another context than the device's; "
                    "if the two share their objects, pass texture.glo"
                )
            self._own_contexts.add(texture.ctx.mglo)
        return texture.glo

    def describe(self, name: int) -> Picture:
        """Ask the driver each time: an application may give a name new storage at any moment."""
        gl = self._driver.gl
        if not (0 < name < 2**32 and gl.IsTexture(name)):
            raise InvalidArgumentError(f"the context has no texture {name}")
        gl.ActiveTexture(api.TEXTURE0)
        gl.BindTexture(api.TEXTURE_2D, name)
        if gl.GetError():
            raise InvalidArgumentError(
                f"texture {name} is not a GL_TEXTURE_2D; if multisampled, {_MULTISAMPLE_ADVICE}"
            )
        level = self._parameter(_BASE_LEVEL)
        size = self._of_level(level, _WIDTH), self._of_level(level, _HEIGHT)
        if 0 in size:
            raise InvalidArgumentError(f"texture {name} has no storage")
        internal_format = self._of_level(level, _INTERNAL_FORMAT)
        if internal_format not in self._kinds:
            red, green, depth = (
                self._of_level(level, part) for part in (_RED_TYPE, _GREEN_TYPE, _DEPTH_TYPE)
            )
            self._kinds[internal_format] = (red in _INTEGER_TYPES, not green, bool(depth))
        is_integer, is_grey, is_depth = self._kinds[internal_format]
        if is_integer:
            raise InvalidArgumentError(
                f"texture {name} holds integers; use a normalised or float format such as 'f1'"
            )
        complete = self._parameter(_MIN_FILTER) in (moderngl.NEAREST, moderngl.LINEAR) or bool(
            self._driver.context.version_code >= 420 and self._parameter(_IMMUTABLE_FORMAT)
        )
        return Picture(size, internal_format, is_grey, is_depth, level, complete)

    def assign_units(self, program: CompiledProgram, samplers: Sequence[str]) -> None:
        """Put the samplers that a shader declares itself on units 0, 1, ..."""
        gl = self._driver.gl
        program.finish()
        gl.UseProgram(program.name)
        for unit, sampler in enumerate(samplers):
            gl.Uniform1i(gl.GetUniformLocation(program.name, sampler.encode()), unit)

    def read(self, commands: CommandList, sources: list[int], output: int) -> None:
        """Run commands on `sources`, whose filters and comparison modes a sampler overrides."""
        gl, units = self._driver.gl, range(len(sources))
        try:
            for unit in units:
                gl.BindSampler(unit, self._driver.plain_sampler)
            commands.run([*sources, output])
        finally:
            for unit in units:
                gl.BindSampler(unit, 0)

    def check_drawable(self, name: int, picture: Picture) -> None:
        if picture.is_depth or picture.base_level:
            raise InvalidArgumentError("only level 0 of a colour texture can be written")
        self._driver.attach(name)
        status = self._driver.gl.CheckFramebufferStatus(api.FRAMEBUFFER)
        self._driver.attach(0)
        if status != api.FRAMEBUFFER_COMPLETE:
            raise InvalidArgumentError(
                f"this driver cannot draw to format {picture.internal_format:#x}: use an RGBA one"
            )

    def write(self, commands: CommandList, source: int, target: int) -> None:
        try:
            commands.run([source, target])
        finally:
            # An attachment would keep the texture's memory after the application deletes it.
            self._driver.attach(0)

    def create(self, size: tuple[int, int], components: int, dtype: str) -> moderngl.Texture:
        """A texture for the application, which ends when it is released or dropped."""
        driver = self._driver
        largest = driver.gl.integer(api.MAX_TEXTURE_SIZE)
        if max(size) > largest:
            raise LimitError(f"a texture of size {size} is past the driver's limit of {largest}")
        driver.run_deferred()
        texture = self._application_context().texture(size, components, dtype=dtype)
        release = functools.partial(driver.deferred.append, texture.mglo.release)
        weakref.finalize(texture, release).atexit = False
        driver.gl.check(f"allocating a texture of {size[0]} x {size[1]}")
        return texture

    def _application_context(self) -> moderngl.Context:
        if not isinstance(self._driver, GuestDriver):
            raise InvalidArgumentError(
                "this device has a context of its own, so it cannot share textures with the "
                "application: open it with Device.attach"
            )
        return self._driver.application_context

    def _parameter(self, name: int) -> int:
        self._driver.gl.GetTexParameteriv(api.TEXTURE_2D, name, self._pointer)
        return self._value.value

    def _of_level(self, level: int, name: int) -> int:
        self._driver.gl.GetTexLevelParameteriv(api.TEXTURE_2D, level, name, self._pointer)
        return self._value.value
