"""Convolutions in which each channel is its own group."""

from math import prod
from typing import Any, NamedTuple

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Uniform
from webgl_engine.kernels.elementwise import Epilogue, weight_of
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import SUM_TYPES
from webgl_engine.kernels.tuning import stay_near
from webgl_engine.kernels.window import Window
from webgl_engine.tensors.dtypes import DType, kind_of
from webgl_engine.tensors.sizes import ceil_div, estimate
from webgl_engine.textures.tensor import View

_MAX_UNROLLED_TAPS = 25
_TAP_WEIGHT = 20

# A strip's fetches from one row are written out one by one.
_MAX_COLUMNS = 40
_MAX_SLICES = 8
# With more texels for each processor, the GPU is full without sharing out the kernel's rows.
_MAX_SLICED_TEXELS = 1500


class Strips(NamedTuple):
    """A work group of `lanes` x `slices` threads, each with a strip of `pixels`.

    `columns` are those that the strip's windows cover, counted from the first.
    """

    lanes: int
    slices: int
    pixels: int
    columns: tuple[int, ...]


def convolve(
    ctx: OpContext, x: View, w: View, window: Window, dtype: DType, epilogue: Epilogue
) -> View:
    shape, taps = (*x.shape[:2], *window.output), prod(window.kernel)
    lines = shape[0] * prod(shape[2:-1]) * quads(shape[1])
    strips = _choose_strips(ctx, window, lines * shape[-1])
    fused = epilogue.fuse(ctx, dtype, shape, 1, 4 * strips.pixels if strips else 4)
    constants: dict[str, Any] = {"kernel": window.kernel, "taps": taps}
    constants |= {"V": SUM_TYPES[kind_of(dtype)], "epilogue": fused.expression}
    sizes: dict[str, Uniform] = {}
    if strips:
        across = ceil_div(shape[-1], strips.pixels)
        constants |= {"strips": strips, "stride": window.strides[-1], "gap": window.dilations[-1]}
        sizes = {"count": lines * across, "quads": quads(shape[1]), "strips_across": across}
        options = {"entry": "work_group", "work_groups": ceil_div(lines * across, strips.lanes)}
    else:
        # The taps of one round of its loop: all, a row, or one.
        constants["run"] = next(n for n in (taps, window.kernel[-1], 1) if n <= _MAX_UNROLLED_TAPS)
        weight = (_TAP_WEIGHT * taps + weight_of(fused.expression)) * (constants["run"] == taps)
        options = {"entry": "quad", "weight": weight, "visits": {"x": taps * prod(shape) // 4}}
    result = ctx.compute(
        "product/depthwise_strips" if strips else "product/depthwise",
        {
            "x": ctx.quad_input(ctx.move_last(x, 1), (1,) * x.rank, masked=False),
            "w": ctx.quad_input(ctx.move_last(w, 0), (w.rank - 1, 1), masked=False),
            **fused.inputs,
        },
        fused.expression.dtype,
        shape,
        layout=Layout.packed(1, half=ctx.halves(fused.expression.dtype)),
        constants=constants,
        uniforms=window.uniforms | sizes,
        iterations=taps + 1,
        flops=2 * taps * prod(shape),
        **options,
    )
    return fused.rest.apply(ctx, result)


def _choose_strips(ctx: OpContext, window: Window, texels: int) -> Strips | None:
    """The figures were the best of those timed on an H100, and on llvmpipe."""
    if ctx.capabilities.stage != "compute" or not ctx.may_use("strips"):
        return None
    rows, width = prod(window.kernel[:-1]), window.kernel[-1]
    lanes, slices, pixels = 8, 1, 7
    if ctx.uses_work_groups:
        stay_near(texels)
        lanes = 64
        if estimate(texels) <= _MAX_SLICED_TEXELS * ctx.capabilities.processors:
            slices = max(count for count in range(1, _MAX_SLICES + 1) if rows % count == 0)
            lanes, pixels = (16, 7) if slices > 3 else (32, 4)
    stride, gap = window.strides[-1], window.dilations[-1]
    if width > _MAX_COLUMNS:
        return None
    columns = {pixel * stride + tap * gap for pixel in range(pixels) for tap in range(width)}
    if len(columns) > _MAX_COLUMNS:
        return None
    return Strips(lanes, slices, pixels, tuple(sorted(columns)))
