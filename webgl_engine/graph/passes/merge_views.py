"""Shortening runs of the operators that only look at a tensor another way."""

from dataclasses import replace

import numpy as np

from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.tensors.dtypes import INT64, Array


def merge_transposes(editor: Editor, node: Node) -> list[Node] | None:
    first = editor.matches(node, "Transpose") and editor.producer(node.inputs[0], "Transpose")
    if not first:
        return None
    inner, outer = first.attributes.get("perm"), node.attributes.get("perm")
    if not inner or not outer or not sorted(inner) == sorted(outer) == list(range(len(outer))):
        return None
    perm = tuple(inner[axis] for axis in outer)
    return [replace(node, inputs=list(first.inputs), attributes={"perm": perm})]


def merge_unsqueezes(editor: Editor, node: Node) -> list[Node] | None:
    first = editor.matches(node, "Unsqueeze") and editor.producer(node.inputs[0], "Unsqueeze")
    if not first:
        return None
    inner, outer = _new_axes(editor, first), _new_axes(editor, node)
    if inner is None or outer is None or outer.size - outer.sum() != inner.size:
        return None
    outer[~outer] = inner
    axes = editor.new_integers(f"{node.outputs[0]}/axes", np.flatnonzero(outer))
    inputs = [first.inputs[0], axes]
    return [replace(node, inputs=inputs, attributes={}, opset=max(node.opset, editor.OPSET))]


def delay_expand(editor: Editor, node: Node) -> list[Node] | None:
    """Exporters expand an attention mask and then convert it. The other order does less work."""
    if not editor.matches(node, "Cast", "Not", "Where", "Add", "Sub", "Mul"):
        return None
    variables = [name for name in node.inputs if editor.scalar(name, 0) is None]
    expand = editor.private_producer(variables[0], "Expand") if len(variables) == 1 else None
    dtype = editor.graph.dtypes.get(node.outputs[0])
    if expand is None or dtype is None:
        return None
    source, target = expand.inputs
    small = editor.new_value(node.outputs[0], dtype, editor.graph.shapes.get(source))
    inputs = [source if name == variables[0] else name for name in node.inputs]
    early = replace(node, inputs=inputs, outputs=[small])
    late = replace(expand, inputs=[small, target], outputs=node.outputs)
    return [early, late] if editor.has_shader(late) else None


def requantize_first(editor: Editor, node: Node) -> list[Node] | None:
    """onnxruntime's optimiser leaves a view between two roundings, which could otherwise fuse."""
    if not editor.matches(node, "QuantizeLinear"):
        return None
    view = editor.private_producer(node.inputs[0], "Reshape", "Transpose")
    if view is None or not editor.private_producer(view.inputs[0], "DequantizeLinear"):
        return None
    dtype = editor.graph.dtypes.get(node.outputs[0])
    if dtype is None or any(editor.scalar(name, 0) is None for name in node.inputs[1:] if name):
        return None
    steps = editor.new_value(node.outputs[0], dtype, editor.graph.shapes.get(view.inputs[0]))
    early = replace(node, inputs=[view.inputs[0], *node.inputs[1:]], outputs=[steps])
    late = replace(view, inputs=[steps, *view.inputs[1:]], outputs=node.outputs)
    return [early, late] if editor.has_shader(late) else None


def _new_axes(editor: Editor, node: Node) -> Array | None:
    """For each axis of an Unsqueeze's result, whether the node added it."""
    axes = editor.small_array(node.inputs[1]) if node.inputs[1:] else node.attributes["axes"]
    rank = editor.rank(node.outputs[0])
    if axes is None or rank is None or not all(-rank <= axis < rank for axis in np.ravel(axes)):
        return None
    added = np.zeros(rank, bool)
    added[np.array(axes, INT64)] = True
    return added
