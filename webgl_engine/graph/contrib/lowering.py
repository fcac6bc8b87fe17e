"""Replacing the operators outside the standard. They need types, so this runs with inference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.contrib.builder import OPSET, Builder, UnknownRankError, Value
from webgl_engine.graph.contrib.refusals import reason_for
from webgl_engine.graph.contrib.registry import MICROSOFT, REWRITES
from webgl_engine.graph.ir import Constant, Graph, Node
from webgl_engine.graph.names import Names
from webgl_engine.graph.pruning import remove_identities
from webgl_engine.graph.schemas import is_standard, not_in_opset
from webgl_engine.graph.shapes.inference import Inference
from webgl_engine.graph.value_types import ValueType, record_type, type_of


def lower_and_infer(graph: Graph) -> None:
    """Leave only standard nodes, with their types. One error names all that cannot be had."""
    lowering = _Lowering(graph)
    lowering.graph(graph, {})
    if lowering.refused:
        lines = [f"  {', '.join(names)}: {reason}" for reason, names in lowering.refused.items()]
        raise UnsupportedError("\n".join(["the model has operators that cannot run here:", *lines]))
    for part in graph.walk():
        remove_identities(part)


class _Lowering(Inference):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._names = Names.of(graph)
        nodes = [node for part in graph.walk() for node in part.nodes]
        self._producers = {name: node for node in nodes for name in node.outputs}
        # The operators by reason, in the order in which they came.
        self.refused: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def visit(self, node: Node, graph: Graph, constants: Mapping[str, Constant]) -> list[Node]:
        # What follows a refused node has no types, and only its operator can be judged.
        blind = self.refused and not all(type_of(graph, name).known for name in node.reads())
        rewrite = REWRITES.get((node.domain, node.op_type))
        if is_standard(node):
            return (
                [node] if blind and not node.subgraphs() else super().visit(node, graph, constants)
            )
        if rewrite is None and onnx.defs.has(node.op_type, node.domain):
            raise not_in_opset(node)
        infer = partial(self.visit, graph=graph, constants=constants)
        g = Builder(node, graph, self._names, infer, self._producers)
        try:
            if rewrite is None:
                raise UnsupportedError(reason_for(node))
            if node.domain == MICROSOFT and node.opset != 1:
                raise UnsupportedError(f"the engine knows opset 1 of its domain, not {node.opset}")
            if blind:
                return [node]
            try:
                outputs = rewrite.apply(g, node)
            except UnknownRankError as unknown:
                outputs = _branch_on_rank(g, node, Value(g, unknown.name), unknown.ranks)
        except UnsupportedError as error:
            self.refused[str(error)][".".join(filter(None, (node.domain, node.op_type)))] = None
            return [node]
        except ModelError as error:
            raise ModelError(f"{node.label} is invalid: {error}") from None
        for value, name in zip(outputs, node.outputs, strict=False):
            if name:
                g.add(Node("Identity", [value.name], [name], opset=OPSET))
        return g.nodes


def _branch_on_rank(g: Builder, node: Node, x: Value, ranks: Sequence[int]) -> list[Value]:
    """Ifs around one copy of the node for each rank. They fold once the rank is known."""
    shape = g.Shape(x)

    def body(nodes: list[Node]) -> Graph:
        outputs = [name for name in nodes[-1].outputs if name]
        return replace(g.graph, nodes=nodes, inputs=[], outputs=outputs, constants={})

    def assuming(rank: int) -> Graph:
        # The first Reshape fails for any other rank.
        sizes, ranked = g.fresh("sizes"), g.fresh("ranked")
        record_type(g.graph, ranked, ValueType(x.dtype, (None,) * rank))
        inputs = [ranked if name == x.name else name for name in node.inputs]
        outputs = [name and g.fresh("output") for name in node.outputs]
        return body([
            Node("Reshape", [shape.name, g.sizes(rank).name], [sizes], opset=OPSET),
            Node("Reshape", [x.name, sizes], [ranked], {"allowzero": 1}, opset=OPSET),
            replace(node, inputs=inputs, outputs=outputs),
        ])  # fmt: skip

    choice = assuming(ranks[-1])
    for rank in ranks[-2::-1]:
        test = g.Equal(g.Size(shape), g.constant(rank))
        branches = {"then_branch": assuming(rank), "else_branch": choice}
        outputs = [g.fresh("output") for _ in choice.outputs]
        choice = body([Node("If", [test.name], outputs, branches, opset=OPSET)])
    g.add(choice.nodes[0])
    results = iter(choice.outputs)
    return [Value(g, name and next(results)) for name in node.outputs]
