"""Finding the texture for a cache that a run makes longer: the old one, if that is free."""

from collections.abc import Container

import numpy as np

from webgl_engine.codegen.formats import FLAT
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.dtypes import Array
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.room import Ends, Growth, Room, copy_start
from webgl_engine.textures.tensor import TextureData

# About 170 tokens of a small model.
_LEAST_SPARE_TEXELS = 1 << 13


def grow(
    handler: InferenceHandler,
    past: TextureData | None,
    slot: Slot,
    growth: Growth,
    lengths: Array | None,
    sampled: Container[int],
) -> TextureData:
    """The data for `slot`, which holds all but the texels that the run is about to append.

    A texture that the run has `sampled` under another slot cannot be written.
    """
    spec = slot.spec
    kept, filled = _ends(slot, growth.kept, lengths), _ends(slot, growth.filled, lengths)
    if past and (room := past.room) and past.lease:
        # The zeros of a buffer that is longer than its contents must be there already.
        available = room.capacity if growth.filled == spec.texels else past.spec.texels
        is_last = kept == past.filled == room.filled
        fits = spec.texels <= available and spec.width == past.spec.width
        if is_last and fits and room.texture not in sampled:
            room.filled = filled
            return TextureData(slot.dtype, slot.shape, slot.layout, spec, past.lease, room, filled)

    data = handler.allocate(_with_spare_texels(handler, slot, growth.filled))
    assert data.lease is not None
    if past and past.lease:
        copy_start(past.lease, tuple(np.minimum(kept, past.filled).tolist()), data.lease, slot)
    texture = handler.manager.texture(data.lease.id)
    room = Room(texture.name, texture.capacity, filled)
    return TextureData(slot.dtype, slot.shape, slot.layout, spec, data.lease, room, filled)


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
