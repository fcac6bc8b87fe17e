"""The products of `quantize_dynamic`, as float products of rounded values and packed weights.

The activations are rounded just as before. But one node does it in place of seven dispatches, and
the product is then merged and fused like any other.
"""

from math import prod

from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.tensors.dtypes import FLOAT32

_OPSET = 21


class FuseDynamicProducts:
    """A rule for one sweep, on `Cast(MatMulInteger(a, b, ...)) * (a_scale * b_scale)`."""

    def __init__(self) -> None:
        self._rounded: dict[str, str] = {}

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        if not editor.matches(node, "Mul") or editor.graph.dtypes.get(node.outputs[0]) != FLOAT32:
            return None
        for sums, step in either_order(node):
            cast, scales = editor.private_producer(sums, "Cast"), editor.producer(step, "Mul")
            product = cast and editor.private_producer(cast.inputs[0], "MatMulInteger")
            if product is None or scales is None:
                continue
            a, b, a_zero, b_zero = (*product.inputs, "", "")[:4]
            rounding = editor.producer(a, "DynamicQuantizeLinear")
            for a_scale, b_scale in either_order(scales):
                weights = [b, b_scale, b_zero]
                if rounding and rounding.outputs == [a, a_scale, a_zero] and _fit(editor, *weights):
                    return self._in_floats(editor, rounding.inputs[0], weights, product.name, node)
        return None

    def _in_floats(
        self, editor: Editor, x: str, weights: list[str], name: str, last: Node
    ) -> list[Node]:
        nodes, shapes = [], editor.graph.shapes
        if x not in self._rounded:
            self._rounded[x] = editor.new_value(f"{x}/rounded", FLOAT32, shapes.get(x))
            nodes.append(Node("RoundTo8Bits", [x], [self._rounded[x]], {}, FUSED_DOMAIN))
        matrix = editor.new_value(weights[0], FLOAT32, shapes[weights[0]])
        return [
            *nodes,
            Node("DequantizeLinear", [*filter(None, weights)], [matrix], opset=_OPSET),
            Node("MatMul", [self._rounded[x], matrix], last.outputs, opset=_OPSET, name=name),
        ]


def _fit(editor: Editor, b: str, scale: str, zero: str) -> bool:
    """Whether they are a fixed matrix with its parameters, for all columns or for each."""
    if not all(name in editor.constants for name in (b, scale, zero) if name):
        return False
    shape, *parameters = (editor.constants[name].shape for name in (b, scale, zero) if name)
    alike = len(set(map(prod, parameters))) == 1
    return len(shape) == 2 and alike and set(parameters) <= {(), (1,), shape[1:]}
