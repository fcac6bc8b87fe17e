"""Taking apart what attention's Softmax reads: a product that is scaled, and then masked."""

import functools
from dataclasses import dataclass, field, replace

from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor, either_order
from webgl_engine.graph.passes.symbolic_shapes import broadcast_dims
from webgl_engine.graph.value_types import ValueType, record_type

# Constants are multiplied together only while the product stays an ordinary float32.
_MAX_SCALE = 1e12
_MAX_MASKS = 4


@dataclass
class Scores:
    """MatMul(q, k) * scale * factors... + masks..., where each factor has one element."""

    editor: Editor
    q: str = ""
    k: str = ""
    scale: float = 1.0
    factors: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)
    # The Reshape before those masks, if there is one, and the masks that come before it.
    split: Node | None = None
    biases: list[str] = field(default_factory=list)
    # New nodes that compute the values above.
    nodes: list[Node] = field(default_factory=list)

    def total(self, terms: list[str]) -> str:
        """Their sum, or "" for none."""
        return functools.reduce(functools.partial(self.combine, "Add"), terms or [""])

    def combine(self, op_type: str, a: str, b: str) -> str:
        editor, graph = self.editor, self.editor.graph
        result = editor.new_value(a, graph.dtypes[a], None)
        if a in graph.shapes and b in graph.shapes:
            shape = broadcast_dims([graph.shapes[a], graph.shapes[b]])
            record_type(graph, result, ValueType(shape=shape))
        self.nodes.append(Node(op_type, [a, b], [result], opset=editor.OPSET))
        return result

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
        self.nodes.append(replace(view, inputs=[source, *view.inputs[1:]], outputs=[unscaled]))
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


def find_scores(editor: Editor, name: str, *, split: bool, masks: int = 0) -> Scores | None:
    """With `split`, one Reshape must lie among the masks. So many `masks` follow the value."""
    if name not in editor.graph.dtypes:
        return None
    if masks < _MAX_MASKS and (masking := editor.private_producer(name, "Add")):
        for inner, mask in either_order(masking):
            scores = find_scores(editor, inner, split=split, masks=masks + 1)
            if scores and mask in editor.graph.dtypes:
                scores.masks.append(mask)
                return scores
        return None
    if not split:
        return _scaled_product(editor, name)
    view = editor.private_producer(name, "Reshape")
    scores = find_scores(editor, view.inputs[0], split=False, masks=masks) if view else None
    return replace(scores, split=view, biases=scores.masks, masks=[]) if scores else None


def _scaled_product(editor: Editor, name: str) -> Scores | None:
    scores = Scores(editor)
    name = scores.strip(name)
    scaling = editor.private_producer(name, "Mul")
    for value, by_row in either_order(scaling) if scaling else [(name, "")]:
        product = editor.private_producer(value, "MatMul")
        # A factor for each head, or each query, can scale the queries instead.
        if product is None or (by_row and editor.graph.shapes.get(by_row, ())[-1:] != (1,)):
            continue
        scores.q, scores.k = operands = [scores.strip(x) for x in product.inputs]
        if any((editor.rank(x) or 0) < 2 or x not in editor.graph.dtypes for x in operands):
            return None
        if by_row:
            scores.q = scores.combine("Mul", scores.q, by_row)
        return scores
    return None
