"""The tensors stored in a model: where they are, and what their bytes mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np
import onnx

from webgl_engine.errors import ModelError
from webgl_engine.tensors.dtypes import Array, ElementType, Shape, element_type


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The initializers and the tensors in attributes, nested ones too."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        body = pending.pop()
        attributes = [attribute for node in body.node for attribute in node.attribute]
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            for sparse in body.sparse_initializer:
                yield from (sparse.values, sparse.indices)
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            if attribute.HasField("g"):
                pending.append(attribute.g)
            elif attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def decode(tensor: onnx.TensorProto) -> Array:
    """The values inside a message, read-only, in memory that does not keep it alive."""
    with describing(tensor):
        # Older versions of onnx make up what is missing of values smaller than a byte.
        is_packed = 0 < element_type(tensor.data_type).bits < 8
        if is_packed and len(tensor.raw_data or tensor.int32_data) < raw_size(tensor):
            raise ValueError("there are too few bytes")
        array = onnx.numpy_helper.to_array(tensor)
    array.flags.writeable = False
    return array


def decode_raw(data: bytes | memoryview, element: ElementType, shape: Shape) -> Array:
    """Values that are laid out as ONNX's raw data. Only those smaller than a byte are copied."""
    if element.bits >= 8:
        return np.frombuffer(data, element.dtype).reshape(shape)
    return decode(onnx.TensorProto(dims=shape, data_type=element.number, raw_data=bytes(data)))


def raw_size(tensor: onnx.TensorProto) -> int:
    """The bytes that the tensor's type and shape take as raw data."""
    with describing(tensor):
        return element_type(tensor.data_type).byte_count(prod(tensor.dims))


@contextmanager
def describing(tensor: onnx.TensorProto) -> Iterator[None]:
    """Whatever goes wrong inside is a fault in the tensor's data."""
    try:
        element_type(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError("an axis is negative")
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(
            f"the data of weight {tensor.name!r} does not fit its type and shape "
            f"{list(tensor.dims)}: {error}"
        ) from None
