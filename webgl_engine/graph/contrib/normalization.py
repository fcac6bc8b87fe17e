"""Normalisations, alone and after a residual sum."""

from webgl_engine.graph.contrib.activations import silu
from webgl_engine.graph.contrib.builder import Builder, Value, one_of, plus
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.tensors.dtypes import FLOAT32, as_dtype

_RMS_OPSET = 23


def rms_norm(g: Builder, x: Value, scale: Value, epsilon: float, axis: int = -1) -> Value:
    return g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, opset=_RMS_OPSET)


def split_last(g: Builder, x: Value, groups: Value | int, width: Value | int) -> Value:
    """The last axis as two. One of the sizes may be -1."""
    return x.reshape(g.Shape(x, end=-1), groups, width)


@rewrite("LayerNormalization", domain="")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    outputs = 3 if g.wants(1) or g.wants(2) else 1
    attributes = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}
    inputs = x.cast(scale.dtype), scale, bias
    return g.call("LayerNormalization", outputs, *inputs, **attributes)  # type: ignore[arg-type]


@rewrite("SimplifiedLayerNormalization", domain="")
def simplified_layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, Value]:
    inverse = _inverse_rms(g, x, axis, epsilon).cast(as_dtype(stash_type))
    return rms_norm(g, x, scale, epsilon, axis), inverse


@rewrite("SkipLayerNormalization")
def skip_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(x, bias) + skip
    y, *statistics = layer_normalization(g, total, gamma, beta, epsilon=epsilon)
    # Statistics that nobody wants still need something in their places.
    return [y, *(statistics or [y, y]), total]


@rewrite("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    g: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x, bias) + skip
    inverse = _inverse_rms(g, total, -1, epsilon)
    mean = g.ConstantOfShape(g.Shape(inverse))
    return [rms_norm(g, total, gamma, epsilon), mean, inverse, total]


@rewrite("GatedRMSNorm")
def gated_rms_norm(
    g: Builder,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Value:
    one_of("activation", activation, "silu", "swish", "sigmoid")
    heads, gates = (split_last(g, item, -1, scale.size(0)) for item in (x, gate))
    opening = g.Sigmoid(gates) if activation == "sigmoid" else silu(g, gates)
    return (rms_norm(g, heads, scale, epsilon) * opening).reshape(g.Shape(x))


def _inverse_rms(g: Builder, x: Value, axis: int, epsilon: float) -> Value:
    """Over the axes from `axis` on, which stay with size 1."""
    wide, end = x.cast(FLOAT32), g.constant(0) if axis < 0 else g.Size(g.Shape(x))
    axes = g.sizes(-1) if axis == -1 else g.Range(g.constant(axis), end, g.constant(1))
    return g.Reciprocal(g.Sqrt(g.ReduceMean(wide * wide, axes) + epsilon))
