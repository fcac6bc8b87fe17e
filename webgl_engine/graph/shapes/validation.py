"""Refusing nodes that fit their schema, but that have no meaning or more than one."""

import operator
from itertools import zip_longest
from math import prod

import numpy as np

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.evaluate.host import FIRST_OPSET
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.schemas import signature_of

# Some tools take any value but 0 for "yes", and others only 1.
_FLAGS = {
    "allowzero", "antialias", "ceil_mode", "center_point_box", "exclude_outside", "exclusive",
    "interleaved", "is_causal", "keepdims", "largest", "layout", "noop_with_empty_axes", "periodic",
    "reverse", "sorted", "storage_order", "training_mode",
}  # fmt: skip
# The lowest value of an attribute, or of each of its items.
_LOWEST = {
    "block_size": 0, "dilations": 1, "hidden_size": 1, "kernel_shape": 1, "kv_num_heads": 0,
    "left_window_size": -1, "num_heads": 0, "q_num_heads": 0, "right_window_size": -1, "strides": 1,
}  # fmt: skip
_CHOICES = {
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "qk_matmul_output_mode": (-1, 0, 1, 2, 3),
}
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
        _check_window(node)
    elif node.op_type == "TreeEnsemble":
        _check_trees(node)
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
    for name, value in node.attributes.items():
        if name in _LOWEST and np.min(value, initial=_LOWEST[name]) < _LOWEST[name]:
            raise ModelError(f"{name} of {node.label} is {value}; the least is {_LOWEST[name]}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise ModelError(f"{name} of {node.label} is {value!r}, not one of {_CHOICES[name]}")
    # ONNX scales both Q and K by its root.
    if node.op_type == "Attention" and (scale := node.attributes.get("scale", 1)) <= 0:
        raise ModelError(f"scale of {node.label} must be positive, not {scale}")


def _check_window(node: Node) -> None:
    kernel, strides, dilations, extra = (
        node.attributes.get(name, ())
        for name in ("kernel_shape", "strides", "dilations", "output_padding")
    )
    if kernel and strides and len(kernel) != len(strides):
        raise ModelError(f"strides {strides} of {node.label} do not fit kernel_shape {kernel}")
    for added, stride, dilation in zip_longest(extra, strides, dilations, fillvalue=1):
        if extra and added >= max(stride, dilation):
            raise ModelError(f"output_padding of {node.label} must be below the stride or dilation")
    if node.op_type in ("AveragePool", "MaxPool") and not node.attributes.get("count_include_pad"):
        spans = [
            (size - 1) * step + 1 for size, step in zip_longest(kernel, dilations, fillvalue=1)
        ]
        if any(map(operator.ge, node.attributes.get("pads", ()), spans * 2)):
            raise ModelError(f"pads of {node.label} hold a whole window, which has no value")


def _check_trees(node: Node) -> None:
    lists = {name: value for name, value in node.attributes.items() if np.ndim(value)}
    for prefix in ("nodes_", "leaf_"):
        if len({len(value) for name, value in lists.items() if name.startswith(prefix)}) > 1:
            raise ModelError(f"the {prefix}* attributes of {node.label} differ in length")
    for name, value in lists.items():
        if name.endswith(("ids", "roots")) and min(value, default=0) < 0:
            raise ModelError(f"{name} of {node.label} must not be negative")
    if (transform := node.attributes.get("post_transform", 0)) not in range(5):
        raise ModelError(f"post_transform of {node.label} cannot be {transform}")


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
