"""The graph as the passes rewrite it and the runtime walks it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from webgl_engine.tensors.dtypes import Array, DType, Shape

# An int is a size and None is unknown. Anything else is a symbol: equal symbols are equal sizes.
Dims: TypeAlias = tuple[Hashable, ...]

# The domain of the nodes that only the passes create.
FUSED_DOMAIN = "webgl_engine"
# These may give other results for the same inputs.
RANDOM_OPERATORS = {
    "Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike",
}  # fmt: skip

# These only pick and arrange the values that they are given.
MOVING_OPERATORS = {
    "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "Identity", "Pad", "Reshape", "ReverseSequence", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that the model fixes. `load` computes it on demand, so no copy need stay in RAM."""

    dtype: DType
    shape: Shape
    load: Callable[[], Array]


class Link(NamedTuple):
    """One elementwise operator of a chain. `None` is an omitted optional operand."""

    op_type: str
    operands: tuple[int | None, ...]
    attributes: tuple[tuple[str, Any], ...] = ()


class Chain(NamedTuple):
    """Elementwise operators that run as one expression.

    Values are numbered: first the `arity` inputs, then each link's result. The last is the output.
    """

    arity: int
    links: tuple[Link, ...]


@dataclass(eq=False)
class Node:
    """An operator call. "" names an omitted input or output, and the default domain.

    Attributes are plain values: numbers, `str`, arrays, `Graph`s and tuples of those.
    `opset` is the version of the node's domain that its attributes follow.
    """

    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    opset: int = 1
    name: str = ""
    # Applied to the first output, which is the chain's input 0; `epilogue_inputs` are the rest.
    epilogue: Chain | None = None
    epilogue_inputs: list[str] = field(default_factory=list)
    # Whether float32 results may be stored in half floats, and so saturate.
    half_results: bool = False
    # Whether the result is a cache, which the caller may feed back as the first input.
    extends_cache: bool = False

    @property
    def label(self) -> str:
        """How messages name the node."""
        return f"{self.op_type} {self.name or next(filter(None, self.outputs), '')!r}"

    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def reads(self) -> list[str]:
        """Every value that the node needs, its subgraphs' captures included."""
        captured = [name for graph in self.subgraphs() for name in graph.captures()]
        return [name for name in (*self.inputs, *self.epilogue_inputs, *captured) if name]


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Constant] = field(default_factory=dict)
    # What inference could tell. A sequence or an optional has the dtype of its elements.
    # Names are unique in a model, so a graph shares these three tables with its subgraphs.
    dtypes: dict[str, DType] = field(default_factory=dict)
    shapes: dict[str, tuple[int | None, ...]] = field(default_factory=dict)
    # The serialised `onnx.TypeProto` of each value that is not a tensor.
    containers: dict[str, bytes] = field(default_factory=dict)
    # The shapes that the inputs and outputs claim, in order. Nothing holds a subgraph to them.
    claimed_inputs: list[Dims | None] = field(default_factory=list)
    claimed_outputs: list[Dims | None] = field(default_factory=list)

    def captures(self) -> list[str]:
        """The values read from enclosing graphs."""
        defined = {*self.inputs, *self.constants}
        defined.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.reads()]
        return [name for name in dict.fromkeys([*read, *self.outputs]) if name not in defined]

    def uses(self) -> Counter[str]:
        """How often each value is read, by nodes and as an output."""
        return Counter([*self.outputs, *(name for node in self.nodes for name in node.reads())])

    def walk(self) -> Iterator["Graph"]:
        """This graph, then every graph nested in it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs():
                yield from subgraph.walk()
