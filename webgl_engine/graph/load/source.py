"""Where a model comes from: a file, bytes or a ModelProto, and the data files beside it."""

import os
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from webgl_engine.errors import InvalidArgumentError, LimitError, ModelError
from webgl_engine.limits import MAX_GRAPH_DEPTH

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

# A model may have a file per weight, and a process only so many descriptors.
_MAX_OPEN_FILES = 16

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


class Source:
    """Reads a model as often as asked. Files stay open, so deleting them does no harm."""

    def __init__(self, source: ModelSource) -> None:
        self._files: dict[Path, BinaryIO] = {}
        self._closer = ExitStack()
        weakref.finalize(self, self._closer.close)
        self._content: Path | bytes | onnx.ModelProto
        self._data_paths: dict[str, Path] = {}
        self.label = "the model"
        if isinstance(source, str | os.PathLike):
            self._content = Path(source).absolute()
            self.label = repr(os.fspath(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif isinstance(source, onnx.ModelProto):
            self._content = source
        else:
            raise InvalidArgumentError(
                f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
            )

    def parse(self) -> onnx.ModelProto:
        """The model, which may be the caller's own object and must not be changed."""
        content = self._content
        if isinstance(content, onnx.ModelProto):
            if not content.HasField("graph"):
                raise ModelError("the model has no graph")
            return content
        data = self._read(content, 0, -1) if isinstance(content, Path) else content
        if not data:
            raise ModelError(f"{self.label} is empty")
        try:
            model = onnx.load_model_from_string(data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise LimitError(
                    f"{self.label} nests graphs too deeply; the limit is {MAX_GRAPH_DEPTH}"
                ) from None
            raise self._not_a_model(data) from None
        if not model.HasField("graph"):
            raise self._not_a_model(data)
        return model

    def read_external(self, location: str, offset: int, length: int) -> bytes:
        """Bytes of a data file that the model names."""
        if location not in self._data_paths:
            self._data_paths[location] = self._locate(location)
        return self._read(self._data_paths[location], offset, length)

    def _locate(self, location: str) -> Path:
        if not isinstance(self._content, Path):
            raise ModelError(
                f"the model keeps weights in the external data file {location!r}; "
                "give the model's path so that it can be found"
            )
        folder = self._content.parent
        path = Path(os.path.realpath(folder / location))
        # Download caches link both the model and its data into one folder of blobs.
        homes = (folder.resolve(), self._content.resolve().parent)
        if not any(path.is_relative_to(home) for home in homes):
            raise ModelError(f"the external data path {location!r} leaves the model's folder")
        if not os.path.isfile(path):
            raise ModelError(f"the external data file {location!r} is missing from {str(folder)!r}")
        return path

    def _read(self, path: Path, offset: int, length: int) -> bytes:
        try:
            with ExitStack() as transient:
                file = self._files.get(path)
                if file is None:
                    file = transient.enter_context(path.open("rb"))
                    if len(self._files) < _MAX_OPEN_FILES:
                        self._files[path] = file
                        self._closer.push(transient.pop_all())
                # Seeking to the end also drops whatever an earlier read left buffered.
                available = max(file.seek(0, os.SEEK_END) - offset, 0)
                file.seek(offset)
                return file.read(available if length < 0 else min(length, available))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ModelError(f"cannot read {str(path)!r}: {reason}") from None

    def _not_a_model(self, data: bytes) -> ModelError:
        for offset, signature, looks in _SIGNATURES:
            if data.startswith(signature, offset):
                return ModelError(f"{self.label} is not ONNX: it looks like {looks}")
        return ModelError(f"{self.label} is truncated, damaged or not an ONNX model")
