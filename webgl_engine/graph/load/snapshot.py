"""A session's own copy of its model, which no later change to the source can reach."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from math import prod

import onnx

from webgl_engine.errors import InvalidArgumentError, ModelError
from webgl_engine.graph.constants import SMALL_ELEMENTS, held
from webgl_engine.graph.ir import Constant
from webgl_engine.graph.load.excerpt import Excerpt
from webgl_engine.graph.load.private_file import PrivateFile, Reader
from webgl_engine.graph.load.source import FilePart, GivenWeights, Initializer, Source, parse_model
from webgl_engine.graph.load.weights import (
    decode,
    decode_raw,
    describing,
    raw_size,
    stored_tensors,
)
from webgl_engine.tensors.dtypes import element_type

_EXTERNAL, _STRING = onnx.TensorProto.EXTERNAL, onnx.TensorProto.STRING


@dataclass(frozen=True)
class Snapshot:
    """The `outline` is the model without its large weights, whose raw data is in `weights`.

    It has those as external data, with their number for a location. `origins` holds the place in
    a data file of each that came from one.
    """

    outline: Reader
    weights: list[Reader]
    origins: list[FilePart | None]

    @classmethod
    def of(cls, source: Source) -> "Snapshot":
        file, weights, origins = PrivateFile(), list[Reader](), []

        def outlined(tensor: onnx.TensorProto, raw: Excerpt | None = None) -> onnx.TensorProto:
            is_small = tensor.data_type == _STRING or prod(tensor.dims) <= SMALL_ELEMENTS
            if is_small and tensor.data_location != _EXTERNAL:
                if raw is not None:
                    tensor.raw_data = bytes(raw)
                return tensor
            data, origin = _raw_data(tensor, raw, source)
            bare = _without_data(tensor)
            if is_small:
                bare.raw_data = bytes(data)
            else:
                bare.data_location = _EXTERNAL
                bare.external_data.add(key="location", value=str(len(weights)))
                weights.append(file.keep(data))
                origins.append(origin)
            return bare

        with source.parsed() as (model, initializers):
            for tensor in stored_tensors(model):
                tensor.CopyFrom(outlined(tensor))
            model.graph.initializer.extend(starmap(outlined, _replaced(initializers, source.given)))
        return cls(file.keep(model.SerializeToString()), weights, origins)

    def parse(self) -> onnx.ModelProto:
        return parse_model(bytes(self.outline()), "the model")

    def constant(self, tensor: onnx.TensorProto) -> Constant:
        """For a tensor of the outline. A large one is read whenever it is loaded."""
        if tensor.data_location != _EXTERNAL:
            return held(decode(tensor))
        read = self.weights[int(tensor.external_data[0].value)]
        element, shape = element_type(tensor.data_type), tuple(tensor.dims)
        return Constant(element.dtype, shape, lambda: decode_raw(read(), element, shape))

    def portable(self) -> "PortableModel":
        parts = zip(self.weights, self._references, strict=True)
        return PortableModel(bytes(self.outline()), [part or bytes(read()) for read, part in parts])

    @cached_property
    def _references(self) -> list["_Reference | None"]:
        """Digests take time, so they wait for the first pickle."""
        parts = zip(self.weights, self.origins, strict=True)
        return [origin and (*origin, _digest(read())) for read, origin in parts]


# The fields of a FilePart, and the SHA-256 digest of its bytes.
_Reference = tuple[str, int, int, str]


@dataclass(frozen=True)
class PortableModel:
    """A snapshot as a pickle holds it: a weight from a data file is named, and the rest carried."""

    outline: bytes
    weights: list[bytes | _Reference]

    def restore(self) -> Snapshot:
        file = PrivateFile()
        weights = [file.keep(x if isinstance(x, bytes) else _fetch(x)) for x in self.weights]
        origins = [None if isinstance(x, bytes) else FilePart(*x[:3]) for x in self.weights]
        return Snapshot(file.keep(self.outline), weights, origins)


def _fetch(reference: _Reference) -> bytes:
    part, problem = FilePart(*reference[:3]), "the pickled session cannot get its weights"
    try:
        data = part.read()
    except ModelError as error:
        raise ModelError(f"{problem}: {error}") from None
    if _digest(data) != reference[3]:
        raise ModelError(f"{problem}: {part.path!r} has changed since it was loaded")
    return data


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _without_data(tensor: onnx.TensorProto) -> onnx.TensorProto:
    if isinstance(tensor.name, str):
        return onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    # A name that is no UTF-8 cannot be set, only copied along with everything else.
    bare = copy.copy(tensor)
    for field in set(tensor.DESCRIPTOR.fields_by_name) - {"name", "dims", "data_type"}:
        bare.ClearField(field)
    return bare


def _raw_data(
    tensor: onnx.TensorProto, raw: Excerpt | None, source: Source
) -> tuple[bytes | Excerpt, FilePart | None]:
    data: bytes | Excerpt
    size, origin = raw_size(tensor), None
    with describing(tensor):
        if tensor.data_location == _EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
            if min(offset, length) < 0:
                raise ValueError("its external data has a negative offset or length")
            data, origin = source.read_external(entries.get("location", ""), offset, length)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data if raw is None else raw
        else:
            data = onnx.numpy_helper.from_array(decode(tensor)).raw_data
        if len(data) != size:
            raise ValueError(f"it has {len(data)} bytes, not {size}")
    return data, origin


def _replaced(stored: list[Initializer], given: GivenWeights) -> Iterator[Initializer]:
    if unknown := sorted(given.external_initializers.keys() - {x.tensor.name for x in stored}):
        raise InvalidArgumentError(f"the model has no initializers {unknown} to replace")
    arrays = {**given.external_initializers, **given.initializers}
    for tensor, raw in stored:
        if (array := arrays.get(tensor.name)) is None:
            yield Initializer(tensor, raw)
            continue
        with describing(tensor):
            dtype, shape = element_type(tensor.data_type).dtype, tuple(tensor.dims)
        if (array.dtype, array.shape) != (dtype, shape):
            raise InvalidArgumentError(
                f"the initializer {tensor.name!r} is {dtype}{list(shape)}, "
                f"but the options give {array.dtype}{list(array.shape)}"
            )
        yield Initializer(onnx.numpy_helper.from_array(array, tensor.name))
