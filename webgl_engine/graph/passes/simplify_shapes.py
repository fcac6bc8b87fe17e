"""Removing the shape arithmetic and the reshaping that symbolic shapes prove redundant.

Each node that stays costs time whenever the model sees a new input size.
"""

from collections.abc import Hashable
from dataclasses import replace

from webgl_engine.graph.constants import held
from webgl_engine.graph.ir import Dims, Node
from webgl_engine.graph.passes.editor import Editor, either_order, forward
from webgl_engine.graph.passes.symbolic_shapes import SymbolicShapes


class ShapeRules:
    """Rules for one sweep, in which `SymbolicShapes.observe` comes before them."""

    def __init__(self, shapes: SymbolicShapes) -> None:
        self._shapes = shapes
        self._computed: dict[Hashable, str] = {}

    def fold_known_sizes(self, editor: Editor, node: Node) -> list[Node] | None:
        name = node.outputs[0]
        contents = self._shapes.contents(name) if self._shapes.is_tracked(name) else None
        if contents is None or not all(isinstance(item, int) for item in contents.flat):
            return None
        editor.define(name, held(contents.astype(editor.graph.dtypes[name])))
        return []

    def reuse_sizes(self, editor: Editor, node: Node) -> list[Node] | None:
        """Every layer of a network asks for the same batch size and length again."""
        name = node.outputs[0]
        contents = self._shapes.contents(name) if self._shapes.is_tracked(name) else None
        if contents is None or not editor.matches(node, node.op_type):
            return None
        first = self._computed.setdefault((contents.shape, *contents.flat), name)
        return None if first == name else forward(node, first)

    def drop_same_shape(self, editor: Editor, node: Node) -> list[Node] | None:
        if not editor.matches(node, "Reshape", "Expand", "Flatten"):
            return None
        before, after = map(self._shapes.dims, (node.inputs[0], node.outputs[0]))
        if before is None or before != after:
            return None
        if node.op_type == "Expand" and not _fits(self._shapes.vector(node.inputs[1]), before):
            return None
        return forward(node, node.inputs[0])

    def skip_expand(self, editor: Editor, node: Node) -> list[Node] | None:
        """Arithmetic broadcasts an operand to the other's shape without being asked."""
        if not editor.matches(node, "Add", "Sub", "Mul", "Div"):
            return None
        for expanded, other in either_order(node):
            expand, shape = editor.producer(expanded, "Expand"), self._shapes.dims(other)
            if expand is None or shape is None or expanded == other:
                continue
            target = self._shapes.vector(expand.inputs[1])
            if target is not None and len(target) <= len(shape) and _fits(target, shape):
                inputs = [expand.inputs[0] if x == expanded else x for x in node.inputs]
                return [replace(node, inputs=inputs)]
        return None

    def fix_reshape_target(self, editor: Editor, node: Node) -> list[Node] | None:
        """A target that repeats sizes of the input is a constant with zeros in their places."""
        if not editor.matches(node, "Reshape") or node.inputs[1] in editor.constants:
            return None
        source, target = self._shapes.dims(node.inputs[0]), self._shapes.vector(node.inputs[1])
        if source is None or target is None:
            return None
        fixed = []
        for axis, size in enumerate(target):
            if isinstance(size, int) and (size or not node.attributes.get("allowzero")):
                fixed.append(size)
            elif source[axis : axis + 1] == (size,):
                fixed.append(0)
            else:
                return None
        name = editor.new_integers(node.inputs[1], fixed)
        return [replace(node, inputs=[node.inputs[0], name], attributes={})]

    def unwrap_transpose(self, editor: Editor, node: Node) -> list[Node] | None:
        """PyTorch swaps the last two axes by merging the others and parting them again.

        Merging axes of a view needs a copy, which a plain Transpose does not.
        """
        if not editor.matches(node, "Reshape"):
            return None
        swap = editor.producer(node.inputs[0], "Transpose")
        merge = swap and editor.producer(swap.inputs[0], "Reshape")
        if not swap or not merge or swap.attributes.get("perm") != (0, 2, 1):
            return None
        source = self._shapes.dims(merge.inputs[0])
        if source is None or len(source) < 4:
            return None
        *batch, rows, columns = source
        # Reshape reads a size of 0 as "copy the input's", which is harmless only in `rows` and
        # the batch: there the original fails or gives an empty tensor too.
        if not (isinstance(columns, int) and columns) or 0 in batch:
            return None
        merged, parted = self._shapes.vector(merge.inputs[1]), self._shapes.vector(node.inputs[1])
        if merged is None or merged[1:] != (rows, columns) or parted != (*batch, columns, rows):
            return None
        if merged[0] != -1 and not all(isinstance(size, int) and size for size in source):
            return None
        perm = (*range(len(batch)), len(batch) + 1, len(batch))
        return [
            replace(swap, inputs=merge.inputs[:1], outputs=node.outputs, attributes={"perm": perm})
        ]

    def unwrap_softmax(self, editor: Editor, node: Node) -> list[Node] | None:
        """onnx's version converter flattens around a Softmax, even one over the last axis."""
        softmax = editor.matches(node, "Reshape") and editor.producer(node.inputs[0], "Softmax")
        flatten = softmax and editor.producer(softmax.inputs[0], "Flatten")
        if not softmax or not flatten or softmax.attributes.get("axis", -1) not in (1, -1):
            return None
        source = self._shapes.dims(flatten.inputs[0])
        if not source or flatten.attributes.get("axis", 1) not in (len(source) - 1, -1):
            return None
        if self._shapes.vector(node.inputs[1]) != source:
            return None
        return [
            replace(softmax, inputs=flatten.inputs, outputs=node.outputs, attributes={"axis": -1})
        ]


def _fits(target: Dims | None, shape: Dims) -> bool:
    """Whether the target is sure to broadcast to the shape. Inference takes that for granted."""
    return target is not None and all(
        a in (1, b) or (isinstance(a, frozenset) and isinstance(b, frozenset) and a <= b)
        for a, b in zip(reversed(target), reversed(shape), strict=False)
    )
