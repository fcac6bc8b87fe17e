"""Making and changing the names of values."""

from collections.abc import Iterable, Mapping
from itertools import count

from webgl_engine.graph.ir import Graph, Node


class Names:
    """Hands out names that no value of the model has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {"", *taken}
        self._numbers = count(1)

    @classmethod
    def of(cls, graph: Graph) -> "Names":
        names = cls()
        for part in graph.walk():
            names._taken.update(part.inputs, part.constants, part.dtypes)
            names._taken.update(name for node in part.nodes for name in node.outputs)
        return names

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}~{next(self._numbers)}"
        self._taken.add(name)
        return name


def rename_reads(node: Node, renamed: Mapping[str, str]) -> None:
    """Make the node, and all that is nested in it, read the new names."""
    node.inputs = [renamed.get(name, name) for name in node.inputs]
    node.epilogue_inputs = [renamed.get(name, name) for name in node.epilogue_inputs]
    for subgraph in node.subgraphs():
        subgraph.outputs = [renamed.get(name, name) for name in subgraph.outputs]
        for inner in subgraph.nodes:
            rename_reads(inner, renamed)
