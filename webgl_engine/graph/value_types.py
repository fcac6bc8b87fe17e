"""The types of values, to and from ONNX's TypeProto."""

from typing import NamedTuple

import onnx

from webgl_engine.errors import InvalidArgumentError, ModelError
from webgl_engine.graph.ir import Dims, Graph
from webgl_engine.tensors.dtypes import DType, ElementType, element_type


class ValueType(NamedTuple):
    """What is known of a value. The fields are those of `Graph`'s tables."""

    dtype: DType | None = None
    shape: Dims | None = None
    container: bytes | None = None

    @property
    def known(self) -> bool:
        return self.dtype is not None or self.container is not None


def type_of(graph: Graph, name: str) -> ValueType:
    return ValueType(graph.dtypes.get(name), graph.shapes.get(name), graph.containers.get(name))


def record_type(graph: Graph, name: str, value: ValueType) -> None:
    if value.dtype is not None:
        graph.dtypes[name] = value.dtype
    if value.container is not None:
        graph.containers[name] = value.container
    if value.shape is not None:
        graph.shapes[name] = tuple(dim if isinstance(dim, int) else None for dim in value.shape)


def merge_dims(first: Dims | None, second: Dims | None) -> Dims | None:
    """Two descriptions of one shape, as one. Numbers win over symbols, and else the first wins."""
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(
        b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a
        for a, b in zip(first, second, strict=True)
    )


def from_proto(proto: onnx.TypeProto) -> ValueType:
    """Named axes become `str` symbols. A container's elements lose their shape."""
    kind = proto.WhichOneof("value")
    if kind is None:
        return ValueType()
    tensor = _innermost(proto).tensor_type
    dtype = _element(tensor.elem_type).dtype if tensor.elem_type else None
    if kind == "tensor_type":
        return ValueType(dtype, declared_shape(proto))
    bare = onnx.TypeProto()
    bare.CopyFrom(proto)
    if tensor.HasField("shape"):
        _innermost(bare).tensor_type.ClearField("shape")
    return ValueType(dtype, None, bare.SerializeToString())


def to_proto(value: ValueType) -> onnx.TypeProto:
    if value.container is not None:
        proto: onnx.TypeProto = onnx.TypeProto.FromString(value.container)
        return proto
    if value.dtype is None:
        return onnx.TypeProto()
    dims = [dim if isinstance(dim, int | str) else None for dim in value.shape or ()]
    shape = None if value.shape is None else dims
    return onnx.helper.make_tensor_type_proto(element_type(value.dtype).number, shape)


def declared_shape(proto: onnx.TypeProto) -> tuple[int | str | None, ...] | None:
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )


def spell(proto: onnx.TypeProto) -> str:
    """The type as onnxruntime writes it, such as "seq(tensor(float))"."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element(proto.tensor_type.elem_type).onnx_name})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_element(proto.sparse_tensor_type.elem_type).onnx_name})"
        case "sequence_type":
            return f"seq({spell(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({spell(proto.optional_type.elem_type)})"
        case "map_type":
            key = _element(proto.map_type.key_type).onnx_name
            return f"map({key},{spell(proto.map_type.value_type)})"
    return "undefined"


def _innermost(proto: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    return proto


def _element(number: int) -> ElementType:
    try:
        return element_type(number)
    except InvalidArgumentError:
        raise ModelError(f"the model uses the unknown element type {number}") from None
