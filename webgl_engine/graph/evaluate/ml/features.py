"""Preparing numeric features."""

from collections.abc import Sequence
from math import prod

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import Evaluate, rows
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array


def array_feature_extractor() -> Evaluate:
    def evaluate(x: Array, indices: Array) -> tuple[Array]:
        if indices.min(initial=0) < 0:
            raise IndexError(f"the index {indices.min()} is negative")
        return (np.atleast_2d(x)[..., indices.ravel()],)

    return evaluate


def feature_vectorizer(*, inputdimensions: Sequence[int]) -> Evaluate:
    """Joins the inputs' rows, each cut or padded to its width."""

    def fitted(x: Array, width: int) -> Array:
        matrix = rows(x if x.ndim < 2 else x.reshape(len(x), prod(x.shape[1:])))[:, :width]
        return np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))

    return lambda *inputs: (
        np.hstack([fitted(*pair) for pair in zip(inputs, inputdimensions, strict=True)]),
    )


def imputer(
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Evaluate:
    values = np.array(imputed_value_floats or imputed_value_int64s)
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64

    def evaluate(x: Array) -> tuple[Array]:
        missing = np.isnan(x) if np.isnan(replaced) else x == replaced
        return (np.where(missing, _per_feature(values.astype(x.dtype), x), x),)

    return evaluate


def normalizer(*, norm: str = "MAX") -> Evaluate:
    def evaluate(x: Array) -> tuple[Array]:
        matrix = rows(x)
        match norm:
            case "MAX":
                sizes = matrix.max(1, keepdims=True)
            case "L1" | "L2":
                sizes = np.linalg.norm(matrix, int(norm[1]), 1, keepdims=True)
            case _:
                raise ValueError(f"the norm {norm!r} is unknown")
        return (np.where(sizes == 0, matrix, matrix / sizes).reshape(x.shape),)

    return evaluate


def scaler(*, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Evaluate:
    offsets, scales = np.array(offset, FLOAT32), np.array(scale, FLOAT32)

    def evaluate(x: Array) -> tuple[Array]:
        x = x if x.dtype == FLOAT64 else x.astype(FLOAT32)
        return (((x - _per_feature(offsets, x)) * _per_feature(scales, x)).astype(FLOAT32),)

    return evaluate


def _per_feature(values: Array, x: Array) -> Array:
    """One value for each of x. As in onnxruntime, they repeat in row-major order at any rank."""
    features = x.shape[min(x.ndim - 1, 1)]
    if len(values) not in (1, features):
        raise ValueError(f"it has {len(values)} values for {features} features")
    return np.tile(values, x.size // len(values)).reshape(x.shape)
