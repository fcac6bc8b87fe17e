"""Operators that read at indices. One that is out of range reads zero, and the run is refused."""

from collections.abc import Sequence
from math import prod

from webgl_engine.codegen.copies import COPY_WEIGHT
from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import FLOAT32, NUMBERS, Array, kind_of
from webgl_engine.tensors.sizes import divides, same
from webgl_engine.textures.tensor import View


def _check_type(indices: View) -> None:
    if kind_of(indices.dtype) not in ("int", "uint"):
        raise InvalidArgumentError(f"indices must be integers, not {indices.dtype}")


def check_indices(ctx: OpContext, indices: View, extent: int) -> None:
    _check_type(indices)
    check_range(ctx, indices, -extent, extent - 1)


def index_tuples(ctx: OpContext, indices: View, extents: Sequence[int]) -> Input:
    """Check tuples of indices, and give them as shaders/indexing/tuples.glsl reads them."""
    _check_type(indices)
    check_range(ctx, indices, tuple(-n for n in extents), tuple(n - 1 for n in extents))
    return indices, Access(groups=(indices.rank - 1, 1))


def check_elementwise_indices(ctx: OpContext, data: View, indices: View, axis: int) -> None:
    others = [other for other in range(data.rank) if other != axis]
    if indices.rank != data.rank or any(indices.shape[a] > data.shape[a] for a in others):
        raise InvalidArgumentError(
            f"indices of shape {list(indices.shape)} do not fit {list(data.shape)} on axis {axis}"
        )
    check_indices(ctx, indices, data.shape[axis])


@operator("Gather")
def gather(ctx: OpContext, data: View, indices: View, *, axis: int = 0) -> View:
    axis = normalize_axis(axis, data.rank)
    check_indices(ctx, indices, data.shape[axis])
    return take(ctx, data, indices, axis)


def take(ctx: OpContext, data: View, indices: View, axis: int = 0) -> View:
    """Gather, at indices that need no check."""
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    if same(indices.size, 1) and ctx.is_fixed(indices):
        index = ctx.host_sizes(indices).item()
        index += data.shape[axis] if index < 0 else 0
        return ctx.reshape(ctx.slice(data, axis, index, index + 1), shape)

    inner = prod(data.shape[axis + 1 :])
    by_quads = divides(4, inner) and data.dtype.itemsize <= 4
    is_table = ctx.half_tables and by_quads and data.dtype == FLOAT32 and ctx.is_weight(data)
    stored = Layout.packed(data.rank - 1, half=True) if is_table else None
    access = Access(stored, (axis, 1, data.rank - axis - 1), by_quads)
    inputs: dict[str, Input] = {"data": (data, access), "indices": indices}
    if not by_quads:
        return ctx.compute("indexing/gather", inputs, data.dtype, shape)
    rows = (prod(data.shape[:axis]) * indices.size, inner)
    layout = Layout.packed(1)
    picked = ctx.compute(
        "indexing/gather", inputs, data.dtype, rows, layout=layout, entry="quad", weight=COPY_WEIGHT
    )
    return ctx.reshape(picked, shape)


@operator("GatherElements")
def gather_elements(ctx: OpContext, data: View, indices: View, *, axis: int = 0) -> View:
    axis = normalize_axis(axis, data.rank)
    check_elementwise_indices(ctx, data, indices, axis)
    return take_along_axis(ctx, data, indices, axis)


def take_along_axis(ctx: OpContext, data: View, indices: View, axis: int) -> View:
    """GatherElements, at indices that need no check."""
    for other, size in enumerate(indices.shape):
        if other != axis:
            data = ctx.slice(data, other, 0, size)
    return ctx.compute(
        "indexing/gather_elements",
        {"data": (data, Access(groups=(axis, 1, data.rank - axis - 1))), "indices": indices},
        data.dtype,
        indices.shape,
        uniforms={"count": indices.shape[axis]},
    )


@operator("GatherND")
def gather_nd(ctx: OpContext, data: View, indices: View, *, batch_dims: int = 0) -> View:
    if (
        not 0 <= batch_dims < indices.rank
        or indices.shape[:batch_dims] != data.shape[:batch_dims]
        or batch_dims + indices.shape[-1] > data.rank
    ):
        raise InvalidArgumentError(
            f"indices of shape {list(indices.shape)} do not fit {list(data.shape)} "
            f"with {batch_dims} batch axes"
        )
    depth = indices.shape[-1]
    extents, inner = data.shape[batch_dims:][:depth], data.shape[batch_dims + depth :]
    return ctx.compute(
        "indexing/gather_nd",
        {
            "data": (data, Access(groups=(batch_dims, depth, len(inner)))),
            "indices": index_tuples(ctx, indices, extents),
        },
        data.dtype,
        (*indices.shape[:-1], *inner),
        constants={"depth": depth},
        uniforms={"extents": extents, "tuples_per_batch": prod(indices.shape[batch_dims:-1])},
    )


@operator("OneHot", types=NUMBERS, host=["depth"], takes_symbols=True)
def one_hot(ctx: OpContext, indices: View, depth: Array, values: View, *, axis: int = -1) -> View:
    """Here the specification allows indices out of range: they turn nothing on."""
    classes = depth.item() if depth.dtype == object else int(depth.item())
    axis = normalize_axis(axis, indices.rank + 1)
    if classes < 0 or values.size != 2:
        raise InvalidArgumentError(
            f"it takes a depth of 0 or more and two values, not {classes} and {values.size}"
        )
    return ctx.compute(
        "indexing/one_hot",
        {"indices": indices, "values": values},
        values.dtype,
        (*indices.shape[:axis], classes, *indices.shape[axis:]),
        uniforms={"depth": classes, "inner": prod(indices.shape[axis:])},
    )
