"""Quantising with one scale for a whole tensor, as elementwise nodes.

Statically quantised files do that around nearly every node. Spelled out, it fuses into the kernel
before it.
"""

from dataclasses import replace
from functools import partial
from math import inf

from webgl_engine.graph.contrib.builder import Builder, Value
from webgl_engine.graph.contrib.quantized import dequantize, from_steps
from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.editor import Editor, forward
from webgl_engine.tensors.dtypes import FLOAT32, INT8, INT16, UINT8, UINT16

_STEPS = (INT8, UINT8, INT16, UINT16)
# Between these scales, a whole number of steps neither overflows nor becomes subnormal.
_LEAST_SCALE, _GREATEST_SCALE = 1e-30, 1e30


class SpellOutQuantization:
    """A rule for one sweep."""

    def __init__(self) -> None:
        # Equal numbers are one constant, since a chain takes only so many inputs.
        self._numbers: dict[float, str] = {}
        # By a dequantised value and its scale: the steps that it came from, and their zero point.
        self._origins: dict[tuple[str, float], tuple[str, float]] = {}

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        if not editor.matches(node, "QuantizeLinear", "DequantizeLinear"):
            return None
        x, scale, zero_point = (*node.inputs, "")[:3]
        step, zero = editor.scalar(scale, 1), editor.scalar(zero_point, 1) if zero_point else 0
        types = [editor.graph.dtypes.get(name) for name in (x, scale, node.outputs[0])]
        if not step or zero is None or node.attributes.get("precision") or types[1] != FLOAT32:
            return None
        g = _builder(editor, node)

        def number(value: float) -> Value:
            if value not in self._numbers:
                self._numbers[value] = g.constant(value, FLOAT32).name
            return Value(g, self._numbers[value])

        source, shift = Value(g, x), number(zero) if zero else None
        if node.op_type == "QuantizeLinear" and types[0] == FLOAT32 and types[2] in _STEPS:
            if origin := self._origins.get((x, step)):
                # As between int8 and uint8: with the same scale, only the zero point changes.
                ratio = Value(g, origin[0]).cast(FLOAT32) - number(origin[1])
            else:
                ratio = source / number(step)
                # As in onnxruntime, NaN becomes the lowest step.
                ratio = g.Where(g.IsNaN(ratio), number(-inf), ratio)
            result = from_steps(g, ratio, shift, types[2])
        elif types[0] in _STEPS and types[2] == FLOAT32:
            result = dequantize(source, number(step), shift)
            if _LEAST_SCALE < step < _GREATEST_SCALE:
                self._origins[result.name, step] = x, zero
        else:
            return None
        return [*g.nodes, *forward(node, result.name)]


def centre_conv_operands(editor: Editor, node: Node) -> list[Node] | None:
    """Take a QLinearConv's zero points off beforehand, where that folds or fuses."""
    if not editor.matches(node, "QLinearConv") or not (rank := editor.rank(node.inputs[3])):
        return None
    g, inputs = _builder(editor, node), list(node.inputs)
    for place, counts in ((0, (1,)), (3, (1, editor.graph.shapes[inputs[3]][0]))):
        zero = editor.small_array(inputs[place + 2])
        if zero is not None and zero.any() and zero.ndim < 2 and zero.size in counts:
            shift = g.constant(zero.reshape((-1, *(1,) * (rank - 1)) if place else ()), INT16)
            inputs[place] = (Value(g, inputs[place]).cast(INT16) - shift).name
            inputs[place + 2] = g.constant(0, INT16).name
    return [*g.nodes, replace(node, inputs=inputs, domain=FUSED_DOMAIN)] if g.nodes else None


def _builder(editor: Editor, node: Node) -> Builder:
    infer = partial(editor.inference.visit, graph=editor.graph, constants=editor.constants)
    return Builder(node, editor.graph, editor.names, infer, {})
