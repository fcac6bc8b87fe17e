"""From the engine's nodes back to ONNX's messages, for the tools that onnx provides."""

from typing import Any

import numpy as np
import onnx

from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.schemas import signature_of
from webgl_engine.graph.value_types import to_proto, type_of


def node_proto(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=node.inputs,
        output=node.outputs,
    )
    types = signature_of(node).attribute_types
    proto.attribute.extend(
        onnx.helper.make_attribute(name, _message(value), attr_type=types[name])
        for name, value in node.attributes.items()
    )
    return proto


def _message(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return onnx.numpy_helper.from_array(value)
    return _graph_proto(value) if isinstance(value, Graph) else value


def _graph_proto(graph: Graph) -> onnx.GraphProto:
    def describe(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.helper.make_value_info(name, to_proto(type_of(graph, name))) for name in names]

    return onnx.helper.make_graph(
        [node_proto(node) for node in graph.nodes],
        "body",
        describe(graph.inputs),
        describe(graph.outputs),
        [onnx.numpy_helper.from_array(item.load(), name) for name, item in graph.constants.items()],
    )
