"""Running totals along an axis, in work that grows linearly with its length."""

from webgl_engine.codegen.program import Access
from webgl_engine.kernels.expressions import converter
from webgl_engine.kernels.folds import Fold, fold_code, neutral, working_type
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.sizes import ceil_div, fits
from webgl_engine.textures.tensor import View

_BLOCK = 32


def scan(
    ctx: OpContext,
    x: View,
    fold: Fold,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> View:
    """A result is the start of its own block, plus a scan of the totals of the blocks before."""
    axis = normalize_axis(axis, x.rank)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    working, access = working_type(ctx, fold, x.dtype), Access(groups=(len(before), 1, len(after)))
    inputs: dict[str, Input] = {
        "x": (x.view(x.desc.slice(axis, None, None, -1)) if reverse else x, access),
        "neutral": neutral(ctx, fold, x.dtype, working),
    }

    def run(totals: bool) -> View:
        extent, dtype = (ceil_div(length, _BLOCK), working) if totals else (length, x.dtype)
        constants = {
            "fold": fold_code(fold, working),
            "to_output": converter(dtype),
            "block": _BLOCK,
            "totals": totals,
            "exclusive": exclusive,
            "reverse": reverse,
        }
        return ctx.compute(
            "reduction/scan",
            inputs,
            dtype,
            (*before, extent, *after),
            constants=constants,
            uniforms={"extent": extent},
            iterations=_BLOCK + 1,
        )

    if not fits(length, _BLOCK):
        inputs["carried"] = scan(ctx, run(totals=True), fold, axis, exclusive=True), access
    return run(totals=False)
