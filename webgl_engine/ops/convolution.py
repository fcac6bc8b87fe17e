"""Conv."""

from collections.abc import Sequence
from typing import Any

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN, Chain
from webgl_engine.kernels import expanded_conv
from webgl_engine.kernels.conv import convolve
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.window import Window
from webgl_engine.ops.registry import operator
from webgl_engine.textures.tensor import View

_WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


@operator("Conv", types=REALS)
def conv(
    ctx: OpContext,
    x: View,
    w: View,
    b: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    window = _window(x, w, auto_pad, dilations, kernel_shape, pads, strides)
    return convolve(ctx, x, w, window, group, _with_bias(epilogue, w, b))


@operator("ExpandedConv", domain=FUSED_DOMAIN, types=REALS, attributes=_WINDOW_ATTRIBUTES)
def expanded(
    ctx: OpContext,
    x: View,
    point: View,
    point_bias: View | None,
    w: View,
    b: View | None,
    *operands: View,
    between: Chain,
    half_between: bool,
    group: int,
    epilogue: Epilogue = NO_EPILOGUE,
    **attributes: Any,
) -> View:
    """See graph/passes/fuse_expanded_conv.py."""
    first = _with_bias(Epilogue(between, operands), point, point_bias)
    last, window = _with_bias(epilogue, w, b), _window(x, w, **attributes)
    if result := expanded_conv.convolve(ctx, x, point, first, w, window, last):
        return result
    half_results, ctx.half_results = ctx.half_results, half_between
    wide = convolve(ctx, x, point, _window(x, point), 1, first)
    ctx.half_results = half_results
    return convolve(ctx, wide, w, window, group, last)


def _window(
    x: View,
    w: View,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidArgumentError(f"kernel_shape {kernel_shape} is not that of W, {w.shape}")
    return Window.over(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)


def _with_bias(epilogue: Epilogue, w: View, b: View | None) -> Epilogue:
    if b is None:
        return epilogue
    if b.shape != w.shape[:1]:
        raise InvalidArgumentError(f"the bias has shape {b.shape}, not {w.shape[:1]}")
    return epilogue.after("Add", b.view(b.desc.place_axes([1], w.rank)))
