"""The operators for ensembles of decision trees."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from webgl_engine.graph.evaluate.ml.forest import Forest, TreeNode, Weight
from webgl_engine.graph.evaluate.ml.scores import Evaluate, class_labels, transformed, two_classes
from webgl_engine.tensors.dtypes import FLOAT64, INT64, Array

# What TreeEnsemble's numbers stand for. onnxruntime swaps ONNX's LOGISTIC and SOFTMAX.
_NUMBERED_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_NUMBERED_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_NUMBERED_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


def regressor(
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Evaluate:
    forest = _read_forest(attributes, "target", n_targets)
    base = _numbers(attributes, "base_values")

    def evaluate(x: Array) -> tuple[Array]:
        scores, scored = forest.scores(x, aggregate_function)
        if base.size == n_targets:
            # Of several targets, one that no leaf adds to does not get its base value.
            scores += base * (scored | (n_targets == 1))
        return (transformed(scores, post_transform),)

    return evaluate


def classifier(
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> Evaluate:
    labels = class_labels(classlabels_strings, classlabels_int64s)
    forest = _read_forest(attributes, "class", len(labels))
    base = _numbers(attributes, "base_values")
    # Converters give a leaf of a binary model one weight: a share of the second class's score.
    one_score = len(labels) == 2 and len(np.unique(forest.weight_columns)) == 1
    is_probability = bool(one_score and forest.weights.min() >= 0)
    # With weights for both of two classes, onnxruntime gives 0 or 1 in place of an integer label.
    answers = labels if one_score or classlabels_strings else np.arange(2, dtype=INT64)

    def of_many(x: Array) -> tuple[Array, Array]:
        scores, scored = forest.scores(x)
        scores[:, : base.size] += base
        scored[:, : base.size] = True
        winners = np.where(scored, scores, -np.inf).argmax(1)
        return labels[winners], transformed(scores, post_transform)

    def of_two(x: Array) -> tuple[Array, Array]:
        scores, scored = forest.scores(x)
        has_second = scored[:, 1]
        if base.size == 2:
            margin = scores[:, :1] + base[1]
            scores = np.where(has_second[:, None], margin * [-1, 1], scores + base)
        elif base.size == 1:
            scores[:, 0] += base
        deciding = np.where(has_second, scores[:, 1], scores[:, 0] * scored[:, 0])
        chosen = answers[(deciding > (0.5 if is_probability else 0)).astype(int)]
        result = transformed(np.where(scored, scores, 0), post_transform)
        if base.size < 2 and not has_second.all():
            alone = ~has_second
            result[alone] = two_classes(scores[alone, 0], post_transform, is_probability)
        return chosen, result

    return of_two if len(labels) == 2 else of_many


def ensemble(
    *,
    n_targets: int,
    tree_roots: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attributes: Any,
) -> Evaluate:
    """TreeEnsemble, which replaces the two above. Its leaves come after its branches here."""
    modes = [f"BRANCH_{_NUMBERED_MODES[mode]}" for mode in attributes["nodes_modes"]]

    def children(side: str) -> Array:
        numbers, are_leaves = attributes[f"nodes_{side}nodeids"], attributes[f"nodes_{side}leafs"]
        return np.asarray(numbers + np.array(are_leaves) * len(modes))

    columns = [modes, attributes["nodes_featureids"], attributes["nodes_splits"].tolist()]
    columns += [children("true"), children("false"), _missing_is_true(attributes)]
    nodes = [TreeNode(*row) for row in zip(*columns, strict=True)]
    leaves = zip(leaf_targetids, leaf_weights.tolist(), strict=True)
    weights = [Weight(number, *leaf) for number, leaf in enumerate(leaves, len(nodes))]
    nodes += [TreeNode()] * len(weights)

    # A test for membership becomes a chain of tests for equality. NaN ends each set.
    members = iter(_numbers(attributes, "membership_values"))
    for number in [number for number, mode in enumerate(modes) if mode == "BRANCH_MEMBER"]:
        test = nodes[number]._replace(mode="BRANCH_EQ", threshold=np.nan)
        for member in takewhile(lambda value: not np.isnan(value), members):
            nodes.append(test)
            test = test._replace(threshold=member, if_false=len(nodes) - 1)
        nodes[number] = test

    forest = Forest(nodes, tree_roots, weights, n_targets)
    aggregate = _NUMBERED_AGGREGATES[aggregate_function]
    transform = _NUMBERED_TRANSFORMS[post_transform]
    return lambda x: (transformed(forest.scores(x, aggregate)[0], transform, x.dtype),)


def _read_forest(attributes: Mapping[str, Any], prefix: str, columns: int) -> Forest:
    """`prefix` starts the names of the leaves' attributes. A tree's first node is its root."""
    trees, modes = attributes["nodes_treeids"], attributes["nodes_modes"]
    places = {key: i for i, key in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}

    def children(side: str) -> list[int]:
        links = zip(trees, attributes[f"nodes_{side}nodeids"], modes, strict=True)
        return [0 if mode == "LEAF" else places[tree, child] for tree, child, mode in links]

    fields = [modes, attributes["nodes_featureids"], _numbers(attributes, "nodes_values")]
    fields += [children("true"), children("false"), _missing_is_true(attributes)]
    owners = zip(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"], strict=True)
    shares = zip(
        owners, attributes[f"{prefix}_ids"], _numbers(attributes, f"{prefix}_weights"), strict=True
    )
    return Forest(
        [TreeNode(*row) for row in zip(*fields, strict=True)],
        sorted(np.unique(trees, return_index=True)[1]),
        [Weight(places[owner], column, value) for owner, column, value in shares],
        columns,
    )


def _missing_is_true(attributes: Mapping[str, Any]) -> Sequence[int]:
    return attributes.get("nodes_missing_value_tracks_true") or [0] * len(attributes["nodes_modes"])


def _numbers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.array(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), FLOAT64).ravel()
