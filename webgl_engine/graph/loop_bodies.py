"""What can be told of a Loop from its body, whose inputs are (trip, condition, *carried)."""

from webgl_engine.graph.ir import RANDOM_OPERATORS, Graph, Node


def condition_varies(body: Graph) -> bool:
    """Whether the condition can differ from trip to trip. The one that comes in is always true."""
    trip, _, *carried = body.inputs
    varying = {trip, *carried}
    for node in body.nodes:
        if _is_random(node) or not varying.isdisjoint(node.reads()):
            varying.update(node.outputs)
    return body.outputs[0] in varying


def appended_sequences(body: Graph) -> list[int]:
    """The positions of the carried sequences that the body only adds to, at their end."""
    uses = body.uses()
    appends = {
        (node.inputs[0], node.outputs[0])
        for node in body.nodes
        if (node.domain, node.op_type) == ("", "SequenceInsert") and not any(node.inputs[2:])
    }
    return [
        position
        for position, pair in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
        if pair in appends and all(uses[name] == 1 for name in pair)
    ]


def _is_random(node: Node) -> bool:
    nested = (inner for graph in node.subgraphs() for inner in graph.nodes)
    return node.op_type in RANDOM_OPERATORS or any(map(_is_random, nested))
