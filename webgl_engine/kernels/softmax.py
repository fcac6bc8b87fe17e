"""Softmax, which normalises the exponentials of a line's distances from its peak."""

from collections.abc import Sequence

from webgl_engine.kernels.context import Context
from webgl_engine.kernels.folds import Fold
from webgl_engine.kernels.normalization import Method, normalize
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.textures.tensor import Tensor

# The built-in `max` may drop a NaN, but that reaches the whole line through the sum anyway.
_PEAK = Fold("max")
_EXPONENTIAL = "exp_of(value - centre)"
_SOFTMAX = Method(_PEAK, Fold(term=_EXPONENTIAL, finish="{to}(1) / total"), "Exp")
_LOG_SOFTMAX = Method(_PEAK, Fold(term=_EXPONENTIAL, finish="log_of(total)"), joined_by="Sub")


def softmax(ctx: Context, x: Tensor, axis: int | Sequence[int], log: bool = False) -> Tensor:
    """Over one axis, or over several as if they were one."""
    axes = sorted(
        normalize_axis(a, x.rank) for a in (axis if isinstance(axis, Sequence) else [axis])
    )
    return normalize(ctx, x, _LOG_SOFTMAX if log else _SOFTMAX, axes)
