"""Computing once what the model computes several times."""

from collections.abc import Hashable

from webgl_engine.graph.attributes import array_key, operator_key
from webgl_engine.graph.ir import FUSED_DOMAIN, RANDOM_OPERATORS, Node
from webgl_engine.graph.passes.editor import Editor, forward


class MergeDuplicates:
    """A rule for one sweep. Small constants count as the same if their values are."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Node] = {}

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        may_differ = node.op_type in RANDOM_OPERATORS or node.subgraphs()
        if may_differ or not (editor.matches(node, node.op_type) or node.domain == FUSED_DOMAIN):
            return None
        operands = [
            name if (array := editor.small_array(name)) is None else array_key(array)
            for name in node.inputs
        ]
        first = self._first.setdefault((operator_key(node), *operands), node)
        return None if first is node else forward(node, *first.outputs)
