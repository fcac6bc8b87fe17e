"""Opening a model."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from webgl_engine.errors import InvalidArgumentError, ModelError
from webgl_engine.graph.contrib.lowering import lower_and_infer
from webgl_engine.graph.ir import Graph
from webgl_engine.graph.load.importing import Importer, literals_of
from webgl_engine.graph.load.snapshot import Snapshot
from webgl_engine.graph.load.source import ModelSource, Source
from webgl_engine.graph.names import Names
from webgl_engine.graph.pruning import remove_identities
from webgl_engine.graph.value_types import declared_shape, from_proto, spell, to_proto, type_of
from webgl_engine.tensors.dtypes import DType

# Before this IR version every initializer had to be listed as an input.
_FIRST_IR_WITH_OVERRIDES = 4


@dataclass(frozen=True)
class ValueInfo:
    """An input or output, as onnxruntime describes it. A container has its elements' dtype."""

    name: str
    type: str
    dtype: DType | None
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    # Initializers that a feed may replace.
    overridable: list[ValueInfo]
    metadata: ModelMetadata


def load_model(
    source: Snapshot | ModelSource,
    overridden: frozenset[str] = frozenset(),
    edit: Callable[[onnx.GraphProto], None] | None = None,
) -> Model:
    """Read and check a model. The `overridden` initializers become ordinary inputs."""
    snapshot = source if isinstance(source, Snapshot) else Snapshot.of(Source(source))
    proto = snapshot.parse()
    if edit:
        edit(proto.graph)
    stored = {tensor.name for tensor in proto.graph.initializer}
    stored.update(sparse.values.name for sparse in proto.graph.sparse_initializer)
    stored.update(literals_of(proto.graph.node))
    defaults = stored if proto.ir_version >= _FIRST_IR_WITH_OVERRIDES else set()
    scalars = {v.name for v in proto.graph.input if declared_shape(v.type) == ()}
    if unknown := overridden - scalars - {v.name for v in proto.graph.input if v.name in defaults}:
        raise InvalidArgumentError(f"{sorted(unknown)} are not overridable initializers")

    importer = Importer(Names(), proto.functions, snapshot.constant)
    graph = importer.main_graph(proto, frozenset(overridden))
    for part in graph.walk():
        remove_identities(part)
    for name in graph.inputs:
        if not type_of(graph, name).known:
            raise ModelError(f"the input {name!r} has no type")
    lower_and_infer(graph)

    fed = set(graph.inputs)
    return Model(
        graph,
        inputs=[_describe(v.name, v.type) for v in proto.graph.input if v.name in fed],
        outputs=[_describe_output(value, graph) for value in proto.graph.output],
        overridable=[
            _describe(v.name, v.type)
            for v in proto.graph.input
            if v.name in defaults and v.name not in fed
        ],
        metadata=ModelMetadata(
            producer_name=proto.producer_name,
            graph_name=proto.graph.name,
            domain=proto.domain,
            description=proto.doc_string,
            graph_description=proto.graph.doc_string,
            version=proto.model_version,
            custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
        ),
    )


def _describe(name: str, proto: onnx.TypeProto) -> ValueInfo:
    shape = declared_shape(
        proto.optional_type.elem_type if proto.HasField("optional_type") else proto
    )
    dims = None if shape is None else list(shape)
    return ValueInfo(name, spell(proto), from_proto(proto).dtype, dims)


def _describe_output(value: onnx.ValueInfoProto, graph: Graph) -> ValueInfo:
    """What was inferred, with the declaration filling the gaps."""
    inferred, declared = type_of(graph, value.name), from_proto(value.type)
    if (
        inferred.dtype is not None
        and declared.dtype is not None
        and inferred.dtype != declared.dtype
    ):
        raise ModelError(
            f"the output {value.name!r} is declared as {declared.dtype}, but is {inferred.dtype}"
        )
    if declared.container is not None or not inferred.known:
        return _describe(value.name, value.type if declared.known else onnx.TypeProto())
    shape = inferred.shape
    if shape is None:
        shape = declared.shape
    elif declared.shape is not None and len(declared.shape) == len(shape):
        shape = tuple(b if a is None else a for a, b in zip(shape, declared.shape, strict=True))
    return _describe(value.name, to_proto(inferred._replace(shape=shape)))
