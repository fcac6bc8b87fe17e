"""Folding a window that slides over an image."""

from math import prod
from operator import ge
from typing import Any

from webgl_engine.codegen.layouts import UNPACKED, Layout, quads
from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.kernels.expressions import converter
from webgl_engine.kernels.folds import Fold, fold_code, neutral, working_type
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import fold_axes
from webgl_engine.kernels.window import Window
from webgl_engine.tensors.dtypes import INT64, DType, Shape
from webgl_engine.tensors.sizes import ceil_div, same_sizes
from webgl_engine.textures.tensor import View

# The most fetches that a thread has under way at once.
_MAX_BATCH = 16
# A window with more taps is folded an axis at a time, which costs their sum, not their product.
_MAX_JOINT_TAPS = 64


def pool(
    ctx: OpContext,
    x: View,
    fold: Fold,
    window: Window,
    *,
    parameter: float = 0.0,
    count_padding: bool = False,
) -> View:
    """Folding the results of `fold` again must be right, as it is for maxima, means and norms."""
    taps, sizes = prod(window.kernel), x.shape[2:]
    if taps > _MAX_BATCH and _covers(window, sizes):
        return fold_axes(ctx, x, fold, range(2, x.rank), x.dtype, parameter=parameter)
    dtype = x.dtype
    if taps > _MAX_JOINT_TAPS:
        for axis in range(len(sizes) - 1):
            first, window = _split_off(window, axis, x.shape[2:])
            working = working_type(ctx, fold, dtype)
            x = _slide(ctx, x, fold, first, working, parameter, count_padding)
    return _slide(ctx, x, fold, window, dtype, parameter, count_padding)


def maximum_indices(ctx: OpContext, x: View, window: Window, column_major: bool) -> View:
    """The flat index in x of each window's first maximum."""
    return ctx.compute(
        "reduction/pool_indices",
        {"x": (x, BY_AXES)},
        INT64,
        (*x.shape[:2], *window.output),
        entry="coordinates",
        constants=_geometry(window) | {"column_major": column_major},
        uniforms={"pads": window.pads_before},
        iterations=prod(window.kernel) + 1,
    )


def _covers(window: Window, sizes: Shape) -> bool:
    """Whether one window takes in all pixels and no padding. It may reach past the end."""
    if max(window.dilations) > 1 or any(window.pads_before + window.pads_after):
        return False
    return same_sizes(window.output, (1,) * len(sizes)) and all(map(ge, window.kernel, sizes))


def _slide(
    ctx: OpContext,
    x: View,
    fold: Fold,
    window: Window,
    dtype: DType,
    parameter: float,
    count_padding: bool,
) -> View:
    (images, channels, *sizes), taps = x.shape, prod(window.kernel)
    working, by_quads = working_type(ctx, fold, x.dtype), dtype.itemsize <= 4
    batches = ceil_div(taps, _MAX_BATCH)
    constants = {
        "fold": fold_code(fold, working),
        "to_output": converter(dtype),
        "batch": ceil_div(taps, batches),
    }
    bounds = zip(window.pads_before, sizes, window.pads_after, strict=True)
    starts, ends = zip(
        *((-a, n + b) if count_padding else (0, n) for a, n, b in bounds), strict=True
    )
    result = ctx.compute(
        "reduction/pool",
        {
            "x": (ctx.move_last(x, 1), Access(None, "axes", quads=by_quads, masked=False)),
            "neutral": neutral(ctx, fold, x.dtype, working),
        },
        dtype,
        (images, channels, *window.output) if by_quads else (images, *window.output, channels),
        layout=Layout.packed(1, half=ctx.halves(dtype)) if by_quads else UNPACKED,
        entry="quad" if by_quads else "index",
        constants=_geometry(window) | constants,
        uniforms={
            "sizes": window.output,
            "pads": window.pads_before,
            "starts": starts,
            "ends": ends,
            "parameter": float(parameter),
        },
        iterations=taps + 1,
        visits={
            "x": taps * images * prod(window.output) * (quads(channels) if by_quads else channels)
        },
    )
    return result if by_quads else result.transpose([0, -1, *range(1, x.rank - 1)])


def _geometry(window: Window) -> dict[str, Any]:
    fixed = {name: getattr(window, name) for name in ("kernel", "strides", "dilations")}
    return fixed | {"taps": prod(window.kernel)}


def _split_off(window: Window, axis: int, sizes: tuple[int, ...]) -> tuple[Window, Window]:
    """The window on one axis alone, and what is left to do on that one's result."""
    still = Window.over(sizes, (1,) * len(sizes))

    def with_axis_of(base: Window, other: Window) -> Window:
        pairs = zip(base, other, strict=True)
        return Window(*((*own[:axis], theirs[axis], *own[axis + 1 :]) for own, theirs in pairs))

    return with_axis_of(still, window), with_axis_of(window, still)._replace(output=window.output)
