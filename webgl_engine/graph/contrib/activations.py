"""Activations and gates."""

from collections.abc import Sequence

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, one_of, plus, refuse, require
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.tensors.dtypes import FLOAT32

# The activations that a product may end in, with the names of their parameters.
_FUSABLE = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def parameters_of(activation: str) -> Sequence[str]:
    if activation:
        one_of("activation", activation, *sorted(_FUSABLE))
    return _FUSABLE.get(activation, ())


def activate(g: Builder, x: Value, activation: str, **parameters: float) -> Value:
    if unknown := parameters.keys() - parameters_of(activation):
        raise ModelError(f"the activation {activation!r} has no {min(unknown)}")
    if activation == "Clip":
        return clip(g, x, parameters["min"], parameters["max"])
    return g.call(activation, 1, x, **parameters)[0] if activation else x  # type: ignore[arg-type]


def clip(g: Builder, x: Value, low: float, high: float) -> Value:
    """In opset 10 the bounds are attributes, so they take none of a fused chain's inputs."""
    return g.Clip(x, min=float(low), max=float(high), opset=10)


def silu(g: Builder, x: Value) -> Value:
    return x * g.Sigmoid(x)


@rewrite("Gelu")
def gelu(g: Builder, x: Value) -> Value:
    return g.Gelu(x)


@rewrite("BiasGelu")
def bias_gelu(g: Builder, x: Value, bias: Value) -> Value:
    return g.Gelu(x + bias)


@rewrite("FastGelu")
def fast_gelu(g: Builder, x: Value, bias: Value | None) -> Value:
    return g.Gelu(plus(x, bias), approximate="tanh")


@rewrite("QuickGelu")
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * g.Sigmoid(x * alpha)


@rewrite("ScaledSiLU")
def scaled_silu(g: Builder, x: Value, scale: Value | None, *, alpha: float = 1.0) -> Value:
    factor = alpha if scale is None else scale.cast(FLOAT32)
    return silu(g, (x.cast(FLOAT32) * factor).cast(x.dtype))


@rewrite("GatedAdd")
def gated_add(g: Builder, x: Value, y: Value, gate: Value, gate_weight: Value | None) -> Value:
    refuse(gate_weight=gate_weight)
    return x + y * gate


@rewrite("LinearAttentionGate")
def linear_attention_gate(
    g: Builder, a: Value, dt_bias: Value, decay_scale: Value, b: Value | None
) -> list[Value]:
    decay = (decay_scale * g.Softplus(a.cast(FLOAT32) + dt_bias)).cast(a.dtype)
    return [decay, g.Sigmoid(*require(b=b))] if g.wants(1) else [decay]
