"""Working out, before a run, how many tokens its attention masks hold.

Those lengths say where a cache ends, so the host must know them. They enter a recording as sizes,
and a new length is then no reason to record again.
"""

from typing import Any

import numpy as np

from webgl_engine.graph.evaluate.host import host_function
from webgl_engine.graph.evaluate.lengths import is_lengths, summarize_lengths
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import INT64, Array, kind_of
from webgl_engine.textures.tensor import View


class Prologue:
    """A main graph's Lengths `nodes` that follow from its inputs through integers and shapes."""

    def __init__(self, graph: Graph, ctx: OpContext) -> None:
        self._ctx = ctx
        reached = {"", *graph.inputs, *graph.constants} - graph.containers.keys()
        wanted = list(filter(is_lengths, graph.nodes))
        for node in graph.nodes if wanted else ():
            if reached.issuperset(node.inputs) and _counts(node, graph):
                reached.update(node.outputs)
        self.nodes = [node for node in wanted if reached.issuperset(node.inputs)]
        needed = {name for node in self.nodes for name in node.inputs}
        self._steps: list[tuple[Node, Any]] = []
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                self._steps.insert(0, (node, host_function(node)))
                needed.update(node.inputs)
        self._constants = {name: c.load() for name, c in graph.constants.items() if name in needed}

    def run(self, inputs: dict[str, Any]) -> dict[str, View]:
        """The nodes' results."""
        values = inputs | self._constants
        for node, function in self._steps:
            operands = [values.get(name) for name in node.inputs]
            if node.op_type == "Shape":
                axes = slice(node.attributes.get("start"), node.attributes.get("end"))
                results = [np.array(values[node.inputs[0]].shape[axes], INT64)]
            else:
                results = function(*map(self._array, operands))
            values.update(zip(node.outputs, results, strict=True))
        return {
            node.outputs[0]: self._ctx.constant(
                summarize_lengths(*(self._array(values[name]) for name in node.inputs))
            )
            for node in self.nodes
        }

    def _array(self, value: Any) -> Array:
        if isinstance(value, View):
            return value.on_host() if value.storage.load else self._ctx.download(value)
        array: Array = value
        return array


def _counts(node: Node, graph: Graph) -> bool:
    """Whether the host can run the node, and it is no arithmetic on floats."""
    dtypes = [graph.dtypes.get(name) for name in node.outputs]
    is_whole = all(x is not None and kind_of(x) in ("int", "uint", "bool") for x in dtypes)
    is_shape = (node.domain, node.op_type) == ("", "Shape")
    return is_shape or (is_whole and host_function(node) is not None)
