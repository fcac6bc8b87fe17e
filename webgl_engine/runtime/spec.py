"""All that a session is made from, so that it can be opened again, here or elsewhere."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import onnx

from webgl_engine.errors import InvalidArgumentError, ModelError
from webgl_engine.graph.load.source import ModelSource, Source
from webgl_engine.graph.load.weights import stored_tensors
from webgl_engine.runtime.placement import Fallback

Precision = Literal["float32", "float16"]


@dataclass
class SessionSpec:
    """`device_settings` are arguments of `Device`. `stamp` tells whether a file has changed."""

    source: ModelSource
    fallback: Fallback
    precision: Precision
    fuse: bool
    device_settings: Mapping[str, Any]
    stamp: tuple[int, int] | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        if self.fallback not in ("cpu", "error"):
            raise InvalidArgumentError(f"fallback must be 'cpu' or 'error', not {self.fallback!r}")
        if self.precision not in ("float32", "float16"):
            raise InvalidArgumentError(
                f"precision must be 'float32' or 'float16', not {self.precision!r}"
            )
        if isinstance(self.source, str | os.PathLike):
            self.source = Path(self.source).absolute()
        self.stamp = _stamp(self.source)

    def source_again(self) -> ModelSource:
        if self.stamp not in (None, _stamp(self.source)):
            raise ModelError(f"{str(self.source)!r} has changed since it was loaded")
        return self.source

    def portable(self) -> "SessionSpec":
        """The model itself in place of its path, unless it has data files beside it."""
        model = Source(self.source_again()).parse()
        if any(map(onnx.external_data_helper.uses_external_data, stored_tensors(model))):
            # Another machine's copy of the files has other times.
            portable = copy.copy(self)
            portable.stamp = None
            return portable
        return dataclasses.replace(self, source=model.SerializeToString())


def _stamp(source: ModelSource) -> tuple[int, int] | None:
    if not isinstance(source, Path) or not os.path.isfile(source):
        return None
    status = source.stat()
    return status.st_size, status.st_mtime_ns
