"""Comparing attributes."""

from collections.abc import Hashable

import numpy as np

from webgl_engine.graph.ir import Node
from webgl_engine.tensors.dtypes import Array


def array_key(array: Array) -> Hashable:
    """Equal for arrays of one type, shape and bit pattern."""
    return array.dtype, array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()


def operator_key(node: Node) -> Hashable:
    """Equal for nodes without subgraphs that compute the same function of their inputs."""
    # repr tells 0.0 from -0.0, which compare equal.
    attributes = tuple(
        (name, array_key(value) if isinstance(value, np.ndarray) else repr(value))
        for name, value in sorted(node.attributes.items())
    )
    return node.op_type, node.domain, node.opset, attributes, tuple(map(bool, node.outputs))
