"""Reusing textures and staging buffers, with a bound on what lies idle."""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from webgl_engine.codegen.formats import FLAT, TexelFormat, TextureSpec
from webgl_engine.errors import OutOfMemoryError
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.staging import StagingBuffer
from webgl_engine.gl.objects.texture import BufferTexture, Texture, Texture2D, rounded_up

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Resource = TypeVar("Resource", Texture, StagingBuffer)
# An ordered set of idle resources that are alike.
_Shelf: TypeAlias = OrderedDict[Resource, None]

# A texture always serves requests down to this fraction of its size.
_MAX_OVERSIZE = 4
# Larger ones serve too, since making a texture takes longer than a small run. But tensors may be
# kept for good, so only this much is lent that way at a time.
_MAX_OVERSIZED_BYTES = 8 << 20
# Smaller requests count as this large.
_FEW_TEXELS = 512
_SMALLEST_BUFFER_BYTES = 1 << 16
# With this many transfers under way, the next one waits for a buffer instead of adding one.
_MAX_BUSY_BUFFERS = 3


class Pool:
    """One owner's resources. Those idle add up to a quarter more than its largest run at most.

    The quarter is for runs that need fewer large textures, but more small ones. An owner that
    marks no runs keeps as much as it has had in use at one time.
    """

    def __init__(self, context: Context, max_side: int) -> None:
        self._context = context
        self._max_side = max_side
        context.pools.add(self)
        # Each idle resource and the shelf on which it lies, the least recently used first.
        self._idle: OrderedDict[Texture | StagingBuffer, _Shelf[Any]] = OrderedDict()
        # Textures by format, row length and whether they are scratch, then by capacity.
        self._textures: dict[tuple[TexelFormat, int, bool], dict[int, _Shelf[Texture]]] = {}
        self._buffers: _Shelf[StagingBuffer] = OrderedDict()
        # The last request for scratch, and its answer. A run mostly repeats the one before.
        self._scratch: tuple[Sequence[TextureSpec], list[Texture], list[int]] | None = None
        self._used_in_run: set[Texture | StagingBuffer] = set()
        self._oversized: set[Texture | StagingBuffer] = set()
        self._oversized_bytes = 0
        self._marks_runs = False
        self._run_bytes = 0
        self._limit = 0
        self._closed = False
        self.idle_bytes = 0

    def begin_run(self) -> None:
        self._marks_runs = True
        self._used_in_run.clear()
        self._run_bytes = 0

    def texture(
        self, spec: TextureSpec, *, briefly: bool = False, scratch: bool = False
    ) -> Texture:
        """The smallest idle texture that serves, or a new one. Any size does `briefly`.

        Scratch is kept apart, or a small output would take what a large intermediate needs next.
        """
        format, row_length, texels = spec
        best, least = None, math.inf
        shelves = self._textures.get((format, row_length, scratch), {})
        for capacity, shelf in shelves.items():
            if shelf and texels <= capacity < least:
                best, least = shelf, capacity
        texture = next(iter(best)) if best else None
        if texture is None:
            self._outgrow(texture for shelf in shelves.values() for texture in shelf)
        elif not briefly and least > _MAX_OVERSIZE * max(texels, row_length, _FEW_TEXELS):
            texture = self._lend_oversized(texture)
        if texture is None:
            return self._hand_out(self.new_texture(spec, roomy=True))
        logger.debug("reusing texture %d for %d texels", texture.name, texels)
        return self._hand_out(texture)

    def scratch(self, specs: Sequence[TextureSpec]) -> list[int]:
        """The names of textures for one plan. They stay idle, so use them before any other call."""
        if self._scratch and self._scratch[0] == specs and self._marks_runs:
            for texture in self._scratch[1]:
                self._idle.move_to_end(texture)
                self._count(texture)
            return self._scratch[2]
        textures = []
        try:
            for spec in specs:
                textures.append(self.texture(spec, briefly=True, scratch=True))
        finally:
            for texture in textures:
                self.give_back(texture, scratch=True)
        self._scratch = specs, textures, [texture.name for texture in textures]
        return self._scratch[2]

    def new_texture(self, spec: TextureSpec, *, roomy: bool = False) -> Texture:
        """A texture that does not count towards a run, such as a weight's."""

        def create() -> Texture:
            if spec.width == FLAT:
                return BufferTexture(self._context, spec, roomy=roomy)
            return Texture2D.allocate(self._context, spec, self._max_side, roomy=roomy)

        texture = self.with_room(create)
        logger.debug("created texture %d: %d of %s", texture.name, texture.capacity, spec.format)
        return texture

    def buffer(self, byte_size: int) -> StagingBuffer:
        """A staging buffer that the GPU is not using."""
        fitting = [buffer for buffer in self._buffers if byte_size <= buffer.byte_size]
        for candidate in sorted(fitting, key=lambda idle: idle.byte_size):
            if candidate.is_idle():
                return self._hand_out(candidate)
        if len(fitting) >= _MAX_BUSY_BUFFERS:
            fitting[0].wait()
            return self._hand_out(fitting[0])
        self._outgrow(buffer for buffer in self._buffers if buffer.byte_size < byte_size)
        rounded = rounded_up(max(byte_size, _SMALLEST_BUFFER_BYTES))
        return self._hand_out(self.with_room(lambda: StagingBuffer(self._context, rounded)))

    def give_back(self, resource: Texture | StagingBuffer, *, scratch: bool = False) -> None:
        shelf: _Shelf[Any] = self._buffers
        if not isinstance(resource, StagingBuffer):
            shelves = self._textures.setdefault((resource.format, resource.row_length, scratch), {})
            if resource.capacity not in shelves:
                shelves[resource.capacity] = OrderedDict()
            shelf = shelves[resource.capacity]
        if resource in self._oversized:
            self._oversized.remove(resource)
            self._oversized_bytes -= resource.byte_size
        self._idle[resource] = shelf
        self.idle_bytes += resource.byte_size
        shelf[resource] = None
        if not self._marks_runs and resource in self._used_in_run:
            self._used_in_run.remove(resource)
            self._run_bytes -= resource.byte_size
        if self.idle_bytes > self._limit or self._closed:
            self.trim(0 if self._closed else self._limit)

    def trim(self, byte_limit: int = 0) -> None:
        while self.idle_bytes > byte_limit and self._idle:
            self._delete(next(iter(self._idle)))

    def with_room(self, action: Callable[[], Result]) -> Result:
        """If the GPU's memory runs out, empty all the pools and try once more.

        Some drivers find a texture its memory only when it is first written.
        """
        try:
            return action()
        except OutOfMemoryError:
            self._context.run_deferred()
            for pool in self._context.pools:
                pool.trim()
            return action()

    def close(self) -> None:
        """Delete what is idle now, and whatever comes back later."""
        self._closed = True
        self.trim()

    def _outgrow(self, too_small: Iterable[Texture | StagingBuffer]) -> None:
        """Delete the largest that this run has not used: a larger one is to take over its work."""
        spare = [item for item in too_small if self._marks_runs and item not in self._used_in_run]
        if spare:
            self._delete(max(spare, key=lambda item: item.byte_size))

    def _delete(self, resource: Texture | StagingBuffer) -> None:
        self._take(resource)
        self._used_in_run.discard(resource)
        self._scratch = None
        resource.delete(self._context)

    def _lend_oversized(self, texture: Texture) -> Texture | None:
        if self._oversized_bytes + texture.byte_size > _MAX_OVERSIZED_BYTES:
            return None
        self._oversized.add(texture)
        self._oversized_bytes += texture.byte_size
        return texture

    def _hand_out(self, resource: Resource) -> Resource:
        if resource in self._idle:
            self._take(resource)
        self._count(resource)
        return resource

    def _count(self, resource: Texture | StagingBuffer) -> None:
        if resource not in self._used_in_run:
            self._used_in_run.add(resource)
            self._run_bytes += resource.byte_size
            if (limit := self._run_bytes + self._run_bytes // 4 * self._marks_runs) > self._limit:
                self._limit = limit

    def _take(self, resource: Texture | StagingBuffer) -> None:
        del self._idle.pop(resource)[resource]
        self.idle_bytes -= resource.byte_size
