"""An application's textures: finding out what they are, and using them without changing them."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import moderngl
from cachetools import LRUCache

from webgl_engine.codegen.formats import TexelFormat
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.application import binding_of, is_released
from webgl_engine.gl.attach.guest import GuestContext
from webgl_engine.gl.attach.levels import Level, ProbedLevels, QueriedLevels
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.texture import INTERNAL_FORMATS
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import queried
from webgl_engine.tensors.dtypes import DType

TextureLike: TypeAlias = moderngl.Texture | moderngl.TextureArray | int

_TEXTURES = moderngl.Texture, moderngl.TextureArray
_BINDINGS = {
    GL.TEXTURE_2D: GL.TEXTURE_BINDING_2D,
    GL.TEXTURE_2D_ARRAY: GL.TEXTURE_BINDING_2D_ARRAY,
    GL.TEXTURE_2D_MULTISAMPLE: GL.TEXTURE_BINDING_2D_MULTISAMPLE,
    GL.TEXTURE_2D_MULTISAMPLE_ARRAY: GL.TEXTURE_BINDING_2D_MULTISAMPLE_ARRAY,
    GL.TEXTURE_RECTANGLE: GL.TEXTURE_BINDING_RECTANGLE,
    GL.TEXTURE_CUBE_MAP: GL.TEXTURE_BINDING_CUBE_MAP,
    GL.TEXTURE_3D: GL.TEXTURE_BINDING_3D,
}
_MAX_REMEMBERED_TARGETS = 256
_WITHOUT_MIPMAPS = GL.NEAREST, GL.LINEAR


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


def colour_format(internal_format: int) -> TexelFormat:
    """The format for which a shader has to round."""
    other = ColourFormat("f2" if internal_format == GL.RGB16F else "f4")
    return _IMAGE_FORMATS.get(internal_format, other)


class Picture(NamedTuple):
    """All that matters about a texture apart from its name and its contents."""

    size: tuple[int, int]
    # Each is 0 unless it is an array texture, or a multisampled one.
    layers: int
    samples: int
    internal_format: int
    # The type of its values, if they are integers.
    integers: DType | None
    is_grey: bool
    is_depth: bool
    base_level: int
    # Image stores are dropped in silence if it lacks the mipmaps it asks for. ES refuses them
    # unless it is immutable.
    may_be_image: bool
    # Whether it is the engine's own, with the bits of floats in an integer format.
    holds_bits: bool = False

    @property
    def target(self) -> int:
        if self.samples:
            return GL.TEXTURE_2D_MULTISAMPLE
        return GL.TEXTURE_2D_ARRAY if self.layers else GL.TEXTURE_2D

    @property
    def is_srgb(self) -> bool:
        return self.internal_format in GL.SRGB_FORMATS

    @property
    def takes_image_stores(self) -> bool:
        return self.may_be_image and self.internal_format in _IMAGE_FORMATS


class Source(NamedTuple):
    """A texture that a shader is to read."""

    name: int
    picture: Picture


class ForeignTextures:
    """Needs the context to be current."""

    def __init__(self, context: Context) -> None:
        self._context, self._driver = context, context.driver
        self._own_contexts = {context.moderngl.mglo}
        has_queries = self._driver.has(driver.LEVEL_QUERIES)
        self._levels = QueriedLevels(context) if has_queries else ProbedLevels(context)
        # Some drivers never give out a name twice.
        self._targets = LRUCache[int, int](_MAX_REMEMBERED_TARGETS)

    def name_of(self, given: Any, kinds: tuple[type, ...] = _TEXTURES) -> int:
        """Each context numbers its own objects, so another's name would mean a different one."""
        noun = kinds[0].__name__
        if isinstance(given, bool) or not (isinstance(given, kinds) or hasattr(given, "__index__")):
            kind = type(given).__name__
            raise InvalidArgumentError(f"a moderngl.{noun} or a name is needed, not a {kind}")
        if hasattr(given, "__index__"):
            self._application_context()
            return operator.index(given)
        if is_released(given) or is_released(given.ctx):
            raise InvalidArgumentError(f"the {noun.lower()} has been released")
        if given.ctx.mglo not in self._own_contexts:
            self._application_context()
            if not binding_of(given.ctx).shares_context_with(self._context.binding):
                advice = "; if the two share their objects, pass texture.glo" * (kinds is _TEXTURES)
                raise InvalidArgumentError(
                    f"the {noun.lower()} belongs to another context than the device's{advice}"
                )
            self._own_contexts.add(given.ctx.mglo)
        return int(given.glo)

    def describe(self, texture: TextureLike) -> Source:
        name = self.name_of(texture)
        return Source(name, self.picture(name))

    def picture(self, name: int) -> Picture:
        """Ask the driver each time: an application may give a name new storage at any moment."""
        gl = self._context.gl
        with self._inspected(name) as target:
            if target not in (GL.TEXTURE_2D, GL.TEXTURE_2D_ARRAY, GL.TEXTURE_2D_MULTISAMPLE):
                raise InvalidArgumentError(
                    f"texture {name} is a cube, 3-D, rectangle or multisampled array texture: "
                    "attach one image of it to a framebuffer, and give that"
                )
            parameter = functools.partial(queried, gl.GetTexParameteriv, target)
            has_parameters = target != GL.TEXTURE_2D_MULTISAMPLE
            base = parameter(GL.TEXTURE_BASE_LEVEL) if has_parameters else 0
            size, layers, samples, format, values = self._levels.describe(name, target, base)
            if 0 in size:
                raise InvalidArgumentError(f"texture {name} has no storage")
            may_be_image = has_parameters and (
                (not self._driver.is_es and parameter(GL.TEXTURE_MIN_FILTER) in _WITHOUT_MIPMAPS)
                or (
                    self._driver.has(driver.IMAGES) and bool(parameter(GL.TEXTURE_IMMUTABLE_FORMAT))
                )
            )
        return Picture(size, layers, samples, format, *values, base, may_be_image)

    def shows_level(self, name: int, level: int) -> bool:
        """Whether it is a 2-D texture in which a shader sees this level, as it is stored."""
        with self._inspected(name) as target:
            if target == GL.TEXTURE_2D_MULTISAMPLE and not self._driver.has(
                driver.MULTISAMPLE_PARAMETERS
            ):
                return True  # It cannot have parameters yet.
            if target not in (GL.TEXTURE_2D, GL.TEXTURE_2D_MULTISAMPLE):
                return False
            parameter = functools.partial(queried, self._context.gl.GetTexParameteriv, target)
            found = list(map(parameter, (GL.TEXTURE_BASE_LEVEL, *GL.TEXTURE_SWIZZLES)))
            return found == [level, GL.RED, GL.GREEN, GL.BLUE, GL.ALPHA]

    def level(self, name: int, level: int) -> Level:
        """Of any kind of texture."""
        with self._inspected(name) as target:
            return self._levels.describe(name, target, level)

    @contextlib.contextmanager
    def sampled_plainly(self, sources: Sequence[Source]) -> Iterator[None]:
        """Bind them to the first units, under a sampler that overrides filters and comparisons."""
        gl, displaced = self._context.gl, {}
        try:
            for unit, (name, picture) in enumerate(sources):
                gl.ActiveTexture(GL.TEXTURE0 + unit)
                if (target := picture.target) != GL.TEXTURE_2D:
                    # Few calls touch these bindings, so they are no part of the saved state.
                    displaced[unit] = target, gl.integer(_BINDINGS[target])
                gl.BindTexture(target, name)
                gl.BindSampler(unit, self._context.plain_sampler)
            yield
        finally:
            for unit in range(len(sources)):
                gl.BindSampler(unit, 0)
            for unit, binding in displaced.items():
                gl.ActiveTexture(GL.TEXTURE0 + unit)
                gl.BindTexture(*binding)

    def check_drawable(self, name: int, picture: Picture) -> None:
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

    @contextlib.contextmanager
    def _inspected(self, name: int) -> Iterator[int]:
        """Bind a texture, and give its target. Before OpenGL 4.5, only trying tells which it is."""
        gl = self._context.gl
        if not (0 < name < 2**32 and gl.IsTexture(name)):
            raise InvalidArgumentError(f"the context has no texture {name}")
        gl.ActiveTexture(GL.TEXTURE0)
        for target in (self._targets.get(name, GL.TEXTURE_2D), *_BINDINGS):
            displaced = gl.integer(_BINDINGS[target])
            gl.BindTexture(target, name)
            if not gl.GetError():
                break
        else:
            raise InvalidArgumentError(f"texture {name} is of a kind that holds no frames")
        self._targets[name] = target
        try:
            yield target
        finally:
            gl.BindTexture(target, displaced)
