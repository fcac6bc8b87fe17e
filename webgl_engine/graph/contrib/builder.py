"""Writing standard nodes as formulas: `g.Sigmoid(x * alpha) * x` adds three."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.constants import held
from webgl_engine.graph.ir import FUSED_DOMAIN, Graph, Node
from webgl_engine.graph.names import Names
from webgl_engine.graph.value_types import ValueType, record_type
from webgl_engine.tensors.dtypes import INT64, DType, element_type

# What new nodes follow, unless they name another opset.
OPSET = 21
_END = 2**63 - 1

# A list of integers stands for an int64 constant, and None for an omitted input.
Operand: TypeAlias = "Value | Sequence[int] | None"
Size: TypeAlias = "Value | int"


class UnknownRankError(Exception):
    """A rewrite depends on the rank of an input, which inference could not tell."""

    def __init__(self, name: str, ranks: Sequence[int]) -> None:
        self.name, self.ranks = name, ranks


class Builder:
    """Gathers the nodes that replace `original`. `infer` records the types of each."""

    def __init__(
        self,
        original: Node,
        graph: Graph,
        names: Names,
        infer: Callable[[Node], list[Node]],
        producers: Mapping[str, Node],
    ) -> None:
        self.graph, self.producers, self.nodes = graph, producers, list[Node]()
        self._original, self._names, self._infer = original, names, infer
        self._prefix = original.name or next(filter(None, original.outputs), original.op_type)

    def __getattr__(self, op_type: str) -> Callable[..., "Value"]:
        """Each standard operator is a method that returns its one output."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.call(op_type, 1, *inputs, **attributes)[0]

    def call(
        self, op_type: str, outputs: int, *inputs: Operand, opset: int = OPSET, **attributes: Any
    ) -> list["Value"]:
        """Add a node with so many outputs. An attribute that is None is left out."""
        names = [self._name(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        results = [self.fresh(op_type) for _ in range(outputs)]
        given = {name: value for name, value in attributes.items() if value is not None}
        self.add(Node(op_type, names, results, given, opset=opset, name=results[0]))
        return [Value(self, name) for name in results]

    def own(
        self,
        op_type: str,
        inputs: Sequence["Value | None"],
        types: list[ValueType],
        **attributes: Any,
    ) -> list["Value"]:
        """Add a node of the engine's own, whose types onnx cannot infer."""
        names, outputs = [*map(self._name, inputs)], [self.fresh("output") for _ in types]
        node = Node(op_type, names, outputs, attributes, FUSED_DOMAIN, name=self.fresh(op_type))
        self.nodes.append(node)
        for name, value_type in zip(outputs, types, strict=True):
            record_type(self.graph, name, value_type)
        return [Value(self, name) for name in outputs]

    def add(self, node: Node) -> None:
        self.nodes += self._infer(node)

    def fresh(self, hint: str) -> str:
        return self._names.fresh(f"{self._prefix}/{hint}")

    def constant(self, value: Any, dtype: DType = INT64) -> "Value":
        with np.errstate(over="ignore"):
            constant = held(np.array(value, dtype))
        name = self.fresh("constant")
        self.graph.constants[name] = constant
        record_type(self.graph, name, ValueType(constant.dtype, constant.shape))
        return Value(self, name)

    def sizes(self, *parts: Size) -> "Value":
        """One int64 vector of numbers and shorter vectors."""
        if all(isinstance(part, int) for part in parts):
            return self.constant(parts)
        return self.Concat(*([p] if isinstance(p, int) else p for p in parts), axis=0)

    def count(self, size: "Value") -> "Value":
        """0, 1, ... up to a size."""
        return self.Range(self.constant(0), self.Squeeze(size, [0]), self.constant(1))

    def wants(self, output: int) -> bool:
        return any(self._original.outputs[output : output + 1])

    def _name(self, operand: Operand) -> str:
        if operand is None:
            return ""
        return (operand if isinstance(operand, Value) else self.constant(operand)).name


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. In arithmetic a number takes its type."""

    g: Builder
    name: str

    @property
    def dtype(self) -> DType:
        if self.name not in self.g.graph.dtypes:
            raise UnsupportedError(f"the type of {self.name!r} is not known at load")
        return self.g.graph.dtypes[self.name]

    def rank(self, *allowed: int) -> int:
        """The rank of one of the node's inputs, which must be one of these."""
        shape = self.g.graph.shapes.get(self.name)
        if shape is None and len(allowed) > 1:
            raise UnknownRankError(self.name, allowed)
        if shape is not None and len(shape) not in allowed:
            wanted = " or ".join(map(str, allowed))
            raise UnsupportedError(f"{self.name!r} has {len(shape)} axes, not {wanted}")
        return allowed[0] if shape is None else len(shape)

    def size(self, axis: int) -> "Value":
        """The size of an axis, as a vector of one element."""
        return self.g.Shape(self, start=axis, end=axis + 1 or None)

    def like(self, number: Any) -> "Value":
        return number if isinstance(number, Value) else self.g.constant(number, self.dtype)

    def cast(self, dtype: DType) -> "Value":
        return self if dtype == self.dtype else self.g.Cast(self, to=element_type(dtype).number)

    def reshape(self, *sizes: Size) -> "Value":
        return self.g.Reshape(self, self.g.sizes(*sizes))

    def transpose(self, *perm: int) -> "Value":
        return self.g.Transpose(self, perm=perm)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.g.Unsqueeze(self, axes)

    def slice(self, axis: int, start: Size = 0, end: Size = _END) -> "Value":
        return self.g.Slice(self, self.g.sizes(start), self.g.sizes(end), [axis])

    def at(self, axis: int, index: int) -> "Value":
        """One position of an axis, without that axis."""
        return self.g.Squeeze(self.slice(axis, index, index + 1 or _END), [axis])

    def __add__(self, other: "Value | float") -> "Value":
        return self.g.Add(self, self.like(other))

    def __sub__(self, other: "Value | float") -> "Value":
        return self.g.Sub(self, self.like(other))

    def __mul__(self, other: "Value | float") -> "Value":
        return self if other == 1 else self.g.Mul(self, self.like(other))

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.g.Div(self, self.like(other))

    def __neg__(self) -> "Value":
        return self.g.Neg(self)


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def refuse(**options: object) -> None:
    """Name those of these inputs, outputs and attributes that are in use."""
    if used := [name for name, value in options.items() if value]:
        raise UnsupportedError(f"the engine does not take {' or '.join(used)}")


def require(**inputs: Value | None) -> list[Value]:
    """Inputs that the node's other settings make necessary."""
    if missing := [name for name, value in inputs.items() if value is None]:
        raise ModelError(f"it needs {' and '.join(missing)}")
    return [value for value in inputs.values() if value is not None]


def one_of(name: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        raise UnsupportedError(f"{name} is {value!r}, not {' or '.join(map(repr, allowed))}")
