"""Rotary position embeddings."""

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, one_of, refuse
from webgl_engine.graph.contrib.registry import Ints, rewrite
from webgl_engine.limits import MAX_ELEMENTS

_LAYOUT = dict.fromkeys(
    ("interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim"), int
)


@rewrite("RotaryEmbedding", attributes=_LAYOUT)
def rotary_embedding(
    g: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    scale: float = 1.0,
    **layout: int,
) -> Value:
    one_of("scale", scale, 1.0)
    if position_ids.rank(0, 1, 2) < 2:
        # One number is the position of the first token.
        position_ids = (g.count(x.size(-2)) + position_ids).unsqueeze(0)
    cos, sin = (g.Gather(cache, position_ids) for cache in (cos_cache, sin_cache))
    return _rotate(g, x, cos, sin, **layout)


@rewrite("MRotaryEmbedding", attributes=_LAYOUT)
def multimodal_rotary_embedding(
    g: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Ints,
    mrope_layout: int = 0,
    scale: float = 1.0,
    **layout: int,
) -> Value:
    """A token has three positions (time, height, width), and each frequency follows one of them."""
    one_of("mrope_layout", mrope_layout, 0, 1)
    if len(mrope_section) != 3 or not 0 <= min(mrope_section) <= sum(mrope_section) <= MAX_ELEMENTS:
        raise ModelError(f"mrope_section must be three sizes, not {list(mrope_section)}")
    time, height, width = mrope_section
    frequencies = g.count(g.sizes(time + height + width))

    def follows(stream: int, first: int, count: int) -> Value:
        if mrope_layout:
            in_turn = g.Equal(g.Mod(frequencies, [3]), [stream])
            return g.And(in_turn, g.Less(frequencies, [3 * count]))
        return g.GreaterOrEqual(frequencies, [first])

    def look_up(cache: Value) -> Value:
        rows = g.Gather(cache, position_ids)
        chosen = g.Where(follows(1, time, height), rows.at(0, 1), rows.at(0, 0))
        return g.Where(follows(2, time + height, width), rows.at(0, 2), chosen) * scale

    return _rotate(g, x, look_up(cos_cache), look_up(sin_cache), **layout)


def _rotate(
    g: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> Value:
    """x is (batch, tokens, heads * width) or (batch, heads, tokens, width).

    `cos` and `sin` are (batch, tokens, pairs). A head's further values stay as they are.
    """
    refuse(is_packed_batching=is_packed_batching)
    flat = x.rank(3, 4) == 3
    heads = x
    if flat:
        if rotary_embedding_dim and num_heads < 1:
            raise ModelError("rotary_embedding_dim needs num_heads")
        width = x.size(2) / num_heads if rotary_embedding_dim else cos.size(2) * 2
        heads = x.reshape(0, 0, x.size(2) / width, width)
    turning = heads.slice(3, 0, rotary_embedding_dim) if rotary_embedding_dim else heads
    count = turning.size(3) / 2
    # The two values of a pair get an axis, so that swapping them is a view.
    axis = 4 if interleaved else 3
    pairs = turning.reshape(0, 0, 0, *((count, 2) if interleaved else (2, count)))
    swapped = g.Slice(pairs, [1], [-3], [axis], [-1])
    cos, sin = (item.slice(2, 0, count).unsqueeze(2 if flat else 1, axis) for item in (cos, sin))
    signs = x.like([-1, 1] if interleaved else [[-1], [1]])
    y = (pairs * cos + swapped * sin * signs).reshape(0, 0, 0, count * 2)
    if rotary_embedding_dim:
        y = g.Concat(y, heads.slice(3, rotary_embedding_dim), axis=3)
    return y.reshape(0, 0, x.size(2)) if flat else y
