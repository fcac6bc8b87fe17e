"""Refusing nodes that fit their schema, but that have no meaning or more than one."""

from math import prod

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.evaluate.host import FIRST_OPSET
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.schemas import signature_of

# Some tools take any value but 0 for "yes", and others only 1.
_FLAGS = {
    "allowzero", "ceil_mode", "interleaved", "is_causal", "keepdims", "largest", "layout",
    "noop_with_empty_axes", "periodic", "sorted", "storage_order", "training_mode",
}  # fmt: skip
# Negative pads crop in these, and mean nothing in a convolution or a pool.
_CROPPING = ("Col2Im", "Pad")


def validate(node: Node, graph: Graph) -> None:
    """The graph's tables must hold the node's inputs."""
    for name in sorted(_FLAGS & node.attributes.keys()):
        if node.attributes[name] not in (0, 1):
            raise ModelError(f"{name} of {node.label} must be 0 or 1, not {node.attributes[name]}")
    # onnx would read only the low 32 bits.
    if abs(node.attributes.get("axis", 0)) >= 2**31:
        raise ModelError(f"axis {node.attributes['axis']} of {node.label} is out of range")
    if not node.domain:
        _check_attributes(node)
    if "" in node.inputs:
        formals = signature_of(node).schema.inputs
        last = formals[-1]
        repeats = last.option == last.option.Variadic
        if repeats and "" in node.inputs[len(formals) - 1 :]:
            raise ModelError(f"{node.label} omits one of its {last.name!r}")
    if not node.domain and node.opset < FIRST_OPSET and _broadcasts_from_the_front(node, graph):
        raise UnsupportedError(
            f"{node.label} broadcasts by the rules of opset {node.opset}; "
            f"convert the model to opset {FIRST_OPSET} or later"
        )


def _check_attributes(node: Node) -> None:
    pads, perm = (list(node.attributes.get(name, ())) for name in ("pads", "perm"))
    if min(pads, default=0) < 0 and node.op_type not in _CROPPING:
        raise ModelError(f"pads of {node.label} must not be negative, but are {pads}")
    if min(extra := list(node.attributes.get("output_padding", ())), default=0) < 0:
        raise ModelError(f"output_padding of {node.label} must not be negative, but is {extra}")
    if not (clip := node.attributes.get("clip", 1)) > 0:
        raise ModelError(f"clip of {node.label} must be positive, not {clip}")
    if sorted(perm) != list(range(len(perm))):
        raise ModelError(f"perm {perm} of {node.label} is no order of {len(perm)} axes")
    if (count := node.attributes.get("num_outputs", len(node.outputs))) != len(node.outputs):
        raise ModelError(f"num_outputs of {node.label} is {count}, not {len(node.outputs)}")


def _broadcasts_from_the_front(node: Node, graph: Graph) -> bool:
    """Whether the second operand may line up with other axes of the first than its last."""
    if node.op_type == "PRelu":
        axis = 1
    elif node.attributes.get("broadcast") and "axis" in node.attributes:
        axis = node.attributes["axis"]
    else:
        return False
    first, second = map(graph.shapes.get, node.inputs)
    if first is None or second is None:
        return True
    is_single = prod(dim or 0 for dim in second) == 1
    return not is_single and len(first) - len(second) not in (0, axis)
