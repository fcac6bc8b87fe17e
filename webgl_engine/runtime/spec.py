"""All that a session is made from, so that it can be opened again, here or elsewhere."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.load.snapshot import PortableModel, Snapshot
from webgl_engine.graph.load.source import GivenWeights, ModelSource, Source
from webgl_engine.runtime.placement import Fallback

Precision = Literal["float32", "float16"]


@dataclass
class SessionSpec:
    """`device_settings` are arguments of `Device`. Pickles of format 1 hold bytes or a path."""

    source: ModelSource | Snapshot | PortableModel
    fallback: Fallback
    precision: Precision
    fuse: bool
    device_settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.fallback not in ("cpu", "error"):
            raise InvalidArgumentError(f"fallback must be 'cpu' or 'error', not {self.fallback!r}")
        if self.precision not in ("float32", "float16"):
            raise InvalidArgumentError(
                f"precision must be 'float32' or 'float16', not {self.precision!r}"
            )

    def snapshot(self, given: GivenWeights | None = None) -> Snapshot:
        """The session's own copy of the model. The first call takes it, and forgets the source."""
        source = self.source
        if isinstance(source, PortableModel):
            source = source.restore()
        elif not isinstance(source, Snapshot):
            source = Snapshot.of(Source(source, given))
        self.source = source
        return source

    def portable(self) -> "SessionSpec":
        """What a pickle holds."""
        if isinstance(self.source, PortableModel):
            return dataclasses.replace(self)
        return dataclasses.replace(self, source=self.snapshot().portable())
