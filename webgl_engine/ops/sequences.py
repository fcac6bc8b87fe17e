"""Sequences and optionals. A sequence is a list of tensors, and an empty optional is None."""

from collections.abc import Sequence
from typing import Any

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.movement import concat
from webgl_engine.ops.registry import Value, operator
from webgl_engine.ops.views import split_, squeeze, unsqueeze
from webgl_engine.tensors.desc import ints, normalize_axis
from webgl_engine.tensors.dtypes import BOOL, INT64, Array
from webgl_engine.textures.tensor import View


def stack(ctx: OpContext, tensors: Sequence[View], axis: int = 0) -> View:
    """Join tensors of one shape along a new axis."""
    return concat(ctx, *(unsqueeze(ctx, tensor, [axis]) for tensor in tensors), axis=axis)


def _index(position: Array | None, sequence: Sequence[Value], *, past_end: bool = False) -> int:
    """A position counted from the front; by default, the last one allowed."""
    length = len(sequence)
    last = length if past_end else length - 1
    index = last if position is None else int(position.item())
    if not -length <= index <= last or last < 0:
        raise InvalidArgumentError(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


@operator("SequenceEmpty", any_type=True)
def sequence_empty(ctx: OpContext, *, dtype: int = 1) -> Value:
    return []


@operator("SequenceConstruct", any_type=True)
def sequence_construct(ctx: OpContext, *tensors: View) -> Value:
    return list(tensors)


@operator("SequenceLength", any_type=True)
def sequence_length(ctx: OpContext, sequence: list[Value]) -> View:
    return ctx.constant(len(sequence), INT64)


@operator("SequenceAt", any_type=True, host=["position"])
def sequence_at(ctx: OpContext, sequence: list[Value], position: Array) -> Value:
    return sequence[_index(position, sequence)]


@operator("SequenceInsert", any_type=True, host=["position"])
def sequence_insert(
    ctx: OpContext, sequence: list[Value], tensor: View, position: Array | None = None
) -> Value:
    index = _index(position, sequence, past_end=True)
    return [*sequence[:index], tensor, *sequence[index:]]


@operator("SequenceErase", any_type=True, host=["position"])
def sequence_erase(ctx: OpContext, sequence: list[Value], position: Array | None = None) -> Value:
    index = _index(position, sequence)
    return [*sequence[:index], *sequence[index + 1 :]]


@operator("SplitToSequence", host=["split"])
def split_to_sequence(
    ctx: OpContext, x: View, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    extent = x.shape[normalize_axis(axis, x.rank)]
    if split is not None and split.ndim:
        sizes = ints(split)
    elif (each := 1 if split is None else int(split)) > 0:
        sizes = [min(each, extent - start) for start in range(0, extent, each)]
    else:
        raise InvalidArgumentError(f"cannot split into parts of {each}")
    if not sizes and not extent:
        return []
    parts = split_(ctx, x, sizes, axis=axis, output_count=len(sizes) or 1)
    return [x if keepdims or split is not None else squeeze(ctx, x, [axis]) for x in parts]


@operator("ConcatFromSequence")
def concat_from_sequence(
    ctx: OpContext, sequence: list[View], *, axis: int, new_axis: int = 0
) -> View:
    if not sequence:
        raise InvalidArgumentError("an empty sequence cannot be joined")
    return stack(ctx, sequence, axis) if new_axis else concat(ctx, *sequence, axis=axis)


@operator("Optional", any_type=True)
def optional(ctx: OpContext, value: Value = None, *, type: Any = None) -> Value:
    return value


@operator("OptionalHasElement", any_type=True)
def optional_has_element(ctx: OpContext, value: Value = None) -> View:
    return ctx.constant(value is not None, BOOL)


@operator("OptionalGetElement", any_type=True)
def optional_get_element(ctx: OpContext, value: Value) -> Value:
    if value is None:
        raise InvalidArgumentError("the optional holds nothing")
    return value
