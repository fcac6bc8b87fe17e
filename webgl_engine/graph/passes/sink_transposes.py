"""Moving a Transpose past the elementwise node after it, which can then be a kernel's epilogue."""

from dataclasses import replace

import numpy as np

from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor

# How far back the kernel may lie, in elementwise nodes.
_MAX_DISTANCE = 8


class SinkTransposes:
    """A rule for one sweep. The node's other operands are transposed the opposite way, as views."""

    def __init__(self) -> None:
        self._sunk: set[str] = set()

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        graph, result = editor.graph, node.outputs[0]
        if not _is_elementwise(editor, node) or result in self._sunk or result not in graph.dtypes:
            return None
        operands = list(filter(None, node.inputs))
        if not all(name in graph.shapes for name in (*operands, result)):
            return None
        if any(self._ends_kernel(editor, name) for name in operands):
            return None
        shape = graph.shapes[result]
        for name in operands:
            view = editor.private_producer(name, "Transpose")
            if not (view and self._ends_kernel(editor, view.inputs[0])):
                continue
            order = view.attributes.get("perm", ())
            if graph.shapes[name] != shape or sorted(order) != list(range(len(shape))):
                continue
            back, nodes = tuple(np.argsort(order).tolist()), list[Node]()
            inputs = [
                view.inputs[0] if other == name else _transposed(editor, other, back, nodes)
                for other in node.inputs
            ]
            early = editor.new_value(result, graph.dtypes[result], tuple(shape[a] for a in back))
            self._sunk.add(early)
            nodes.append(replace(node, inputs=inputs, outputs=[early]))
            nodes.append(replace(view, inputs=[early], outputs=[result]))
            return nodes if all(map(editor.has_shader, nodes)) else None
        return None

    def _ends_kernel(self, editor: Editor, name: str, distance: int = _MAX_DISTANCE) -> bool:
        """Whether only one node reads the value, and a kernel's epilogue could compute it."""
        node = editor.private_producer(name)
        if node is None or not distance:
            return False
        if name in self._sunk or editor.support.takes_epilogue(node, editor.graph):
            return True
        earlier = node.inputs if _is_elementwise(editor, node) else []
        return any(self._ends_kernel(editor, source, distance - 1) for source in earlier)


def _is_elementwise(editor: Editor, node: Node) -> bool:
    is_plain = len(node.outputs) == 1 and editor.matches(node, node.op_type)
    return is_plain and editor.support.is_elementwise(node, editor.graph)


def _transposed(editor: Editor, name: str, order: tuple[int, ...], nodes: list[Node]) -> str:
    """An operand of any rank as it broadcasts to the transposed result. It adds to the `nodes`."""
    if not name or editor.scalar(name, len(order)) is not None:
        return name
    dtype, shape = editor.graph.dtypes[name], editor.graph.shapes[name]
    if missing := len(order) - len(shape):
        axes = editor.new_integers(f"{name}/axes", range(missing))
        shape = (*[1] * missing, *shape)
        full = editor.new_value(name, dtype, shape)
        nodes.append(Node("Unsqueeze", [name, axes], [full], opset=editor.OPSET))
        name = full
    moved = editor.new_value(name, dtype, tuple(shape[axis] for axis in order))
    nodes.append(Node("Transpose", [name], [moved], {"perm": order}, opset=editor.OPSET))
    return moved
