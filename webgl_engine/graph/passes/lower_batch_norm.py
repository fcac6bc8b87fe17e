"""A BatchNormalization with fixed statistics only scales and shifts, and so needs no kernel."""

import numpy as np

from webgl_engine.graph.constants import held
from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.graph.passes.fold_into_conv import convolution_of, scale_and_shift
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array


def lower_batch_norm(editor: Editor, node: Node) -> list[Node] | None:
    """It joins the convolution before it, or else becomes elementwise nodes."""
    if not editor.matches(node, "BatchNormalization"):
        return None
    training = node.attributes.get("training_mode") or any(node.outputs[1:])
    if training or not node.attributes.get("spatial", 1):
        return None
    found, shape = convolution_of(editor, node.inputs[0]), editor.graph.shapes.get(node.inputs[0])
    channels = (found[1],) if found else (shape or ())[1:2]
    parameters = [editor.constants.get(name) for name in node.inputs[1:]]
    arrays = [p.load().astype(FLOAT64) for p in parameters if p and p.shape == channels]
    if len(arrays) != 4 or not channels:
        return None
    gain, shift, mean, variance = arrays
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        if found:
            return scale_and_shift(editor, found[0], node, scale, shift - mean * scale)
        # The mean goes first: merged with the shift, a large one would cost digits.
        return _elementwise(editor, node, {"Sub": mean, "Mul": scale, "Add": shift})


def _elementwise(editor: Editor, node: Node, steps: dict[str, Array]) -> list[Node] | None:
    """Each operator in turn, with its value for each channel."""
    value, result = node.inputs[0], node.outputs[0]
    # Half floats would round the scale.
    if editor.graph.dtypes.get(value) != FLOAT32:
        return None
    shape, nodes = editor.graph.shapes[value], []
    for op_type, values in steps.items():
        by_channel = values.astype(FLOAT32).reshape(len(values), *[1] * (len(shape) - 2))
        inputs = [value, editor.new_constant(f"{result}/{op_type}", held(by_channel))]
        value = editor.new_value(result, FLOAT32, shape)
        nodes.append(Node(op_type, inputs, [value], opset=node.opset, name=node.name))
    nodes[-1].outputs[0] = result
    return nodes if all(map(editor.has_shader, nodes)) else None
