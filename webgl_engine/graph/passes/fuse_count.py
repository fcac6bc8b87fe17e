"""Recognising a count of the fed integers that equal a constant, as of the tokens in a mask.

The fused node takes `x, axes` and means `ReduceSum(Cast(Equal(x, target), to), axes)`.
"""

from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.tensors.dtypes import INT32, INT64

# The target reaches the shader as a float32.
_MAX_TARGET = 2**24


def fuse_count(editor: Editor, node: Node) -> list[Node] | None:
    cast = editor.matches(node, "ReduceSum") and editor.private_producer(node.inputs[0], "Cast")
    test = cast and editor.private_producer(cast.inputs[0], "Equal")
    if not cast or not test:
        return None
    axes = editor.small_array(node.inputs[1]) if node.inputs[1:] else None
    if axes is None or not axes.size:
        return None
    for x, constant in either_order(test):
        # Any other value might follow from shapes, and be the host's to count.
        if x not in editor.graph.inputs:
            continue
        target = editor.scalar(constant, editor.rank(x) or 0)
        dtypes = {editor.graph.dtypes.get(name) for name in (x, cast.outputs[0])}
        if target is not None and abs(target) <= _MAX_TARGET and dtypes <= {INT32, INT64}:
            keepdims = node.attributes.get("keepdims", 1)
            attributes = {"target": target, "to": cast.attributes["to"], "keepdims": keepdims}
            inputs = [x, node.inputs[1]]
            return [Node("Count", inputs, node.outputs, attributes, FUSED_DOMAIN, 1, node.name)]
    return None
