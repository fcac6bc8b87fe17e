"""From ONNX's messages to the engine's graph: checked, sorted, and with functions inlined."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from webgl_engine.errors import LimitError, ModelError
from webgl_engine.graph.constants import derived, held
from webgl_engine.graph.ir import Constant, Graph, Node
from webgl_engine.graph.load.functions import LocalFunctions
from webgl_engine.graph.load.ordering import sort_nodes
from webgl_engine.graph.load.weights import decode
from webgl_engine.graph.names import Names
from webgl_engine.graph.schemas import check_node, is_standard, newest_opset
from webgl_engine.graph.value_types import declared_shape, from_proto, record_type
from webgl_engine.limits import MAX_ELEMENTS, MAX_GRAPH_DEPTH
from webgl_engine.tensors.dtypes import FLOAT32, INT64, STRING, Array

_LITERAL_TYPES = {"float": FLOAT32, "int": INT64, "string": STRING}
_PLAIN_TYPES = (
    AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING,
    AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS,
)  # fmt: skip


@dataclass(frozen=True)
class Scope:
    """What the names in one body of nodes stand for."""

    values: ChainMap[str, str]
    opsets: Mapping[str, int]
    # The attributes of the function call that the body belongs to.
    arguments: Mapping[str, AttributeProto]
    depth: int = 0


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def literals_of(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    """The Constant nodes by the name that they define. As in onnxruntime, the last one holds."""
    return {node.output[0]: node for node in nodes if _is_literal(node)}


def _is_literal(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and not _domain(node.domain) and len(node.output) == 1


class Importer:
    """Converts graphs and function bodies. What it returns refers to no message."""

    def __init__(
        self,
        names: Names,
        functions: Iterable[onnx.FunctionProto] = (),
        constant: Callable[[onnx.TensorProto], Constant] = lambda tensor: held(decode(tensor)),
    ) -> None:
        self._names = names
        self._functions = LocalFunctions(functions)
        self._constant = constant

    def main_graph(self, model: onnx.ModelProto, overridden: frozenset[str]) -> Graph:
        if not model.opset_import:
            raise ModelError("the model imports no opset")
        self._functions.check_expansion(model.graph)
        scope = Scope(ChainMap(), opsets_of(model.opset_import), {})
        return self._graph(model.graph, Graph([], [], []), scope, overridden)

    def inline(
        self,
        function: onnx.FunctionProto,
        call: Node,
        arguments: Mapping[str, AttributeProto],
        graph: Graph,
        caller: Scope | None = None,
    ) -> None:
        """Append to `graph` the nodes and constants that `call` stands for."""
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ModelError(f"{call.label} has more inputs or outputs than its function")
        scope = Scope(
            ChainMap(dict.fromkeys(function.input, "")),
            {**(caller.opsets if caller else {}), **opsets_of(function.opset_import)},
            {**{default.name: default for default in function.attribute_proto}, **arguments},
            caller.depth if caller else 0,
        )
        scope.values.update(zip(function.input, call.inputs, strict=False))
        self._nodes(function.node, graph, scope, prefix=f"{call.name or call.op_type}/")
        opset = scope.opsets.get("", 1)
        for formal, actual in zip(function.output, call.outputs, strict=False):
            if actual:
                result = _look_up(formal, scope, call.label)
                graph.nodes.append(Node("Identity", [result], [actual], opset=opset))

    def _graph(
        self,
        proto: onnx.GraphProto,
        parent: Graph,
        scope: Scope,
        overridden: frozenset[str] = frozenset(),
    ) -> Graph:
        if scope.depth > MAX_GRAPH_DEPTH:
            raise LimitError(f"the model nests graphs more than {MAX_GRAPH_DEPTH} deep")
        graph = replace(parent, nodes=[], inputs=[], outputs=[], constants={}, claimed_inputs=[])
        weights = {tensor.name: self._constant(tensor) for tensor in proto.initializer}
        weights |= {item.values.name: self._densify(item) for item in proto.sparse_initializer}
        nodes = list(proto.node)
        # A Constant node counts as a weight, and takes the place of an earlier one of its name.
        literals = literals_of(nodes)
        for value in proto.input:
            if value.name in overridden or not (value.name in weights or value.name in literals):
                if not scope.depth and not isinstance(value.name, str):
                    raise ModelError(f"the input {value.name!r} needs a name that is valid UTF-8")
                graph.inputs.append(self._define(value.name, scope))
                declared = from_proto(value.type)
                graph.claimed_inputs.append(declared.shape)
                # Only feeds are checked against their declared shapes.
                unchecked = scope.depth or (value.name in overridden and declared.shape == ())
                trusted = declared._replace(shape=None) if unchecked else declared
                record_type(graph, graph.inputs[-1], trusted)
        for name, constant in weights.items():
            if name not in overridden and name not in literals:
                graph.constants[self._define(name, scope)] = constant
        holding = {id(node) for name, node in literals.items() if name not in overridden}
        self._nodes([n for n in nodes if id(n) in holding or not _is_literal(n)], graph, scope)
        graph.outputs = [_look_up(item.name, scope, "the graph's output") for item in proto.output]
        graph.claimed_outputs = [declared_shape(item.type) for item in proto.output]
        sort_nodes(graph)
        return graph

    def _define(self, name: str, scope: Scope, prefix: str = "") -> str:
        own = scope.values.maps[0]
        if name in own:
            raise ModelError(f"the value {name!r} is defined more than once")
        own[name] = self._names.fresh(f"{prefix}{name}")
        return own[name]

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], graph: Graph, scope: Scope, prefix: str = ""
    ) -> None:
        # Every output is named first, since the nodes may be in any order.
        outputs = [
            [name and self._define(name, scope, prefix) for name in p.output] for p in protos
        ]
        for proto, names in zip(protos, outputs, strict=True):
            node = Node(f"{proto.op_type}", [], names, domain=f"{_domain(proto.domain)}")
            node.name = proto.name and f"{prefix}{proto.name}"
            label = node.label
            node.inputs = [name and _look_up(name, scope, label) for name in proto.input]
            attributes = _bind(proto.attribute, scope.arguments)
            if function := self._functions.called_by(proto):
                self.inline(function, node, attributes, graph, scope)
                continue
            # onnxruntime reads a domain that is not imported in its newest version.
            node.opset = scope.opsets.get(node.domain, newest_opset(node.domain) or 1)
            if not is_standard(node):
                # Its rewrite checks it. None takes a tensor or a graph, so those are not read.
                node.attributes = {
                    name: _plain(attribute) if attribute.type in _PLAIN_TYPES else None
                    for name, attribute in attributes.items()
                }
                graph.nodes.append(node)
                continue
            check_node(node, attributes)
            if node.op_type == "Constant" and not node.domain:
                graph.constants[names[0]] = self._literal(node, attributes)
                continue
            for name, attribute in attributes.items():
                node.attributes[name] = self._attribute(attribute, graph, scope)
            graph.nodes.append(node)

    def _attribute(self, attribute: AttributeProto, graph: Graph, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                inner = replace(scope, values=scope.values.new_child(), depth=scope.depth + 1)
                return self._graph(attribute.g, graph, inner)
            case AttributeProto.TENSOR:
                return self._constant(attribute.t).load()
            case AttributeProto.TYPE_PROTO:
                return onnx.TypeProto.FromString(attribute.tp.SerializeToString())
        return _plain(attribute)

    def _literal(self, node: Node, attributes: Mapping[str, AttributeProto]) -> Constant:
        if len(attributes) != 1:
            raise ModelError(f"{node.label} needs exactly one value, and has {len(attributes)}")
        ((name, attribute),) = attributes.items()
        if name == "value":
            return self._constant(attribute.t)
        if name == "sparse_value":
            return self._densify(attribute.sparse_tensor)
        dtype = _LITERAL_TYPES[name.removeprefix("value_").removesuffix("s")]
        return held(np.array(_plain(attribute), dtype))

    def _densify(self, sparse: onnx.SparseTensorProto) -> Constant:
        label, shape = f"the sparse weight {sparse.values.name!r}", tuple(sparse.dims)
        if prod(shape) > MAX_ELEMENTS:
            raise LimitError(f"{label} has more than {MAX_ELEMENTS} elements")
        values, indices = self._constant(sparse.values), self._constant(sparse.indices)
        # Indices are either flat positions or rows of coordinates.
        grid = shape if len(indices.shape) == 2 else (prod(shape),)

        def positions(indices: Array) -> Array:
            return np.asarray(np.ravel_multi_index(tuple(indices.reshape(-1, len(grid)).T), grid))

        def scatter(values: Array, indices: Array) -> Array:
            dense = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
            dense.reshape(-1)[positions(indices)] = values
            return dense

        try:
            if min(shape, default=0) < 0 or positions(indices.load()).shape != values.shape:
                raise ValueError
        except (ValueError, TypeError):
            raise ModelError(f"the indices of {label} do not fit its values or shape") from None
        return derived(scatter, [values, indices], values.dtype, shape)


def _look_up(name: str, scope: Scope, reader: str) -> str:
    try:
        return scope.values[name]
    except KeyError:
        raise ModelError(f"{reader} needs the undefined value {name!r}") from None


def _bind(
    attributes: Iterable[AttributeProto], arguments: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """Attributes by name, with references to the enclosing function's arguments resolved."""
    bound = {}
    for attribute in attributes:
        value = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        # ONNX leaves names with two leading underscores to tools.
        if value is not None and attribute.name[:2] != "__":
            bound[attribute.name] = value
    return bound


def _plain(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(item.decode(errors="replace") for item in attribute.strings)
    raise ModelError(f"the attribute {attribute.name!r} has a type that no operator takes")
