"""The count of matching integers that the graph passes recognise."""

from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.folds import Fold
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import fold_axes
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import Ints, ints, normalize_axis
from webgl_engine.tensors.dtypes import INT32, INT64, as_dtype
from webgl_engine.textures.tensor import View

_MATCHES = Fold(term="value == {to}(parameter) ? {to}(1) : {to}(0)")


@operator("Count", domain=FUSED_DOMAIN, types=frozenset({INT32, INT64}), host=["axes"])
def count(ctx: OpContext, x: View, axes: Ints, *, target: float, to: int, keepdims: int) -> View:
    chosen = sorted({normalize_axis(axis, x.rank) for axis in ints(axes)})
    counts = fold_axes(ctx, x, _MATCHES, chosen, as_dtype(to), parameter=target)
    kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
    return counts if keepdims else ctx.reshape(counts, kept)
