"""Scaled dot-product attention."""

from math import prod

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access
from webgl_engine.kernels import attention_tilings
from webgl_engine.kernels.attention_tilings import AttentionTiling
from webgl_engine.kernels.elementwise import NO_EPILOGUE, apply
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.softmax import softmax
from webgl_engine.kernels.tuning import stay_near
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import FLOATS, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, same_sizes
from webgl_engine.textures.tensor import View


def attention(
    ctx: OpContext,
    q: View,
    k_transposed: View,
    v: View,
    mask: View | None,
    scale: float,
    zero_masked_rows: bool,
) -> View:
    """softmax(q @ k_transposed * scale + mask) @ v, with numpy's broadcasting.

    A row whose softmax is NaN, as when all its keys are masked, gives 0 if `zero_masked_rows`.
    """
    tiling = _fused_tiling(ctx, q, k_transposed, v, mask)
    if tiling is None:
        epilogue = NO_EPILOGUE if mask is None else NO_EPILOGUE.after("Add", mask)
        scores = matmul(ctx, q, k_transposed, epilogue.after("Mul", ctx.constant(scale, q.dtype)))
        weights = softmax(ctx, scores, scores.rank - 1)
        if zero_masked_rows:
            zero = ctx.constant(0, q.dtype)
            weights = apply(ctx, "Where", apply(ctx, "IsNaN", weights), zero, weights)
        return matmul(ctx, weights, v)

    *batch, queries, _ = q.shape
    rank, keys, width = q.rank, v.shape[-2], v.shape[-1]
    k = ctx.move_last(k_transposed, -2)
    groups = (rank - 3, 1, 1, 1)
    inputs = {"q": ctx.quad_input(q, groups), "k": _shared(ctx, k, batch, groups)}
    inputs["v"] = _shared(ctx, v, batch, groups)
    if mask is not None:
        inputs["mask"] = (
            ctx.broadcast(mask, (*batch, queries, keys)),
            Access(None, groups, quads=True, masked=False, any_length=True),
        )
    result = ctx.compute(
        "attention/fused",
        inputs,
        q.dtype,
        (*batch[:-1], queries, batch[-1], width),
        layout=Layout.packed(rank - 1, half=ctx.halves(q.dtype)),
        entry="work_group",
        constants={"tiling": tiling, "zero_masked_rows": bool(zero_masked_rows)},
        uniforms={"scale": float(scale)},
        work_groups=prod(batch) * ceil_div(queries, tiling.queries),
        iterations=ceil_div(keys, tiling.keys) * (tiling.key_parts + tiling.value_parts + 3),
        flops=2 * prod(batch) * queries * keys * (q.shape[-1] + width),
    )
    return result.transpose([*range(rank - 3), rank - 2, rank - 3, rank - 1])


def _shared(ctx: OpContext, tensor: View, batch: list[int], groups: tuple[int, ...]) -> Input:
    """Keys or values, which several heads may share."""
    if same_sizes(tensor.shape[:-2], batch):
        return ctx.quad_input(tensor, groups)
    return ctx.broadcast(tensor, batch, 2), Access(None, groups, quads=True)


def _fused_tiling(
    ctx: OpContext, q: View, k_transposed: View, v: View, mask: View | None
) -> AttentionTiling | None:
    """None unless the work is of the fused kernel's kind, and some tiles fit in shared memory."""
    operands = (q, k_transposed, v)
    if not ctx.uses_work_groups or q.dtype not in FLOATS or q.rank < 3:
        return None
    if any(x.rank < 2 or not x.size for x in operands):
        return None
    (*batch, queries, head), (keys, width) = q.shape, v.shape[-2:]
    scores: Shape = (*batch, queries, keys)
    others = [(*x.shape[:-2], 1, 1) for x in operands] + ([mask.shape] if mask else [])
    if k_transposed.shape[-2:] != (head, keys) or broadcast_shapes(scores, *others) != scores:
        return None
    room, processors = ctx.capabilities.shared_memory_bytes, ctx.capabilities.processors
    stay_near(prod(batch) * queries)
    sizes = estimate(prod(batch)), estimate(queries), estimate(keys)
    ranking = sorted(
        (attention_tilings.cost(tiling, *sizes, processors), tiling)
        for tiling in attention_tilings.candidates(quads(head), quads(width), room)
    )
    return ctx.tilings.pick(ranking, AttentionTiling) if ranking else None
