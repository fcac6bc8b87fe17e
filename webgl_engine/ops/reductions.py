"""Operators that fold or scan along axes."""

from webgl_engine.graph.ir import Node
from webgl_engine.kernels.context import Context
from webgl_engine.kernels.formulas import ANY
from webgl_engine.kernels.reduction import reduce
from webgl_engine.ops.registry import operator
from webgl_engine.ops.views import Ints, ints
from webgl_engine.textures.tensor import Tensor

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


@operator(*_KINDS, types=ANY, host=["axes"])
def reduce_(
    ctx: Context,
    x: Tensor,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: Node,
) -> Tensor:
    given = [] if axes is None else ints(axes)
    chosen = given if given or noop_with_empty_axes else range(x.rank)
    return reduce(ctx, x, _KINDS[node.op_type], chosen, bool(keepdims))
