"""Matrix products and convolutions of quantised values, summed exactly in int32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.conv import convolve
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.terms import Term
from webgl_engine.kernels.window import Window
from webgl_engine.ops.quantization import centred, quantized
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS, INT8, INT16, INT32, UINT8
from webgl_engine.textures.tensor import View

_BYTES = frozenset({INT8, UINT8})
_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


@operator("MatMulInteger", types=_BYTES)
def matmul_integer(
    ctx: OpContext,
    a: View,
    b: View,
    a_zero_point: View | None = None,
    b_zero_point: View | None = None,
    *,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    a_zero, b_zero = (_unless_zero(ctx, zero) for zero in (a_zero_point, b_zero_point))
    zero_points = a_zero and _per_row(a_zero), b_zero and _per_column(b_zero)
    return matmul(ctx, a, b, epilogue, INT32, zero_points)


@operator("QLinearMatMul", types=_BYTES | FLOATS)
def qlinear_matmul(
    ctx: OpContext,
    a: View,
    a_scale: View,
    a_zero_point: View,
    b: View,
    b_scale: View,
    b_zero_point: View,
    y_scale: View,
    y_zero_point: View,
    *,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    scales = _per_row(a_scale), _per_column(b_scale), _per_row(y_scale)
    epilogue = _requantization(ctx, *scales, _per_row(y_zero_point)).then(epilogue)
    if {a.dtype, b.dtype} <= _BYTES:
        return matmul_integer(ctx, a, b, a_zero_point, b_zero_point, epilogue=epilogue)
    a = centred(a, _per_row(a_zero_point), FLOAT32).evaluate(ctx)
    b = centred(b, _per_column(b_zero_point), FLOAT32).evaluate(ctx)
    return matmul(ctx, a, b, epilogue)


@operator("ConvInteger", types=_BYTES, attributes=_CONV_ATTRIBUTES)
def conv_integer(
    ctx: OpContext,
    x: View,
    w: View,
    x_zero_point: View | None = None,
    w_zero_point: View | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
    **geometry: Any,
) -> View:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidArgumentError(f"kernel_shape {kernel_shape} is not that of W, {w.shape}")
    window = Window.over(x.shape[2:], w.shape[2:], **geometry)
    # Centred first, so that padding with 0 stands for padding with the zero point.
    if x_zero_point := _unless_zero(ctx, x_zero_point):
        x = centred(x, _single(x_zero_point), INT16).evaluate(ctx)
    if w_zero_point := _unless_zero(ctx, w_zero_point):
        w = centred(w, _per_filter(w_zero_point, w, w.rank - 1), INT16).evaluate(ctx)
    return convolve(ctx, x, w, window, group, epilogue, INT32)


# In the engine's own domain, its operands may be centred already, as int16.
@operator("QLinearConv", domain=FUSED_DOMAIN, attributes=_CONV_ATTRIBUTES)
@operator("QLinearConv", types=_BYTES, attributes=_CONV_ATTRIBUTES)
def qlinear_conv(
    ctx: OpContext,
    x: View,
    x_scale: View,
    x_zero_point: View,
    w: View,
    w_scale: View,
    w_zero_point: View,
    y_scale: View,
    y_zero_point: View,
    b: View | None = None,
    *,
    epilogue: Epilogue = NO_EPILOGUE,
    **attributes: Any,
) -> View:
    scales = _single(x_scale), _per_filter(w_scale, w, w.rank - 2), _single(y_scale)
    epilogue = _requantization(ctx, *scales, _single(y_zero_point)).then(epilogue)
    if b is not None:
        epilogue = epilogue.after("Add", _per_filter(b, w, w.rank - 2))
    return conv_integer(ctx, x, w, x_zero_point, w_zero_point, epilogue=epilogue, **attributes)


def _requantization(
    ctx: OpContext, a_scale: View, b_scale: View, y_scale: View, y_zero_point: View
) -> Epilogue:
    """From sums to the output's steps. One float32 multiplier rounds as onnxruntime's does."""
    scales = a_scale, b_scale, y_scale
    if all(map(ctx.is_known, scales)):
        # Folded like any constant, since a dispatch would repeat it in every run.
        first, second, divisor = (ctx.host_value(scale).astype(FLOAT32) for scale in scales)
        with np.errstate(all="ignore"):
            multiplier = ctx.constant(first * second / divisor)
    else:
        a, b, y = (Term(scale).cast(FLOAT32) for scale in scales)
        multiplier = (a * b / y).evaluate(ctx)
    steps = Term.result().cast(FLOAT32) * Term(multiplier)
    return quantized(steps, y_zero_point.dtype, Term(y_zero_point)).epilogue()


def _unless_zero(ctx: OpContext, zero_point: View | None) -> View | None:
    """Symmetric quantisation stores zero points that are all 0, and need no work."""
    if zero_point is None or not zero_point.size or not ctx.is_known(zero_point):
        return zero_point
    return zero_point if ctx.host_value(zero_point).any() else None


def _single(parameter: View) -> View:
    if parameter.size != 1:
        raise InvalidArgumentError(f"expected one scale or zero point, not {parameter.size}")
    return parameter.reshape(())


def _per_column(parameter: View) -> View:
    return _single(parameter) if parameter.size == 1 else parameter


def _per_row(parameter: View) -> View:
    return _per_column(parameter.reshape((parameter.size, 1)) if parameter.rank == 1 else parameter)


def _per_filter(parameter: View, w: View, later_axes: int) -> View:
    if parameter.shape == w.shape[:1]:
        return parameter.reshape((parameter.size, *(1,) * later_axes))
    return _single(parameter)
