"""Recognising attention, so that the matrix of scores need never be stored.

The fused node takes `q, k_transposed, v, mask, *factors` and means, with numpy's broadcasting,

    MatMul(Softmax(MatMul(q, k_transposed) * scale * factors... + mask, axis=-1), v)

The mask may be omitted, and each factor has one element. `zero_masked_rows` stands for a
`Where(IsNaN(p), 0, p)` after the Softmax.

Many models reshape the scores to add a mask for each window of an image, or each text of a batch.
RegroupedAttention takes `bias, apart, together` before the factors, and its Softmax reads

    Reshape(Reshape(MatMul(q, k_transposed) * scale * factors... + bias, apart) + mask, together)
"""

from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.attention_scores import find_scores
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32


def fuse_attention(editor: Editor, node: Node) -> list[Node] | None:
    if not editor.matches(node, "MatMul"):
        return None
    weights, v = node.inputs
    guarded = _without_nan_guard(editor, weights)
    softmax = editor.private_producer(guarded or weights, "Softmax", uses=2 if guarded else 1)
    if softmax is None or editor.graph.dtypes.get(v) not in (FLOAT16, FLOAT32):
        return None
    logits = softmax.inputs[0]
    axis = softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1)
    if axis != -1 and axis + 1 != editor.rank(logits):
        return None
    merge = editor.private_producer(logits, "Reshape")
    scores = find_scores(editor, merge.inputs[0] if merge else logits, split=bool(merge))
    if scores is None or (editor.rank(v) or 0) < 2 or (merge and not scores.masks):
        return None
    attributes = {"scale": scores.scale, "zero_masked_rows": int(guarded is not None)}
    op_type, inputs = "Attention", [scores.q, scores.k, v, scores.total(scores.masks)]
    if merge and scores.split:
        op_type = "RegroupedAttention"
        inputs += [scores.total(scores.biases), scores.split.inputs[1], merge.inputs[1]]
        attributes["apart_allowzero"] = scores.split.attributes.get("allowzero", 0)
        attributes["together_allowzero"] = merge.attributes.get("allowzero", 0)
    inputs += scores.factors
    fused = Node(op_type, inputs, node.outputs, attributes, FUSED_DOMAIN, 1, node.name)
    nodes = [*scores.nodes, fused]
    return nodes if all(map(editor.has_shader, nodes)) else None


def _without_nan_guard(editor: Editor, name: str) -> str | None:
    """The p for which the value is `Where(IsNaN(p), 0, p)`."""
    guard = editor.private_producer(name, "Where")
    if guard is None:
        return None
    condition, fill, value = guard.inputs
    test = editor.private_producer(condition, "IsNaN")
    return value if test and test.inputs[0] == value and editor.scalar(fill, 2) == 0 else None
