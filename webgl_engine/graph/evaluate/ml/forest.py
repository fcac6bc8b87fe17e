"""Walking many samples down many decision trees at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import rows
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INT64, Array

# Whether a mode takes the true branch for a feature below, at or above the threshold, or NaN.
_MODES = {
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "LEAF": (False, False, False, False),
}
_AGGREGATES: dict[str, tuple[np.ufunc, float]] = {
    "SUM": (np.add, 0),
    "AVERAGE": (np.add, 0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}
# How many walks down a tree go on at once, which bounds the memory.
_WALKS = 2**16


class TreeNode(NamedTuple):
    """A branch or a leaf. Nodes name each other by their places in the forest's list."""

    mode: str = "LEAF"
    feature: int = 0
    threshold: float = 0.0
    if_true: int = 0
    if_false: int = 0
    missing_is_true: int = 0


class Weight(NamedTuple):
    """What a leaf adds to one column. A leaf has any number of them."""

    leaf: int
    column: int
    value: float


class Forest:
    def __init__(
        self,
        nodes: Sequence[TreeNode],
        roots: Sequence[int],
        weights: Sequence[Weight],
        columns: int,
    ) -> None:
        modes, features, thresholds, if_true, if_false, missing_is_true = zip(*nodes, strict=True)
        is_true = np.array([_MODES[mode] for mode in modes])
        is_true[:, 3] |= np.array(missing_is_true, bool)
        self.following = np.where(is_true.T, if_true, if_false).T
        self.is_leaf = np.array(modes) == "LEAF"
        self.features, self.thresholds = np.array(features, INT64), np.array(thresholds, FLOAT64)
        self.roots, self.columns = np.array(roots, INT64), columns

        leaves, weight_columns, values = zip(*sorted(weights), strict=True)
        self.starts = np.searchsorted(leaves, np.arange(len(nodes) + 1))
        self.weight_columns, self.weights = np.array(weight_columns), np.array(values, FLOAT64)
        numbers = (self.features[~self.is_leaf], self.following, self.roots, self.weight_columns)
        if any((part < 0).any() for part in numbers):
            raise ValueError("the number of a feature, a node or an output is negative")

    def scores(self, x: Array, aggregate: str = "SUM") -> tuple[Array, Array]:
        """Each sample's columns without the base values, and which of them a leaf has added to."""
        x = rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        combine, initial = _AGGREGATES[aggregate]
        scores = np.full((len(x), self.columns), initial, x.dtype)
        scored = np.zeros(scores.shape, bool)
        step = max(1, _WALKS // len(self.roots))
        for start in range(0, len(x), step):
            samples = np.arange(start, min(start + step, len(x))).repeat(len(self.roots))
            leaves = self._leaves(x, samples)
            first, counts = self.starts[leaves], self.starts[leaves + 1] - self.starts[leaves]
            entries = np.arange(counts.sum()) + (first - (counts.cumsum() - counts)).repeat(counts)
            at = samples.repeat(counts), self.weight_columns[entries]
            # Tree after tree, in the input's precision, so that ties fall as in onnxruntime.
            combine.at(scores, at, self.weights[entries].astype(x.dtype))
            scored[at] = True
        scores[~scored] = 0
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, scored

    def _leaves(self, x: Array, samples: Array) -> Array:
        nodes = np.resize(self.roots, len(samples))
        walking = np.arange(len(nodes))
        for _ in range(len(self.is_leaf)):
            walking = walking[~self.is_leaf[nodes[walking]]]
            if not walking.size:
                return nodes
            at = nodes[walking]
            value = x[samples[walking], self.features[at]]
            threshold = self.thresholds[at].astype(x.dtype)
            outcome = np.select(
                [value < threshold, value == threshold, value > threshold], [0, 1, 2], 3
            )
            nodes[walking] = self.following[at, outcome]
        raise ValueError("a tree's branches form a circle")
