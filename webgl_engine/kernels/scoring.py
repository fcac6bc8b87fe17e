"""How attention turns the products of queries and keys into scores."""

from typing import NamedTuple

from webgl_engine.codegen.program import Access
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.textures.tensor import View


class Scoring(NamedTuple):
    """softmax(softcap * tanh(scale * q k / softcap) + mask), where a softcap of 0 is none.

    `sinks`, shaped like one score of each head, join the softmax but have no value. A row whose
    softmax is NaN, as when all its keys are masked, gives 0 if `zero_masked_rows`.
    """

    scale: float
    zero_masked_rows: bool = False
    softcap: float = 0.0
    sinks: View | None = None

    @property
    def constants(self) -> dict[str, bool]:
        return {"zero_masked_rows": self.zero_masked_rows, "capped": bool(self.softcap)}

    @property
    def uniforms(self) -> dict[str, float]:
        return {"scale": float(self.scale), "softcap": float(self.softcap)}

    def inputs(self, ctx: OpContext, q: View, k: View, mask: View | None) -> dict[str, Input]:
        """Each as it lies, and broadcast to q's leading axes, which make up its first group."""
        *batch, queries, _ = q.shape
        inputs = {"q": by_rows(ctx, q, batch), "k": by_rows(ctx, k, batch)}
        if mask:
            scores = ctx.broadcast(mask, (*batch, queries, k.shape[-2]))
            inputs["mask"] = scores, Access(None, (len(batch), 1, 1))
        if self.sinks:
            inputs["sinks"] = ctx.broadcast(self.sinks, (*batch, 1, 1))
        return inputs


def by_rows(ctx: OpContext, matrices: View, batch: list[int]) -> Input:
    return ctx.broadcast(matrices, batch, 2), Access(None, (len(batch), 1, 1), quads=True)
