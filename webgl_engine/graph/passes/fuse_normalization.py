"""Recognising normalisations along one axis where an exporter has spelled them out."""

from dataclasses import replace

import numpy as np

from webgl_engine.graph.constants import derived
from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32

_OPSETS = {"LayerNormalization": 17, "RMSNormalization": 23}


class FuseNormalization:
    """A rule for one sweep. It finds the bare normalisation, then takes in its gain and shift."""

    def __init__(self) -> None:
        self._unit_gains: set[str] = set()

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        if not editor.matches(node, "Div", "Mul", "Add"):
            return None
        fused = self._bare(editor, node) or self._with_parameter(editor, node)
        return [fused] if fused and editor.has_shader(fused) else None

    def _bare(self, editor: Editor, node: Node) -> Node | None:
        """Match `x / sqrt(mean(x * x) + epsilon)`, where x may be `y - mean(y)`."""
        for x, root in _quotients(editor, node):
            shape, dtype = editor.graph.shapes.get(x), editor.graph.dtypes.get(x)
            if not shape or not shape[-1] or dtype is None or dtype not in (FLOAT16, FLOAT32):
                continue
            epsilon = _epsilon(editor, root, x, len(shape))
            if epsilon is None:
                continue
            source = _uncentred(editor, x, len(shape))
            op_type = "LayerNormalization" if source else "RMSNormalization"
            size = shape[-1]
            ones = derived(lambda n=size: np.ones(n), [], dtype, (size,))
            gain = editor.new_constant(f"{node.outputs[0]}/gain", ones)
            self._unit_gains.add(gain)
            attributes = {"axis": -1, "epsilon": epsilon}
            inputs = [source or x, gain]
            return Node(op_type, inputs, node.outputs, attributes, "", _OPSETS[op_type], node.name)
        return None

    def _with_parameter(self, editor: Editor, node: Node) -> Node | None:
        for result, parameter in either_order(node):
            norm = editor.private_producer(result, *_OPSETS)
            if norm is None or len(norm.inputs) != 2 or len(norm.outputs) != 1:
                continue
            x, gain = norm.inputs
            shapes, dtypes = editor.graph.shapes, editor.graph.dtypes
            shape = shapes.get(x)
            if not shape or shape[-1] is None or shapes.get(parameter) != shape[-1:]:
                continue
            if norm.attributes.get("axis", -1) != -1 or dtypes.get(parameter) != dtypes.get(gain):
                continue
            if node.op_type == "Mul" and gain in self._unit_gains:
                return replace(norm, inputs=[x, parameter], outputs=node.outputs)
            if node.op_type == "Add" and norm.op_type == "LayerNormalization":
                return replace(norm, inputs=[x, gain, parameter], outputs=node.outputs)
        return None


def fuse_unit_length(editor: Editor, node: Node) -> list[Node] | None:
    """`x / max(norm(x), least)`, as `torch.nn.functional.normalize` is exported."""
    if not editor.matches(node, "Div"):
        return None
    x, divisor = node.inputs
    clip = editor.private_producer(divisor, "Clip")
    length = clip and editor.private_producer(clip.inputs[0], "ReduceL2")
    if not (clip and length and length.inputs[0] == x and editor.graph.dtypes.get(x) == FLOAT32):
        return None
    least, axes = editor.scalar([*clip.inputs, ""][1], 0), _kept_axes(editor, length)
    if least is None or any(clip.inputs[2:]) or len(axes) != 1:
        return None
    attributes = {"axis": axes[0], "least": least}
    return [Node("UnitLength", [x], node.outputs, attributes, FUSED_DOMAIN, 1, node.name)]


def _quotients(editor: Editor, node: Node) -> list[tuple[str, str]]:
    """The ways to read the node as one value over another."""
    if node.op_type == "Div":
        return [(node.inputs[0], node.inputs[1])]
    found = []
    for x, factor in either_order(node) if node.op_type == "Mul" else ():
        inverse = editor.producer(factor, "Reciprocal", "Div")
        if inverse and (
            inverse.op_type == "Reciprocal" or editor.scalar(inverse.inputs[0], 1) == 1
        ):
            found.append((x, inverse.inputs[-1]))
    return found


def _epsilon(editor: Editor, name: str, x: str, rank: int) -> float | None:
    """The epsilon for which the value is `sqrt(mean(x * x) + epsilon)`."""
    root = editor.producer(name, "Sqrt")
    total = root and editor.producer(root.inputs[0], "Add")
    for mean, constant in either_order(total) if total else ():
        epsilon = editor.scalar(constant, rank)
        square = editor.producer(_averaged(editor, mean, rank), "Pow", "Mul")
        if epsilon is None or square is None or square.inputs[0] != x:
            continue
        other = square.inputs[1]
        if other == x if square.op_type == "Mul" else editor.scalar(other, rank) == 2:
            return epsilon
    return None


def _uncentred(editor: Editor, name: str, rank: int) -> str | None:
    """The y for which the value is `y - mean(y)`."""
    difference = editor.producer(name, "Sub")
    if difference is None:
        return None
    source, mean = difference.inputs
    return source if _averaged(editor, mean, rank) == source else None


def _averaged(editor: Editor, name: str, rank: int) -> str:
    """What the value is the mean of, along a last axis that it keeps; otherwise ""."""
    mean = editor.producer(name, "ReduceMean")
    return mean.inputs[0] if mean and _kept_axes(editor, mean) in ((-1,), (rank - 1,)) else ""


def _kept_axes(editor: Editor, reduction: Node) -> tuple[int, ...]:
    """The axes that it names, if they are known and stay in its result."""
    if not reduction.attributes.get("keepdims", 1):
        return ()
    given = editor.small_array(reduction.inputs[1]) if len(reduction.inputs) > 1 else None
    return tuple(reduction.attributes.get("axes", ()) if given is None else given.ravel().tolist())
