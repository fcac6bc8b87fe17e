"""Bytes of an open file, which are read only when they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from webgl_engine.errors import ModelError

# Fresh pages cost more than the copy that fills them. A chunk's are used again, and stay cached.
_CHUNK_BYTES = 1 << 20


@dataclass(slots=True)
class Excerpt:
    """`label` is how messages name the file."""

    file: IO[bytes]
    label: str
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __bytes__(self) -> bytes:
        return self.read(0, self.length)

    def read(self, start: int, most: int) -> bytes:
        count = min(most, self.length - start)
        try:
            self.file.seek(self.offset + start)
            data = self.file.read(count)
        except OSError as error:
            raise unreadable(self.label, error) from None
        if len(data) != count:
            raise ModelError(f"{self.label} was cut short while it was being read")
        return data

    def chunks(self) -> Iterator[bytes]:
        return (self.read(start, _CHUNK_BYTES) for start in range(0, self.length, _CHUNK_BYTES))

    def part(self, start: int, stop: int) -> "Excerpt":
        return Excerpt(self.file, self.label, self.offset + start, stop - start)


def unreadable(label: str, error: Exception) -> ModelError:
    return ModelError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}")
