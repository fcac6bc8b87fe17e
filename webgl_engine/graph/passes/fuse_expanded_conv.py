"""Joining a depthwise Conv with the pointwise one that feeds it, as an `ExpandedConv`.

Its inputs are (x, pointwise weights and bias, depthwise weights and bias), and then the operands of
the chain `between` the two. The other attributes and the epilogue are the depthwise Conv's.
"""

from dataclasses import replace

from webgl_engine.graph.ir import FUSED_DOMAIN, Chain, Graph, Node
from webgl_engine.graph.passes.editor import Support
from webgl_engine.tensors.dtypes import FLOAT32

_POINTWISE = {"auto_pad": "NOTSET", "group": 1, "pads": (0, 0, 0, 0)}
_POINTWISE |= dict.fromkeys(("dilations", "kernel_shape", "strides"), (1, 1))


def fuse_expanded_conv(graph: Graph, support: Support) -> None:
    uses = graph.uses()
    convs = [node for node in graph.nodes if _is_float_conv(node, graph, support)]
    private = {
        n.outputs[0]: n for n in convs if uses[n.outputs[0]] == 1 and _is_pointwise(n, graph)
    }
    replacements: dict[Node, list[Node]] = {}
    for node in convs:
        if (first := private.get(node.inputs[0])) and _is_depthwise_of(node, first, graph):
            replacements |= {first: [], node: [_joined(first, node)]}
    graph.nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _is_float_conv(node: Node, graph: Graph, support: Support) -> bool:
    if (node.domain, node.op_type) != ("", "Conv") or not support.has_shader(node, graph):
        return False
    shape = graph.shapes.get(node.inputs[1]) or ()
    are_floats = all(graph.dtypes.get(name) == FLOAT32 for name in node.inputs if name)
    return are_floats and len(shape) == 4 and all(shape)


def _is_pointwise(node: Node, graph: Graph) -> bool:
    """Whether it does the same to every pixel, its epilogue included."""
    shape = graph.shapes[node.inputs[1]]
    return (
        shape[2:] == (1, 1)
        and node.attributes.items() <= _POINTWISE.items()
        and all(_is_per_channel(graph.shapes.get(name), shape[0]) for name in node.epilogue_inputs)
    )


def _is_per_channel(shape: tuple[int | None, ...] | None, channels: int | None) -> bool:
    padded = shape is not None and (1,) * (4 - len(shape)) + shape
    return padded in ((1, 1, 1, 1), (1, channels, 1, 1))


def _is_depthwise_of(node: Node, first: Node, graph: Graph) -> bool:
    channels, shape = graph.shapes[first.inputs[1]][0], graph.shapes[node.inputs[1]]
    return channels != 1 and shape[:2] == (channels, 1) and node.attributes.get("group") == channels


def _joined(first: Node, second: Node) -> Node:
    own = {"between": first.epilogue or Chain(1, ()), "half_between": first.half_results}
    return replace(
        second,
        op_type="ExpandedConv",
        domain=FUSED_DOMAIN,
        opset=1,
        name=" + ".join(filter(None, (first.name, second.name))),
        inputs=[*[*first.inputs, ""][:3], *[*second.inputs, ""][1:3], *first.epilogue_inputs],
        attributes=second.attributes | own,
    )
