"""GroupQueryAttention, which has a kernel of its own: see ops/group_query_attention.py."""

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, refuse, require
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.graph.value_types import ValueType
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, INT32, INT64

_NORM_OPSET = 23


@rewrite("GroupQueryAttention")
def group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None,
    sin_cache: Value | None,
    position_ids: Value | None,
    attention_bias: Value | None,
    head_sink: Value | None,
    k_scale: Value | None,
    v_scale: Value | None,
    q_norm_weight: Value | None,
    k_norm_weight: Value | None,
    query_seqlens: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Value]:
    quantized = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse(
        query_seqlens=query_seqlens,
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
        **{"a quantised cache": quantized, "a local_window_size of 0": not local_window_size},
    )
    if not 0 < kv_num_heads <= num_heads or num_heads % kv_num_heads:
        raise ModelError(f"{num_heads} heads cannot share {kv_num_heads} heads of keys and values")
    if key or value:
        require(key=key, value=value)
    if past_key or past_value:
        require(past_key=past_key, past_value=past_value)
    tables = require(cos_cache=cos_cache, sin_cache=sin_cache) if do_rotary else []
    floats = [query, key, value, past_key, past_value, *tables, attention_bias, head_sink]
    if {x.dtype for x in floats if x} not in ({FLOAT16}, {FLOAT32}):
        raise ModelError("its tensors must all be float32, or all float16")
    if any(
        x and x.dtype not in (INT32, INT64)
        for x in (seqlens_k, total_sequence_length, position_ids)
    ):
        raise ModelError("its lengths and positions must be integers")

    batch, tokens, packed = (*g.graph.shapes.get(query.name, ()), None, None, None)[:3]
    width = packed and packed // (num_heads if key else num_heads + 2 * kv_num_heads)
    if q_norm_weight or k_norm_weight:
        weights = require(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
        if key is None:
            sizes = weights[0].size(0) * g.sizes(num_heads, kv_num_heads, kv_num_heads)
            query, key, value = g.call("Split", 3, query, sizes, axis=2)
        query = _normalized(g, query, weights[0], q_norm_epsilon or qk_norm_epsilon)
        key = _normalized(g, key, weights[1], k_norm_epsilon or qk_norm_epsilon)
    if smooth_softmax == 1 and head_sink is None:
        head_sink = g.Expand(query.like(0), [num_heads])

    types = [ValueType(seqlens_k.dtype, (None,)), ValueType(INT64, (3,))]
    lengths = g.own("Lengths", [seqlens_k, total_sequence_length], types)
    inputs = [query, key, value, past_key, past_value, *lengths]
    inputs += [*(tables or (None, None)), position_ids, attention_bias, head_sink]
    cache = ValueType(query.dtype, (batch, kv_num_heads, None, width))
    return g.own(
        "GroupQueryAttention",
        inputs,
        [ValueType(query.dtype, (batch, tokens, width and width * num_heads)), cache, cache],
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        softcap=softcap,
        causal=causal,
        local_window_size=local_window_size,
        rotary_interleaved=rotary_interleaved,
    )


def _normalized(g: Builder, x: Value, weight: Value, epsilon: float) -> Value:
    heads = x.reshape(0, 0, x.size(2) / weight.size(0), weight.size(0))
    y = g.RMSNormalization(heads, weight, epsilon=epsilon, opset=_NORM_OPSET)
    return y.reshape(0, 0, x.size(2))
