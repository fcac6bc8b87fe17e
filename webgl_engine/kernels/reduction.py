"""Folding a tensor along some axes, in passes that together read each value about once.

The values that fold into one result are a line. A pass cuts each line into chunks and folds those;
the next pass folds their totals. Short chunks keep sums accurate and loops within a driver's cap.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access
from webgl_engine.kernels.expressions import converter
from webgl_engine.kernels.folds import FOLDS, Fold, fold_code, neutral, working_type
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, fits, same, several
from webgl_engine.textures.tensor import View


class Tiling(NamedTuple):
    """A work group is `teams` teams of `members` threads, which fetch `batch` quads at a time."""

    teams: int
    members: int
    batch: int


# With each, the most steps that one team takes in a pass.
_ALONE = Tiling(1, 1, 8), 256
_SMALL_TEAMS = Tiling(8, 32, 8), 2048
_WHOLE_GROUP = Tiling(1, 1024, 8), 16384
# A single pass also serves lines this many times as long, as when a cache grows.
_LEEWAY = 16
# A quad of totals, and a share of the leaders' totals.
_SHARED_BYTES_EACH = 32

# Subtracting an infinite peak would turn the sum into NaN.
_FINITE_PEAK = FOLDS["max"]._replace(finish="is_finite(total) ? total : {to}(0)", integers="real")
_LOG_SUM_EXP = Fold(term="exp_of(value - centre)", finish="centre + log_of(total)", integers="real")


def reduce(ctx: OpContext, x: View, kind: str, axes: Sequence[int], keepdims: bool) -> View:
    """`kind` is "log_sum_exp" or a key of FOLDS. With no axes, each value is folded by itself."""
    axes = sorted({normalize_axis(axis, x.rank) for axis in axes})
    if kind == "log_sum_exp":
        peaks = fold_axes(ctx, x, _FINITE_PEAK, axes, working_type(ctx, _FINITE_PEAK, x.dtype))
        result = fold_axes(ctx, x, _LOG_SUM_EXP, axes, x.dtype, centres=peaks)
    else:
        result = fold_axes(ctx, x, FOLDS[kind], axes, x.dtype)
    return result if keepdims else ctx.reshape(result, _without(x.shape, axes))


def fold_axes(
    ctx: OpContext,
    x: View,
    fold: Fold,
    axes: Sequence[int],
    dtype: DType,
    *,
    centres: View | None = None,
    parameter: float = 0.0,
) -> View:
    """The result is of `dtype` and keeps the axes, with size 1. So do the `centres`."""
    working, kept = working_type(ctx, fold, x.dtype), _without(x.shape, axes)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if centres is None:
        centres = ctx.broadcast(ctx.constant(0, working), kept)
    job = _Job(
        fold,
        dtype,
        neutral(ctx, fold, x.dtype, working),
        ctx.reshape(centres, kept),
        {"count": prod(x.shape[axis] for axis in axes), "parameter": float(parameter)},
    )
    while True:
        wide = max(x.dtype.itemsize, working.itemsize, dtype.itemsize) == 8
        x = (_pass_by_values if wide else _pass_by_quads)(ctx, x, list(axes), job)
        if same(x.shape[0], 1):
            return ctx.reshape(x, shape)
        axes, job = [0], job._replace(fold=fold._replace(term="value"))


class _Job(NamedTuple):
    """What all the passes of a fold share."""

    fold: Fold
    dtype: DType
    neutral: View
    centres: View
    uniforms: dict[str, int | float]

    def plan(
        self, steps: int, most: int, leeway: int = 1
    ) -> tuple[int, DType, dict[str, Any], dict[str, Any]]:
        """A pass's number of chunks, output type, constants and uniforms."""
        is_short = estimate(steps) <= most and fits(steps, leeway * most)
        chunks, working = 1 if is_short else ceil_div(steps, most), self.neutral.dtype
        fold = self.fold if same(chunks, 1) else self.fold._replace(finish="total")
        dtype = self.dtype if same(chunks, 1) else working
        constants = {"fold": fold_code(fold, working), "to_output": converter(dtype)}
        uniforms = self.uniforms | {"steps": steps, "chunk": ceil_div(steps, chunks)}
        return chunks, dtype, constants, uniforms


def _pass_by_values(ctx: OpContext, x: View, axes: list[int], job: _Job) -> View:
    kept, most = _without(tuple(range(x.rank)), axes), _ALONE[1]
    chunks, dtype, constants, uniforms = job.plan(prod(x.shape[axis] for axis in axes), most)
    inputs: dict[str, Input] = {
        "x": (x.transpose([*kept, *axes]), Access(groups=(len(kept), len(axes)))),
        "centres": job.centres,
        "neutral": job.neutral,
    }
    return ctx.compute(
        "reduction/fold_values",
        inputs,
        dtype,
        (chunks, *job.centres.shape),
        constants=constants,
        uniforms=uniforms,
        iterations=uniforms["chunk"] + 1,
    )


def _pass_by_quads(ctx: OpContext, x: View, axes: list[int], job: _Job) -> View:
    kept, shape = list(_without(tuple(range(x.rank)), axes)), job.centres.shape
    length, packed = prod(x.shape[axis] for axis in axes), ctx.packed_axis(x)
    # The order within a line is free, so take that of the texture.
    strides = (ctx.stored_as(x) or x.desc).strides
    axes.sort(key=lambda axis: -abs(estimate(strides[axis])))

    # An image stays packed along its channels; any other result is one long row.
    if packed is not None and packed in kept:
        outer, inner = [axis for axis in kept if axis != packed], [packed]
        stored, layout = shape, Layout.packed(1 + kept.index(packed))
    else:
        outer, inner = [], kept
        stored, layout = (prod(shape),), Layout.packed(1)
    view = x.transpose([*kept, *axes])
    along = not outer and several(length) and ctx.fetches_quads(view, len(axes))
    groups = (len(kept), len(axes)) if along else (len(outer), len(axes), len(inner))
    if not along:
        view = x.transpose([*outer, *axes, *inner])
    centres = job.centres.transpose([kept.index(axis) for axis in (*outer, *inner)])

    outers, lines = (prod(x.shape[axis] for axis in part) for part in (outer, inner))
    steps = quads(length) if along else length
    tiling, most = _choose_tiling(ctx, estimate(outers * quads(lines)), estimate(steps))
    if along:
        # A step is four fetches.
        tiling, most = tiling._replace(batch=tiling.batch // 4), max(most // 4, _ALONE[1])
    chunks, dtype, constants, uniforms = job.plan(
        steps, most, 1 if ctx.uses_work_groups else _LEEWAY
    )
    texels = chunks * outers * quads(lines)
    inputs: dict[str, Input] = {
        "x": (view, Access(None, groups, quads=True, masked=False)),
        "centres": (centres, Access(None, (len(outer), len(inner)), quads=True, masked=False)),
        "neutral": (job.neutral, Access(quads=True, masked=False)),
    }
    result = ctx.compute(
        "reduction/fold_quads",
        inputs,
        dtype,
        (chunks, *stored),
        layout=layout,
        entry="work_group" if tiling.members > 1 else "quad",
        work_groups=ceil_div(texels, tiling.teams) if tiling.members > 1 else 0,
        constants=constants | tiling._asdict() | {"along": along},
        uniforms=uniforms | {"outers": outers, "lines": lines, "texels": texels},
        iterations=uniforms["chunk"] // tiling.members + 2,
    )
    return ctx.reshape(result, (chunks, *shape))


def _choose_tiling(ctx: OpContext, texels: int, steps: int) -> tuple[Tiling, int]:
    """Threads share a line when there are too few lines to keep the GPU busy."""
    is_busy = steps <= 8 or (texels >= 32768 and steps <= _ALONE[1])
    if is_busy or not (ctx.uses_work_groups and ctx.may_use("teams")):
        return _ALONE
    tiling, most = _WHOLE_GROUP if steps > 256 and texels < 512 else _SMALL_TEAMS
    members = min(tiling.members, ctx.capabilities.max_threads(_SHARED_BYTES_EACH) // tiling.teams)
    return tiling._replace(members=members), most * members // tiling.members


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
