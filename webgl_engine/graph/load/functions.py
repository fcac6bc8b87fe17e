"""The functions that a model defines for itself."""

from collections.abc import Iterable

import onnx

from webgl_engine.errors import LimitError, ModelError
from webgl_engine.limits import MAX_GRAPH_DEPTH

# A few functions that each call the next twice would inline to billions of nodes.
MAX_INLINED_NODES = 1_000_000


class LocalFunctions:
    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        # By function and depth: a body that fits at one depth may nest too deeply at another.
        self._sizes: dict[tuple[int, int], int] = {}

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def check_expansion(self, graph: onnx.GraphProto) -> None:
        """Refuse a graph whose calls cannot all be inlined, before any is."""
        if self._functions and self._size(graph.node, ()) > MAX_INLINED_NODES:
            raise LimitError(f"the model's functions expand to over {MAX_INLINED_NODES} nodes")

    def _size(self, nodes: Iterable[onnx.NodeProto], enclosing: tuple[int, ...]) -> int:
        if len(enclosing) > MAX_GRAPH_DEPTH:
            raise LimitError(f"the model nests graphs and functions over {MAX_GRAPH_DEPTH} deep")
        size = 0
        for node in nodes:
            size += 1
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    size += self._size(attribute.g.node, (*enclosing, 0))
            if function := self.called_by(node):
                if id(function) in enclosing:
                    raise ModelError(f"the function {function.name!r} calls itself")
                key = id(function), len(enclosing)
                if key not in self._sizes:
                    self._sizes[key] = self._size(function.node, (*enclosing, id(function)))
                size += self._sizes[key]
        return size
