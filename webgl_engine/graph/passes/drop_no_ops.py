"""Removing nodes that give back their input."""

from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor, either_order, forward
from webgl_engine.tensors.dtypes import BOOL, FLOAT32, FLOAT64, INTEGERS

_OPEN_END = 2**31 - 1
# Casting to a narrow float saturates infinities, even from the same type.
_PLAIN_TYPES = INTEGERS | {BOOL, FLOAT32, FLOAT64}


def drop_no_op(editor: Editor, node: Node) -> list[Node] | None:
    source = _unchanged_input(editor, node)
    return forward(node, source) if source and editor.matches(node, node.op_type) else None


def _unchanged_input(editor: Editor, node: Node) -> str | None:
    if node.domain or not node.inputs:
        return None
    source, dtypes = node.inputs[0], editor.graph.dtypes
    match node.op_type:
        case "Cast" | "CastLike":
            dtype = dtypes.get(source)
            same = dtype in _PLAIN_TYPES and dtype == dtypes.get(node.outputs[0])
        case "Concat":
            same = len(node.inputs) == 1
        case "Transpose":
            rank = editor.rank(source)
            same = rank is not None and node.attributes.get("perm") == tuple(range(rank))
        case "Dropout":
            modes = [editor.scalar(name, 1) for name in node.inputs[2:] if name]
            same = all(mode == 0 for mode in modes) and not any(
                map(editor.is_used, node.outputs[1:])
            )
        case "Slice":
            same = _takes_everything(editor, node)
        case "Mul" if len(node.inputs) == 2:
            pairs = either_order(node)
            return next(
                (x for x, one in pairs if editor.scalar(one, editor.rank(x) or 0) == 1), None
            )
        case _:
            same = False
    return source if same else None


def _takes_everything(editor: Editor, node: Node) -> bool:
    names = [*node.inputs[1:], "", "", "", ""]
    starts, ends, axes, steps = map(editor.small_array, names[:4])
    if starts is None or ends is None or (names[3] and (steps is None or (steps != 1).any())):
        return False
    # Inference gives no rank to a node whose constant operands do not fit together.
    if (names[2] and axes is None) or editor.rank(node.outputs[0]) is None:
        return False
    return not starts.any() and bool((ends >= _OPEN_END).all())
