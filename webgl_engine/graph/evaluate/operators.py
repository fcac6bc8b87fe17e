"""The operators of shape arithmetic in plain numpy: the reference evaluator is too slow for them.

Each takes the most elements that it may allocate, then the node's inputs and attributes.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, prod
from typing import Any, cast

import numpy as np

from webgl_engine.tensors.desc import Ints, distinct_axes, ints
from webgl_engine.tensors.dtypes import FLOAT32, Array, as_dtype

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_ZERO = np.zeros(1, FLOAT32)


class TooLargeError(Exception):
    """The result would have more elements than the caller allows."""


def allow(elements: int, limit: int) -> None:
    if elements > limit:
        raise TooLargeError


def allow_broadcast(operands: Sequence[Array | None], limit: int) -> None:
    arrays = [operand for operand in operands if operand is not None]
    if prod([array.size for array in arrays]) > limit:
        allow(prod(np.broadcast_shapes(*[array.shape for array in arrays])), limit)


def slice_bounds(start: int, end: int, extent: int) -> tuple[int, int | None]:
    """Slice's bounds as Python's. They differ only when it goes backwards.

    ONNX then clamps the start to the first element, and onnxruntime leaves the largest end open.
    """
    return start if start >= 0 else max(start, -extent), None if end in _OPEN_ENDS else end


def range_length(first: float, end: float, step: float) -> int:
    """As in onnxruntime, floats of any type are counted in float64."""
    if isinstance(step, float):
        return max(ceil((end - first) / step), 0)
    return max(-((cast(int, first) - cast(int, end)) // step), 0)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(limit: int, *operands: Array) -> Any:
        allow_broadcast(operands, limit)
        return function(*operands)

    return apply


def refuse_zero_divisor(a: Array, b: Array) -> None:
    if b.dtype.kind in "iu" and a.size and not b.all():
        raise ZeroDivisionError("a divisor is zero")


def _divide(a: Array, b: Array) -> Any:
    refuse_zero_divisor(a, b)
    # Integers round toward zero.
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _cast(limit: int, x: Array, *, to: int, **_: Any) -> Array:
    allow(x.size, limit)
    return x.astype(as_dtype(to))


def _gather(limit: int, x: Array, indices: Array, *, axis: int = 0) -> Any:
    allow(x.size // max(x.shape[axis], 1) * indices.size, limit)
    return x.take(indices, axis)


def _concat(limit: int, *parts: Array, axis: int) -> Array:
    allow(sum([part.size for part in parts]), limit)
    return np.concatenate(parts, axis)


def _unsqueeze(limit: int, x: Array, axes: Ints) -> Array:
    allow(x.size, limit)
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(ints(axes)))):
        shape.insert(axis, 1)
    return x.reshape(shape)


def _squeeze(limit: int, x: Array, axes: Ints | None = None) -> Array:
    allow(x.size, limit)
    return x.squeeze(None if axes is None else tuple(distinct_axes(axes, x.ndim)) or None)


def _reshape(limit: int, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    allow(x.size, limit)
    dims = ints(shape)
    if min(dims, default=0) < -1:
        raise ValueError(f"the shape {dims} has a negative axis")
    return x.reshape(dims if allowzero else [dim or x.shape[i] for i, dim in enumerate(dims)])


def _transpose(limit: int, x: Array, *, perm: Sequence[int] | None = None) -> Array:
    allow(x.size, limit)
    return x.transpose(perm)


def _slice(
    limit: int,
    x: Array,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Array | None = None,
) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        range(len(starts)) if axes is None else distinct_axes(axes, x.ndim),
        ints(starts),
        ints(ends),
        [1] * len(starts) if steps is None else ints(steps),
        strict=True,
    ):
        index[axis] = slice(*slice_bounds(start, end, x.shape[axis]), step)
    result = x[tuple(index)]
    allow(result.size, limit)
    return result


def _constant_of_shape(limit: int, shape: Array, *, value: Array = _ZERO) -> Array:
    dims = ints(shape)
    allow(prod(dims), limit)
    return np.full(dims, value.reshape(()), value.dtype)


def _expand(limit: int, x: Array, shape: Array) -> Array:
    wanted = ints(shape)
    wanted[:0] = [1] * (x.ndim - len(wanted))
    for axis in range(-x.ndim, 0):
        if wanted[axis] == 1:
            wanted[axis] = x.shape[axis]
    allow(prod(wanted), limit)
    result = np.empty(wanted, x.dtype)
    result[...] = x
    return result


def _range(limit: int, start: Array, stop: Array, delta: Array, **_: Any) -> Array:
    first, step = start.item(), delta.item()
    count = range_length(first, stop.item(), step)
    allow(count, limit)
    return np.asarray(first + np.arange(count) * step, start.dtype)


def _reduce_sum(
    limit: int, x: Array, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    """Decoders count their masks in every run, and the reference evaluator is slow."""
    allow(x.size or prod(dim or 1 for dim in x.shape), limit)
    chosen = tuple(distinct_axes(() if axes is None else axes, x.ndim))
    every = None if not (chosen or noop_with_empty_axes) else chosen
    return np.asarray(x.sum(every, x.dtype, keepdims=bool(keepdims)))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}

# These only move their data, so they also serve arrays of symbols.
MOVERS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in ELEMENTWISE.items()},
    **MOVERS,
    "Cast": _cast,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "ReduceSum": _reduce_sum,
}
