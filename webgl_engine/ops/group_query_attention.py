"""onnxruntime's GroupQueryAttention, as graph/contrib/group_query.py hands it on."""

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.contracts.terms import demand, expect, expect_broadcast, with_rank
from webgl_engine.graph.evaluate.lengths import summarize_lengths
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.cached_attention import Sight, append_and_attend, attend, rotate
from webgl_engine.kernels.caches import Place
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.rotary import Rotary, Turn
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.ops.registry import operator
from webgl_engine.ops.transformer import by_head, join_heads
from webgl_engine.tensors.desc import ints
from webgl_engine.tensors.dtypes import FLOATS, Array
from webgl_engine.textures.tensor import View


@operator("Lengths", domain=FUSED_DOMAIN, host=["seqlens_k", "total"])
def lengths(ctx: OpContext, seqlens_k: Array, total: Array) -> tuple[View, View]:
    """Where runtime/prologue.py cannot work them out before the run."""
    # Fed lengths would steer the recording. This way they are sizes in the next one.
    ctx.stop_recording()
    return ctx.constant(seqlens_k.reshape(-1)), ctx.constant(summarize_lengths(seqlens_k, total))


@operator(
    "GroupQueryAttention", domain=FUSED_DOMAIN, types=FLOATS, host=["lengths"], takes_symbols=True
)
def group_query_attention(
    ctx: OpContext,
    query: View,
    key: View | None,
    value: View | None,
    past_key: View | None,
    past_value: View | None,
    seqlens_k: View,
    lengths: Array,
    cos_cache: View | None = None,
    sin_cache: View | None = None,
    position_ids: View | None = None,
    attention_bias: View | None = None,
    head_sink: View | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    causal: int,
    local_window_size: int,
    rotary_interleaved: int,
) -> tuple[View, View, View]:
    q, k, v = _by_heads(ctx, query, key, value, num_heads, kv_num_heads)
    (batch, _, queries, width), new = q.shape, k.shape[2]
    shortest, longest, total = ints(lengths)
    held = with_rank("past_key", past_key, 4)[2] if past_key else 0
    expect("past_key", past_key, (batch, kv_num_heads, held, width))
    expect("past_value", past_value, (batch, kv_num_heads, held, width))
    expect("head_sink", head_sink, (num_heads,))
    demand(seqlens_k.size == batch, "seqlens_k must have one length for each batch entry")
    # The cache is as long as its contents, or it is a buffer that keeps its length.
    length = held if total <= held else total
    demand(
        total <= held or total == held + new,
        "total_sequence_length must be the number of past and new tokens, or fit in the past",
    )
    # Only a first prompt is padded. Later tokens follow each entry's own last one.
    is_prompt = new == total
    least = 1 if is_prompt else queries
    if shortest < least or longest > (total if is_prompt else length):
        raise InvalidArgumentError(f"seqlens_k is out of the range [{least - 1}, {length - 1}]")
    if is_prompt:
        place, first_position = Place(2, 0, length), 0
    elif shortest == longest:
        place, first_position = Place(2, longest - new, length), longest - queries
    else:
        place, first_position = Place(2, longest - new, length, seqlens_k, longest - shortest), None

    rotary = None
    if cos_cache and sin_cache:
        rows, pairs = _table_shape(cos_cache, sin_cache, width)
        positions, offset = None, first_position
        if position_ids:
            positions, offset = _given_positions(ctx, position_ids, q, rows, is_prompt), 0
        elif (needed := total if is_prompt else longest) > rows:
            raise InvalidArgumentError(
                f"the position {needed - 1} is past the {rows} rows of cos_cache"
            )
        if offset is None:
            positions, offset = seqlens_k.reshape((batch, 1)), 1 - queries
        turn = Turn(pairs, bool(rotary_interleaved), counts=is_prompt or not position_ids)
        positions = positions and ctx.broadcast(positions, (batch, queries))
        rotary = Rotary(turn, cos_cache, sin_cache, offset, positions)

    if attention_bias:
        expect_broadcast("attention_bias", attention_bias, (batch, num_heads, queries, total))
        expect("attention_bias", attention_bias, (*attention_bias.shape[:2], queries, total))
    reach = local_window_size - 1 if local_window_size > 0 else -1, 0 if causal else -1
    padded = seqlens_k if shortest != longest else None
    sight = Sight(longest, first_position, reach, attention_bias, padded, extra=1)
    sinks = head_sink and ctx.reshape(head_sink, (1, num_heads, 1, 1))
    scoring = Scoring(scale or width**-0.5, softcap=max(softcap, 0.0), sinks=sinks)
    if new:
        pasts = past_key, past_value
        y, k, v = append_and_attend(ctx, q, (k, v), pasts, place, sight, scoring, rotary)
    else:
        # This layer reads another's cache.
        assert past_key and past_value
        k, v = past_key, past_value
        y = attend(ctx, rotate(ctx, q, rotary), k, v, sight, scoring)
    return join_heads(ctx, y), k, v


def _by_heads(
    ctx: OpContext, query: View, key: View | None, value: View | None, heads: int, shared: int
) -> tuple[View, View, View]:
    batch, queries, packed = with_rank("query", query, 3)
    count = heads if key else heads + 2 * shared
    if not query.size or packed % (4 * count):
        raise InvalidArgumentError(
            f"query {list(query.shape)} is not {count} heads of a multiple of 4 values"
        )
    q = by_head(ctx, query, count)
    if key is None or value is None:
        bounds = (0, heads), (heads, heads + shared), (heads + shared, count)
        q, k, v = (ctx.slice(q, 1, *each) for each in bounds)
        return q, k, v
    expect("key", key, *((batch, tokens, packed // heads * shared) for tokens in (queries, 0)))
    expect("value", value, key.shape)
    return q, by_head(ctx, key, shared), by_head(ctx, value, shared)


def _table_shape(cos_cache: View, sin_cache: View, width: int) -> tuple[int, int]:
    rows, pairs = with_rank("cos_cache", cos_cache, 2)
    expect("sin_cache", sin_cache, (rows, pairs))
    if pairs % 4 or not 0 < 2 * pairs <= width:
        raise InvalidArgumentError(
            f"cos_cache has {pairs} columns, not a multiple of 4 up to half a head of {width}"
        )
    return rows, int(pairs)


def _given_positions(ctx: OpContext, positions: View, q: View, rows: int, is_prompt: bool) -> View:
    """Of a first prompt's positions, onnxruntime reads only the first, and counts on from it."""
    batch, _, queries, _ = q.shape
    expect("position_ids", positions, (batch, queries))
    if is_prompt:
        positions = ctx.slice(ctx.slice(positions, 0, 0, 1), 1, 0, 1)
    check_range(ctx, positions, 0, rows - (queries if is_prompt else 1), what="position")
    return positions
