"""Putting a check before a function body, unless its operands are known to fit at load."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.contracts import CONTRACTS, contract_of
from webgl_engine.graph.ir import FUSED_DOMAIN, Graph, Node
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.graph.passes.symbolic_shapes import SymbolicShapes
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.tensors.dtypes import DType


@dataclass(frozen=True)
class _Unknown:
    """A size that equals itself. Arithmetic on it, or ordering it, is a TypeError."""

    symbol: Hashable

    def __bool__(self) -> bool:
        raise TypeError


class _Operand(NamedTuple):
    shape: tuple[int | _Unknown, ...]
    dtype: DType


def with_check(editor: Editor, node: Node, shapes: SymbolicShapes) -> list[Node]:
    """The node, after the check that it needs, if any. Its inputs' types must be known."""
    if contract_of(node) is None:
        return [node]
    attributes = {k: v for k, v in node.attributes.items() if not isinstance(v, Graph)}
    if _is_sure_to_fit(editor, node, attributes, shapes):
        return [node]
    inputs = list(node.inputs)
    place = next((i for i, name in enumerate(inputs) if name and name not in editor.constants), 0)
    passed = inputs[place]
    inputs[place] = editor.new_value(
        passed, editor.graph.dtypes[passed], editor.graph.shapes.get(passed)
    )
    check = Node(
        "CheckOperands",
        [passed, *node.inputs],
        [inputs[place]],
        {"op_type": node.op_type, "attributes": tuple(attributes.items())},
        FUSED_DOMAIN,
        name=node.label,
    )
    return [check, replace(node, inputs=inputs)]


def _is_sure_to_fit(
    editor: Editor, node: Node, attributes: dict[str, Any], shapes: SymbolicShapes
) -> bool:
    """A misfit is no fault yet: the node may be in a branch that is never taken."""
    operands = {}
    for name in filter(None, node.inputs):
        if (dims := shapes.dims(name)) is None:
            return False
        sizes = tuple(dim if isinstance(dim, int) else _Unknown(dim) for dim in dims)
        operands[name] = _Operand(sizes, editor.graph.dtypes[name])
    try:
        bounds = CONTRACTS[node.op_type](*map(operands.get, node.inputs), **attributes)
        for number, (low, high) in bounds.items():
            if node.inputs[number] not in editor.constants:
                return False
            values = editor.constants[node.inputs[number]].load()
            lows, highs = (x if isinstance(x, tuple) else (x,) for x in (low, high))
            RangeCheck(node.label, "value", "", lows, highs).test(values)
    except (InvalidArgumentError, TypeError, ArithmeticError):
        return False
    return True
