"""Resize, and its forerunner Upsample."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.channelwise import compute_channelwise, interpolate_as_reals
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, cast
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.resize_taps import Axis, Filter, tap_table
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import check_size, distinct_axes, ints
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array, DType, Shape
from webgl_engine.textures.tensor import View

Floats: TypeAlias = Sequence[float] | Array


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


@operator("Resize", since=11, host=["roi", "scales", "sizes"])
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
    # The product is a float32, so that 10 * 0.7 makes 7.
    return [
        Axis(size, size if factor == 1 else int(size * factor), float(factor))
        for size, factor in zip(extents, factors, strict=True)
    ]


def _by_sizes(extents: Shape, sizes: list[int], policy: str) -> list[Axis]:
    if len(sizes) != len(extents) or min(sizes) < 0:
        raise InvalidArgumentError(f"sizes must be {len(extents)} counts: {sizes}")
    scales = [new / old if old else 1.0 for old, new in zip(extents, sizes, strict=True)]
    if policy in ("not_larger", "not_smaller"):
        scale = min(scales) if policy == "not_larger" else max(scales)
        return [Axis(size, int(size * np.float32(scale) + 0.5), scale) for size in extents]
    if policy != "stretch":
        raise InvalidArgumentError(f"keep_aspect_ratio_policy cannot be {policy!r}")
    return list(map(Axis, extents, sizes, scales))


def _resize(
    ctx: OpContext, x: View, plan: dict[int, Axis], style: Filter, fill: float, epilogue: Epilogue
) -> View:
    if style.mode not in ("nearest", "linear", "cubic"):
        raise InvalidArgumentError(f"mode cannot be {style.mode!r}")
    shape = _resized_shape(x, plan)
    check_size(shape)
    if 0 in shape:
        return epilogue.apply(ctx, ctx.constant(np.empty(shape, x.dtype)))
    if not x.size:
        raise InvalidArgumentError(f"cannot resize the empty {list(x.shape)} to {list(shape)}")
    kept = [Axis(size, size, 1.0) for size in x.shape]
    axes = sorted(axis for axis in plan if plan[axis] != kept[axis])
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
            for axis in sorted(plan, key=lambda axis: plan[axis].scale)[:-1]:
                source = _resample(ctx, source, {axis: rest.pop(axis)}, style, fill, _real(dtype))
        return _resample(ctx, source, rest, style, fill, dtype, last)

    if x.dtype == FLOAT32:
        return blend(x, epilogue)
    return epilogue.apply(ctx, interpolate_as_reals(ctx, x, blend))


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
    tables = [tap_table(change, style, _real(dtype)) for change in plan.values()]
    tap_count = tables[0].shape[1]
    taps = [table.reshape(-1, 4) for table in tables]
    inputs: dict[str, Input] = {
        "taps": (ctx.constant(np.concatenate(taps)), Access(groups=(1, 1), quads=True))
    }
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
        constants={
            "axes": tuple(map(others.index, plan)),
            "blends": style.mode != "nearest",
            "fixed_tap_count": None if style.antialias else tap_count,
        },
        uniforms={
            "extents": tuple(shape[axis] for axis in others),
            "first_taps": tuple(accumulate(map(len, taps[:-1]), initial=0)),
            "varying_tap_count": tap_count,
        },
        epilogue=epilogue,
        iterations=(tap_count + 1) ** len(plan),
    )
