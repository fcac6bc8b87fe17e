"""Operators that only describe their input anew, or read its shape. They dispatch nothing."""

from collections.abc import Sequence
from math import prod

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.evaluate.operators import slice_bounds
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value, operator
from webgl_engine.tensors.desc import (
    Ints,
    broadcast_shapes,
    distinct_axes,
    has_negative,
    ints,
    normalize_axis,
)
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View


@operator("Identity", any_type=True)
def identity(ctx: OpContext, x: Value) -> Value:
    return x


@operator("Shape", any_type=True)
def shape_of(ctx: OpContext, x: View, *, start: int = 0, end: int | None = None) -> View:
    return ctx.sizes(x.shape[start:end])


@operator("Size", any_type=True)
def size_of(ctx: OpContext, x: View) -> View:
    return ctx.sizes(x.size)


@operator("Reshape", since=5, host=["shape"], takes_symbols=True)
def reshape(ctx: OpContext, x: View, shape: Ints, *, allowzero: int = 0) -> View:
    return ctx.reshape(x, reshaped(x.shape, shape, allowzero))


def reshaped(shape: Shape, target: Ints, allowzero: int) -> Shape:
    """The target with its 0s and its -1 filled in."""
    sizes, size = ints(target), prod(shape)
    if not allowzero and 0 not in sizes[len(shape) :]:
        sizes = [given or shape[axis] for axis, given in enumerate(sizes)]
    if sizes.count(-1) == 1 and (known := -prod(sizes)) > 0:
        sizes[sizes.index(-1)] = size // known
    if prod(sizes) != size or has_negative(sizes):
        raise InvalidArgumentError(f"cannot reshape {list(shape)} to {ints(target)}")
    return tuple(sizes)


@operator("Flatten")
def flatten(ctx: OpContext, x: View, *, axis: int = 1) -> View:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return ctx.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze", host=["axes"])
def squeeze(ctx: OpContext, x: View, axes: Ints | None = None) -> View:
    dropped = [] if axes is None else distinct_axes(axes, x.rank)
    dropped = dropped or [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise InvalidArgumentError(f"axes {dropped} of {list(x.shape)} are not all of size 1")
    return ctx.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze", host=["axes"])
def unsqueeze(ctx: OpContext, x: View, axes: Ints) -> View:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(ints(axes)))):
        shape.insert(axis, 1)
    return ctx.reshape(x, shape)


@operator("Transpose")
def transpose(ctx: OpContext, x: View, *, perm: Sequence[int] | None = None) -> View:
    return x.transpose(perm)


@operator("Expand", host=["shape"], takes_symbols=True)
def expand(ctx: OpContext, x: View, shape: Ints) -> View:
    return ctx.broadcast(x, broadcast_shapes(x.shape, tuple(ints(shape))))


@operator("Slice", host=["starts", "ends", "axes", "steps"], takes_symbols=True)
def slice_(
    ctx: OpContext,
    x: View,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> View:
    count, desc = len(ints(starts)), x.desc
    axes = distinct_axes(range(count) if axes is None else axes, x.rank)
    steps = [1] * count if steps is None else ints(steps)
    if not count == len(ints(ends)) == len(axes) == len(steps):
        raise InvalidArgumentError("its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, ints(starts), ints(ends), steps, strict=True):
        desc = desc.slice(axis, *slice_bounds(start, end, x.shape[axis]), step)
    return x.view(desc)


@operator("Split", host=["split"], takes_symbols=True)
def split_(
    ctx: OpContext,
    x: View,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[View, ...]:
    extent = x.shape[normalize_axis(axis, x.rank)]
    if split is None or not len(ints(split)):
        if num_outputs is None and extent % output_count:
            raise InvalidArgumentError(f"{extent} does not split evenly into {output_count}")
        each = ceil_div(extent, output_count)
        split = [max(min(each, extent - index * each), 0) for index in range(output_count)]
    sizes = ints(split)
    if sum(sizes) != extent or has_negative(sizes) or len(sizes) != output_count:
        raise InvalidArgumentError(f"cannot split {extent} into {output_count} parts of {sizes}")
    parts, start = [], 0
    for size in sizes:
        parts.append(ctx.slice(x, axis, start, start + size))
        start += size
    return tuple(parts)
