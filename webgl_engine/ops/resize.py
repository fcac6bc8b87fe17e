"""Resize, and its forerunner Upsample."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import TypeAlias

import numpy as np

from webgl_engine.codegen.copies import COPY_WEIGHT
from webgl_engine.codegen.layouts import UNPACKED
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.channelwise import compute_channelwise, interpolate_as_reals
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, cast
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.resize_taps import Axis, Filter, joined_tables, tap_count
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import check_size, distinct_axes, has_negative, ints
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INT32, Array, DType, Shape
from webgl_engine.tensors.sizes import derive, fits, same
from webgl_engine.textures.tensor import View

Floats: TypeAlias = Sequence[float] | Array

# A float32 holds such products exactly, and a symbol keeps its factors through them.
_MAX_EXACT_FACTOR, _MAX_EXACT_PRODUCT = 1 << 10, 1 << 24


@operator("Upsample", "Resize", since=7, host=["scales"])
def upsample(
    ctx: OpContext,
    x: View,
    scales: Floats,
    *,
    mode: str = "nearest",
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    plan = dict(enumerate(_by_scales(x.shape, scales)))
    return _resize(ctx, x, plan, Filter("linear" if mode == "bilinear" else mode), 0.0, epilogue)


@operator("Resize", since=11, host=["roi", "scales", "sizes"], takes_symbols=True)
def resize(
    ctx: OpContext,
    x: View,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    axes = distinct_axes(axes or range(x.rank), x.rank)
    extents = tuple(x.shape[axis] for axis in axes)
    # Opset 11 has no way to omit these inputs, so exporters pass empty ones.
    roi, scales, sizes = (v if v is not None and v.size else None for v in (roi, scales, sizes))
    if scales is not None and sizes is None:
        changes = _by_scales(extents, scales)
    elif sizes is not None and scales is None:
        changes = _by_sizes(extents, ints(sizes), keep_aspect_ratio_policy)
    else:
        raise InvalidArgumentError("give either scales or sizes")
    style = Filter(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
    )
    if style.crops and roi is not None:
        if roi.size != 2 * len(axes):
            raise InvalidArgumentError(f"roi has {roi.size} values for {len(axes)} axes")
        crops = zip(changes, *roi.reshape(2, -1).tolist(), strict=True)
        changes = [change._replace(start=start, end=end) for change, start, end in crops]
    plan = dict(zip(axes, changes, strict=True))
    return _resize(ctx, x, plan, style, extrapolation_value, epilogue)


def _by_scales(extents: Shape, scales: Floats) -> list[Axis]:
    factors = np.asarray(scales, FLOAT32).reshape(-1)
    if len(factors) != len(extents) or not np.all((factors > 0) & np.isfinite(factors)):
        raise InvalidArgumentError(f"scales must be {len(extents)} positive numbers: {factors}")
    return [
        Axis(size, _scaled(size, factor), factor)
        for size, factor in zip(extents, factors.tolist(), strict=True)
    ]


def _scaled(size: int, factor: float) -> int:
    """The product is a float32, so that 10 * 0.7 makes 7."""
    above, below = factor.as_integer_ratio()
    if factor == 1 or (above < _MAX_EXACT_FACTOR and fits(size * above, _MAX_EXACT_PRODUCT)):
        return size * above // below
    return derive(lambda extent: [int(extent * np.float32(factor))], size)[0]


def _by_sizes(extents: Shape, sizes: list[int], policy: str) -> list[Axis]:
    if len(sizes) != len(extents) or has_negative(sizes):
        raise InvalidArgumentError(f"sizes must be {len(extents)} counts: {sizes}")
    if policy in ("not_larger", "not_smaller"):
        scales = [new / old if old else 1.0 for old, new in zip(extents, sizes, strict=True)]
        scale = min(scales) if policy == "not_larger" else max(scales)
        return [Axis(size, int(size * np.float32(scale) + 0.5), scale) for size in extents]
    if policy != "stretch":
        raise InvalidArgumentError(f"keep_aspect_ratio_policy cannot be {policy!r}")
    return [Axis(old, new, None) for old, new in zip(extents, sizes, strict=True)]


def _resize(
    ctx: OpContext, x: View, plan: dict[int, Axis], style: Filter, fill: float, epilogue: Epilogue
) -> View:
    if style.mode not in ("nearest", "linear", "cubic"):
        raise InvalidArgumentError(f"mode cannot be {style.mode!r}")
    shape = _resized_shape(x, plan)
    check_size(shape)
    if 0 in shape:
        return epilogue.apply(ctx, ctx.empty(x.dtype, shape))
    if not x.size:
        raise InvalidArgumentError(f"cannot resize the empty {list(x.shape)} to {list(shape)}")
    kept = [Axis(size, size, 1.0) for size in x.shape]
    axes = sorted(axis for axis in plan if not _leaves_alone(plan[axis]))
    # As in onnxruntime and PyTorch, scales too close to 1 to change the shape change nothing.
    if not axes or (shape == x.shape and not style.crops):
        return epilogue.apply(ctx, x)
    if axes[0] >= 2:
        # A side of an image that happens to keep its size must not call for another program.
        axes = list(range(2, x.rank))
    plan = {axis: plan.get(axis, kept[axis]) for axis in axes}
    if style.mode == "nearest":
        return _resample(ctx, x, plan, style, fill, x.dtype, epilogue)

    def blend(source: View, last: Epilogue = NO_EPILOGUE) -> View:
        dtype, rest = source.dtype, dict(plan)
        # Wide filters take one axis at a time, the most shrinking first.
        if style.antialias or style.mode == "cubic":
            for axis in sorted(plan, key=lambda axis: plan[axis].ratio)[:-1]:
                source = _resample(ctx, source, {axis: rest.pop(axis)}, style, fill, _real(dtype))
        return _resample(ctx, source, rest, style, fill, dtype, last)

    if x.dtype == FLOAT32:
        return blend(x, epilogue)
    return epilogue.apply(ctx, interpolate_as_reals(ctx, x, blend))


def _leaves_alone(axis: Axis) -> bool:
    return axis[2:] in ((1, 0, 1), (None, 0, 1)) and same(axis.size, axis.resized)


def _resized_shape(x: View, plan: dict[int, Axis]) -> Shape:
    return tuple(plan[axis].resized if axis in plan else size for axis, size in enumerate(x.shape))


def _real(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _resample(
    ctx: OpContext,
    x: View,
    plan: dict[int, Axis],
    style: Filter,
    fill: float,
    dtype: DType,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    """One dispatch, for all the axes of the plan."""
    shape = _resized_shape(x, plan)
    sizes = [size for change in plan.values() for size in change[:2]]
    changes = [change._replace(size=0, resized=0) for change in plan.values()]
    count = tap_count(changes[0], style)
    if style.antialias:
        rest = changes[0][2:]
        (count,) = derive(lambda old, new: [tap_count(Axis(old, new, *rest), style)], *sizes[:2])
    lengths = [change.resized * count for change in plan.values()]
    # Limits come first: making the table takes as long as it is large.
    ctx.handler.new_data(dtype, shape, UNPACKED)
    ctx.handler.new_data(INT32, (sum(lengths), 4), UNPACKED)
    table = functools.partial(joined_tables, changes, style, _real(dtype))
    taps = ctx.table(table, *sizes, dtype=INT32, shape=(sum(lengths), 4))
    inputs: dict[str, Input] = {"taps": (taps, Access(groups=(1, 1), quads=True))}
    if style.crops:
        inputs["outside"] = cast(ctx, ctx.constant(fill, FLOAT32), x.dtype)

    channels = ctx.packed_axis(x)
    by_quads = channels is not None and channels not in plan
    if channels is None or not by_quads:
        x, channels = x.reshape((*x.shape, 1)), x.rank
    others = [axis for axis in range(x.rank) if axis != channels]
    return compute_channelwise(
        ctx,
        "sampling/resize",
        ctx.move_last(x, channels),
        shape,
        axis=channels,
        by_quads=by_quads,
        dtype=dtype,
        inputs=inputs,
        weight=COPY_WEIGHT * (1 if by_quads else 4) if style.mode == "nearest" else 0,
        constants={
            "axes": tuple(map(others.index, plan)),
            "blends": style.mode != "nearest",
            "fixed_tap_count": None if style.antialias else count,
        },
        uniforms={
            "extents": tuple(shape[axis] for axis in others),
            "first_taps": tuple(accumulate(lengths[:-1], initial=0)),
            "varying_tap_count": count,
        },
        epilogue=epilogue,
        iterations=prod([count + 1] * len(plan)),
    )
