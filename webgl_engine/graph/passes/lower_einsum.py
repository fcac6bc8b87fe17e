"""An Einsum that is one matrix product becomes a MatMul, which the other passes know."""

from collections.abc import Sequence

from webgl_engine.errors import EngineError
from webgl_engine.graph.equations import Label, parse_equation
from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.graph.passes.symbolic_shapes import SymbolicShapes


def lower_einsum(editor: Editor, node: Node, shapes: SymbolicShapes) -> list[Node] | None:
    if not editor.matches(node, "Einsum") or len(node.inputs) != 2:
        return None
    graph, result = editor.graph, node.outputs[0]
    first, second = map(shapes.dims, node.inputs)
    if result not in graph.dtypes or first is None or second is None:
        return None
    try:
        (a, b), labels = parse_equation(node.attributes["equation"], [len(first), len(second)])
    except EngineError:
        # Running the node reports the fault.
        return None
    batch = [x for x in labels if x in a and x in b]
    rows, columns = [x for x in labels if x not in b], [x for x in labels if x not in a]
    summed = [x for x in a if x in b and x not in labels]
    if {len(rows), len(columns), len(summed)} != {1} or {len(a), len(b)} != {len(batch) + 2}:
        return None
    # Einsum would broadcast a summed axis of 1.
    if first[a.index(summed[0])] != second[b.index(summed[0])]:
        return None
    left, right, product = (editor.new_value(result, graph.dtypes[result], None) for _ in range(3))
    nodes = [
        _transpose(node, node.inputs[0], left, a, batch + rows + summed),
        _transpose(node, node.inputs[1], right, b, batch + summed + columns),
        Node("MatMul", [left, right], [product], opset=node.opset, name=node.name),
        _transpose(node, product, result, batch + rows + columns, labels),
    ]
    return nodes if all(map(editor.has_shader, nodes)) else None


def _transpose(
    einsum: Node, source: str, result: str, before: Sequence[Label], after: Sequence[Label]
) -> Node:
    order = tuple(map(before.index, after))
    return Node("Transpose", [source], [result], {"perm": order}, opset=einsum.opset)
