"""Operators that fold or scan along axes."""

from math import inf

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import Node
from webgl_engine.kernels.extremes import find_extremes
from webgl_engine.kernels.folds import FOLDS, Fold
from webgl_engine.kernels.formulas import ANY, REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import reduce
from webgl_engine.kernels.scan import scan
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import Ints, ints, normalize_axis
from webgl_engine.tensors.dtypes import NUMBERS, Array
from webgl_engine.textures.tensor import View

_KINDS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceSumSquare": "sum_square",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
}
_LOG_ADD_EXP = Fold(
    "maximum(a, b) + (is_finite(a) && is_finite(b) ? log1p_of(exp_of(-abs(a - b))) : {to}(0))", -inf
)


@operator(*_KINDS, types=ANY, host=["axes"])
def reduce_(
    ctx: OpContext,
    x: View,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: Node,
) -> View:
    given = [] if axes is None else ints(axes)
    chosen = given if given or noop_with_empty_axes else range(x.rank)
    return reduce(ctx, x, _KINDS[node.op_type], chosen, bool(keepdims))


@operator("ArgMax", "ArgMin", types=NUMBERS)
def arg_extreme(
    ctx: OpContext,
    x: View,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
    node: Node,
) -> View:
    axis = normalize_axis(axis, x.rank)
    found = find_extremes(
        ctx, x, axis, smallest=node.op_type == "ArgMin", last=bool(select_last_index)
    )
    return found if keepdims else ctx.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])


@operator("CumSum", "CumProd", types=NUMBERS, host=["axis"])
def accumulate(
    ctx: OpContext, x: View, axis: Array, *, exclusive: int = 0, reverse: int = 0, node: Node
) -> View:
    if axis.size != 1:
        raise InvalidArgumentError(f"axis must be one number, not {ints(axis)}")
    fold = FOLDS["sum" if node.op_type == "CumSum" else "prod"]
    return scan(ctx, x, fold, axis.item(), exclusive=bool(exclusive), reverse=bool(reverse))


@operator("LogCumSumExp", types=REALS)
def log_cum_sum_exp(ctx: OpContext, x: View, *, axis: int = 0) -> View:
    return scan(ctx, x, _LOG_ADD_EXP, axis)
