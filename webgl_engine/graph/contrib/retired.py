"""Operators that ONNX once had on trial. Files of the old model zoo still use them."""

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value
from webgl_engine.graph.contrib.registry import Floats, Ints, rewrite


@rewrite("Affine", domain="")
def affine(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@rewrite("Scale", domain="")
def scaled(g: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@rewrite("ImageScaler", domain="")
def image_scaler(g: Builder, x: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    return x * scale + x.like([[[value]] for value in bias]) if bias else x * scale


@rewrite("ScaledTanh", domain="")
def scaled_tanh(g: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return g.Tanh(x * beta) * alpha


@rewrite("ParametricSoftplus", domain="")
def parametric_softplus(g: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return g.Softplus(x * beta) * alpha


@rewrite("ThresholdedRelu", domain="")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.ThresholdedRelu(x, alpha=alpha)


@rewrite("MeanVarianceNormalization", domain="")
def mean_variance_normalization(
    g: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return g.MeanVarianceNormalization(x, axes=axes)
    return x - g.ReduceMean(x, axes)


@rewrite("DynamicSlice", domain="")
def dynamic_slice(g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None) -> Value:
    return g.Slice(x, starts, ends, axes)


@rewrite("Crop", domain="")
def crop(g: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the result's height and width, in place of the right and bottom borders."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise ModelError(f"border {list(border)} and scale {list(scale)} describe no rectangle")
    left, top, right, bottom = border
    ends = (
        g.sizes(top, left) + g.sizes(*scale)
        if scale
        else g.Shape(x, start=2) - g.sizes(bottom, right)
    )
    return g.Slice(x, [top, left], ends, [2, 3])
