"""Keeping from onnx's reference evaluator the inputs that it would get wrong without a word.

A guard takes a node and its inputs. It raises, returns inputs that mean the same, or returns None.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from webgl_engine.graph.ir import Node
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import FLOAT32, STRING, Array, as_dtype, kind_of


def _flatten(node: Node, x: Array) -> None:
    if (axis := node.attributes.get("axis", 1)) != x.ndim:
        normalize_axis(axis, x.ndim)


def _elements(node: Node, x: Array, indices: Array, *updates: Array) -> None:
    normalize_axis(node.attributes.get("axis", 0), x.ndim)
    if indices.ndim != x.ndim or any(item.shape != indices.shape for item in updates):
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit the other inputs")


def _scatter_nd(node: Node, x: Array, indices: Array, updates: Array) -> None:
    if updates.shape != indices.shape[:-1] + x.shape[indices.shape[-1] :]:
        raise ValueError(f"updates of shape {list(updates.shape)} do not fit the other inputs")


def _matrices(node: Node, x: Array, *_: Array | None) -> None:
    if x.ndim < 2:
        raise ValueError(f"a tensor of shape {list(x.shape)} holds no matrix")


def _split(node: Node, x: Array, split: Array | None = None) -> None:
    extent, count = x.shape[node.attributes.get("axis", 0)], len(node.outputs)
    sizes = np.ravel(node.attributes.get("split", ()) if split is None else split).tolist()
    if sizes and (sum(sizes) != extent or min(sizes) < 0 or len(sizes) != count):
        raise ValueError(f"the sizes {sizes} are not {count} parts of {extent}")
    if not sizes and "num_outputs" not in node.attributes and extent % count:
        raise ValueError(f"{extent} has no {count} equal parts")


def _tile(node: Node, x: Array, repeats: Array, *_: Array) -> None:
    if repeats.size != x.ndim:
        raise ValueError(f"{x.ndim} axes need as many repeats, not {repeats.tolist()}")


def _dequantize(
    node: Node, x: Array, scale: Array, zero_point: Array | None = None
) -> tuple[Array, ...] | None:
    """The evaluator does not subtract the zero point of a narrow float."""
    if zero_point is None or kind_of(x.dtype) != "float":
        return None
    return x.astype(FLOAT32), scale, zero_point.astype(FLOAT32)


def _cast(node: Node, x: Array) -> tuple[Array] | None:
    """The evaluator spells numbers as Python does, and onnxruntime as C does."""
    source, target = kind_of(x.dtype), kind_of(as_dtype(node.attributes["to"]))
    if target == "string" and source in ("float", "bool"):
        texts = [
            f"{float(value):.8g}".replace("nan", "NaN").replace("inf", "INF") for value in x.flat
        ]
    elif source == "string" and target in ("int", "uint"):
        texts = [text.partition(".")[0] for text in x.flat]
    else:
        return None
    return (np.array(texts, STRING).reshape(x.shape),)


GUARDS: dict[str, Callable[..., tuple[Any, ...] | None]] = {
    "Cast": _cast,
    "DequantizeLinear": _dequantize,
    "EyeLike": _matrices,
    "Flatten": _flatten,
    "GatherElements": _elements,
    "ScatterElements": _elements,
    "ScatterND": _scatter_nd,
    "Split": _split,
    "Tile": _tile,
    "Trilu": _matrices,
}
