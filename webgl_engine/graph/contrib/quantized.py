"""Operators on 8-bit values: each converts to floats, computes, and converts back.

The conversions are spelled out in elementwise nodes, so that all three steps fuse into one.
"""

from typing import Any

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.activations import clip
from webgl_engine.graph.contrib.builder import Builder, Value, plus
from webgl_engine.graph.contrib.registry import WINDOW, Ints, rewrite
from webgl_engine.tensors.dtypes import FLOAT32, DType, integer_info, kind_of

IMAGE_RANKS = (3, 4, 5)


def dequantize(x: Value, scale: Value, zero_point: Value | None) -> Value:
    return _centred(x, zero_point) * scale


def from_steps(g: Builder, steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Round to the nearest step (ties to even), shift and saturate."""
    if kind_of(dtype) not in ("int", "uint"):
        raise ModelError(f"{dtype} is no quantised type")
    limits = integer_info(dtype)
    shifted = plus(g.Round(steps), zero_point and zero_point.cast(FLOAT32))
    return clip(g, shifted, limits.min, limits.max).cast(dtype)


def channels_first(x: Value, rank: int) -> Value:
    return x.transpose(0, rank - 1, *range(1, rank - 1))


def channels_behind(x: Value, rank: int) -> Value:
    return x.transpose(0, *range(2, rank), 1)


@rewrite("QuantizeLinear")
def quantize_linear(
    g: Builder, x: Value, scale: Value, zero_point: Value | None, *, axis: int | None = None
) -> Value:
    return g.QuantizeLinear(x, scale, zero_point, axis=axis)


@rewrite("DequantizeLinear")
def dequantize_linear(
    g: Builder, x: Value, scale: Value, zero_point: Value | None, *, axis: int | None = None
) -> Value:
    return g.DequantizeLinear(x, scale, zero_point, axis=axis)


@rewrite("QLinearAdd")
def qlinear_add(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
) -> Value:
    """In onnxruntime's order, since scales in a simple ratio put many sums on ties."""
    a_ratio, b_ratio = a_scale / y_scale, b_scale / y_scale
    offset = _offset(g, y_zero_point) - (
        a_ratio * _offset(g, a_zero_point) + b_ratio * _offset(g, b_zero_point)
    )
    steps = a.cast(FLOAT32) * a_ratio + (b.cast(FLOAT32) * b_ratio + offset)
    return from_steps(g, steps, None, a.dtype)


@rewrite("QLinearMul")
def qlinear_mul(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
) -> Value:
    product = _centred(a, a_zero_point) * _centred(b, b_zero_point)
    steps = product * (a_scale * b_scale / y_scale) + _offset(g, y_zero_point)
    return from_steps(g, steps, None, a.dtype)


@rewrite("QLinearSigmoid")
def qlinear_sigmoid(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
) -> Value:
    y = g.Sigmoid(dequantize(x, x_scale, x_zero_point))
    return from_steps(g, y / y_scale, y_zero_point, x.dtype)


@rewrite("QLinearLeakyRelu")
def qlinear_leaky_relu(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = g.LeakyRelu(dequantize(x, x_scale, x_zero_point), alpha=alpha)
    return from_steps(g, y / y_scale, y_zero_point, x.dtype)


@rewrite("QLinearSoftmax")
def qlinear_softmax(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    # Before opset 13 a softmax runs over all the axes from `axis` on.
    y = g.Softmax(dequantize(x, x_scale, x_zero_point), axis=axis, opset=11 if opset < 13 else 13)
    # onnxruntime gives a probability of 1 a whole number of steps.
    return from_steps(g, y * g.Floor(g.Reciprocal(y_scale)), y_zero_point, x.dtype)


@rewrite("QLinearWhere")
def qlinear_where(
    g: Builder,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    sides = dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point)
    return from_steps(g, g.Where(condition, *sides) / y_scale, y_zero_point, a.dtype)


@rewrite("QLinearConcat")
def qlinear_concat(
    g: Builder, y_scale: Value, y_zero_point: Value, *inputs: Value, axis: int
) -> Value:
    if not inputs or len(inputs) % 3 or not all(inputs):
        raise ModelError("each of its tensors needs a scale and a zero point")
    parts = [dequantize(*inputs[at : at + 3]) / y_scale for at in range(0, len(inputs), 3)]
    return g.Concat(*(from_steps(g, p, y_zero_point, y_zero_point.dtype) for p in parts), axis=axis)


@rewrite("QLinearAveragePool", attributes={**WINDOW, "ceil_mode": int, "count_include_pad": int})
def qlinear_average_pool(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
    *,
    kernel_shape: Ints,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    rank = len(kernel_shape) + 2
    image = dequantize(channels_first(x, rank) if channels_last else x, x_scale, x_zero_point)
    means = g.AveragePool(image, kernel_shape=kernel_shape, **window)
    y = from_steps(g, means / y_scale + _offset(g, y_zero_point), None, x.dtype)
    return channels_behind(y, rank) if channels_last else y


@rewrite("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    image = dequantize(x, x_scale, x_zero_point)
    if channels_last:
        means = g.ReduceMean(image, range(1, x.rank(*IMAGE_RANKS) - 1))
    else:
        means = g.GlobalAveragePool(image)
    return from_steps(g, means / y_scale, y_zero_point, x.dtype)


@rewrite("NhwcMaxPool", attributes={**WINDOW, "ceil_mode": int})
def nhwc_max_pool(g: Builder, x: Value, *, kernel_shape: Ints, **window: Any) -> Value:
    rank = len(kernel_shape) + 2
    y = g.MaxPool(channels_first(x, rank), kernel_shape=kernel_shape, **window)
    return channels_behind(y, rank)


def _centred(x: Value, zero_point: Value | None) -> Value:
    return x.cast(FLOAT32) if zero_point is None else x.cast(FLOAT32) - zero_point.cast(FLOAT32)


def _offset(g: Builder, zero_point: Value | None) -> Value:
    return g.constant(0, FLOAT32) if zero_point is None else zero_point.cast(FLOAT32)
