"""Linear models."""

from collections.abc import Sequence

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import (
    Evaluate,
    class_labels,
    rows,
    transformed,
    two_classes,
)
from webgl_engine.tensors.dtypes import FLOAT32, Array


def regressor(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Evaluate:
    weights = np.array(coefficients, FLOAT32).reshape(targets, -1).T
    bias = np.array(intercepts if len(intercepts) == targets else 0, FLOAT32)
    return lambda x: (transformed(rows(x) @ weights + bias, post_transform),)


def classifier(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Evaluate:
    labels = class_labels(classlabels_strings, classlabels_ints)
    bias = np.array(intercepts or [0] * len(labels), FLOAT32)
    weights = np.array(coefficients, FLOAT32).reshape(len(bias), -1).T
    if len(labels) != max(len(bias), 2):
        raise ValueError(f"it has {len(labels)} labels for {len(bias)} intercepts")

    def evaluate(x: Array) -> tuple[Array, Array]:
        scores = rows(x) @ weights + bias
        if len(bias) > 1:
            return labels[scores.argmax(1)], transformed(scores, post_transform)
        score = scores[:, 0]
        chosen = labels[(score > 0).astype(int)]
        return chosen, two_classes(score, post_transform, is_probability=True)

    return evaluate
