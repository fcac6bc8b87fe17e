"""The contracts of attention and of the other layers of language models."""

from typing import Any

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.contracts.terms import (
    Bounds,
    Operand,
    contract,
    demand,
    expect,
    expect_broadcast,
    with_rank,
)


@contract("Attention")
def _attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    lengths: Operand | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    **_: Any,
) -> Bounds:
    shapes = [q.shape, k.shape, v.shape]
    demand({*map(len, shapes)} in ({3}, {4}), "Q, K and V must all have 3 or all have 4 axes")
    if len(q.shape) == 3:
        counts = zip("QKV", shapes, (q_num_heads, kv_num_heads, kv_num_heads), strict=True)
        shapes = [(s[0], n, s[1], _head_size(name, s[2], n)) for name, s, n in counts]
    (batch, heads, queries, depth), (_batch, shared, keys, width) = shapes[0], shapes[2]
    fit = _batch == batch and shapes[1] == (batch, shared, keys, depth)
    if not (fit and shared and heads % shared == 0):
        raise InvalidArgumentError(f"Q {q.shape}, K {k.shape} and V {v.shape} do not fit")
    demand(q_num_heads in (0, heads), f"q_num_heads is {q_num_heads}, but Q has {heads}")
    demand(kv_num_heads in (0, shared), f"kv_num_heads is {kv_num_heads}, but K has {shared}")
    demand((past_key is None) == (past_value is None), "past_key and past_value come together")
    if past_key is not None:
        past = with_rank("past_key", past_key, 4)[2]
        expect("past_key", past_key, (batch, shared, past, depth))
        expect("past_value", past_value, (batch, shared, past, width))
        keys += past
    if mask is not None:
        # A mask may end before the last key, and then hides the rest.
        demand(len(mask.shape) > 0, "the mask has no axes")
        if mask.shape[-1] != keys and mask.shape[-1] > keys:
            raise InvalidArgumentError(f"the mask {list(mask.shape)} is wider than {keys} keys")
        expect_broadcast("the mask", mask, (batch, heads, queries, mask.shape[-1]))
    if lengths is None:
        return {}
    demand(past_key is None, "nonpad_kv_seqlen cannot come with past_key")
    expect("nonpad_kv_seqlen", lengths, (batch,))
    return {6: (0, keys)}


@contract("FlexAttention")
def _flex_attention(q: Operand, k: Operand, v: Operand, **_: Any) -> Bounds:
    with_rank("Q", q, 4)
    return _attention(q, k, v)


@contract("LinearAttention")
def _linear_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    state: Operand | None = None,
    decay: Operand | None = None,
    beta: Operand | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    **_: Any,
) -> Bounds:
    heads, (batch, steps, packed) = v_num_heads or kv_num_heads, with_rank("query", query, 3)
    depth = _head_size("query", packed, q_num_heads)
    width = _head_size("value", with_rank("value", value, 3)[2], heads)
    expect("key", key, (batch, steps, kv_num_heads * depth))
    expect("value", value, (batch, steps, heads * width))
    expect("past_state", state, (batch, heads, depth, width))
    expect("decay", decay, (batch, steps, heads), (batch, steps, heads * depth))
    expect("beta", beta, (batch, steps, heads), (batch, steps, 1))
    return {}


@contract("RotaryEmbedding")
def _rotary_embedding(
    x: Operand,
    cos: Operand,
    sin: Operand,
    positions: Operand | None = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    **_: Any,
) -> Bounds:
    if len(x.shape) == 3:
        batch, length, size = *x.shape[:2], _head_size("X", x.shape[2], num_heads)
    else:
        batch, _heads, length, size = with_rank("X", x, 4)
    turned = rotary_embedding_dim or size
    demand(0 <= turned <= size and turned % 2 == 0, f"{turned} of {size} values cannot be rotated")
    rows = (batch, length) if positions is None else with_rank("cos_cache", cos, 2)[:1]
    expect("cos_cache", cos, (*rows, turned // 2))
    expect("sin_cache", sin, cos.shape)
    expect("position_ids", positions, (batch, length))
    return {} if positions is None else {3: (0, rows[0] - 1)}


@contract("CausalConvWithState")
def _causal_conv(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    state: Operand | None = None,
    *,
    dilation: int = 1,
    **_: Any,
) -> Bounds:
    (batch, channels, _length), taps = with_rank("input", x, 3), with_rank("weight", weight, 3)[2]
    expect("weight", weight, (channels, 1, taps))
    expect("bias", bias, (channels,))
    expect("past_state", state, (batch, channels, (taps - 1) * dilation))
    return {}


@contract("GeGLU", "SwiGLU")
def _gated(a: Operand, b: Operand, **_: Any) -> Bounds:
    expect("B", b, a.shape)
    return {}


@contract("GroupedMatMul")
def _grouped_matmul(
    x: Operand,
    weights: Operand,
    indices: Operand,
    bias: Operand | None = None,
    *,
    transB: int = 0,
    **_: Any,
) -> Bounds:
    (rows, depth), (groups, *matrix) = with_rank("input", x, 2), with_rank("weights", weights, 3)
    width = matrix[0 if transB else 1]
    expect("weights", weights, (groups, width, depth) if transB else (groups, depth, width))
    expect("group_indices", indices, (rows, with_rank("group_indices", indices, 2)[1]))
    expect("bias", bias, (groups, width))
    return {2: (0, groups - 1)}


def _head_size(name: str, packed: int, heads: int) -> int:
    if heads <= 0 or packed % heads:
        raise InvalidArgumentError(f"the {packed} values of {name} do not split into {heads} heads")
    return packed // heads
