"""Operators that pick and move values. Most are early forms of standard ones."""

import math

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, one_of
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.limits import MAX_RANK
from webgl_engine.tensors.dtypes import INT32, INT64


@rewrite("MemcpyFromHost", "MemcpyToHost", domain="")
@rewrite("SampleOp")
def identity(g: Builder, x: Value) -> Value:
    return x


@rewrite("ExpandDims")
def expand_dims(g: Builder, x: Value, axis: Value) -> Value:
    return g.Unsqueeze(x, axis.cast(INT64).reshape(1))


@rewrite("GatherND")
def gather_nd(g: Builder, data: Value, indices: Value) -> Value:
    return g.GatherND(data, indices.cast(INT64))


@rewrite("Pad")
def pad(g: Builder, x: Value, pads: Value, value: Value | None, *, mode: str = "constant") -> Value:
    return g.Pad(x, pads.reshape(-1), value and value.reshape(), mode=mode)


@rewrite("Range")
def number_range(g: Builder, start: Value, limit: Value, delta: Value | None) -> Value:
    return g.Range(*(item.reshape() for item in (start, limit, delta or start.like(1))))


@rewrite("Trilu")
def trilu(g: Builder, x: Value, k: Value | None, *, upper: int = 1) -> Value:
    return g.Trilu(x, k and k.reshape(), upper=upper)


@rewrite("Unique")
def unique(g: Builder, x: Value) -> tuple[Value, ...]:
    values, _, inverse, counts = g.call("Unique", 4, x, sorted=0)
    return values, inverse, counts


@rewrite("UnfoldTensor")
def unfold_tensor(g: Builder, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    """Windows along an axis. Each window's values go on a new last axis."""
    if min(size, step) < 1 or not -MAX_RANK < dim < MAX_RANK - 1:
        raise ModelError(f"axis {dim} has no windows of size {size} and step {step}")
    rank = x.rank(*range(max(dim + 1, -dim), MAX_RANK))
    axis = dim % rank
    windows = g.Gather(x, _windows(g, x.size(axis), size, step), axis=axis)
    return windows.transpose(*range(axis + 1), *range(axis + 2, rank + 1), axis + 1)


@rewrite("NGramRepeatBlock")
def ngram_repeat_block(g: Builder, input_ids: Value, scores: Value, *, ngram_size: int) -> Value:
    """Rule out each token that would complete an n-gram for the second time."""
    if ngram_size < 1:
        raise ModelError(f"ngram_size must be positive, not {ngram_size}")
    length = input_ids.size(1)
    places = _windows(g, length, ngram_size, 1)
    starts = places.slice(1, 0, -1)
    # The same number of tokens from the end of the row, for each window.
    tails = starts - places.slice(1, 0, 1) + (length - (ngram_size - 1))
    same = g.Equal(*(g.Gather(input_ids, at, axis=1) for at in (starts, tails)))
    repeats = g.Greater(g.ReduceMin(same.cast(INT32), [2], keepdims=0), g.constant(0, INT32))
    limits = g.Where(repeats, scores.like(-math.inf), scores.like(math.inf))
    tokens = g.Gather(input_ids, places.at(1, -1), axis=1)
    return g.ScatterElements(scores, tokens, limits, axis=1, reduction="min")


@rewrite("GridSample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return g.GridSample(x, grid, **options, opset=16)


@rewrite("CropAndResize")
def crop_and_resize(
    g: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """A box is (top, left, bottom, right), where 0 and 1 are the first and last pixel."""
    mode = mode.lower()
    one_of("mode", mode, "bilinear", "nearest")

    def places(axis: int) -> Value:
        """In pixels, as (boxes, samples). A single sample lies in the middle."""
        count = crop_size.cast(INT64).slice(0, axis, axis + 1)
        first, last = (rois.slice(1, at, at + 1) for at in (axis, axis + 2))
        extent, gaps = (x.size(2 + axis) - 1).cast(x.dtype), (count - 1).cast(x.dtype)
        step = (last - first) * extent / g.Max(gaps, x.like(1))
        spread = first * extent + g.count(count).cast(x.dtype) * step
        return g.Where(g.Greater(count, [1]), spread, (first + last) * 0.5 * extent)

    images = batch_indices.cast(INT64).unsqueeze(1, 2, 3)
    rows, columns = places(0).unsqueeze(2, 3), places(1).unsqueeze(1, 3)
    height, width = x.size(2), x.size(3)
    pixels = x.transpose(0, 2, 3, 1).reshape(-1, x.size(1))

    def pixel(row: Value, column: Value) -> Value:
        row = g.Clip(row.cast(INT64), g.constant(0), (height - 1).reshape())
        column = g.Clip(column.cast(INT64), g.constant(0), (width - 1).reshape())
        return g.Gather(pixels, ((images * height + row) * width + column).at(3, 0))

    def between(low: Value, high: Value, place: Value) -> Value:
        return low + (high - low) * (place - g.Floor(place))

    def along(row: Value) -> Value:
        return between(pixel(row, g.Floor(columns)), pixel(row, g.Ceil(columns)), columns)

    def inside(place: Value, size: Value) -> Value:
        last = (size - 1).cast(x.dtype)
        return g.And(g.GreaterOrEqual(place, x.like(0)), g.LessOrEqual(place, last))

    if mode == "nearest":
        y = pixel(g.Floor(rows + 0.5), g.Floor(columns + 0.5))
    else:
        y = between(along(g.Floor(rows)), along(g.Ceil(rows)), rows)
    y = g.Where(g.And(inside(rows, height), inside(columns, width)), y, x.like(extrapolation_value))
    return y.transpose(0, 3, 1, 2)


def _windows(g: Builder, length: Value, size: int, step: int) -> Value:
    """The positions of each whole window, as (windows, size)."""
    starts = g.Range(g.constant(0), (length - (size - 1)).reshape(), g.constant(step))
    return starts.unsqueeze(1) + g.count(g.sizes(size))
