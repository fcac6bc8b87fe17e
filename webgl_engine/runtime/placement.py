"""Where each node runs."""

import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

from webgl_engine.errors import UnsupportedError
from webgl_engine.graph.evaluate.host import host_function
from webgl_engine.graph.evaluate.lengths import is_lengths
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.ops.elementwise import is_elementwise
from webgl_engine.ops.registry import Operator, find_operator


class Placement(NamedTuple):
    """ "gpu" is a shader or a view, "host" shape arithmetic or control flow, "cpu" the fallback."""

    node: str
    op_type: str
    place: Literal["gpu", "host", "cpu"]


class ShaderSupport:
    """What the operators can do on one device."""

    def __init__(self, doubles: bool) -> None:
        self.doubles = doubles

    def operator(self, node: Node, graph: Graph) -> Operator | None:
        found = find_operator(node)
        return found if found and found.runs(node, graph, self.doubles) else None

    def has_shader(self, node: Node, graph: Graph) -> bool:
        return self.operator(node, graph) is not None

    def is_elementwise(self, node: Node, graph: Graph) -> bool:
        # Where a type is unknown, the node may yet have to fall back by itself.
        typed = all(name in graph.dtypes for name in node.inputs if name)
        return typed and is_elementwise(node, graph) and self.has_shader(node, graph)

    def takes_epilogue(self, node: Node, graph: Graph) -> bool:
        found = self.operator(node, graph)
        return found is not None and "epilogue" in found.supplied

    def placements(self, graph: Graph, fixed: set[str] | None = None) -> Iterator[Placement]:
        """`fixed` gathers the values that follow from shapes and constants."""
        fixed = set() if fixed is None else fixed
        fixed.update(graph.constants)
        for node in graph.nodes:
            place: Literal["gpu", "host", "cpu"] = "gpu" if self.has_shader(node, graph) else "cpu"
            reads_shape = not node.domain and node.op_type in ("Shape", "Size")
            if (
                reads_shape
                or is_lengths(node)
                or (fixed.issuperset(node.reads()) and host_function(node))
            ):
                fixed.update(node.outputs)
                place = "host"
            nested = node.subgraphs() if place == "gpu" else []
            yield Placement(node.label, node.op_type, "host" if nested else place)
            for subgraph in nested:
                yield from self.placements(subgraph, fixed)


Fallback = Literal["cpu", "error"]


class FallbackWarning(UserWarning):
    """Some nodes have no shader and run on the CPU."""


class FallbackPolicy:
    """Refuses nodes without a shader, or warns of each once."""

    def __init__(self, fallback: Fallback) -> None:
        self._fallback = fallback
        self._announced: set[str] = set()

    def announce(self, labels: list[str]) -> None:
        labels = [label for label in labels if label not in self._announced]
        if not labels:
            return
        if self._fallback == "error":
            raise UnsupportedError(f"no shader runs these nodes: {', '.join(labels)}")
        self._announced.update(labels)
        message = f"these nodes have no shader and run on the CPU: {', '.join(labels)}"
        warnings.warn(message, FallbackWarning, stacklevel=5)

    def __call__(self, node: Node, reason: UnsupportedError) -> None:
        if self._fallback == "error":
            raise reason
        self.announce([node.label])
