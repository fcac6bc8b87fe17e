"""Multi-head attention, spelled out as `fuse_attention` recognises it.

Between these functions, queries, keys and values are (batch, heads, tokens, width).
"""

import ml_dtypes

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, plus, refuse, require
from webgl_engine.graph.contrib.embedding import counted_mask
from webgl_engine.graph.contrib.quantized_products import matmul_integer_to_float
from webgl_engine.graph.contrib.registry import Ints, rewrite
from webgl_engine.graph.value_types import ValueType
from webgl_engine.tensors.dtypes import FLOAT32

_MASKED = -10_000.0


@rewrite("Attention")
def attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask_index: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    past_sequence_length: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value, Value]:
    refuse(
        past_sequence_length=past_sequence_length,
        past_present_share_buffer=past_present_share_buffer,
        do_rotary=do_rotary,
        rotary_embedding_dim=rotary_embedding_dim,
    )
    projected = plus(g.MatMul(x, weights), bias)
    q, k, v = _unpacked(g, projected, num_heads, qkv_hidden_sizes, past)
    masking = _masking(
        g, q, k, past and past.size(3), mask_index, mask_filter_value, unidirectional
    )
    y, _ = _attend(g, q, k, v, scale, masking, attention_bias)
    return y, _stacked(g, k, v)


@rewrite("QAttention")
def quantized_attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None,
    x_zero_point: Value | None,
    weight_zero_point: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value, Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(
        g, x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    q, k, v = _unpacked(g, projected, num_heads, (), past)
    masking = _masking(
        g, q, k, past and past.size(3), mask_index, mask_filter_value, unidirectional
    )
    y, _ = _attend(g, q, k, v, scale, masking, None)
    return y, _stacked(g, k, v)


@rewrite("MultiHeadAttention")
def multi_head_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    key_padding_mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    past_sequence_length: Value | None,
    cache_indirection: Value | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _MASKED,
) -> tuple[Value, ...]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    refuse(**{"keys or values that are packed with another input": not (key and value)})
    k, v = require(key=key, value=value)
    width = query.size(2)
    q = _by_head(plus(query, bias and bias.slice(0, 0, width)), num_heads)
    # Keys and values that come by head are a cache, which has its bias already.
    if k.rank(3, 4) == 3:
        k = _by_head(plus(k, bias and bias.slice(0, width, width * 2)), num_heads)
        v = _by_head(plus(v, bias and bias.slice(0, width * 2)), num_heads)
    if past_key or past_value:
        keys, values = require(past_key=past_key, past_value=past_value)
        k, v = g.Concat(keys, k, axis=2), g.Concat(values, v, axis=2)
    past = past_key and past_key.size(2)
    masking = _masking(g, q, k, past, key_padding_mask, mask_filter_value, unidirectional)
    y, scores = _attend(g, q, k, v, scale, masking, attention_bias)
    return y, k, v, scores


def _by_head(x: Value, heads: int) -> Value:
    if heads < 1:
        raise ModelError(f"num_heads must be positive, not {heads}")
    return x.reshape(0, 0, heads, x.size(2) / heads).transpose(0, 2, 1, 3)


def _unpacked(
    g: Builder, projected: Value, heads: int, widths: Ints, past: Value | None
) -> tuple[Value, Value, Value]:
    """Queries, keys and values from one projection. `past` stacks earlier keys and values."""
    if len(widths) not in (0, 3):
        raise ModelError(f"qkv_hidden_sizes must be three sizes, not {list(widths)}")
    sizes = g.sizes(*widths) if widths else projected.size(2) / g.sizes(3, 3, 3)
    q, k, v = (_by_head(part, heads) for part in g.call("Split", 3, projected, sizes, axis=2))
    if past is None:
        return q, k, v
    return q, g.Concat(past.at(0, 0), k, axis=2), g.Concat(past.at(0, 1), v, axis=2)


def _stacked(g: Builder, k: Value, v: Value) -> Value:
    return g.Concat(k.unsqueeze(0), v.unsqueeze(0), axis=0)


def _attend(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    masking: Value | None,
    bias: Value | None,
) -> tuple[Value, Value]:
    """The result with its heads joined, and the scores before the softmax."""
    factor = scale or g.Reciprocal(g.Sqrt(q.size(3).cast(FLOAT32))).cast(q.dtype)
    scores = g.MatMul(q, k.transpose(0, 1, 3, 2)) * factor
    scores = plus(scores, plus(masking, bias) if masking else bias)
    y = g.MatMul(g.Softmax(scores, axis=-1), v)
    # With the queries' own sizes, the passes can tell that every layer has the same mask.
    return y.transpose(0, 2, 1, 3).reshape(q.size(0), q.size(2), v.size(1) * v.size(3)), scores


def _masking(
    g: Builder,
    q: Value,
    k: Value,
    past: Value | None,
    mask: Value | None,
    filter_value: float,
    causal: int,
) -> Value | None:
    """What is added to the scores of the keys that a query must not see."""
    if mask is None and not causal:
        return None
    lowest = float(ml_dtypes.finfo(q.dtype).min)  # type: ignore[no-untyped-call]
    keys, masking = g.count(k.size(2)), q.like(0)
    fill = max(filter_value, lowest)
    if counted := mask and counted_mask(g, mask):
        inputs, types = (
            (counted, keys.cast(FLOAT32), masking),
            [ValueType(q.dtype, (None, 1, 1, None))],
        )
        (masking,) = g.own("PaddingMask", inputs, types, fill=fill)
    elif mask is not None:
        masking = g.Where(_unpadded(g, mask, q.size(0), keys), masking, q.like(fill))
    if causal:
        queries = g.count(q.size(2)).unsqueeze(1)
        # The last query sees every key, even if there are more new keys than queries.
        visible = g.Or(g.LessOrEqual(keys, plus(queries, past)), g.Equal(queries, q.size(2) - 1))
        masking = g.Where(visible, masking, q.like(lowest))
    return masking


def _unpadded(g: Builder, mask: Value, batch: Value, keys: Value) -> Value:
    """Which keys are tokens, as (batch, 1, queries or 1, keys).

    The mask is (batch, keys) or (batch, queries, keys), or a vector of each row's end, which may
    be followed by each row's start.
    """
    rank = mask.rank(1, 2, 3)
    if rank > 1:
        return g.Greater(mask.unsqueeze(*range(1, 5 - rank)), mask.like(0))
    has_starts = g.Equal(mask.size(0), batch * 2)
    ends, starts = (
        part.unsqueeze(1, 2, 3) for part in (mask.slice(0, 0, batch), mask.slice(0, -batch))
    )
    places = keys.cast(mask.dtype)
    return g.And(g.Less(places, ends), g.Or(g.GreaterOrEqual(places, starts), g.Not(has_starts)))
