"""Where a model comes from: a file, bytes or a ModelProto, and the data files beside it."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from webgl_engine.errors import InvalidArgumentError, LimitError, ModelError
from webgl_engine.graph.load.excerpt import Excerpt, unreadable
from webgl_engine.graph.load.wire_format import split_off_weights
from webgl_engine.limits import MAX_GRAPH_DEPTH
from webgl_engine.tensors.dtypes import Array

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

# The offset and bytes by which files that get mistaken for models are known.
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export the model to ONNX"),
    (0, b"\x80\x02", "a pickled PyTorch checkpoint; export the model to ONNX"),
    (0, b"\x80\x04", "a pickled PyTorch checkpoint; export the model to ONNX"),
    (4, b"TFL3", "a TFLite model; convert it to ONNX"),
    (4, b"ORTM", "a model in ONNX Runtime's own format; use the .onnx file it was made from"),
    (6, b"\0\0{", "a safetensors file, which holds weights and no graph; export the model to ONNX"),
    (0, b"GGUF", "a GGUF model; convert it to ONNX"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; convert it to ONNX"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it"),
    (0, b"<", "a web page; download the raw file"),
)


@dataclass(frozen=True, eq=False)
class GivenWeights:
    """What the caller supplies beside a model. `folder` serves a model that has no path."""

    folder: Path | None = None
    # The bytes of data files, by the names that the model has for them.
    files: Mapping[str, Array] = field(default_factory=dict)
    # Values in place of the model's own. An external one must name an initializer that exists.
    initializers: Mapping[str, Array] = field(default_factory=dict)
    external_initializers: Mapping[str, Array] = field(default_factory=dict)


class FilePart(NamedTuple):
    path: str
    offset: int
    length: int

    def read(self) -> bytes:
        """As much of it as the file holds."""
        try:
            with open(self.path, "rb") as file:
                available = max(file.seek(0, os.SEEK_END) - self.offset, 0)
                file.seek(self.offset)
                return file.read(min(self.length, available))
        except (OSError, ValueError) as error:
            raise unreadable(repr(self.path), error) from None


class Initializer(NamedTuple):
    """With `raw_data`, the message's own is left empty."""

    tensor: onnx.TensorProto
    raw_data: Excerpt | None = None


class Source:
    def __init__(self, source: ModelSource, given: GivenWeights | None = None) -> None:
        self.given = given or GivenWeights()
        self._content: Path | bytes | onnx.ModelProto
        self._data_paths: dict[str, Path] = {}
        if isinstance(source, str | os.PathLike):
            self._content = Path(source).absolute()
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif isinstance(source, onnx.ModelProto):
            self._content = source
        else:
            raise InvalidArgumentError(
                f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
            )

    @contextlib.contextmanager
    def parsed(self) -> Iterator[tuple[onnx.ModelProto, list[Initializer]]]:
        """The model, which the caller may change, and apart from it its main initializers.

        Those may be the user's own messages, which would take long to copy.
        """
        content = self._content
        if isinstance(content, onnx.ModelProto):
            if not content.HasField("graph"):
                raise ModelError("the model has no graph")
            model = onnx.ModelProto()
            _copy_fields(content, model, but="graph")
            _copy_fields(content.graph, model.graph, but="initializer")
            yield model, [Initializer(tensor) for tensor in content.graph.initializer]
            return
        label = repr(str(content)) if isinstance(content, Path) else "the model"
        with contextlib.ExitStack() as stack:
            try:
                file = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
                whole = Excerpt(file, label, 0, stack.enter_context(file).seek(0, os.SEEK_END))
            except (OSError, ValueError) as error:
                raise unreadable(label, error) from None
            yield _parse_around_weights(whole)

    def read_external(
        self, location: str, offset: int, length: int
    ) -> tuple[bytes, FilePart | None]:
        """Bytes of a data file that the model names, and where they lie if that is on disk."""
        for name, contents in self.given.files.items():
            if os.path.normpath(name) == os.path.normpath(location):
                return contents[offset : offset + length].tobytes(), None
        if location not in self._data_paths:
            self._data_paths[location] = self._locate(location)
        part = FilePart(str(self._data_paths[location]), offset, length)
        return part.read(), part

    def _locate(self, location: str) -> Path:
        if isinstance(self._content, Path):
            # Download caches link both the model and its data into one folder of blobs.
            folder = self._content.parent
            homes = [folder.resolve(), self._content.resolve().parent]
        elif self.given.folder is not None:
            folder = self.given.folder
            homes = [folder.resolve()]
        else:
            raise ModelError(
                f"the model keeps weights in the external data file {location!r}; "
                "give the model's path so that it can be found"
            )
        target = Path(os.path.realpath(folder / location))
        if not any(target.is_relative_to(home) for home in homes):
            raise ModelError(f"the external data path {location!r} leaves the model's folder")
        if not os.path.isfile(target):
            raise ModelError(f"the external data file {location!r} is missing from {str(folder)!r}")
        return folder / location


def parse_model(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{label} is empty")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise LimitError(
                f"{label} nests graphs too deeply; the limit is {MAX_GRAPH_DEPTH}"
            ) from None
        raise _not_a_model(data, label) from None
    if not model.HasField("graph"):
        raise _not_a_model(data, label)
    return model


def _parse_around_weights(whole: Excerpt) -> tuple[onnx.ModelProto, list[Initializer]]:
    rest, weights = split_off_weights(whole)
    model = parse_model(rest, whole.label)
    tensors = enumerate(model.graph.initializer)
    initializers = [Initializer(tensor, weights.get(place)) for place, tensor in tensors]
    del model.graph.initializer[:]
    return model, initializers


def _copy_fields(source: Any, target: Any, but: str) -> None:
    """For a model or a graph, whose other fields are plain values or lists of messages."""
    target.SetInParent()
    for described, value in source.ListFields():
        if described.message_type is None:
            setattr(target, described.name, value)
        elif described.name != but:
            for item in value:
                getattr(target, described.name).add().CopyFrom(item)


def _not_a_model(data: bytes, label: str) -> ModelError:
    for offset, signature, looks in _SIGNATURES:
        if data.startswith(signature, offset):
            return ModelError(f"{label} is not ONNX: it looks like {looks}")
    return ModelError(f"{label} is truncated, damaged or not an ONNX model")
