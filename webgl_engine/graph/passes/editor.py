"""What every pass works through: a graph, with lookups that stay right while it is rewritten."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import prod
from typing import Protocol, TypeAlias

import numpy as np

from webgl_engine.graph.constants import held, is_small
from webgl_engine.graph.evaluate.host import FIRST_OPSET
from webgl_engine.graph.ir import Constant, Graph, Node
from webgl_engine.graph.names import Names, rename_reads
from webgl_engine.graph.pruning import remove_identities, remove_unused
from webgl_engine.graph.shapes.inference import Inference
from webgl_engine.graph.value_types import ValueType, record_type
from webgl_engine.tensors.dtypes import INT64, Array, DType, kind_of


class Support(Protocol):
    """What the passes need to know of the shaders."""

    def has_shader(self, node: Node, graph: Graph) -> bool: ...

    def is_elementwise(self, node: Node, graph: Graph) -> bool: ...

    def takes_epilogue(self, node: Node, graph: Graph) -> bool: ...


# Returns None to keep the node, or the nodes that take its place. Together with any constants
# that the rule defined, they provide the same outputs.
Rule: TypeAlias = Callable[["Editor", Node], list[Node] | None]


class Editor:
    # For the nodes that rules make. From this opset on, axes and bounds are inputs.
    OPSET = 13

    def __init__(self, graph: Graph, support: Support, parent: "Editor | None" = None) -> None:
        self.graph = graph
        self.support = support
        self.names: Names = parent.names if parent else Names.of(graph)
        self.inference: Inference = parent.inference if parent else Inference()
        self.constants: ChainMap[str, Constant] = (
            parent.constants.new_child(graph.constants) if parent else ChainMap(graph.constants)
        )
        self._main_graph: Graph = parent._main_graph if parent else graph
        self._producers: dict[str, Node] = {}
        self._uses: Counter[str] = Counter()

    def sweep(self, *rules: Rule) -> None:
        """Offer each node, in order, to the rules in turn, and then whatever replaces it."""
        graph = self.graph
        outputs = set(graph.outputs)
        self._producers = {}
        self._uses = graph.uses()
        aliases: dict[str, str] = {}
        pending, kept = graph.nodes[::-1], []
        while pending:
            node = pending.pop()
            if not any(node.outputs):
                continue
            if aliases:
                rename_reads(node, aliases)
            if node.op_type == "Identity" and not node.domain:
                source, result = node.inputs[0], node.outputs[0]
                aliases[result] = source
                self._uses[source] += self._uses[result] - 1
                if result in outputs:
                    kept.append(node)
                continue
            for rule in rules:
                replacement = rule(self, node)
                if replacement is not None:
                    self._uses.subtract(node.reads())
                    self._uses.update(name for new in replacement for name in new.reads())
                    pending += replacement[::-1]
                    break
            else:
                kept.append(node)
                self._producers.update((name, node) for name in node.outputs if name)
        graph.nodes = kept
        remove_unused(graph)
        remove_identities(graph)

    def has_shader(self, node: Node) -> bool:
        return self.support.has_shader(node, self.graph)

    def matches(self, node: Node, *op_types: str) -> bool:
        """Whether the node is one of these standard operators, and may be rewritten."""
        plain = not node.domain and node.opset >= FIRST_OPSET and node.epilogue is None
        return node.op_type in op_types and plain and self.has_shader(node)

    def producer(self, name: str, *op_types: str) -> Node | None:
        """The node that the sweep has passed and that computes the value, if it `matches`.

        With no `op_types`, any standard operator will do.
        """
        node = self._producers.get(name)
        return node if node and self.matches(node, *op_types or [node.op_type]) else None

    def private_producer(self, name: str, *op_types: str, uses: int = 1) -> Node | None:
        """The same, provided that the value is read no more than `uses` times."""
        return self.producer(name, *op_types) if self._uses[name] <= uses else None

    def is_used(self, name: str) -> bool:
        return bool(name) and self._uses[name] > 0

    def rank(self, name: str) -> int | None:
        shape = self.graph.shapes.get(name)
        return None if shape is None else len(shape)

    def small_array(self, name: str) -> Array | None:
        constant = self.constants.get(name)
        return constant.load() if constant is not None and is_small(constant) else None

    def scalar(self, name: str, max_rank: int) -> float | None:
        """The value of a one-element constant that broadcasting cannot raise past `max_rank`."""
        constant = self.constants.get(name)
        if constant is None or prod(constant.shape) != 1 or len(constant.shape) > max_rank:
            return None
        if kind_of(constant.dtype) in ("string", "complex"):
            return None
        return float(constant.load().item())

    def define(self, name: str, constant: Constant) -> None:
        self.graph.constants[name] = constant
        record_type(self.graph, name, ValueType(constant.dtype, constant.shape))

    def new_constant(self, hint: str, constant: Constant) -> str:
        name = self.names.fresh(hint)
        self.define(name, constant)
        return name

    def new_integers(self, hint: str, values: Iterable[int]) -> str:
        """A constant vector, such as a shape."""
        return self.new_constant(hint, held(np.array(list(values), INT64)))

    def name_of(self, constant: Constant, if_new: str = "") -> str:
        """A new one is defined in the main graph, so that all subgraphs find the same."""
        visible = (item for scope in self.constants.maps for item in scope.items())
        name = next((name for name, other in visible if other is constant), "")
        if not name:
            name = if_new or self.names.fresh("weights")
            self._main_graph.constants[name] = constant
            record_type(self._main_graph, name, ValueType(constant.dtype, constant.shape))
        return name

    def new_value(self, hint: str, dtype: DType, shape: tuple[int | None, ...] | None) -> str:
        name = self.names.fresh(hint)
        record_type(self.graph, name, ValueType(dtype, shape))
        return name

    def blank_graph(self) -> Graph:
        """An empty graph that shares this one's tables."""
        return replace(self.graph, nodes=[], inputs=[], outputs=[], constants={})


def forward(node: Node, *sources: str) -> list[Node]:
    """The replacement for a node whose outputs are just these values."""
    pairs = zip(sources, node.outputs, strict=False)
    return [Node("Identity", [a], [b], opset=node.opset) for a, b in pairs if b]


def either_order(node: Node) -> tuple[tuple[str, str], tuple[str, str]]:
    """The two operands of a commutative node, both ways round."""
    first, second = node.inputs
    return (first, second), (second, first)
