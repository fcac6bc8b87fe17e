"""Attention over a cache, with heads that share keys and values.

Queries, keys and values are (batch, heads, tokens, width).
"""

from typing import NamedTuple

from webgl_engine.codegen.program import BY_AXES
from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels import one_query
from webgl_engine.kernels.attention import attention, in_groups
from webgl_engine.kernels.caches import Place, append, grows_in_place, reserve
from webgl_engine.kernels.elementwise import evaluate
from webgl_engine.kernels.one_query import NewToken
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.reduction import reduce
from webgl_engine.kernels.rotary import Rotary
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.tensors.dtypes import FLOAT32
from webgl_engine.tensors.sizes import maximum, size_key
from webgl_engine.textures.tensor import View

# Of (result, the largest bias of its row, zero).
_ZERO_WHERE_ALL_HIDDEN = Chain(
    3, (Link("IsInf", (1,), (("detect_positive", 0),)), Link("Where", (3, 2, 0)))
)


class Sight(NamedTuple):
    """Which of the first `keys` keys the queries see.

    `reach` is how far a query sees back and ahead; -1 is no limit. A batch entry has only
    `lengths + extra` keys. Without a `first_position`, the queries are the last of those.
    """

    keys: int
    first_position: int | None
    reach: tuple[int, int]
    mask: View | None = None
    lengths: View | None = None
    extra: int = 0


def append_and_attend(
    ctx: OpContext,
    q: View,
    new: tuple[View, View],
    pasts: tuple[View | None, View | None],
    place: Place,
    sight: Sight,
    scoring: Scoring,
    rotary: Rotary | None = None,
) -> tuple[View, View, View]:
    """The result, and the caches of keys and values. One token takes one dispatch."""
    fused = one_query.serves(ctx, q, new[1]) and new[0].shape[2] == 1
    if fused and all(grows_in_place(ctx, past, place) for past in pasts):
        pairs = zip(pasts, new, strict=True)
        k, v = (reserve(ctx, past, x, place, in_place=True) for past, x in pairs)
        token = NewToken(*new, place.start, rotary, place.lengths)
        return attend(ctx, q, k, v, sight, scoring, token), k, v
    k, v = append(ctx, pasts[0], new[0], place, rotary), append(ctx, pasts[1], new[1], place)
    return attend(ctx, rotate(ctx, q, rotary), k, v, sight, scoring), k, v


def rotate(ctx: OpContext, x: View, rotary: Rotary | None) -> View:
    return append(ctx, None, x, Place(2, 0, x.shape[2]), rotary) if rotary and x.size else x


def attend(
    ctx: OpContext,
    q: View,
    k: View,
    v: View,
    sight: Sight,
    scoring: Scoring,
    token: NewToken | None = None,
) -> View:
    (batch, heads, queries, _), (_batch, shared, _keys, width) = q.shape, v.shape

    def grouped(x: View) -> View:
        return x if heads == shared else in_groups(ctx, x, k)

    first, back = 0, sight.reach[0]
    if (
        not (sight.mask or sight.lengths)
        and queries == 1
        and sight.first_position == sight.keys - 1
    ):
        # The newest token sees a stretch of keys, so it needs no bias.
        first, bias = maximum(sight.keys - 1 - back, 0) if back >= 0 else 0, None
    else:
        bias = _bias(ctx, (batch, heads, queries), sight)
    q, k, v = map(grouped, (q, *(ctx.slice(x, 2, first, sight.keys) for x in (k, v))))
    mask, scoring = (
        bias and grouped(bias),
        scoring._replace(sinks=scoring.sinks and grouped(scoring.sinks)),
    )
    if token:
        y = one_query.attend(ctx, q, k, v, mask, scoring, token)
    else:
        y = attention(ctx, q, ctx.move_last(k, -2), v, mask, scoring)
    y = ctx.reshape(y, (batch, heads, queries, width))
    # A query that sees no key gives zeros. The bias tells which: a NaN in the data must stay.
    if bias and (sight.mask or sight.lengths or back >= 0):
        peaks = ctx.once(("peaks", bias.id), lambda: reduce(ctx, bias, "max", [3], True))
        y = evaluate(ctx, _ZERO_WHERE_ALL_HIDDEN, [y, peaks, ctx.constant(0, y.dtype)])
    return y


def _bias(ctx: OpContext, rows: tuple[int, int, int], sight: Sight) -> View | None:
    """What is added to the scores. The layers of a model share it."""
    (batch, _, queries), outer = rows, [1, 1]
    inputs: dict[str, Input] = {}
    if sight.mask:
        outer = list(sight.mask.desc.pad_to_rank(4).shape[:2])
        inputs["mask"] = ctx.broadcast(sight.mask, rows, keep_last=1), BY_AXES
    if sight.lengths:
        outer[0], inputs["lengths"] = batch, sight.lengths
    if not inputs and max(sight.reach) < 0:
        return None
    numbers = {
        "counts_back": int(sight.first_position is None),
        "first_position": 0 if sight.first_position is None else sight.first_position,
        "extra": sight.extra,
        "reach_back": min(sight.reach[0], MAX_ELEMENTS),
        "reach_ahead": min(sight.reach[1], MAX_ELEMENTS),
    }
    shape = (*outer, queries, sight.keys)
    tensors = [x and (x.id, x.desc.key) for x in (sight.mask, sight.lengths)]
    return ctx.once(
        ("bias", *tensors, *map(size_key, (*shape, *numbers.values()))),
        lambda: ctx.compute(
            "attention/bias", inputs, FLOAT32, shape, entry="coordinates", uniforms=numbers
        ),
    )
