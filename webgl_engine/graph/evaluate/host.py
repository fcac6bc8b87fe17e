"""Evaluating cheap, deterministic nodes on the host, for shape arithmetic and constant folding."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Protocol, TypeAlias

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.evaluate.operators import (
    OPERATORS,
    TooLargeError,
    allow,
    allow_broadcast,
    refuse_zero_divisor,
)
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import FUSED_DOMAIN, Chain, Link, Node
from webgl_engine.graph.schemas import find_signature, newest_opset
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.tensors.dtypes import ELEMENT_TYPES, Array

# Before this opset, broadcasting followed other rules.
FIRST_OPSET = 7

_Inputs: TypeAlias = Sequence[Any]
_Evaluate: TypeAlias = Callable[[int, _Inputs], list[Array]]

_NUMPY_NUMBERS = {e.number for e in ELEMENT_TYPES if e.dtype.isbuiltin == 1 and e.kind != "string"}

# The operators that the reference evaluator serves, by what bounds the size of their results.
_BROADCASTING = {
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseNot",
    "BitwiseOr", "BitwiseXor", "Clip", "Cos", "Cosh", "Erf", "Exp", "IsInf", "IsNaN", "Log", "Mod",
    "Pow", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sum", "Tan", "Tanh", "Xor",
}  # fmt: skip
_CONVERTING = {"Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"}
_LIKE_FIRST_INPUT = {
    "ArgMax", "ArgMin", "CumSum", "EyeLike", "Flatten", "ReduceL1", "ReduceL2", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "ScatterElements",
    "ScatterND", "Split", "Trilu",
}  # fmt: skip


class HostFunction(Protocol):
    """From a node's inputs to its outputs, or to None if one would exceed `max_elements`."""

    def __call__(
        self, *inputs: Array | None, max_elements: int = MAX_ELEMENTS
    ) -> list[Array] | None: ...


def host_function(node: Node) -> HostFunction | None:
    """How the host evaluates the node, or None if that is not the host's work."""
    evaluate = _evaluator(node)
    if evaluate is None:
        return None
    label = node.label

    def run(*inputs: Array | None, max_elements: int = MAX_ELEMENTS) -> list[Array] | None:
        try:
            with np.errstate(all="ignore"):
                return evaluate(max_elements, inputs)
        except TooLargeError:
            return None
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            if isinstance(error, InvalidArgumentError) and str(error).startswith(label):
                raise
            raise InvalidArgumentError(f"{label} failed: {error}") from error

    return run


def may_refuse_valid_inputs(node: Node) -> bool:
    """The reference evaluator takes fewer forms of these operators' axes than the shaders do."""
    return node.op_type in _LIKE_FIRST_INPUT


def link_node(link: Link) -> Node:
    """The link as a node, of the newest opset that has all its attributes."""
    attributes = dict(link.attributes)
    opset = newest_opset("") or FIRST_OPSET
    while (signature := find_signature(link.op_type, "", opset)) and not (
        attributes.keys() <= signature.attribute_types.keys()
    ):
        opset -= 1
    inputs = ["" if operand is None else f"value{operand}" for operand in link.operands]
    return Node(link.op_type, inputs, ["result"], attributes, opset=opset)


def _evaluator(node: Node) -> _Evaluate | None:
    if node.domain == FUSED_DOMAIN and node.op_type == "Elementwise":
        return _chain(node.attributes["chain"])
    if node.domain or node.opset < FIRST_OPSET or node.epilogue is not None:
        return None
    operator, attributes = OPERATORS.get(node.op_type), node.attributes
    if operator is None or (node.op_type == "Cast" and attributes["to"] not in _NUMPY_NUMBERS):
        return _through_reference(node)

    def direct(limit: int, inputs: _Inputs) -> list[Array]:
        return [np.asarray(operator(limit, *inputs, **attributes))]

    if node.op_type != "Cast":
        return direct
    # Parsing text follows rules of ONNX's own.
    parse = reference_function(node)
    return lambda limit, inputs: (
        parse(*inputs) if inputs[0].dtype == object else direct(limit, inputs)
    )


def _through_reference(node: Node) -> _Evaluate | None:
    check = _size_check(node)
    if check is None:
        return None
    function = reference_function(node)

    def evaluate(limit: int, inputs: _Inputs) -> list[Array]:
        check(inputs, limit)
        if node.op_type == "Mod":
            refuse_zero_divisor(*inputs)
        return function(*inputs)

    return evaluate


def _size_check(node: Node) -> Callable[[_Inputs, int], None] | None:
    if node.op_type in _BROADCASTING:
        return allow_broadcast
    if node.op_type in _CONVERTING or node.op_type in _LIKE_FIRST_INPUT:
        return lambda inputs, limit: allow(_filled_size(inputs[0]), limit)
    if node.op_type == "GatherElements":
        return lambda inputs, limit: allow(inputs[1].size, limit)
    if node.op_type == "Tile":
        return lambda inputs, limit: allow(inputs[0].size * prod(inputs[1].tolist()), limit)
    return None


def _filled_size(array: Array) -> int:
    """Reducing the empty axis of an empty array gives elements."""
    return array.size or prod(dim or 1 for dim in array.shape)


def _chain(chain: Chain) -> _Evaluate | None:
    steps = []
    for link in chain.links:
        step = _evaluator(link_node(link))
        if step is None:
            return None
        steps.append((step, link.operands))

    def evaluate(limit: int, inputs: _Inputs) -> list[Array]:
        values = list(inputs)
        for step, operands in steps:
            values += step(limit, [None if index is None else values[index] for index in operands])
        return values[-1:]

    return evaluate
