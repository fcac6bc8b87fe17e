"""What attention adds to the scores of padding, when a text is as long as its mask has ones."""

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.folds import Fold
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import fold_axes
from webgl_engine.ops.registry import operator
from webgl_engine.textures.tensor import View

_PADDING = Fold(
    term="float(value == 1.0)", finish="centre < total ? 0.0 : parameter", integers="float32"
)


@operator("PaddingMask", domain=FUSED_DOMAIN)
def padding_mask(ctx: OpContext, mask: View, places: View, like: View, *, fill: float) -> View:
    """(batch, 1, 1, places). Each place counts its row again, which saves a dispatch."""
    if mask.rank != 2:
        raise InvalidArgumentError(f"the mask has {mask.rank} axes, not 2")
    (batch, length), keys = mask.shape, places.size
    rows = ctx.broadcast(ctx.reshape(mask, (batch, 1, length)), (batch, keys, length))
    centres = ctx.broadcast(places, (batch, keys))
    filled = fold_axes(ctx, rows, _PADDING, [2], like.dtype, centres=centres, parameter=fill)
    return ctx.reshape(filled, (batch, 1, 1, keys))
