"""Losses. ONNX's function body for them computes with the labels, which hides a wrong one."""

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.elementwise import apply, cast
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import summing_type
from webgl_engine.kernels.reduction import reduce
from webgl_engine.ops.indexing import take, take_along_axis
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import INT64
from webgl_engine.textures.tensor import View


@operator("NegativeLogLikelihoodLoss", types=REALS)
def negative_log_likelihood(
    ctx: OpContext,
    scores: View,
    labels: View,
    weights: View | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> View:
    if reduction not in ("none", "sum", "mean"):
        raise InvalidArgumentError(f"reduction cannot be {reduction!r}")
    if scores.rank < 2 or labels.shape != (scores.shape[0], *scores.shape[2:]):
        raise InvalidArgumentError(f"labels {list(labels.shape)} do not fit {list(scores.shape)}")
    classes, wide = scores.shape[1], summing_type(scores.dtype)
    if weights is not None and weights.shape != (classes,):
        raise InvalidArgumentError(f"weights {list(weights.shape)} do not fit {classes} classes")
    check_range(ctx, labels, -classes, classes - 1, ignored=ignore_index)

    counts = ctx.broadcast(ctx.constant(1, wide), labels.shape)
    if ignore_index is not None:
        labels = cast(ctx, labels, INT64)
        ignored = apply(ctx, "Equal", labels, ctx.constant(ignore_index, INT64))
        labels = apply(ctx, "Where", ignored, ctx.constant(0, INT64), labels)
    if weights is not None:
        counts = cast(ctx, take(ctx, weights, labels), wide)
    column = ctx.reshape(labels, (labels.shape[0], 1, *labels.shape[1:]))
    picked = ctx.reshape(take_along_axis(ctx, scores, column, 1), labels.shape)
    losses = apply(ctx, "Mul", apply(ctx, "Neg", cast(ctx, picked, wide)), counts)
    if ignore_index is not None:
        zero = ctx.constant(0, wide)
        losses, counts = (apply(ctx, "Where", ignored, zero, x) for x in (losses, counts))

    if reduction != "none":
        losses = reduce(ctx, losses, "sum", range(labels.rank), False)
    if reduction == "mean":
        losses = apply(ctx, "Div", losses, reduce(ctx, counts, "sum", range(labels.rank), False))
    return cast(ctx, losses, scores.dtype)
