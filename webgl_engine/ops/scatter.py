"""Operators that write at indices.

A shader writes only its own texel, so the indices are inverted: sorted, and then searched by each
row of the output. Of several updates to one place the last wins, and reductions add up in a fixed
order. An index out of range writes nothing, and the run is refused.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from webgl_engine.codegen.program import BY_AXES, Access, Glsl
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.elementwise import apply, cast
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.sorting import ONE_PER_TEXEL, argsort
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.ops.indexing import check_elementwise_indices, index_tuples, take
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import Ints, check_size, has_negative, ints, normalize_axis
from webgl_engine.tensors.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    TEXTURE_TYPES,
    UINT64,
    Array,
    Shape,
    kind_of,
)
from webgl_engine.tensors.sizes import fits, is_symbolic
from webgl_engine.textures.tensor import View

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_BOOL_COMBINERS = _COMBINERS | {"add": "maximum", "mul": "minimum"}
# How many partial results one pass of the scan combines.
_RADIX = 16
_MAX_SEARCHED, _MAX_SEARCH_STEPS = 1024, 1 << 24


class _Routes(NamedTuple):
    """Where updates go. In `order` their targets ascend; `last` is each row's last place in it."""

    order: View
    sorted_targets: View
    last: View


def _invert(ctx: OpContext, targets: View, rows: int) -> _Routes:
    order = argsort(ctx, targets)
    sorted_targets = take(ctx, targets, order)
    last = ctx.compute(
        "scatter/last_update",
        {"targets": sorted_targets},
        INT32,
        (rows,),
        layout=ONE_PER_TEXEL,
        iterations=MAX_ELEMENTS.bit_length(),
    )
    return _Routes(order, sorted_targets, last)


def _write(
    ctx: OpContext, data: View, updates: View, combine: str | None = None, **tables: View
) -> View:
    inputs: dict[str, Input] = {"data": (data, BY_AXES), "updates": (updates, BY_AXES), **tables}
    constants = {"combine": combine and Glsl(combine)}
    return ctx.compute("scatter/write", inputs, data.dtype, data.shape, constants=constants)


def _reduce(ctx: OpContext, data: View, updates: View, routes: _Routes, combine: str) -> View:
    """A scan in passes, since any number of updates may share a target."""
    dtype = FLOAT32 if data.dtype in FLOATS else data.dtype
    order, reach = {"order": routes.order}, 1
    while reach < updates.shape[0]:
        updates = ctx.compute(
            "scatter/accumulate",
            {"updates": (updates, BY_AXES), "targets": routes.sorted_targets, **order},
            dtype,
            updates.shape,
            entry="coordinates",
            constants={"combine": Glsl(combine), "radix": _RADIX},
            uniforms={"reach": reach},
            iterations=_RADIX,
        )
        order, reach = {}, reach * _RADIX
    return _write(ctx, data, updates, combine, last=routes.last)


def _mean(ctx: OpContext, data: View, updates: View, targets: View, routes: _Routes) -> View:
    """Each value is divided before it is added, so that no sum overflows."""
    dtype, kind = data.dtype, kind_of(data.dtype)
    wide = FLOAT32 if dtype in FLOATS else {"float": FLOAT64, "int": INT64, "uint": UINT64}[kind]
    ones = [ctx.broadcast(ctx.constant(1, INT32), (x.shape[0], 1)) for x in (data, updates)]
    counts = cast(ctx, _reduce(ctx, ones[0], ones[1], routes, "add"), wide)
    data, updates = cast(ctx, data, wide), cast(ctx, updates, wide)
    update_counts = take(ctx, counts, targets)

    def total(op_type: str, **attributes: int) -> View:
        own = apply(ctx, op_type, data, counts, **attributes)
        shares = apply(ctx, op_type, updates, update_counts, **attributes)
        return _reduce(ctx, own, shares, routes, "add")

    mean = total("Div")
    if kind != "float":
        # The remainders add their own quotient, rounded down.
        left = total("Mod", fmod=1)
        whole = apply(ctx, "Sub", left, apply(ctx, "Mod", left, counts))
        mean = apply(ctx, "Add", mean, apply(ctx, "Div", whole, counts))
    return cast(ctx, mean, dtype)


def _scatter_rows(
    ctx: OpContext, data: View, targets: View | Array, updates: View, reduction: str
) -> View:
    """`targets` names a row of `data` for each update, or -1. On the host, it is inverted there."""
    if not data.size or not updates.size:
        return data
    shape, columns = data.shape, updates.size // targets.size
    data, updates = (ctx.reshape(x, (x.size // columns, columns)) for x in (data, updates))
    if not isinstance(targets, View):
        last = np.full(data.shape[0], -1, INT32)
        np.maximum.at(last, targets.reshape(-1), np.arange(targets.size, dtype=INT32))
        return _write(ctx, data, updates, last=ctx.constant(last)).reshape(shape)

    targets = targets.reshape((targets.size,))
    if reduction == "none" and _are_few(targets.size, data.shape[0]):
        options = {"layout": ONE_PER_TEXEL, "iterations": targets.size}
        found = ctx.compute(
            "scatter/search", {"targets": targets}, INT32, data.shape[:1], **options
        )
        return ctx.reshape(_write(ctx, data, updates, last=found), shape)
    routes = _invert(ctx, targets, data.shape[0])
    if reduction == "none":
        result = _write(ctx, data, updates, last=routes.last, order=routes.order)
    elif reduction == "mean":
        result = _mean(ctx, data, updates, targets, routes)
    else:
        combiners = _BOOL_COMBINERS if data.dtype == BOOL else _COMBINERS
        result = _reduce(ctx, data, updates, routes, combiners[reduction])
    return ctx.reshape(result, shape)


def _are_few(updates: int, rows: int) -> bool:
    """Whether each row had better look through all the updates than have them sorted."""
    return fits(rows * updates, _MAX_SEARCH_STEPS) and fits(updates, _MAX_SEARCHED)


def _check_updates(data: View, updates: View, shape: Shape, reduction: str = "none") -> None:
    if updates.shape != shape or updates.dtype != data.dtype:
        raise InvalidArgumentError(
            f"the updates must be {data.dtype}{list(shape)}, "
            f"not {updates.dtype}{list(updates.shape)}"
        )
    if reduction not in ("none", *_COMBINERS) and (reduction != "mean" or data.dtype == BOOL):
        raise InvalidArgumentError(f"there is no reduction {reduction!r} of {data.dtype} values")


@operator("Scatter", "ScatterElements", types=TEXTURE_TYPES)
def scatter_elements(
    ctx: OpContext,
    data: View,
    indices: View,
    updates: View,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> View:
    axis = normalize_axis(axis, data.rank)
    check_elementwise_indices(ctx, data, indices, axis)
    _check_updates(data, updates, indices.shape, reduction)
    if reduction == "none" and _is_known(ctx, indices, data):
        at: list[Array] = list(np.indices(indices.shape, sparse=True))
        at[axis] = ctx.host_value(indices)
        return _scatter_rows(ctx, data, _positions(at, data.shape), updates, reduction)
    targets = ctx.compute(
        "scatter/element_targets",
        {"indices": (indices, BY_AXES)},
        INT32,
        indices.shape,
        entry="coordinates",
        constants={"axis": axis},
        uniforms={"extents": data.shape},
    )
    return _scatter_rows(ctx, data, targets, updates, reduction)


@operator("ScatterND", types=TEXTURE_TYPES)
def scatter_nd(
    ctx: OpContext, data: View, indices: View, updates: View, *, reduction: str = "none"
) -> View:
    if not indices.rank or indices.shape[-1] > data.rank:
        raise InvalidArgumentError(
            f"indices of shape {list(indices.shape)} do not fit {list(data.shape)}"
        )
    *tuples, depth = indices.shape
    extents = data.shape[:depth]
    _check_updates(data, updates, (*tuples, *data.shape[depth:]), reduction)
    inputs = {"indices": index_tuples(ctx, indices, extents)}
    if reduction == "none" and depth and _is_known(ctx, indices, data):
        at = list(np.moveaxis(ctx.host_value(indices), -1, 0))
        return _scatter_rows(ctx, data, _positions(at, extents), updates, reduction)
    targets = ctx.compute(
        "scatter/tuple_targets",
        inputs,
        INT32,
        tuples,
        constants={"depth": depth},
        uniforms={"extents": extents},
    )
    return _scatter_rows(ctx, data, targets, updates, reduction)


def _is_known(ctx: OpContext, indices: View, data: View) -> bool:
    """Whether the host can invert the indices once for all runs."""
    return ctx.is_known(indices) and not is_symbolic(*data.shape)


def _positions(coordinates: Sequence[Array], shape: Shape) -> Array:
    """Row-major positions, of coordinates that may count from the end."""
    at = [np.where(x < 0, x + size, x) for x, size in zip(coordinates, shape, strict=True)]
    return np.asarray(np.ravel_multi_index(at, shape))


@operator("MaxUnpool", host=["output_shape"])
def max_unpool(
    ctx: OpContext,
    x: View,
    indices: View,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> View:
    if output_shape is None:
        rank = len(kernel_shape)
        margins = np.reshape(pads or [0] * 2 * rank, (2, rank)).sum(0).tolist()
        axes = zip(x.shape[2:], strides or [1] * rank, kernel_shape, margins, strict=True)
        output_shape = (*x.shape[:2], *((n - 1) * step + k - margin for n, step, k, margin in axes))
    shape = tuple(ints(output_shape))
    if len(shape) != x.rank or has_negative(shape) or indices.shape != x.shape:
        raise InvalidArgumentError(
            f"cannot unpool {list(x.shape)} to {list(shape)} by indices of {list(indices.shape)}"
        )
    check_size(shape)
    check_range(ctx, indices, 0, prod(shape) - 1)
    zeros = ctx.broadcast(ctx.constant(0, x.dtype), (prod(shape),))
    flat = [ctx.reshape(tensor, (x.size,)) for tensor in (indices, x)]
    return ctx.reshape(scatter_elements(ctx, zeros, *flat), shape)


@operator("TensorScatter")
def tensor_scatter(
    ctx: OpContext,
    cache: View,
    update: View,
    write_indices: View | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> View:
    axis = normalize_axis(axis, cache.rank)
    steps, inner = cache.shape[axis], cache.shape[axis + 1 :]
    count = min(update.shape[axis], steps)
    _check_updates(cache, update, (*cache.shape[:axis], count, *inner))
    if write_indices is None:
        write_indices = ctx.broadcast(ctx.constant(0, INT64), cache.shape[:1])
    if axis == 0 or mode not in ("linear", "circular") or write_indices.shape != cache.shape[:1]:
        raise InvalidArgumentError(
            f"cannot write {list(cache.shape)} along axis {axis} in mode {mode!r} "
            f"at indices of shape {list(write_indices.shape)}"
        )
    circular = mode == "circular"
    check_range(ctx, write_indices, 0, np.iinfo(np.int32).max if circular else steps - count)
    access = Access(groups=(1, axis - 1, 1, len(inner)))
    return ctx.compute(
        "scatter/cache",
        {"cache": (cache, access), "update": (update, access), "starts": write_indices},
        cache.dtype,
        (cache.shape[0], prod(cache.shape[1:axis]), steps, prod(inner)),
        entry="coordinates",
        constants={"circular": circular},
    ).reshape(cache.shape)
