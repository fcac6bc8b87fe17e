"""Hyper-connections: a residual path that is several streams side by side.

Streams are (..., streams, width), or with `num_branches` (..., streams * width).
"""

from webgl_engine.graph.contrib.builder import Builder, Value, require
from webgl_engine.graph.contrib.normalization import rms_norm, split_last
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.tensors.dtypes import FLOAT32


@rewrite("BranchwiseRMSNorm")
def branchwise_rms_norm(
    g: Builder, x: Value, scale: Value | None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Value:
    streams = _grouped(g, x, num_branches)
    gain = streams.like([1]) if scale is None else scale.cast(FLOAT32).reshape(-1, streams.size(-1))
    return rms_norm(g, streams, gain, epsilon).cast(x.dtype).reshape(g.Shape(x))


@rewrite("HyperConnectionPreMix")
def pre_mix(
    g: Builder, x: Value, mix: Value, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Value:
    streams = _grouped(g, x, num_branches)
    total = g.ReduceSum(streams * _gates(g, mix, streams), [-2], keepdims=0)
    return (total * reduction_scale).cast(x.dtype)


@rewrite("HyperConnectionPostMix")
def post_mix(
    g: Builder,
    x: Value,
    block_output: Value,
    mix: Value,
    stream_mix: Value | None,
    *,
    num_branches: int = 0,
) -> Value:
    streams = _grouped(g, x, num_branches)
    injected = _gates(g, mix, streams) * block_output.cast(FLOAT32).unsqueeze(-2)
    if stream_mix is not None:
        streams = g.Einsum(stream_mix.cast(FLOAT32), streams, equation="...ck,...ch->...kh")
    return (streams + injected).cast(x.dtype).reshape(g.Shape(x))


@rewrite("EngramGate")
def engram_gate(
    g: Builder,
    key: Value,
    query: Value,
    value: Value,
    key_norm_scale: Value,
    query_norm_scale: Value,
    conv_norm_scale: Value | None,
    *,
    epsilon: float = 1e-5,
) -> list[Value]:
    products = rms_norm(g, key, key_norm_scale, epsilon) * rms_norm(
        g, query, query_norm_scale, epsilon
    )
    dot = g.ReduceSum(products.cast(FLOAT32), [-1]) / g.Sqrt(key.size(-1).cast(FLOAT32))
    gate = g.Sigmoid(g.Sign(dot) * g.Sqrt(g.Max(g.Abs(dot), dot.like(1e-6))))
    y = gate.cast(value.dtype) * value.unsqueeze(-2)
    if not g.wants(1):
        return [y]
    (scale,) = require(conv_norm_scale=conv_norm_scale)
    return [y, rms_norm(g, y, scale, epsilon)]


def _grouped(g: Builder, x: Value, branches: int) -> Value:
    return (split_last(g, x, branches, -1) if branches else x).cast(FLOAT32)


def _gates(g: Builder, mix: Value, streams: Value) -> Value:
    """There is one gate for each stream, or for each of its values."""
    return mix.cast(FLOAT32).reshape(g.Shape(streams, end=-1), -1)
