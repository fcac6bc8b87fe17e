"""Marking the Concat nodes that make an input of the model longer, and give it out again."""

from webgl_engine.graph.ir import Graph


def mark_caches(graph: Graph) -> None:
    inputs = set(graph.inputs)
    for part in graph.walk():
        for node in part.nodes:
            if (node.domain, node.op_type, len(node.inputs)) == ("", "Concat", 2):
                node.extends_cache = node.inputs[0] in inputs and node.outputs[0] in part.outputs
