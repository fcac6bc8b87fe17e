"""Operators that read an image where another tensor says: on a grid, at offsets, or in boxes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.channelwise import compute_channelwise, interpolate_as_reals
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.formulas import ANY, REALS
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.window import Window
from webgl_engine.ops.convolution import conv
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import ints
from webgl_engine.tensors.dtypes import Array, Shape
from webgl_engine.textures.tensor import View

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# A box far larger than its image must not hold the GPU for good.
_MAX_SAMPLES_PER_BIN = 1 << 20


@operator("GridSample", types=ANY)
def grid_sample(
    ctx: OpContext,
    x: View,
    grid: View,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> View:
    mode, rank = mode.removeprefix("bi"), x.rank - 2
    if mode not in _TAPS or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidArgumentError(f"unknown mode {mode!r} or padding_mode {padding_mode!r}")
    if grid.rank != x.rank or grid.shape[0] != x.shape[0] or grid.shape[-1] != rank or rank < 1:
        raise InvalidArgumentError(f"the grid {list(grid.shape)} does not fit {list(x.shape)}")

    def sample(image: View) -> View:
        return compute_channelwise(
            ctx,
            "sampling/grid_sample",
            ctx.move_last(image, 1),
            (*x.shape[:2], *grid.shape[1:-1]),
            by_quads=x.shape[1] > 1,
            inputs={"grid": (grid, Access(groups=(1, rank, 1)))},
            constants={
                "mode": mode,
                "padding": padding_mode,
                "align_corners": int(bool(align_corners)),
            },
            iterations=(_TAPS[mode] + 1) ** rank,
        )

    return sample(x) if mode == "nearest" else interpolate_as_reals(ctx, x, sample)


@operator("AffineGrid", types=REALS, host=["size"])
def affine_grid(ctx: OpContext, theta: View, size: Array, *, align_corners: int = 0) -> View:
    batch, _, *sides = ints(size)
    if min(sides, default=-1) < 0:
        raise InvalidArgumentError(f"{ints(size)} is not the shape of an image")
    _require_shape("theta", theta, (batch, len(sides), len(sides) + 1))
    return ctx.compute(
        "sampling/affine_grid",
        {"theta": (theta, BY_AXES)},
        theta.dtype,
        (batch, *sides, len(sides)),
        entry="coordinates",
        uniforms={"align_corners": int(bool(align_corners))},
        iterations=len(sides),
    )


@operator("DeformConv", types=REALS)
def deform_conv(
    ctx: OpContext,
    x: View,
    w: View,
    offsets: View,
    b: View | None = None,
    mask: View | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidArgumentError(f"kernel_shape {kernel_shape} is not that of W, {w.shape}")
    window = Window.over(x.shape[2:], w.shape[2:], strides, dilations, pads)
    (batch, channels), rank, taps = x.shape[:2], x.rank - 2, prod(window.kernel)
    if offset_group < 1 or channels % offset_group:
        raise InvalidArgumentError(f"{channels} channels do not make {offset_group} offset groups")
    inputs: dict[str, Input] = {}
    for name, tensor, per_tap in (("offsets", offsets, rank), ("mask", mask, 1)):
        if tensor is not None:
            _require_shape(name, tensor, (batch, offset_group * taps * per_tap, *window.output))
            inputs[name] = tensor, Access(groups=(1, 1, rank))
    columns = compute_channelwise(
        ctx,
        "sampling/deform_columns",
        ctx.move_last(x, 1),
        (batch, channels, prod(window.output), taps),
        by_quads=offset_group == 1 or channels // offset_group % 4 == 0,
        inputs=inputs,
        uniforms={
            "taps": taps,
            "kernel": window.kernel,
            "strides": window.strides,
            "dilations": window.dilations,
            "pads": window.pads_before,
            "extents": window.output,
            "group_channels": channels // offset_group,
        },
        iterations=3**rank,
    )
    sums = conv(ctx, columns, ctx.reshape(w, (*w.shape[:2], 1, taps)), b, group=group)
    return epilogue.apply(ctx, ctx.reshape(sums, (batch, w.shape[0], *window.output)))


@operator("RoiAlign", types=REALS)
def roi_align(
    ctx: OpContext,
    x: View,
    rois: View,
    batch_indices: View,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> View:
    default = "half_pixel" if opset >= 16 else "output_half_pixel"
    mode, transform = mode.lower(), coordinate_transformation_mode or default
    if mode not in ("avg", "max") or transform not in ("half_pixel", "output_half_pixel"):
        raise InvalidArgumentError(f"unknown mode {mode!r} or transformation {transform!r}")
    _require_shape("rois", rois, (batch_indices.size, 4))
    _check_batches(ctx, batch_indices, x.shape[0])
    return _pool_boxes(
        ctx,
        "sampling/roi_align",
        x,
        rois,
        (output_height, output_width),
        max(sampling_ratio, 0) ** 2,
        {"batches": batch_indices},
        {"mode": mode, "half_pixel": transform == "half_pixel"},
        sampling_ratio=sampling_ratio,
        spatial_scale=float(spatial_scale),
    )


@operator("MaxRoiPool", types=REALS)
def max_roi_pool(
    ctx: OpContext, x: View, rois: View, *, pooled_shape: Shape, spatial_scale: float = 1.0
) -> View:
    _require_shape("rois", rois, (*rois.shape[:1], 5))
    _check_batches(ctx, ctx.slice(rois, 1, 0, 1), x.shape[0])
    shader, bins = "sampling/max_roi_pool", tuple(pooled_shape)
    return _pool_boxes(ctx, shader, x, rois, bins, 0, {}, {}, spatial_scale=float(spatial_scale))


def _pool_boxes(
    ctx: OpContext,
    shader: str,
    x: View,
    rois: View,
    bins: Shape,
    samples: int,
    inputs: dict[str, Input],
    constants: dict[str, Any],
    **uniforms: float,
) -> View:
    """With no count of `samples` for a bin, the plan is for a box as large as the image."""
    if x.rank != 4 or len(bins) != 2 or min(bins) < 1:
        raise InvalidArgumentError(f"cannot pool {list(x.shape)} into bins of {list(bins)}")
    samples = samples or prod(size // n + 2 for size, n in zip(x.shape[2:], bins, strict=True))
    budget = ctx.invocation_budget if x.dtype.itemsize <= 4 else ctx.iteration_budget
    return compute_channelwise(
        ctx,
        shader,
        ctx.move_last(x, 1),
        (rois.shape[0], x.shape[1], *bins),
        inputs={"rois": (rois, BY_AXES), **inputs},
        constants=constants,
        uniforms={
            "bins": bins,
            "most_samples": max(samples, min(budget, _MAX_SAMPLES_PER_BIN)),
            **uniforms,
        },
        iterations=samples,
    )


def _require_shape(name: str, tensor: View, shape: Shape) -> None:
    if tensor.shape != shape:
        raise InvalidArgumentError(f"{name} must be {list(shape)}, not {list(tensor.shape)}")


def _check_batches(ctx: OpContext, indices: View, count: int) -> None:
    check_range(ctx, indices, 0, count - 1, what="batch index")
