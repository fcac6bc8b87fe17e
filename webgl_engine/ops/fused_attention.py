"""The attention that the graph passes recognise in exported transformers."""

from collections.abc import Sequence

from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.attention import attention, weigh
from webgl_engine.kernels.elementwise import apply
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.ops.registry import operator
from webgl_engine.ops.views import reshaped
from webgl_engine.tensors.desc import Ints, broadcast_shapes
from webgl_engine.tensors.sizes import same
from webgl_engine.textures.tensor import View


@operator("Attention", domain=FUSED_DOMAIN, types=REALS)
def fused_attention(
    ctx: OpContext,
    q: View,
    k_transposed: View,
    v: View,
    mask: View | None = None,
    *factors: View,
    scale: float = 1.0,
    zero_masked_rows: int = 0,
) -> View:
    q, scale = _scaled(ctx, q, scale, factors)
    return attention(ctx, q, k_transposed, v, mask, Scoring(scale, bool(zero_masked_rows)))


@operator(
    "RegroupedAttention",
    domain=FUSED_DOMAIN,
    types=REALS,
    host=["apart", "together"],
    takes_symbols=True,
)
def regrouped_attention(
    ctx: OpContext,
    q: View,
    k_transposed: View,
    v: View,
    mask: View,
    bias: View | None,
    apart: Ints,
    together: Ints,
    *factors: View,
    scale: float,
    zero_masked_rows: int,
    apart_allowzero: int,
    together_allowzero: int,
) -> View:
    """The mask is for the scores in the shape `apart`; see graph/passes/fuse_attention.py."""
    q, scale = _scaled(ctx, q, scale, factors)
    k, scoring = ctx.move_last(k_transposed, -2), Scoring(scale, bool(zero_masked_rows))
    flat = broadcast_shapes(
        (*q.shape[:-1], 1), (*k.shape[:-2], 1, k.shape[-2]), bias.shape if bias else ()
    )
    grouped = reshaped(flat, apart, apart_allowzero)
    masked = broadcast_shapes(grouped, mask.shape)
    final = reshaped(masked, together, together_allowzero)
    if bias:
        bias = _unrepeated(ctx, ctx.reshape(ctx.broadcast(bias, flat), grouped))
        mask = apply(ctx, "Add", bias, mask)

    if masked != grouped or final != flat:
        products = ctx.broadcast(matmul(ctx, q, k_transposed), flat)
        scores = apply(ctx, "Mul", ctx.reshape(products, grouped), ctx.constant(scale, q.dtype))
        return weigh(ctx, ctx.reshape(apply(ctx, "Add", scores, mask), final), v, scoring)
    if grouped[-2:] != flat[-2:] or any(x.shape[:-2] != flat[:-2] for x in (q, k, v)):
        mask = ctx.reshape(ctx.broadcast(mask, grouped), flat)
        return attention(ctx, q, k_transposed, v, mask, scoring)
    # Only the batch is regrouped, so the mask can be read as it is.
    q, k, v = (ctx.reshape(x, (*grouped[:-2], *x.shape[-2:])) for x in (q, k, v))
    result = attention(ctx, q, ctx.move_last(k, -2), v, mask, scoring)
    return ctx.reshape(result, (*flat[:-1], v.shape[-1]))


def _scaled(ctx: OpContext, q: View, scale: float, factors: Sequence[View]) -> tuple[View, float]:
    """The `factors` have one element each, and are usually worked out from the shapes."""
    for factor in factors:
        if ctx.is_known(factor) and factor.rank <= q.rank:
            scale *= float(ctx.host_value(factor).item())
        else:
            q = apply(ctx, "Mul", q, factor)
    return q, scale


def _unrepeated(ctx: OpContext, x: View) -> View:
    """With a size of 1 along the axes that it is broadcast along."""
    for axis, stride in enumerate(x.desc.strides):
        if same(stride, 0):
            x = ctx.slice(x, axis, 0, 1)
    return x
