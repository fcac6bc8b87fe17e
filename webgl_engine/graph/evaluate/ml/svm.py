"""Support vector machines, in the form that libsvm trains."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import (
    Evaluate,
    class_labels,
    logistic,
    rows,
    transformed,
    two_classes,
)
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array


def regressor(
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Evaluate:
    """onnxruntime ignores `post_transform`."""
    weights = np.array(coefficients, FLOAT64)[:, None]
    kernel = n_supports and _kernel(kernel_type, kernel_params, support_vectors, n_supports)

    def evaluate(x: Array) -> tuple[Array]:
        scores = (kernel(x) if kernel else rows(x)) @ weights + rho[0]
        return ((np.where(scores > 0, 1, -1) if one_class else scores).astype(FLOAT32),)

    return evaluate


def classifier(
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> Evaluate:
    """Each pair of classes has a margin, and gives a vote to the first if that is positive."""
    labels, count = class_labels(classlabels_strings, classlabels_ints), sum(vectors_per_class)
    if not count:
        return _without_vectors(labels, coefficients, rho[0], post_transform, bool(prob_a))
    kernel = _kernel(kernel_type, kernel_params, support_vectors, count)
    weights = np.array(coefficients, FLOAT64)[: (len(labels) - 1) * count].reshape(-1, count)
    owned = [slice(*ends) for ends in pairwise(np.cumsum([0, *vectors_per_class]))]
    pairs = list(combinations(range(len(labels)), 2))
    first, second = np.transpose(pairs)

    def evaluate(x: Array) -> tuple[Array, Array]:
        likeness = kernel(x)
        # For each class, its vectors' sums against each of the other classes.
        sums = [likeness[:, own] @ weights[:, own].T for own in owned]
        margins = np.stack([sums[i][:, j - 1] + sums[j][:, i] for i, j in pairs], 1)
        margins += rho[: len(pairs)]
        votes = np.zeros((len(margins), len(labels)), int)
        np.add.at(votes, (np.arange(len(votes))[:, None], np.where(margins > 0, first, second)), 1)
        chosen = labels[votes.argmax(1)]
        if prob_a:
            beats = np.zeros((*votes.shape, len(labels)))
            chances = logistic(-(margins * prob_a + prob_b)).clip(1e-7, 1 - 1e-7)
            beats[:, first, second], beats[:, second, first] = chances, 1 - chances
            return chosen, transformed(_couple(beats), post_transform)
        if len(labels) == 2:
            return chosen, two_classes(margins[:, 0], post_transform, post_transform != "NONE")
        return chosen, transformed(margins, post_transform)

    return evaluate


def _without_vectors(
    labels: Array, coefficients: Sequence[float], bias: float, post_transform: str, calibrated: bool
) -> Evaluate:
    weights = np.array(coefficients, FLOAT32).reshape(len(labels), -1).T

    def evaluate(x: Array) -> tuple[Array, Array]:
        scores = rows(x) @ weights + bias
        winners = scores.argmax(1)
        if len(labels) == 2 and not calibrated:
            best = scores.max(1)
            winners[best >= 0.5 if weights.min() >= 0 else best > 0] = 1
        return labels[winners], transformed(scores, post_transform)

    return evaluate


def _kernel(
    kind: str, parameters: Sequence[float], support_vectors: Sequence[float], count: int
) -> Callable[[Array], Array]:
    """A function from samples to their likeness to each support vector."""
    gamma, offset, degree = parameters or (0, 0, 0)
    vectors = np.array(support_vectors, FLOAT64).reshape(count, -1)
    squares = (vectors**2).sum(1)

    def likeness(x: Array) -> Array:
        x = rows(x).astype(FLOAT64)
        products: Array = x @ vectors.T
        match kind:
            case "LINEAR":
                return products
            case "POLY":
                return np.power(gamma * products + offset, degree)
            case "RBF":
                return np.asarray(np.exp(gamma * (2 * products - squares - (x**2).sum(1)[:, None])))
            case "SIGMOID":
                return np.tanh(gamma * products + offset)
        raise ValueError(f"the kernel_type {kind!r} is unknown")

    return likeness


def _couple(beats: Array) -> Array:
    """Each class's probability, from `beats[sample, i, j]`, the chance that i wins against j.

    It is the second method of Wu, Lin and Weng (2004), which minimises p'Qp one class at a time.
    It stops where libsvm does, which is early enough to show in the result.
    """
    samples, classes, _ = beats.shape
    q = -beats * beats.transpose(0, 2, 1)
    q[:, range(classes), range(classes)] = (beats**2).sum(1)
    p = np.full((samples, classes), 1 / classes)

    def gaps() -> Array:
        slopes = np.einsum("nij,nj->ni", q, p)
        return np.asarray((p * slopes).sum(1, keepdims=True) - slopes)

    for _ in range(100):
        unsettled = abs(gaps()).max(1) >= 0.005 / classes
        if not unsettled.any():
            break
        for i in range(classes):
            p[:, i] += unsettled * gaps()[:, i] / q[:, i, i]
            p /= p.sum(1, keepdims=True)
    return p
