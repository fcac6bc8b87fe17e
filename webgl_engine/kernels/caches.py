"""Caches: tensors that each run makes longer along one axis, whose items are called tokens.

A cache is stored with that axis first, so new tokens go at the end of its texture, and the shorter
cache stays as it was. Each run finds the texture: see textures/growth.py.
"""

from math import prod
from typing import NamedTuple

from webgl_engine.codegen.layouts import UNPACKED
from webgl_engine.codegen.program import Access, Program
from webgl_engine.kernels.op_context import Input, OpContext, split_inputs
from webgl_engine.kernels.rotary import Rotary
from webgl_engine.tensors.desc import TensorDesc, row_major_strides
from webgl_engine.tensors.sizes import divides, fits
from webgl_engine.textures.room import MAX_RAGGED_ENTRIES, Growth, Room
from webgl_engine.textures.tape import Grown, Tape
from webgl_engine.textures.tensor import Storage, View


class Place(NamedTuple):
    """New tokens go to `start` along `axis`, in a cache of `length` that is zero after them.

    That is for the longest entry of a padded batch. There `lengths` has the place of each entry's
    last new token, and the shortest starts `padding` tokens earlier.
    """

    axis: int
    start: int
    length: int
    lengths: View | None = None
    padding: int = 0


def append(
    ctx: OpContext, past: View | None, new: View, place: Place, rotary: Rotary | None = None
) -> View:
    """The longer cache, in the type that the past is stored in. Tokens must fill whole texels.

    With `rotary` or `lengths`, the tensors are (batch, heads, tokens, width).
    """
    in_place = grows_in_place(ctx, past, place)
    cache = reserve(ctx, past, new, place, in_place=in_place)
    storage, rank = cache.storage, new.rank
    groups = (1, 1, 1, 1) if rotary or place.lengths else (1, 0, 0, rank - 1)
    access = Access(None, groups, quads=True)
    inputs: dict[str, Input] = {"new": (_tokens_first(new, place.axis), access)}
    if past and not in_place and (place.lengths or place.start):
        inputs["past"] = _tokens_first(past, place.axis), access
    if place.lengths:
        inputs["lengths"] = place.lengths
    tensors, accesses = split_inputs(inputs | (rotary.inputs if rotary else {}))
    program = Program(
        "movement/append",
        accesses,
        storage.dtype,
        storage.shape,
        entry="quad",
        constants={"turn": rotary and rotary.turn},
        uniforms={"start": place.start, "first_position": rotary.first_position if rotary else 0},
        texels=_texels(new, place, place.padding) if in_place else None,
    )
    assert storage.home
    ctx.handler.write(program, tensors, [storage.home])
    return cache


def is_fed_back(past: View, axis: int) -> bool:
    """Whether it is worth storing as a cache: it is on the GPU, and its tokens fill texels."""
    fills_texels = past.dtype.itemsize <= 4 and divides(4, prod(_token_shape(past, axis)))
    return bool(past.storage.home and past.size) and fills_texels


def grows_in_place(ctx: OpContext, past: View | None, place: Place) -> bool:
    """Whether the past is a cache from an earlier run, so that only the new tokens are written."""
    tape = ctx.handler.tape
    if tape is None or past is None or past.storage in tape.growths:
        return False
    if place.lengths and not _is_followed(tape, place.lengths):
        return False
    storage, stored = past.storage, _tokens_first(past, place.axis).desc
    if not (storage.home and storage.home.room):
        return False
    whole = storage.shape, row_major_strides(storage.shape), 0
    return (stored.shape, stored.strides, stored.offset) == whole and place.start > 0


def reserve(ctx: OpContext, past: View | None, new: View, place: Place, *, in_place: bool) -> View:
    """The longer cache, for a program to write: only its new tokens, if it grows `in_place`."""
    axis, tape = place.axis, ctx.handler.tape
    dtype = past.storage.dtype if past else new.dtype
    data = ctx.handler.new_data(dtype, (place.length, *_token_shape(new, axis)), UNPACKED)
    storage = Storage.lying_in(data)
    if tape is not None:
        source = past.storage if past and in_place else None
        grown = Grown(source, Growth(*_texels(new, place)), None)
        if place.lengths and _is_followed(tape, place.lengths):
            grown = grown._replace(lengths=place.lengths.storage)
        elif place.lengths:
            grown = grown._replace(growth=Growth(0, data.spec.texels))
        data.room, tape.growths[storage] = Room(), grown
    return storage.view(TensorDesc(new.dtype, storage.shape).move_axis(0, axis))


def _is_followed(tape: Tape, lengths: View) -> bool:
    """Whether each run can keep track of where each entry's tokens end."""
    is_fed = lengths.storage in tape.fed and lengths.desc.is_whole(lengths.storage.shape)
    return is_fed and fits(lengths.size, MAX_RAGGED_ENTRIES)


def _texels(new: View, place: Place, earlier: int = 0) -> tuple[int, int]:
    """Where the new tokens start and end."""
    each = prod(_token_shape(new, place.axis)) // 4
    return (place.start - earlier) * each, (place.start + new.shape[place.axis]) * each


def _token_shape(x: View, axis: int) -> tuple[int, ...]:
    return *x.shape[:axis], *x.shape[axis + 1 :]


def _tokens_first(x: View, axis: int) -> View:
    return x.view(x.desc.move_axis(axis, 0))
