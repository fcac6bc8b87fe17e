"""Folding into a convolution what scales or shifts its channels, and the zeros padded before it."""

from dataclasses import replace
from math import prod

import numpy as np

from webgl_engine.graph.constants import derived, held
from webgl_engine.graph.ir import Constant, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, FLOAT64, Array

# A larger scale might make the weights overflow.
_MAX_SCALE = 1e15


def fold_channel_arithmetic(editor: Editor, node: Node) -> list[Node] | None:
    if not editor.matches(node, "Mul", "Add"):
        return None
    for result, operand in either_order(node):
        found, constant = convolution_of(editor, result), editor.constants.get(operand)
        if found is None or constant is None:
            continue
        conv, channels = found
        rank = len(editor.constants[conv.inputs[1]].shape)
        shape = (1,) * (rank - len(constant.shape)) + constant.shape
        if len(shape) != rank or shape[1] not in (1, channels) or prod(shape) != shape[1]:
            continue
        values = np.broadcast_to(constant.load().astype(FLOAT64).ravel(), channels)
        if node.op_type == "Mul":
            return scale_and_shift(editor, conv, node, values, np.zeros(channels))
        return scale_and_shift(editor, conv, node, None, values)
    return None


def fold_padding(editor: Editor, node: Node) -> list[Node] | None:
    if not editor.matches(node, "Conv") or node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    pad, rank = editor.producer(node.inputs[0], "Pad"), editor.rank(node.inputs[1])
    if pad is None or rank is None or rank < 3:
        return None
    added = _zero_padding(editor, pad, rank)
    own = node.attributes.get("pads", (0,) * (2 * rank - 4))
    if added is None or added[:, :2].any() or added.min() < 0 or len(own) != 2 * rank - 4:
        return None
    pads = tuple((added[:, 2:].ravel() + own).tolist())
    inputs = [pad.inputs[0], *node.inputs[1:]]
    return [replace(node, inputs=inputs, attributes={**node.attributes, "pads": pads})]


def _zero_padding(editor: Editor, pad: Node, rank: int) -> Array | None:
    """The zeros that the node puts before (row 0) and after (row 1) each axis."""
    names = [*pad.inputs[1:], "", "", ""][:3]
    amounts, value, axes = arrays = [editor.small_array(name) for name in names]
    if any(name and array is None for name, array in zip(names, arrays, strict=True)):
        return None
    nonzero = pad.attributes.get("value") or (value is not None and value.any())
    if nonzero or pad.attributes.get("mode", "constant") != "constant":
        return None
    amounts = np.array(pad.attributes["pads"]) if amounts is None else amounts
    axes = np.arange(rank) if axes is None else axes
    if amounts.shape != (2 * axes.size,) or not all(-rank <= axis < rank for axis in axes.flat):
        return None
    added = np.zeros((2, rank), int)
    added[:, axes.ravel()] = amounts.reshape(2, -1)
    return added


def convolution_of(editor: Editor, name: str) -> tuple[Node, int] | None:
    """The convolution with constant weights that alone computes the value, and its channels."""
    conv = editor.private_producer(name, "Conv", "ConvTranspose")
    if conv is None or not all(item in editor.constants for item in conv.inputs[1:] if item):
        return None
    weights = editor.constants[conv.inputs[1]]
    if weights.dtype not in (FLOAT16, FLOAT32, FLOAT64) or len(weights.shape) < 3:
        return None
    if conv.op_type == "ConvTranspose" and conv.attributes.get("group", 1) != 1:
        return None
    channels = weights.shape[_channel_axis(conv)]
    biases = [editor.constants[item] for item in conv.inputs[2:] if item]
    return (conv, channels) if all(bias.shape == (channels,) for bias in biases) else None


def _channel_axis(conv: Node) -> int:
    return int(conv.op_type == "ConvTranspose")


def scale_and_shift(
    editor: Editor, conv: Node, follower: Node, scale: Array | None, shift: Array
) -> list[Node] | None:
    """The convolution that gives `conv * scale + shift` in place of `follower`."""
    data, weights_name, bias_name = [*conv.inputs, ""][:3]
    weights = editor.constants[weights_name]
    bias = editor.constants[bias_name].load() if bias_name else 0.0
    with np.errstate(all="ignore"):
        new_bias = (bias * (1.0 if scale is None else scale) + shift).astype(weights.dtype)
    if not np.isfinite(new_bias).all():
        return None
    if scale is not None:
        scaled = _scaled_weights(weights, scale, _channel_axis(conv))
        if scaled is None:
            return None
        weights_name = editor.new_constant(weights_name, scaled)
    bias_name = editor.new_constant(f"{follower.outputs[0]}/bias", held(new_bias))
    return [replace(conv, inputs=[data, weights_name, bias_name], outputs=follower.outputs[:1])]


def _scaled_weights(weights: Constant, scale: Array, axis: int) -> Constant | None:
    if not (np.abs(scale) < _MAX_SCALE).all():
        return None
    shape = (-1, *[1] * (len(weights.shape) - axis - 1))
    factors = scale.astype(np.promote_types(weights.dtype, FLOAT32)).reshape(shape)
    scaled = derived(lambda array: array * factors, [weights], weights.dtype, weights.shape)
    # Half floats overflow at ordinary sizes.
    return None if weights.dtype == FLOAT16 and not np.isfinite(scaled.load()).all() else scaled
