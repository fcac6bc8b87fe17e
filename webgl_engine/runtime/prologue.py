"""Working out, before a run, how many tokens its attention masks hold.

Those lengths say where a cache ends, so the host must know them. They enter a recording as sizes,
and a new length is then no reason to record again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from webgl_engine.graph.evaluate.host import host_function
from webgl_engine.graph.evaluate.lengths import is_lengths, summarize_lengths
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.pruning import remove_unused
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import INT64, kind_of
from webgl_engine.textures.tensor import View


class Prologue:
    """A main graph's Lengths nodes that follow from its inputs through integers and shapes.

    `rest` is the graph without them.
    """

    def __init__(self, graph: Graph, ctx: OpContext) -> None:
        self._ctx = ctx
        reached = {"", *graph.inputs, *graph.constants} - graph.containers.keys()
        wanted = list(filter(is_lengths, graph.nodes))
        for node in graph.nodes if wanted else ():
            if reached.issuperset(node.inputs) and _counts(node, graph):
                reached.update(node.outputs)
        self._nodes = [node for node in wanted if reached.issuperset(node.inputs)]
        before = _pruned(graph, graph.nodes, [x for node in self._nodes for x in node.inputs])
        self._steps = [(node, host_function(node)) for node in before.nodes]
        self._constants = {name: constant.load() for name, constant in before.constants.items()}
        others = [node for node in graph.nodes if node not in self._nodes]
        self.rest = _pruned(graph, others, graph.outputs) if self._nodes else graph

    def run(self, inputs: dict[str, Any]) -> dict[str, View]:
        """The nodes' results."""
        if not self._nodes:
            return {}
        values = inputs | self._constants
        for node, function in self._steps:
            if node.op_type == "Shape":
                axes = slice(node.attributes.get("start"), node.attributes.get("end"))
                results: Any = [np.array(values[node.inputs[0]].shape[axes], INT64)]
            else:
                assert function is not None
                results = function(*map(self._array, map(values.get, node.inputs)))
            values.update(zip(node.outputs, results, strict=True))
        given: dict[str, View] = {}
        for node in self._nodes:
            lasts, total = map(self._array, map(values.get, node.inputs))
            summary = self._ctx.constant(summarize_lengths(lasts, total))
            given.update(
                zip(node.outputs, (self._ctx.upload(lasts.reshape(-1)), summary), strict=True)
            )
        return given

    def _array(self, value: Any) -> Any:
        if isinstance(value, View):
            return value.on_host() if value.storage.load else self._ctx.download(value)
        return value


def _pruned(graph: Graph, nodes: list[Node], outputs: list[str]) -> Graph:
    part = replace(graph, nodes=nodes, outputs=outputs, constants=dict(graph.constants))
    remove_unused(part)
    return part


def _counts(node: Node, graph: Graph) -> bool:
    """Whether the host can run the node, and it is no arithmetic on floats."""
    dtypes = [graph.dtypes.get(name) for name in node.outputs]
    is_whole = all(x is not None and kind_of(x) in ("int", "uint", "bool") for x in dtypes)
    is_shape = (node.domain, node.op_type) == ("", "Shape")
    return is_shape or (is_whole and host_function(node) is not None)
