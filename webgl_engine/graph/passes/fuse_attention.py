"""Recognising attention, so that the matrix of scores need never be stored.

The fused node takes `q, k_transposed, v, mask, *factors` and means, with numpy's broadcasting,

    MatMul(Softmax(MatMul(q, k_transposed) * scale * factors... + mask, axis=-1), v)

The mask may be omitted, and each factor has one element. `zero_masked_rows` stands for a
`Where(IsNaN(p), 0, p)` after the Softmax.
"""

from dataclasses import dataclass, field, replace

from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32

# Constants are multiplied together only while the product stays an ordinary float32.
_MAX_SCALE = 1e12


@dataclass
class _Scaling:
    """The one-element multipliers taken off the operands."""

    editor: Editor
    scale: float = 1.0
    factors: list[str] = field(default_factory=list)
    # Copies of the views that followed a scaling.
    views: list[Node] = field(default_factory=list)

    def strip(self, name: str, *, constants_only: bool = False) -> str:
        """The value as it was before it was scaled."""
        while node := self.editor.private_producer(name, "Mul", "Div"):
            inner = self._absorb(node, constants_only)
            if inner is None:
                break
            name = inner
        view = self.editor.private_producer(name, "Reshape", "Transpose")
        if view is None or name not in self.editor.graph.dtypes:
            return name
        source, graph = self.strip(view.inputs[0], constants_only=True), self.editor.graph
        if source == view.inputs[0]:
            return name
        unscaled = self.editor.new_value(name, graph.dtypes[name], graph.shapes.get(name))
        self.views.append(replace(view, inputs=[source, *view.inputs[1:]], outputs=[unscaled]))
        return unscaled

    def _absorb(self, node: Node, constants_only: bool) -> str | None:
        editor = self.editor
        divides = node.op_type == "Div"
        for value, multiplier in either_order(node)[: 1 if divides else 2]:
            rank, shape = editor.rank(value), editor.graph.shapes.get(multiplier)
            if rank is None or shape is None or len(shape) > rank or set(shape) - {1}:
                continue
            if constant := editor.scalar(multiplier, rank):
                scale = self.scale / constant if divides else self.scale * constant
                if 1 / _MAX_SCALE < abs(scale) < _MAX_SCALE:
                    self.scale = scale
                    return value
            elif not (divides or constants_only):
                self.factors.append(multiplier)
                return value
        return None


def fuse_attention(editor: Editor, node: Node) -> list[Node] | None:
    if not editor.matches(node, "MatMul"):
        return None
    weights, v = node.inputs
    guarded = _without_nan_guard(editor, weights)
    softmax = editor.private_producer(guarded or weights, "Softmax", uses=2 if guarded else 1)
    dtype = editor.graph.dtypes.get(v)
    if softmax is None or dtype is None or dtype not in (FLOAT16, FLOAT32):
        return None
    logits = softmax.inputs[0]
    axis = softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1)
    if axis != -1 and axis + 1 != editor.rank(logits):
        return None
    masking = editor.private_producer(logits, "Add")
    for scores, mask in either_order(masking) if masking else [(logits, "")]:
        scaling = _Scaling(editor)
        product = editor.private_producer(scaling.strip(scores), "MatMul")
        if product is None:
            continue
        q, k = map(scaling.strip, product.inputs)
        if any((editor.rank(name) or 0) < 2 for name in (q, k, v)):
            continue
        attributes = {"scale": scaling.scale, "zero_masked_rows": int(guarded is not None)}
        inputs = [q, k, v, mask, *scaling.factors]
        fused = Node("Attention", inputs, node.outputs, attributes, FUSED_DOMAIN, 1, node.name)
        return [*scaling.views, fused] if editor.has_shader(fused) else None
    return None


def _without_nan_guard(editor: Editor, name: str) -> str | None:
    """The p for which the value is `Where(IsNaN(p), 0, p)`."""
    guard = editor.private_producer(name, "Where")
    if guard is None:
        return None
    condition, fill, value = guard.inputs
    test = editor.private_producer(condition, "IsNaN")
    return value if test and test.inputs[0] == value and editor.scalar(fill, 2) == 0 else None
