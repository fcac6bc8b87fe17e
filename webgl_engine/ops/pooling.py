"""Pooling, over a sliding window or over whole images."""

from collections.abc import Sequence
from typing import Any

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.folds import FOLDS, norm
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.pooling import maximum_indices, pool
from webgl_engine.kernels.reduction import fold_axes, reduce
from webgl_engine.kernels.window import Window
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import INT8, UINT8
from webgl_engine.textures.tensor import View

_WINDOW = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")


@operator("MaxPool", types=REALS | {INT8, UINT8}, attributes=_WINDOW)
def max_pool(
    ctx: OpContext,
    x: View,
    *,
    kernel_shape: Sequence[int],
    storage_order: int = 0,
    output_count: int = 1,
    **geometry: Any,
) -> tuple[View, ...]:
    window = Window.over(x.shape[2:], kernel_shape, **geometry)
    maxima = pool(ctx, x, FOLDS["max"], window)
    if output_count == 1:
        return (maxima,)
    return maxima, maximum_indices(ctx, x, window, column_major=bool(storage_order))


@operator("AveragePool", types=REALS, attributes=_WINDOW)
def average_pool(
    ctx: OpContext,
    x: View,
    *,
    kernel_shape: Sequence[int],
    count_include_pad: int = 0,
    **geometry: Any,
) -> View:
    window = Window.over(x.shape[2:], kernel_shape, **geometry)
    return pool(ctx, x, FOLDS["mean"], window, count_padding=bool(count_include_pad))


@operator("LpPool", since=2, types=REALS, attributes=_WINDOW)
def lp_pool(
    ctx: OpContext, x: View, *, kernel_shape: Sequence[int], p: int = 2, **geometry: Any
) -> View:
    return pool(ctx, x, norm(p), Window.over(x.shape[2:], kernel_shape, **geometry), parameter=p)


@operator("GlobalAveragePool", types=REALS)
def global_average_pool(ctx: OpContext, x: View) -> View:
    return reduce(ctx, x, "mean", _spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool", types=REALS)
def global_max_pool(ctx: OpContext, x: View) -> View:
    return reduce(ctx, x, "max", _spatial_axes(x), keepdims=True)


@operator("GlobalLpPool", since=2, types=REALS)
def global_lp_pool(ctx: OpContext, x: View, *, p: int = 2) -> View:
    return fold_axes(ctx, x, norm(p), _spatial_axes(x), x.dtype, parameter=p)


def _spatial_axes(x: View) -> range:
    if x.rank < 2:
        raise InvalidArgumentError(f"pooling needs a batch and channels, not {list(x.shape)}")
    return range(2, x.rank)
