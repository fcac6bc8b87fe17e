"""Matrix products, convolutions and LSTMs with 8-bit weights."""

from typing import Any

from webgl_engine.graph.contrib.builder import Builder, Value, plus, require
from webgl_engine.graph.contrib.quantized import (
    IMAGE_RANKS,
    channels_behind,
    channels_first,
    dequantize,
    from_steps,
)
from webgl_engine.graph.contrib.registry import WINDOW, Floats, rewrite
from webgl_engine.tensors.dtypes import FLOAT32, INT32, UINT16, UINT32

_LSTM = {
    "activation_alpha": Floats, "activation_beta": Floats, "activations": tuple[str, ...],
    "clip": float, "direction": str, "hidden_size": int, "input_forget": int,
}  # fmt: skip


@rewrite("MatMulIntegerToFloat")
def matmul_integer_to_float(
    g: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None,
    b_zero_point: Value | None,
    bias: Value | None,
) -> Value:
    sums = g.MatMulInteger(a, b, a_zero_point, b_zero_point).cast(FLOAT32)
    y = sums * (a_scale.cast(FLOAT32) * b_scale.cast(FLOAT32))
    return plus(y.cast(a_scale.dtype), bias)


@rewrite("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    g: Builder, a: Value, b: Value, b_scale: Value, b_zero_point: Value | None, bias: Value | None
) -> Value:
    steps, scale, zero_point = g.call("DynamicQuantizeLinear", 3, a)
    return matmul_integer_to_float(g, steps, b, scale, b_scale, zero_point, b_zero_point, bias)


@rewrite("QGemm")
def qgemm(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None,
    y_scale: Value | None,
    y_zero_point: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    sums = plus(g.MatMulInteger(a, b, a_zero_point, b_zero_point), c).cast(FLOAT32)
    step = a_scale * alpha * b_scale
    if y_scale is None and y_zero_point is None:
        return sums * step
    scale, zero_point = require(y_scale=y_scale, y_zero_point=y_zero_point)
    return from_steps(g, sums * (step / scale), zero_point, zero_point.dtype)


@rewrite("MatMulInteger16")
def matmul_integer_16(g: Builder, a: Value, b: Value) -> Value:
    dtype = UINT32 if a.dtype == b.dtype == UINT16 else INT32
    return g.MatMul(a.cast(dtype), b.cast(dtype))


@rewrite("QLinearConv", attributes={**WINDOW, "group": int})
def qlinear_conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    b: Value | None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    others = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b
    if not channels_last:
        return g.QLinearConv(x, *others, **window)
    rank = w.rank(*IMAGE_RANKS)
    return channels_behind(g.QLinearConv(channels_first(x, rank), *others, **window), rank)


@rewrite("DynamicQuantizeLSTM", attributes=_LSTM)
def dynamic_quantize_lstm(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    **attributes: Any,
) -> list[Value]:
    """Unlike onnxruntime, this does not round the input and each step's state to 8 bits."""

    def weights(stored: Value, scale: Value, zero_point: Value) -> Value:
        # Each direction has one scale, or one for each row.
        scale, zero_point = scale.reshape(0, -1, 1), zero_point.reshape(0, -1, 1)
        return dequantize(stored.transpose(0, 2, 1), scale, zero_point)

    matrices = weights(w, w_scale, w_zero_point), weights(r, r_scale, r_zero_point)
    return g.call("LSTM", 3, x, *matrices, b, sequence_lens, initial_h, initial_c, p, **attributes)
