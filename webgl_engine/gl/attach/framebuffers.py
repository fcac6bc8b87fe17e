"""An application's framebuffers: finding out what they hold, copying that, and drawing to it."""

import contextlib
import ctypes
import functools
import numbers
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import moderngl

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.foreign import ForeignTextures, Source
from webgl_engine.gl.attach.state import SavedState, output_settings, per_sample_settings
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import queried
from webgl_engine.gl.platform.windows import window_size

FramebufferLike: TypeAlias = moderngl.Framebuffer | int
AttachmentName: TypeAlias = int | Literal["depth"]

_FAULTS = {
    0x8219: "the context has no window",
    0x8CD6: "an attachment has no storage, or a format that cannot be drawn to",
    0x8CD7: "it has no attachments",
    0x8CDB: "it draws to a missing attachment",
    0x8CDC: "it reads from a missing attachment",
    0x8CDD: "the driver does not support this combination of formats",
    0x8D56: "its attachments differ in their samples",
    0x8DA8: "its attachments differ in their layers",
}
# By bits, and whether they are floats, or come with a stencil.
_DEPTH_FORMATS = {
    (16, False, False): GL.DEPTH_COMPONENT16,
    (24, False, False): GL.DEPTH_COMPONENT24,
    (32, False, False): GL.DEPTH_COMPONENT32,
    (32, True, False): GL.DEPTH_COMPONENT32F,
    (32, True, True): GL.DEPTH32F_STENCIL8,
}
_WITH_STENCIL = GL.DEPTH24_STENCIL8, GL.DEPTH32F_STENCIL8
_SIZED_FORMATS = {GL.RGB: GL.RGB8, GL.RGBA: GL.RGBA8}
# By the bits of red.
_WINDOW_FORMATS = {5: GL.RGB565, 8: GL.RGBA8, 10: GL.RGB10_A2, 16: GL.RGBA16F}


class Attachment(NamedTuple):
    """One image of a framebuffer. `buffer` is its name for glReadBuffer, or NONE for depth."""

    framebuffer: int
    buffer: int
    size: tuple[int, int]
    internal_format: int
    holds_integers: bool
    # If it is a texture: its name, the level, and whether all its layers are attached.
    texture: tuple[int, int, bool] | None

    @property
    def location(self) -> int:
        """The output of a fragment shader that draws to it. ES allows no other."""
        return self.buffer - GL.COLOR_ATTACHMENT0 if self.framebuffer else 0


class _Copy:
    """A texture that an attachment is copied to, and a framebuffer around it."""

    def __init__(self, context: Context, like: Attachment, size: tuple[int, int]) -> None:
        gl, self._context, self.size, self._byte_size = context.gl, context, size, 0
        self.texture, self.framebuffer = gl.generate("Textures"), gl.generate("Framebuffers")
        point, pixels = GL.COLOR_ATTACHMENT0, GL.RGBA_INTEGER if like.holds_integers else GL.RGBA
        gl.BindFramebuffer(GL.FRAMEBUFFER, self.framebuffer)
        if like.buffer == GL.NONE:
            has_stencil, pixels = like.internal_format in _WITH_STENCIL, GL.DEPTH_COMPONENT
            point = GL.DEPTH_STENCIL_ATTACHMENT if has_stencil else GL.DEPTH_ATTACHMENT
            _set_draw_buffers(context, [GL.NONE])
            gl.ReadBuffer(GL.NONE)
        gl.BindTexture(GL.TEXTURE_2D, self.texture)
        gl.TexParameteri(GL.TEXTURE_2D, GL.TEXTURE_MIN_FILTER, GL.NEAREST)
        format = like.internal_format
        if context.driver.is_es:
            # Its glTexImage2D would want the one type of pixel that goes with each format.
            gl.TexStorage2D(GL.TEXTURE_2D, 1, _SIZED_FORMATS.get(format, format), *size)
        else:
            gl.TexImage2D(GL.TEXTURE_2D, 0, format, *size, 0, pixels, GL.UNSIGNED_BYTE, None)
        gl.FramebufferTexture2D(GL.FRAMEBUFFER, point, GL.TEXTURE_2D, self.texture, 0)
        try:
            gl.check(f"allocating a texture of {size[0]} x {size[1]}")
        except BaseException:
            self.delete()
            raise
        of_point = functools.partial(gl.GetFramebufferAttachmentParameteriv, GL.FRAMEBUFFER, point)
        bits = sum(queried(of_point, part) for part in range(GL.RED_SIZE, GL.STENCIL_SIZE + 1))
        self._byte_size = size[0] * size[1] * bits // 8
        context.stats.count_storage(self._byte_size)

    def delete(self) -> None:
        self._context.gl.delete("Framebuffers", self.framebuffer)
        self._context.gl.delete("Textures", self.texture)
        self._context.stats.count_storage(-self._byte_size)


class ForeignFramebuffers:
    """Needs the context to be current."""

    def __init__(self, context: Context, textures: ForeignTextures) -> None:
        self._context, self._gl, self._textures = context, context.gl, textures
        self._drawing_states: dict[int, SavedState] = {}
        # By format, and by place in a batch.
        self._copies: dict[tuple[int, int], _Copy] = {}

    def describe(self, framebuffer: FramebufferLike, which: AttachmentName) -> Attachment:
        gl, name = self._gl, self._textures.name_of(framebuffer, (moderngl.Framebuffer,))
        if name and not (0 < name < 2**32 and gl.IsFramebuffer(name) & 0xFF):
            raise InvalidArgumentError(f"the context has no framebuffer {name}")
        if which != "depth" and not isinstance(which, numbers.Integral):
            raise InvalidArgumentError(f"attachment must be a number or 'depth', not {which!r}")
        with self._bound(name):
            status = gl.CheckFramebufferStatus(GL.FRAMEBUFFER)
            if status != GL.FRAMEBUFFER_COMPLETE:
                fault = _FAULTS.get(status, f"its status is {status:#x}")
                raise InvalidArgumentError(f"framebuffer {name} is incomplete: {fault}")
            points = self._points(name)
            if which not in points:
                raise InvalidArgumentError(
                    f"framebuffer {name} has no attachment {which!r}, only {list(points)}"
                )
            point, texture = points[which], None
            if name:
                images = {each: self._measure(each) for each in points.values()}
                # A framebuffer is as large as the part that all its attachments share.
                width, height, _ = map(min, zip(*images.values(), strict=True))
                size, internal_format = (width, height), images[point][2]
                texture = self._texture(point)
            else:
                size, internal_format = window_size(gl), self._window_format(point)
            if which == "depth":
                return Attachment(name, GL.NONE, size, self._depth_format(point), False, texture)
            holds_integers = self._of(point, GL.COMPONENT_TYPE) in (GL.INT, GL.UNSIGNED_INT)
            # A window is read where the application draws.
            buffer = point if name else gl.integer(GL.DRAW_BUFFER0) or point
            return Attachment(name, buffer, size, internal_format, holds_integers, texture)

    def source(self, attachment: Attachment, place: int, corners: Sequence[int]) -> Source:
        """A texture with the attachment's pixels, at least those within the `corners`.

        What no shader can read is copied, to a texture that is kept for this `place` in a batch.
        """
        gl, size = self._gl, attachment.size
        if attachment.texture:
            name, level, is_layered = attachment.texture
            if is_layered or self._textures.shows_level(name, level):
                picture = self._textures.picture(name)
                if level != picture.base_level:
                    raise InvalidArgumentError("of layered attachments, only base levels are read")
                return Source(name, picture._replace(size=size))
        is_depth = attachment.buffer == GL.NONE
        with self._bound(attachment.framebuffer):
            copy = self._copy_for(attachment, place)
            gl.BindFramebuffer(GL.READ_FRAMEBUFFER, attachment.framebuffer)
            gl.BindFramebuffer(GL.DRAW_FRAMEBUFFER, copy.framebuffer)
            theirs = gl.integer(GL.READ_BUFFER)
            # Of an EGL surface, drivers disagree on which buffers may be named.
            if switches := not is_depth and theirs != attachment.buffer:
                gl.ReadBuffer(attachment.buffer)
            mask = GL.DEPTH_BUFFER_BIT if is_depth else GL.COLOR_BUFFER_BIT
            self._context.launcher.BlitFramebuffer(*corners, *corners, mask, GL.NEAREST)
            if switches:
                gl.ReadBuffer(theirs)
        gl.check(f"copying framebuffer {attachment.framebuffer}")
        return Source(copy.texture, self._textures.picture(copy.texture)._replace(size=size))

    @contextlib.contextmanager
    def drawn_to(self, attachment: Attachment) -> Iterator[None]:
        """Inside `with`, a draw writes every sample of this attachment, and nothing else."""
        gl, state = self._gl, self._drawing_state(attachment.location)
        with self._bound(attachment.framebuffer):
            theirs = [
                gl.integer(GL.DRAW_BUFFER0 + i) for i in range(gl.integer(GL.MAX_DRAW_BUFFERS))
            ]
            ours = [GL.NONE] * len(theirs)
            ours[attachment.location] = attachment.buffer
            state.replace()
            if ours != theirs:
                _set_draw_buffers(self._context, ours)
            try:
                yield
            finally:
                state.restore()
                if ours != theirs:
                    _set_draw_buffers(self._context, theirs)

    def free_copies(self) -> None:
        while self._copies:
            self._copies.popitem()[1].delete()

    @contextlib.contextmanager
    def _bound(self, name: int) -> Iterator[None]:
        self._gl.BindFramebuffer(GL.FRAMEBUFFER, name)
        try:
            yield
        finally:
            self._gl.BindFramebuffer(GL.FRAMEBUFFER, self._context.framebuffer)

    def _drawing_state(self, location: int) -> SavedState:
        if location not in self._drawing_states:
            settings = per_sample_settings(self._context)
            if self._context.driver.has(driver.INDEXED_BLENDING):
                settings += output_settings(self._gl, location)
            self._drawing_states[location] = SavedState(settings)
        return self._drawing_states[location]

    def _copy_for(self, attachment: Attachment, place: int) -> _Copy:
        """Copies only grow, so that frames of several sizes can take turns."""
        key, (width, height) = (attachment.internal_format, place), attachment.size
        if copy := self._copies.get(key):
            if width <= copy.size[0] and height <= copy.size[1]:
                return copy
            width, height = max(width, copy.size[0]), max(height, copy.size[1])
            self._copies.pop(key).delete()
        self._copies[key] = _Copy(self._context, attachment, (width, height))
        return self._copies[key]

    # These ask about the framebuffer that is bound. A `point` is OpenGL's name for an attachment.

    def _of(self, point: int, parameter: int) -> int:
        query = self._gl.GetFramebufferAttachmentParameteriv
        return queried(query, GL.FRAMEBUFFER, point, parameter)

    def _points(self, name: int) -> dict[int | str, int]:
        points: dict[int | str, int]
        if name:
            count = self._gl.integer(GL.MAX_COLOR_ATTACHMENTS)
            points = {number: GL.COLOR_ATTACHMENT0 + number for number in range(count)}
            points |= {"depth": GL.DEPTH_ATTACHMENT, "stencil": GL.STENCIL_ATTACHMENT}
        elif self._context.driver.is_es:
            points = {0: GL.BACK, "depth": GL.DEPTH}
        else:
            colour = GL.BACK_LEFT if self._gl.integer(GL.DOUBLEBUFFER) else GL.FRONT_LEFT
            points = {0: colour, "depth": GL.DEPTH}
        return {key: point for key, point in points.items() if self._of(point, GL.OBJECT_TYPE)}

    def _measure(self, point: int) -> list[int]:
        """The width, height and internal format of what is attached."""
        gl, name = self._gl, self._of(point, GL.OBJECT_NAME)
        if self._of(point, GL.OBJECT_TYPE) != GL.RENDERBUFFER:
            level = self._textures.level(name, self._of(point, GL.TEXTURE_LEVEL))
            return [*level.size, level.internal_format]
        if not gl.IsRenderbuffer(name) & 0xFF:
            raise InvalidArgumentError(f"the attached renderbuffer {name} has been deleted")
        displaced = gl.integer(GL.RENDERBUFFER_BINDING)
        gl.BindRenderbuffer(GL.RENDERBUFFER, name)
        parts = GL.RENDERBUFFER_WIDTH, GL.RENDERBUFFER_HEIGHT, GL.RENDERBUFFER_INTERNAL_FORMAT
        found = [queried(gl.GetRenderbufferParameteriv, GL.RENDERBUFFER, part) for part in parts]
        gl.BindRenderbuffer(GL.RENDERBUFFER, displaced)
        return found

    def _texture(self, point: int) -> tuple[int, int, bool] | None:
        if self._of(point, GL.OBJECT_TYPE) == GL.RENDERBUFFER:
            return None
        name, level = self._of(point, GL.OBJECT_NAME), self._of(point, GL.TEXTURE_LEVEL)
        may_have_layers = self._context.driver.has(driver.LAYERED_ATTACHMENTS)
        return name, level, may_have_layers and bool(self._of(point, GL.LAYERED))

    def _depth_format(self, point: int) -> int:
        """OpenGL copies depth only between equal formats."""
        bits, kind = self._of(point, GL.DEPTH_SIZE), self._of(point, GL.COMPONENT_TYPE)
        stencil = GL.STENCIL if point == GL.DEPTH else point
        has_stencil = self._of(stencil, GL.OBJECT_TYPE) and self._of(stencil, GL.STENCIL_SIZE)
        key = bits, kind == GL.FLOAT, bool(has_stencil)
        return _DEPTH_FORMATS.get(key, GL.DEPTH24_STENCIL8)

    def _window_format(self, point: int) -> int:
        """Before OpenGL 4.4, samples too are resolved only between equal formats."""
        internal_format = _WINDOW_FORMATS.get(self._of(point, GL.RED_SIZE), GL.RGBA32F)
        if internal_format != GL.RGBA8:
            return internal_format
        if self._of(point, GL.COLOR_ENCODING) == GL.SRGB:
            return GL.SRGB8_ALPHA8
        return GL.RGBA8 if self._of(point, GL.ALPHA_SIZE) else GL.RGB8


def _set_draw_buffers(context: Context, buffers: list[int]) -> None:
    count = len(buffers) if any(buffers[1:]) else 1
    if count == 1 and not context.driver.is_es:
        # There, only this call takes a window's GL_BACK.
        context.gl.DrawBuffer(buffers[0])
    else:
        context.gl.DrawBuffers(count, (ctypes.c_uint * count)(*buffers[:count]))
