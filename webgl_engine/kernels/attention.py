"""Scaled dot-product attention."""

from math import prod

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access
from webgl_engine.kernels import attention_tilings, one_query
from webgl_engine.kernels.attention_tilings import AttentionTiling
from webgl_engine.kernels.elementwise import NO_EPILOGUE, apply
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.kernels.softmax import softmax
from webgl_engine.kernels.tuning import stay_near
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import FLOATS, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, same, same_sizes
from webgl_engine.textures.tensor import View


def attention(
    ctx: OpContext, q: View, k_transposed: View, v: View, mask: View | None, scoring: Scoring
) -> View:
    """softmax(q @ k_transposed * scale + mask) @ v, with numpy's broadcasting."""
    if repeated := _before_repeating(ctx, q, k_transposed, v, mask):
        k, values = repeated
        sinks, mask = (x and in_groups(ctx, x, k) for x in (scoring.sinks, mask))
        operands = in_groups(ctx, q, k), ctx.move_last(k, -2), values, mask
        result = attention(ctx, *operands, scoring._replace(sinks=sinks))
        return ctx.reshape(result, (*q.shape[:3], v.shape[3]))
    if _is_regular(q, k_transposed, v, mask):
        mask = None if mask and _hides_nothing(mask) else mask
        k = ctx.move_last(k_transposed, -2)
        if one_query.serves(ctx, q, v):
            return one_query.attend(ctx, q, k, v, mask, scoring)
        if tiling := _fused_tiling(ctx, q, v):
            return _fused(ctx, q, k, v, mask, scoring, tiling)
        if _reads_keys_once(ctx, q, k) or scoring.softcap or scoring.sinks:
            return weigh(ctx, _scores(ctx, q, k, mask, scoring), v, scoring)
    epilogue = NO_EPILOGUE if mask is None else NO_EPILOGUE.after("Add", mask)
    epilogue = epilogue.after("Mul", ctx.constant(scoring.scale, q.dtype))
    return weigh(ctx, matmul(ctx, q, k_transposed, epilogue), v, scoring)


def _hides_nothing(mask: View) -> bool:
    """Exporters leave a mask of zeros in models that have none."""
    return not (mask.storage.varies or mask.storage.array().any())


def _reads_keys_once(ctx: OpContext, q: View, k: View) -> bool:
    """Then a product, which first copies the keys to have them side by side, does not pay."""
    home, queries = k.storage.home, q.shape[-2]
    # Only a cache is worth a guard.
    return queries == 1 if home and home.room else same(queries, 1) and ctx.fetches_quads(k)


def _scores(ctx: OpContext, q: View, k: View, mask: View | None, scoring: Scoring) -> View:
    return ctx.compute(
        "attention/scores",
        scoring.inputs(ctx, q, k, mask),
        q.dtype,
        (*q.shape[:-1], k.shape[-2] + bool(scoring.sinks)),
        layout=Layout.packed(q.rank - 1),
        entry="quad",
        constants=scoring.constants,
        uniforms=scoring.uniforms,
        iterations=4 * (quads(q.shape[-1]) + 2),
    )


def weigh(ctx: OpContext, scores: View, v: View, scoring: Scoring) -> View:
    """softmax(scores) @ v."""
    weights = softmax(ctx, scores, scores.rank - 1)
    if scoring.zero_masked_rows:
        zero = ctx.constant(0, scores.dtype)
        weights = apply(ctx, "Where", apply(ctx, "IsNaN", weights), zero, weights)
    return matmul(ctx, ctx.slice(weights, -1, 0, -1) if scoring.sinks else weights, v)


def _fused(
    ctx: OpContext,
    q: View,
    k: View,
    v: View,
    mask: View | None,
    scoring: Scoring,
    tiling: AttentionTiling,
) -> View:
    *batch, queries, _ = q.shape
    rank, keys, width = q.rank, v.shape[-2], v.shape[-1]
    # The heads come after the queries in the result. In groups, they take two axes.
    head_axes = 2 if rank > 4 and k.rank > 2 and same(k.shape[-3], 1) else 1
    outer = rank - 2 - head_axes
    groups = (outer, head_axes, 1, 1)
    inputs = {"q": ctx.quad_input(q, groups), "k": _shared(ctx, k, batch, groups)}
    inputs["v"] = _shared(ctx, v, batch, groups)
    if mask is not None:
        inputs["mask"] = (
            ctx.broadcast(mask, (*batch, queries, keys)),
            Access(None, groups, quads=True, masked=False, any_length=True),
        )
    if scoring.sinks:
        inputs["sinks"] = ctx.broadcast(scoring.sinks, (*batch, 1, 1))
    result = ctx.compute(
        "attention/fused",
        inputs,
        q.dtype,
        (*batch[:outer], queries, *batch[outer:], width),
        layout=Layout.packed(rank - 1, half=ctx.halves(q.dtype)),
        entry="work_group",
        constants={"tiling": tiling, **scoring.constants},
        uniforms=scoring.uniforms,
        work_groups=prod(batch) * ceil_div(queries, tiling.queries),
        iterations=ceil_div(keys, tiling.keys) * (tiling.key_parts + tiling.value_parts + 3),
        flops=2 * prod(batch) * queries * keys * (q.shape[-1] + width),
    )
    return result.transpose([*range(outer), *range(outer + 1, rank - 1), outer, rank - 1])


def in_groups(ctx: OpContext, x: View, keys: View) -> View:
    """The heads of x in groups, along a new axis, that each share one head of the keys."""
    batch, heads, *others = x.desc.pad_to_rank(4).shape
    groups = keys.shape[1] if heads > 1 else 1
    return ctx.reshape(x, (batch, groups, heads // groups, *others))


def _before_repeating(
    ctx: OpContext, q: View, k_transposed: View, v: View, mask: View | None
) -> list[View]:
    """Keys and values in groups, if the model has repeated their heads. No copy is then read."""
    if {q.rank, k_transposed.rank, v.rank} != {4} or (mask and mask.rank > 4):
        return []
    found = []
    for x in (ctx.move_last(k_transposed, -2), v):
        source = ctx.original_of(x)
        if not (source and source.rank == 5 and same(source.desc.strides[2], 0)):
            return []
        batch, groups, repeats, *matrix = source.shape
        if not (batch, groups * repeats, *matrix) == x.shape == (*q.shape[:2], *matrix):
            return []
        found.append(ctx.slice(source, 2, 0, 1))
    return found if found[0].shape[1] == found[1].shape[1] else []


def _shared(ctx: OpContext, tensor: View, batch: list[int], groups: tuple[int, ...]) -> Input:
    """Keys or values, which several heads may share."""
    if same_sizes(tensor.shape[:-2], batch):
        return ctx.quad_input(tensor, groups)
    return ctx.broadcast(tensor, batch, 2), Access(None, groups, quads=True)


def _is_regular(q: View, k_transposed: View, v: View, mask: View | None) -> bool:
    """Whether there is work to do, on floats, and all else broadcasts to the queries."""
    operands = (q, k_transposed, v)
    if q.dtype not in FLOATS or q.rank < 3:
        return False
    if any(x.rank < 2 or not x.size for x in operands):
        return False
    (*batch, queries, head), keys = q.shape, v.shape[-2]
    scores: Shape = (*batch, queries, keys)
    others = [(*x.shape[:-2], 1, 1) for x in operands] + ([mask.shape] if mask else [])
    return k_transposed.shape[-2:] == (head, keys) and broadcast_shapes(scores, *others) == scores


def _fused_tiling(ctx: OpContext, q: View, v: View) -> AttentionTiling | None:
    """None unless work groups pay, and some tiles fit in their shared memory."""
    if not (ctx.uses_work_groups and ctx.may_use("attention")):
        return None
    (*batch, queries, head), (keys, width) = q.shape, v.shape[-2:]
    limits = ctx.capabilities.shared_memory_bytes, ctx.capabilities.max_invocations
    stay_near(prod(batch) * queries)
    sizes = estimate(prod(batch)), estimate(queries), estimate(keys)
    ranking = sorted(
        (attention_tilings.cost(tiling, *sizes, ctx.capabilities.processors), tiling)
        for tiling in attention_tilings.candidates(quads(head), quads(width), *limits)
        if ctx.may_use(tiling.name)
    )
    return ctx.tilings.pick(ranking, AttentionTiling) if ranking else None
