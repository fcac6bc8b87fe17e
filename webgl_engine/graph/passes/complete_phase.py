"""Giving a spectrum's phase the two cases that PyTorch's exporter leaves out of atan2.

It writes atan2(y, x) as `Where(x < 0, Where(y > 0, a + pi, a - pi), a)` with `a = Atan(y / x)`.
That is NaN at the origin, and -pi where y is 0 and x negative. Under onnxruntime a model seldom
meets either, since its transform leaves rounding noise. The shaders leave exact zeros: in the
imaginary part of a real signal's first and last bin, and in both parts where a sum cancels.
"""

from dataclasses import replace
from math import isclose, pi

import numpy as np

from webgl_engine.graph.constants import held
from webgl_engine.graph.ir import MOVING_OPERATORS, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.limits import MAX_RANK
from webgl_engine.tensors.dtypes import BOOL, DType

_OPSET = 16


def complete_phase(editor: Editor, node: Node) -> list[Node] | None:
    if not editor.matches(node, "Where"):
        return None
    is_left, turned, angle = node.inputs
    arc, turn = editor.producer(angle, "Atan"), editor.producer(turned, "Where")
    ratio = arc and editor.producer(arc.inputs[0], "Div")
    if ratio is None or turn is None:
        return None
    (y, x), (is_above, plus, minus) = ratio.inputs, turn.inputs
    transform = _transform_behind(editor, x)
    if (
        transform is None
        or transform is not _transform_behind(editor, y)
        or not _applies(editor, is_left, "Less", x, 0)
        or not _applies(editor, is_above, "Greater", y, 0)
        or not _applies(editor, plus, "Add", angle, pi)
        or not _applies(editor, minus, "Sub", angle, pi)
    ):
        return None

    nodes, (result,), dtype = [], node.outputs, editor.graph.dtypes[angle]

    def add(op_type: str, inputs: list[str], dtype: DType) -> str:
        name = editor.new_value(result, dtype, None)
        nodes.append(Node(op_type, inputs, [name], opset=_OPSET))
        return name

    zero = editor.new_constant(f"{result}/zero", held(np.zeros((), dtype)))
    at_origin = add("And", [add("Equal", [part, zero], BOOL) for part in (x, y)], BOOL)
    angle = add("Where", [at_origin, zero, angle], dtype)
    # At a power of two, onnxruntime's first bin has that exact zero too, and so gives -pi.
    if _points(editor, transform).bit_count() > 1:
        turned = add("Where", [add("Less", [y, zero], BOOL), minus, plus], dtype)
    return [*nodes, replace(node, inputs=[is_left, turned, angle])]


def _applies(editor: Editor, name: str, op_type: str, operand: str, number: float) -> bool:
    """Whether the value is `op_type(operand, number)`."""
    node = editor.producer(name, op_type)
    orders = either_order(node)[: 2 if op_type == "Add" else 1] if node else ()
    constants = [editor.scalar(second, MAX_RANK) for first, second in orders if first == operand]
    return any(value is not None and isclose(value, number, rel_tol=1e-3) for value in constants)


def _transform_behind(editor: Editor, name: str) -> Node | None:
    """The DFT or STFT that the values are picked from."""
    while mover := editor.producer(name, "Cast", *MOVING_OPERATORS):
        name = mover.inputs[0]
    return editor.producer(name, "DFT", "STFT")


def _points(editor: Editor, transform: Node) -> int:
    """The length of the transform, or 0 if only a run can tell."""
    names, shapes = [*transform.inputs, "", ""], editor.graph.shapes
    if length := names[3 if transform.op_type == "STFT" else 1]:
        return int(editor.scalar(length, 1) or 0)
    axis: float | None
    if transform.op_type == "STFT":
        shape, axis = shapes.get(names[2], ()), 0
    else:
        default = transform.attributes.get("axis", -2 if transform.opset >= 20 else 1)
        shape, axis = shapes.get(names[0], ()), editor.scalar(names[2], 1) if names[2] else default
    return (shape[int(axis)] or 0) if axis is not None and -len(shape) <= axis < len(shape) else 0
