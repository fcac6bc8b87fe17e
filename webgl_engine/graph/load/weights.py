"""The tensors stored in a model, which can be dropped from RAM and read again."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from math import prod

import numpy as np
import onnx

from webgl_engine.errors import ModelError
from webgl_engine.graph.constants import SMALL_ELEMENTS, held
from webgl_engine.graph.ir import Constant
from webgl_engine.graph.load.source import Source
from webgl_engine.tensors.dtypes import STRING, Array, element_type


class Weights:
    """Knows each large tensor by its place in the source and by a checksum of its values."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._arrays: dict[int, Array] = {}
        self._fingerprints: dict[int, tuple[object, ...]] = {}

    def constants(self, tensors: Iterable[onnx.TensorProto]) -> Iterator[Constant]:
        """A constant for each of `stored_tensors(model)`."""
        for place, tensor in enumerate(tensors):
            array = decode(tensor, self._source)
            if array.size <= SMALL_ELEMENTS or array.dtype == STRING:
                yield held(array)
            else:
                self._arrays[place] = array
                self._fingerprints[place] = _fingerprint(array)
                yield Constant(array.dtype, array.shape, partial(self._load, place))

    def release(self) -> None:
        with self._lock:
            self._arrays = {}

    def _load(self, place: int) -> Array:
        with self._lock:
            if not self._arrays:
                self._arrays = self._read_again()
            return self._arrays[place]

    def _read_again(self) -> dict[int, Array]:
        changed = f"{self._source.label} has changed since it was loaded"
        try:
            arrays = {
                place: decode(tensor, self._source)
                for place, tensor in enumerate(stored_tensors(self._source.parse()))
                if place in self._fingerprints
            }
        except ModelError as error:
            raise ModelError(f"{changed}: {error}") from None
        if {place: _fingerprint(array) for place, array in arrays.items()} != self._fingerprints:
            raise ModelError(f"{changed}: its weights differ")
        return arrays


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The initializers and the values of Constant nodes, nested ones too, in a fixed order."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        body = pending.pop()
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            for sparse in body.sparse_initializer:
                yield from (sparse.values, sparse.indices)
        for node in body.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    pending.append(attribute.g)
                elif attribute.HasField("t"):
                    yield attribute.t


def decode(tensor: onnx.TensorProto, source: Source | None = None) -> Array:
    """The tensor's values, read-only, in memory that does not keep the message alive."""
    shape = tuple(tensor.dims)
    try:
        element = element_type(tensor.data_type)
        if min(shape, default=0) < 0:
            raise ValueError("an axis is negative")
        if source is not None and tensor.data_location == onnx.TensorProto.EXTERNAL:
            size = element.byte_count(prod(shape))
            entries = {entry.key: entry.value for entry in tensor.external_data}
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
            data = source.read_external(entries.get("location", ""), offset, length)
            if len(data) != size:
                raise ValueError(f"its external data has {len(data)} bytes, not {size}")
            tensor = onnx.TensorProto(
                name=tensor.name, dims=shape, data_type=tensor.data_type, raw_data=data
            )
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(
            f"the data of weight {tensor.name!r} does not fit its type and shape {list(shape)}: "
            f"{error}"
        ) from None
    array.flags.writeable = False
    return array


def _fingerprint(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, zlib.crc32(array.reshape(-1).view(np.uint8).data)
