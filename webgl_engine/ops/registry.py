"""The table of operators, and the decorator that adds to it."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from webgl_engine.graph.ir import Graph, Node
from webgl_engine.tensors.dtypes import FLOAT64, TEXTURE_TYPES, DType
from webgl_engine.textures.tensor import View

# A tensor, a sequence, or an optional that holds nothing.
Value: TypeAlias = "View | list[Value] | None"
Function = TypeVar("Function", bound=Callable[..., Any])

# Keyword arguments that the runtime supplies to an operator that declares them.
SUPPLIED = frozenset({"node", "opset", "output_count", "epilogue"})


class Body(Protocol):
    """A graph attribute, ready to be called with its inputs."""

    @property
    def graph(self) -> Graph: ...

    def __call__(self, *inputs: Value) -> list[Value]: ...


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    types: frozenset[DType] | None
    typed: int
    any_type: bool
    host_inputs: frozenset[int]
    takes_symbols: bool
    attributes: frozenset[str]
    supplied: frozenset[str]
    max_inputs: int | None
    supports: Callable[[Node, Graph], bool] | None
    needs_doubles: Callable[..., bool] | None

    def takes(self, inputs: list[DType | None], others: list[DType | None], doubles: bool) -> bool:
        """Whether its shaders handle these types, of which None is one not known."""
        if self.any_type:
            return True
        known = {dtype for dtype in (*inputs, *others) if dtype is not None}
        if self.types is None:
            return known <= TEXTURE_TYPES
        if not doubles and self.needs_doubles and self.needs_doubles(*inputs):
            return False
        main = inputs[self.typed] if self.typed < len(inputs) else None
        computable = (doubles or FLOAT64 not in known) and (main is None or main in self.types)
        return computable and known <= TEXTURE_TYPES

    def runs(self, node: Node, graph: Graph, doubles: bool) -> bool:
        """An attribute or input that the function lacks is never ignored: it rules the node out."""
        inputs, outputs = (list(map(graph.dtypes.get, x)) for x in (node.inputs, node.outputs))
        return (
            node.attributes.keys() <= self.attributes
            and not any(node.inputs[self.max_inputs :] if self.max_inputs is not None else ())
            and self.takes(inputs, outputs, doubles)
            and (self.supports is None or self.supports(node, graph))
        )


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def operator(
    *op_types: str,
    domain: str = "",
    since: int = 1,
    types: frozenset[DType] | None = None,
    typed: int = 0,
    any_type: bool = False,
    host: Collection[str] = (),
    takes_symbols: bool = False,
    attributes: Collection[str] = (),
    supports: Callable[[Node, Graph], bool] | None = None,
    needs_doubles: Callable[..., bool] | None = None,
) -> Callable[[Function], Function]:
    """Register `function(ctx, *inputs, **attributes)`, which returns an output or a tuple of them.

    An omitted input is None. Give attributes the specification's defaults; one that later opsets
    turned into an input is a single parameter. The function may also declare the keywords `node`,
    `opset`, `output_count`, and `epilogue` (to have elementwise operators fused into it).

    since: the first opset that it serves, until another registration takes over.
    types: those in which it computes, for input number `typed`. By default it only moves values,
        of any type that a texture holds. With `any_type` it never touches the values.
    host: the inputs that steer it, which arrive as numpy arrays.
    takes_symbols: whether those of integers may hold symbolic sizes, as objects. If not, they
        are pinned.
    attributes: those that it takes through `**keywords`.
    supports: a further test of a node, at load.
    needs_doubles: whether it computes in float64 for inputs of these other types.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        named = {*positional, *(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)}
        variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        entry = Operator(
            function,
            since,
            types,
            typed,
            any_type,
            frozenset(map(positional.index, host)),
            takes_symbols,
            frozenset(named - SUPPLIED).union(attributes),
            SUPPLIED & named,
            None if variadic else len(positional),
            supports,
            needs_doubles,
        )
        for op_type in op_types:
            versions = OPERATORS.setdefault((domain, op_type), [])
            versions.append(entry)
            versions.sort(key=lambda version: -version.since)
        return function

    return register


def find_operator(node: Node) -> Operator | None:
    versions = OPERATORS.get((node.domain, node.op_type), ())
    return next((version for version in versions if version.since <= node.opset), None)
