"""Operators that move values to places that follow from shapes and attributes."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from webgl_engine.codegen.copies import COPY_WEIGHT
from webgl_engine.codegen.layouts import UNPACKED, Layout, quads
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import Node
from webgl_engine.kernels.caches import Place, append, is_fed_back
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import (
    Ints,
    TensorDesc,
    check_size,
    distinct_axes,
    has_negative,
    ints,
    normalize_axis,
)
from webgl_engine.tensors.dtypes import BOOL, INT64, NUMBERS, Shape, as_dtype, element_type
from webgl_engine.tensors.sizes import divides, same, same_sizes
from webgl_engine.textures.tensor import View

# The samplers that every driver has.
_MAX_JOINED = 16
_PAD_MODES = ("constant", "edge", "reflect", "wrap")


@operator("Concat")
def concat(ctx: OpContext, *inputs: View, axis: int, node: Node | None = None) -> View:
    # As in onnxruntime, an empty input that adds nothing to the axis need not match the others.
    parts = [x for x in inputs if x.size or any(x.shape[axis:][:1])] or list(inputs)
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    kinds = [(x.dtype, x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in parts]
    if any(kind != kinds[0] for kind in kinds):
        described = ", ".join(f"{x.dtype}{list(x.shape)}" for x in parts)
        raise InvalidArgumentError(f"cannot join {described} along axis {axis}")
    if node and node.extends_cache and len(parts) == 2 and is_fed_back(first, axis):
        held = first.shape[axis]
        return append(ctx, first, parts[1], Place(axis, held, held + parts[1].shape[axis]))
    while len(parts) > 1:
        starts = range(0, len(parts), _MAX_JOINED)
        parts = [_join(ctx, parts[start : start + _MAX_JOINED], axis) for start in starts]
    return parts[0]


def _join(ctx: OpContext, parts: Sequence[View], axis: int) -> View:
    """One dispatch of shaders/movement/concat.glsl, which explains the units."""
    if len(parts) == 1:
        return parts[0]
    dtype, rank = parts[0].dtype, parts[0].rank
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    layout = next((found for found in map(ctx.layout_like, parts) if found != UNPACKED), UNPACKED)
    written = shape
    if layout != UNPACKED:
        parts = [ctx.move_last(x, layout.axis) for x in parts]
        axis = rank - 1 if axis == layout.axis else axis - (axis > layout.axis)

    groups: tuple[int, ...]
    if layout != UNPACKED and axis < rank - 1:
        unit, groups = "rows", (axis, rank - 1 - axis, 1)
        sizes = [prod(x.shape[axis:-1]) for x in parts]
    else:
        groups, sizes = (axis, rank - axis), [prod(x.shape[axis:]) for x in parts]
        if dtype.itemsize > 4 or not all(divides(4, size) for size in sizes):
            unit = "values" if layout == UNPACKED else "lanes"
        else:
            unit, sizes = "quads", list(map(quads, sizes))
            if layout == UNPACKED:
                # Rows of whole texels lie in row-major order all the same.
                layout, written = Layout.packed(1), [prod(shape[:axis]), prod(shape[axis:])]

    access = Access(None, groups, quads=unit in ("quads", "rows"), masked=False)
    named = {f"part{number}": x for number, x in enumerate(parts)}
    return ctx.compute(
        "movement/concat",
        {name: (x, access) for name, x in named.items()},
        dtype,
        written,
        layout=layout,
        entry="index" if unit == "values" else "quad",
        constants={"unit": unit},
        uniforms={"starts": (0, *accumulate(sizes[:-1])), "extent": sum(sizes)},
        weight=COPY_WEIGHT * (1 if access.quads else len(parts)),
        visits={name: x.size // (4 if access.quads else 1) for name, x in named.items()},
    ).reshape(shape)


@operator("Pad", since=2, host=["pads", "axes"], takes_symbols=True)
def pad(
    ctx: OpContext,
    data: View,
    pads: Ints,
    constant_value: View | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> View:
    """Negative pads crop first, so that the other modes repeat only what is left."""
    amounts, rank = ints(pads), data.rank
    axes = range(rank) if axes is None else distinct_axes(axes, rank)
    if mode not in _PAD_MODES:
        raise InvalidArgumentError(f"the mode {mode!r} is none of {_PAD_MODES}")
    if len(amounts) != 2 * len(axes):
        raise InvalidArgumentError(f"{len(axes)} axes need {2 * len(axes)} pads, not {amounts}")
    shape, before = list(data.shape), [0] * rank
    for axis, start, end in zip(axes, amounts, amounts[len(axes) :], strict=False):
        size = shape[axis]
        shape[axis], before[axis] = size + start + end, max(start, 0)
        if shape[axis] < 0:
            raise InvalidArgumentError(f"the pads {amounts} crop more than axis {axis} holds")
        data = ctx.slice(data, axis, max(-start, 0), max(size + min(end, 0), 0))
    if same_sizes(shape, data.shape):
        return data
    if mode != "constant" and 0 not in shape and not data.size:
        raise InvalidArgumentError(f"the mode {mode!r} has no values to repeat")
    if constant_value is None or not constant_value.size:
        constant_value = ctx.constant(value, data.dtype)

    layout, order = ctx.layout_like(data), list(range(rank))
    by_quads = layout != UNPACKED and same(shape[layout.axis], data.shape[layout.axis])
    if by_quads:
        order.append(order.pop(layout.axis))
    x = data.transpose(order)
    padded_shape = tuple(shape[axis] for axis in order)
    padded_axes = tuple(axis for axis in range(rank) if not same(padded_shape[axis], x.shape[axis]))
    return ctx.compute(
        "movement/pad",
        {"x": (x, Access(None, "axes", by_quads, masked=False)), "value": constant_value},
        data.dtype,
        shape,
        layout=layout,
        entry="quad" if by_quads else "coordinates",
        constants={"mode": mode, "padded_axes": padded_axes},
        uniforms={"before": tuple(before[axis] for axis in order), "padded_shape": padded_shape},
        weight=COPY_WEIGHT * (1 if by_quads else 4),
    )


def _merge_axes(ctx: OpContext, view: View, shape: Sequence[int], channel_axes: int = 0) -> View:
    """Reshape in at most one dispatch. It packs channels, if told how many axes form them."""
    if merged := view.desc.reshape(shape):
        return view.view(merged)
    if view.dtype.itemsize > 4:
        return ctx.compute("movement/copy", {"x": view}, view.dtype, shape)
    layout, groups = UNPACKED, (0, view.rank)
    if channel_axes:
        layout, groups = Layout.packed(1), (view.rank - channel_axes, channel_axes)
        view = view.transpose([0, *range(1 + channel_axes, view.rank), *range(1, 1 + channel_axes)])
    inputs = {"x": (view, Access(None, groups, quads=True, masked=False))}
    return ctx.compute("movement/copy", inputs, view.dtype, shape, layout=layout, entry="quad")


@operator("Tile", since=6, host=["repeats"], takes_symbols=True)
def tile(ctx: OpContext, x: View, repeats: Ints) -> View:
    counts = ints(repeats)
    if len(counts) != x.rank or has_negative(counts):
        raise InvalidArgumentError(f"cannot repeat {list(x.shape)} by {counts}")
    pairs = list(zip(counts, x.shape, strict=True))
    shape = [count * size for count, size in pairs]
    check_size(tuple(shape))
    strides = [step for stride in x.desc.strides for step in (0, stride)]
    repeated = TensorDesc(x.dtype, [n for pair in pairs for n in pair], strides, x.desc.offset)
    return _merge_axes(ctx, x.view(repeated), shape)


def _check_blocks(x: View, blocksize: int, mode: str) -> Shape:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidArgumentError(f"{list(x.shape)} has no {mode!r} blocks of size {blocksize}")
    return x.shape


@operator("DepthToSpace")
def depth_to_space(ctx: OpContext, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, depth, height, width = _check_blocks(x, blocksize, mode)
    channels, left_over = divmod(depth, blocksize**2)
    if left_over:
        raise InvalidArgumentError(f"{depth} channels do not fill blocks of size {blocksize}")
    if mode == "DCR":
        split, order = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    view = ctx.reshape(x, (batch, *split, height, width)).transpose(order)
    shape = (batch, channels, height * blocksize, width * blocksize)
    return _merge_axes(ctx, view, shape, int(channels > 1 and ctx.packed_axis(x) == 1))


@operator("SpaceToDepth")
def space_to_depth(ctx: OpContext, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, channels, height, width = _check_blocks(x, blocksize, mode)
    if height % blocksize or width % blocksize:
        raise InvalidArgumentError(f"{height}x{width} does not split into blocks of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    view = ctx.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    view = view.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    # A convolution nearly always follows, so pack the channels for it.
    return _merge_axes(ctx, view, (batch, channels * blocksize**2, rows, columns), 3)


@operator("ReverseSequence")
def reverse_sequence(
    ctx: OpContext, x: View, sequence_lens: View, *, batch_axis: int = 1, time_axis: int = 0
) -> View:
    if {batch_axis, time_axis} != {0, 1} or sequence_lens.shape != (x.shape[batch_axis],):
        raise InvalidArgumentError(
            f"lengths of shape {list(sequence_lens.shape)} do not fit {list(x.shape)} "
            f"with batch_axis {batch_axis} and time_axis {time_axis}"
        )
    check_range(ctx, sequence_lens, 0, x.shape[time_axis])
    order = (batch_axis, time_axis, *range(2, x.rank))
    x = x.transpose(order)
    inputs: dict[str, Input] = {
        "x": (x, Access(groups=(1, 1, x.rank - 2))),
        "lengths": sequence_lens,
    }
    shape = (*x.shape[:2], prod(x.shape[2:]))
    flat = ctx.compute("movement/reverse_sequence", inputs, x.dtype, shape, entry="coordinates")
    return flat.reshape(x.shape).transpose(order)


@operator("Trilu")
def trilu(ctx: OpContext, x: View, k: View | None = None, *, upper: int = 1) -> View:
    if x.rank < 2 or (k is not None and k.size != 1):
        raise InvalidArgumentError("it takes a tensor of rank 2 or more, and a single k")
    return ctx.compute(
        "movement/trilu",
        {"x": x, "k": ctx.constant(0, INT64) if k is None else k},
        x.dtype,
        x.shape,
        constants={"upper": bool(upper)},
        uniforms={"rows": x.shape[-2], "columns": x.shape[-1]},
    )


@operator("Col2Im", types=NUMBERS | {BOOL}, host=["image_shape", "block_shape"])
def col2im(
    ctx: OpContext,
    x: View,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> View:
    image, block = ints(image_shape), tuple(ints(block_shape))
    rank = len(image)
    dilations, strides = tuple(dilations or [1] * rank), tuple(strides or [1] * rank)
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank)).tolist()
    geometry = zip(image, before, after, block, dilations, strides, strict=True)
    blocks = tuple((n + a + b - d * (k - 1) - 1) // s + 1 for n, a, b, k, d, s in geometry)
    batch, depth, count = x.shape
    if (
        min(*blocks, *block, *dilations, *strides) < 1
        or depth % prod(block)
        or count != prod(blocks)
    ):
        raise InvalidArgumentError(
            f"{list(x.shape)} does not hold the {list(block)} blocks of an image of {image}"
        )
    channels = depth // prod(block)
    columns = ctx.reshape(x, (batch, channels, prod(block), count))
    return ctx.compute(
        "movement/col2im",
        {"x": (columns, Access(groups=(2, 1, 1)))},
        x.dtype,
        (batch * channels, *image),
        entry="coordinates",
        uniforms={
            "block_shape": block,
            "blocks": blocks,
            "before": tuple(before),
            "dilations": dilations,
            "strides": strides,
        },
        iterations=prod(block),
    ).reshape((batch, channels, *image))


@operator("BitCast")
def bit_cast(ctx: OpContext, x: View, *, to: int) -> View:
    dtype = as_dtype(to)
    if element_type(dtype).bits != element_type(x.dtype).bits:
        raise InvalidArgumentError(f"{x.dtype} and {dtype} differ in width")
    x = x if x.dtype == x.storage.dtype else ctx.copy(x)
    return x if dtype == x.dtype else ctx.compute("movement/bit_cast", {"x": x}, dtype, x.shape)
