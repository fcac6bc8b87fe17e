"""Finding the texture for a cache that a run makes longer: the old one, if that is free."""

from collections.abc import Container

import numpy as np

from webgl_engine.codegen.formats import FLAT
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.dtypes import Array
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import Lease
from webgl_engine.textures.room import Ends, Growth, Room, copy_start
from webgl_engine.textures.tensor import TextureData

# About 170 tokens of a small model.
_LEAST_SPARE_TEXELS = 1 << 13


class Extension:
    """What a run appends to each of its caches that are to fill a `slot`."""

    def __init__(self, slot: Slot, growth: Growth, lengths: Array | None) -> None:
        self._slot, self._growth = slot, growth
        self._kept = _ends(slot, growth.kept, lengths)
        self.filled = _ends(slot, growth.filled, lengths)
        self._texels, self._width = slot.spec.texels, slot.spec.width
        self._is_full = growth.filled == self._texels

    def claim(
        self, handler: InferenceHandler, past: TextureData | None, sampled: Container[int]
    ) -> tuple[Lease, Room]:
        """A texture that holds all but the texels that the run is about to append.

        One that the run has `sampled` under another slot cannot be written.
        """
        if past and (room := past.room) and past.lease:
            # The zeros of a buffer that is longer than its contents must be there already.
            available = room.capacity if self._is_full else past.spec.texels
            if (
                self._kept == past.filled == room.filled
                and self._texels <= available
                and self._width == past.spec.width
                and room.texture not in sampled
            ):
                room.filled = self.filled
                return past.lease, room

        lease = handler.allocate(_with_spare_texels(handler, self._slot, self._growth.filled)).lease
        assert lease is not None
        if past and past.lease:
            kept = tuple(np.minimum(self._kept, past.filled).tolist())
            copy_start(past.lease, kept, lease, self._slot)
        texture = handler.manager.texture(lease.id)
        return lease, Room(texture.name, texture.capacity, self.filled)


def _ends(slot: Slot, longest: int, lengths: Array | None) -> Ends:
    if lengths is None:
        return (longest,)
    counts, each = lengths.tolist(), slot.spec.texels // slot.shape[0]
    shift = longest - max(counts) * each
    return tuple(count * each + shift for count in counts)


def _with_spare_texels(handler: InferenceHandler, slot: Slot, filled: int) -> TextureData:
    limits, spec = handler.capabilities, slot.spec
    most = limits.max_buffer_texels if spec.width == FLAT else spec.width * limits.max_texture_size
    spare = max(filled // 2, _LEAST_SPARE_TEXELS) if handler.keeps_results else 0
    texels = max(spec.texels, min(filled + spare, most))
    return TextureData(slot.dtype, slot.shape, slot.layout, spec._replace(texels=texels))
