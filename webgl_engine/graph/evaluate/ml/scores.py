"""What classifiers and regressors share: rows in, and transformed scores and labels out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INT64, Array, DType

Evaluate: TypeAlias = Callable[..., tuple[Any, ...]]


def rows(x: Array, dtype: DType = FLOAT32) -> Array:
    """A matrix with a row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"the samples must be a vector or a matrix, not of shape {list(x.shape)}")
    return np.atleast_2d(x).astype(dtype, copy=False)


def class_labels(strings: Sequence[str], integers: Sequence[int]) -> Array:
    if not strings and not integers:
        raise ValueError("it names no classes")
    return np.array(strings, object) if strings else np.array(integers, INT64)


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def transformed(scores: Array, post_transform: str, dtype: DType = FLOAT32) -> Array:
    """onnxruntime applies only PROBIT to a single column."""
    if post_transform not in _TRANSFORMS:
        raise ValueError(f"the post_transform {post_transform!r} is unknown")
    if scores.shape[1] > 1 or post_transform == "PROBIT":
        scores = _TRANSFORMS[post_transform](scores)
    return scores.astype(dtype)


def two_classes(score: Array, post_transform: str, is_probability: bool) -> Array:
    """The columns of both classes, from the second one's: a probability, or a signed margin."""
    if post_transform == "PROBIT":
        raise NotImplementedError("onnxruntime defines no PROBIT of one score for two classes")
    if is_probability and post_transform != "LOGISTIC":
        return np.stack([1 - score, score], 1).astype(FLOAT32)
    both = np.stack([-score, score], 1)
    return (logistic(both) if post_transform == "LOGISTIC" else both).astype(FLOAT32)


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _softmax_zero(x: Array) -> Array:
    """A score of zero stays zero."""
    top = x.max(1, keepdims=True)
    powers = np.where(abs(x) > 1e-7, np.exp(x - top), x * np.exp(-top))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _probit(p: Array) -> Array:
    """By Winitzki's approximation of the inverse of erf, as in onnxruntime."""
    a, x = 0.147, 2 * p.astype(FLOAT64) - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (3.14159 * a) + log / 2
    return np.asarray(np.sign(x) * np.sqrt(2 * (np.sqrt(middle**2 - log / a) - middle)))


_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": np.asarray,
    "LOGISTIC": logistic,
    "PROBIT": _probit,
    "SOFTMAX": _softmax,
    "SOFTMAX_ZERO": _softmax_zero,
}
