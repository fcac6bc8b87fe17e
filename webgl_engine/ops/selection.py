"""Operators that select by value.

Where the output's size depends on the data, shaders do the comparing and the host reads their
verdicts, to lay the output out.
"""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.elementwise import apply, cast
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.sorting import ONE_PER_TEXEL, argsort, differs_from_previous
from webgl_engine.ops.indexing import gather, take, take_along_axis
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT32,
    INT64,
    NUMBERS,
    TEXTURE_TYPES,
    UINT32,
    Array,
)
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View

# The boxes of each class that one round of suppression decides.
_BOXES_PER_ROUND = 256


@operator("TopK", types=NUMBERS, host=["k"], takes_symbols=True)
def top_k(
    ctx: OpContext, x: View, k: Array | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[View, View]:
    """The results are always sorted, and NaN counts as the largest value."""
    axis, count = normalize_axis(axis, x.rank), k if isinstance(k, int) else k.item()
    if not 0 <= count <= x.shape[axis]:
        raise InvalidArgumentError(f"cannot take {count} of the {x.shape[axis]} on axis {axis}")
    order = argsort(ctx, ctx.move_last(x, axis), count, descending=bool(largest))
    order = order.transpose([*range(axis), x.rank - 1, *range(axis, x.rank - 1)])
    return take_along_axis(ctx, x, order, axis), cast(ctx, order, INT64)


@operator("NonZero", types=TEXTURE_TYPES)
def non_zero(ctx: OpContext, x: View) -> View:
    if ctx.is_known(x):
        return ctx.constant(np.argwhere(ctx.host_value(x)).T, INT64)
    ctx.stop_recording()
    return ctx.upload(np.argwhere(ctx.download(cast(ctx, x, BOOL))).T.astype(INT64))


@operator("Compress")
def compress(ctx: OpContext, x: View, condition: View, *, axis: int | None = None) -> View:
    if axis is None:
        x, axis = ctx.reshape(x, (x.size,)), 0
    if condition.rank != 1:
        raise InvalidArgumentError(f"the condition has shape {list(condition.shape)}, not one axis")
    chosen = non_zero(ctx, condition)
    return gather(ctx, x, chosen.reshape((chosen.size,)), axis=axis)


@operator("Unique", types=TEXTURE_TYPES)
def unique(
    ctx: OpContext, x: View, *, axis: int | None = None, sorted: int = 1
) -> tuple[View, ...]:
    """All NaNs count as one value, and so do both zeros."""
    ctx.stop_recording()
    if axis is None:
        x, axis = ctx.reshape(x, (x.size,)), 0
    axis = normalize_axis(axis, x.rank)
    slices = x.transpose([axis, *range(axis), *range(axis + 1, x.rank)])
    count, columns = x.shape[axis], prod(slices.shape[1:])
    items = ctx.reshape(slices, (count, columns))
    on_device = argsort(ctx, items, lexical=True)
    begins = ctx.download(differs_from_previous(ctx, items, on_device))
    order = ctx.download(on_device)

    starts = np.flatnonzero(begins)
    firsts, counts = order[starts], np.diff(starts, append=count)
    inverse = np.empty(count, INT64)
    inverse[order] = np.cumsum(begins) - 1
    if not sorted:
        by_arrival = np.argsort(firsts)
        firsts, counts = firsts[by_arrival], counts[by_arrival]
        inverse = np.argsort(by_arrival)[inverse]
    indices = [ctx.upload(array.astype(INT64)) for array in (firsts, inverse, counts)]
    return take(ctx, x, indices[0], axis), *indices


@dataclass
class _Contest:
    """The boxes of one class in one image, numbered over the whole batch, best first."""

    image: int
    label: int
    waiting: Array
    kept: list[int] = field(default_factory=list)


@operator("NonMaxSuppression", types=FLOATS, host=["limit"])
def non_max_suppression(
    ctx: OpContext,
    boxes: View,
    scores: View,
    limit: Array | None = None,
    iou_threshold: View | None = None,
    score_threshold: View | None = None,
    *,
    center_point_box: int = 0,
) -> View:
    ctx.stop_recording()
    if scores.rank != 3 or boxes.shape != (*scores.shape[::2], 4):
        raise InvalidArgumentError(
            f"boxes of shape {list(boxes.shape)} do not go with scores of {list(scores.shape)}"
        )
    most, count = 0 if limit is None else limit.item(), boxes.shape[1]
    if iou_threshold is None:
        iou_threshold = ctx.constant(0, FLOAT32)
    if not 0 <= (overlap := ctx.host_value(iou_threshold).item()) <= 1:
        raise InvalidArgumentError(f"iou_threshold must be from 0 to 1, not {overlap}")
    contests = _rank_boxes(ctx, scores, score_threshold) if most > 0 else []
    while undecided := [c for c in contests if c.waiting.size and len(c.kept) < most]:
        _decide_round(ctx, undecided, boxes, iou_threshold, bool(center_point_box))
    selected = [(c.image, c.label, box % count) for c in contests for box in c.kept[:most]]
    return ctx.upload(np.array(selected, INT64).reshape(-1, 3))


def _rank_boxes(ctx: OpContext, scores: View, threshold: View | None) -> list[_Contest]:
    """Only as many are sorted as pass the threshold in any class: usually a small part."""
    images, classes, count = scores.shape
    counts = np.full((images, classes), count)
    if threshold is not None:
        passes = apply(ctx, "Greater", scores, ctx.reshape(threshold, ()))
        counts = np.count_nonzero(ctx.download(passes), axis=2)
        # NaN fails the test, but would sort first.
        scores = apply(ctx, "Where", passes, scores, ctx.constant(-np.inf, scores.dtype))
    order = ctx.download(argsort(ctx, scores, int(counts.max(initial=0)), descending=True))
    return [
        _Contest(image, label, order[image, label, : counts[image, label]] + image * count)
        for image, label in np.ndindex(images, classes)
    ]


def _decide_round(
    ctx: OpContext, contests: list[_Contest], boxes: View, threshold: View, centred: bool
) -> None:
    """Test the next boxes against each other and those kept so far, and keep the clear ones."""
    entering = min(max(contest.waiting.size for contest in contests), _BOXES_PER_ROUND)
    width = entering + max(len(contest.kept) for contest in contests)
    candidates = np.full((len(contests), width), -1, INT32)
    for row, contest in zip(candidates, contests, strict=True):
        row[: min(contest.waiting.size, entering)] = contest.waiting[:entering]
        row[entering:][: len(contest.kept)] = contest.kept
    overlaps = ctx.compute(
        "selection/overlaps",
        {
            "boxes": (boxes, Access(groups=(2, 1), quads=True)),
            "candidates": (ctx.upload(candidates), BY_AXES),
            "threshold": threshold,
        },
        UINT32,
        (len(contests), entering, ceil_div(width, 32)),
        layout=ONE_PER_TEXEL,
        entry="coordinates",
        constants={"centred": centred},
        iterations=32,
    )
    for rows, contest in zip(ctx.download(overlaps), contests, strict=True):
        kept_bits = (2 ** len(contest.kept) - 1) << entering
        for place, box in enumerate(contest.waiting[:entering].tolist()):
            if not int.from_bytes(rows[place].tobytes(), "little") & kept_bits:
                kept_bits |= 1 << place
                contest.kept.append(box)
        contest.waiting = contest.waiting[entering:]
