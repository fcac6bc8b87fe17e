"""Scaled dot-product attention."""

from math import prod

from webgl_engine.kernels.context import Context, Input
from webgl_engine.kernels.elementwise import NO_EPILOGUE, apply
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.softmax import softmax
from webgl_engine.kernels.tuning import chooser_of
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import FLOATS, Shape
from webgl_engine.textures.layouts import Layout, quads
from webgl_engine.textures.program import Access
from webgl_engine.textures.tensor import Tensor

# A work group's share of the scores in shaders/attention/fused.glsl.
_QUERIES, _KEYS = (16, 20, 24), 32


def attention(
    ctx: Context,
    q: Tensor,
    k_transposed: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    zero_masked_rows: bool,
) -> Tensor:
    """softmax(q @ k_transposed * scale + mask) @ v, with numpy's broadcasting.

    A row whose softmax is NaN, as when all its keys are masked, gives 0 if `zero_masked_rows`.
    """
    if not _fuses(ctx, q, k_transposed, v, mask):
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
            Access(None, groups, True, False),
        )
    # A few more queries in each work group may save a second, nearly empty round of them.
    work_groups = {count: prod(batch) * -(-queries // count) for count in _QUERIES}
    processors = chooser_of(ctx).processors
    group_queries = next((n for n in _QUERIES if work_groups[n] <= processors), _QUERIES[0])
    result = ctx.compute(
        "attention/fused",
        inputs,
        q.dtype,
        (*batch[:-1], queries, batch[-1], width),
        layout=Layout.packed(rank - 1, half=ctx.halves(q.dtype)),
        entry="work_group",
        constants={
            "group_queries": group_queries,
            "head_quads": quads(q.shape[-1]),
            "value_quads": quads(width),
            "zero_masked_rows": bool(zero_masked_rows),
        },
        uniforms={"scale": float(scale)},
        work_groups=work_groups[group_queries],
        iterations=-(-keys // _KEYS) * (quads(q.shape[-1]) + 20),
        flops=2 * prod(batch) * queries * keys * (q.shape[-1] + width),
    )
    return result.transpose([*range(rank - 3), rank - 2, rank - 3, rank - 1])


def _shared(ctx: Context, tensor: Tensor, batch: list[int], groups: tuple[int, ...]) -> Input:
    """Keys or values, which several heads may share."""
    if list(tensor.shape[:-2]) == batch:
        return ctx.quad_input(tensor, groups)
    return ctx.broadcast(tensor, batch, 2), Access(None, groups, quads=True)


def _fuses(ctx: Context, q: Tensor, k_transposed: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    """Whether the work is of the fused kernel's kind, and its tiles fit in shared memory."""
    operands = (q, k_transposed, v)
    if not ctx.uses_work_groups or q.dtype not in FLOATS or q.rank < 3:
        return False
    if any(x.rank < 2 or not x.size for x in operands):
        return False
    scores: Shape = (*q.shape[:-1], v.shape[-2])
    others = [(*x.shape[:-2], 1, 1) for x in operands] + ([mask.shape] if mask else [])
    head, value = quads(q.shape[-1]) | 1, quads(v.shape[-1]) | 1
    shared_quads = _KEYS * (head + value) + max(_QUERIES) * (head + _KEYS // 4 + 3)
    return (
        k_transposed.shape[-2:] == (q.shape[-1], v.shape[-2])
        and broadcast_shapes(scores, *others) == scores
        and 16 * shared_quads <= ctx.capabilities.shared_memory_bytes
    )
