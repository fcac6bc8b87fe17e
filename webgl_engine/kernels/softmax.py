"""Softmax, which normalises the exponentials of a line's distances from its peak."""

from collections.abc import Sequence
from math import inf

from webgl_engine.kernels.folds import Fold
from webgl_engine.kernels.normalization import Method, normalize
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.textures.tensor import View

# The built-in `max` may drop a NaN, but that reaches the whole line through the sum anyway.
_PEAK = Fold("max(a, b)", -inf)
_SOFTMAX = Method(_PEAK, Fold(term="exp_of(value - centre)", finish="{to}(1) / total"), "Exp")

# The log-probability of a confident peak is -log(1 + rest), and adding the 1 would round the rest
# away. So a total leaves out the 1 of its first peak, and is negative to say that it has done so.
_MARK = "{to}(1e-37)"
_LOG_TOTAL = Fold(
    combine="with_minus(a < 0.0 || b < 0.0, abs(a) + abs(b) + {to}(a < 0.0 && b < 0.0))",
    term=f"value == centre ? -{_MARK} : exp_of(value - centre)",
    finish=f"log1p_of(abs(total) - {_MARK})",
)
_LOG_SOFTMAX = Method(_PEAK, _LOG_TOTAL, joined_by="Sub")


def softmax(ctx: OpContext, x: View, axis: int | Sequence[int], log: bool = False) -> View:
    """Over one axis, or over several as if they were one."""
    axes = sorted(
        normalize_axis(a, x.rank) for a in (axis if isinstance(axis, Sequence) else [axis])
    )
    return normalize(ctx, x, _LOG_SOFTMAX if log else _SOFTMAX, axes)
