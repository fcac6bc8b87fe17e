"""Layers that carry a state from call to call, and that later joined the standard."""

from webgl_engine.graph.contrib.builder import Builder, Value, one_of, refuse
from webgl_engine.graph.contrib.registry import rewrite

_OPSET = 29
_CUDA_ONLY = ("input_channel_offset", "input_channels", "state_length", "state_update_capacity")


@rewrite("CausalConvWithState", attributes=dict.fromkeys((*_CUDA_ONLY, "state_window"), int))
def causal_conv_with_state(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    past_state: Value | None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_channels_last: int = -1,
    **others: int,
) -> list[Value]:
    refuse(**others, state_update=g.wants(2))
    one_of("ndim", ndim, 1)
    one_of("state_channels_last", state_channels_last, -1, channels_last)
    one_of("activation", activation, "none", "silu", "swish")

    def to_channels_first(item: Value) -> Value:
        return item.reshape(0, 0, weight.size(0)).transpose(0, 2, 1) if channels_last else item

    def back(item: Value) -> Value:
        return item.transpose(0, 2, 1).reshape(0, 0, g.Shape(x, start=2)) if channels_last else item

    inputs = to_channels_first(x), weight, bias, past_state and to_channels_first(past_state)
    outputs = g.call(
        "CausalConvWithState", 2, *inputs, activation=activation, dilation=dilation, opset=_OPSET
    )
    return [back(output) for output in outputs]


@rewrite("LinearAttention")
def linear_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Value]:
    refuse(
        state_window=state_window, **{"kv_num_heads above q_num_heads": kv_num_heads > q_num_heads}
    )
    return g.call(
        "LinearAttention",
        2,
        *(query, key, value, past_state, decay, beta),
        q_num_heads=q_num_heads,
        kv_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
        chunk_size=chunk_size,
        opset=_OPSET,
    )
