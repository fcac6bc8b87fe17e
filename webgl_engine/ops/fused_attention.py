"""The attention that the graph passes recognise in exported transformers."""

from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.attention import attention
from webgl_engine.kernels.elementwise import apply
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.ops.registry import operator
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
    """`factors` are further scales of one element each, usually worked out from the shapes."""
    for factor in factors:
        if ctx.is_known(factor) and factor.rank <= q.rank:
            scale *= float(ctx.host_value(factor).item())
        else:
            q = apply(ctx, "Mul", q, factor)
    return attention(ctx, q, k_transposed, v, mask, Scoring(scale, bool(zero_masked_rows)))
