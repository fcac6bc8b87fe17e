"""Bytes that nothing else can change, kept out of RAM in a temporary file that has no name."""

import logging
import mmap
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO, TypeAlias

from webgl_engine.graph.load.excerpt import Excerpt

logger = logging.getLogger(__name__)

Reader: TypeAlias = Callable[[], bytes | memoryview]

# A model this small needs no file.
_MAX_BYTES_IN_RAM = 1 << 20
# A mapping takes a file descriptor for as long as it is used, so less than this is copied out.
_MIN_MAPPED_BYTES = 1 << 20
_ALIGNMENT = 64


class PrivateFile:
    """The file goes with the last of its readers, and at the latest with the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._room_in_ram: float = _MAX_BYTES_IN_RAM

    def keep(self, data: bytes | Excerpt) -> Reader:
        """Returns a function that any thread may call for the bytes."""
        if len(data) > self._room_in_ram:
            try:
                return partial(self._read, self._append(data), len(data))
            except OSError as error:
                logger.warning("the weights stay in RAM, for want of a temporary file: %s", error)
                self._room_in_ram = float("inf")
        self._room_in_ram -= len(data)
        kept = bytes(data)
        return lambda: kept

    def _append(self, data: bytes | Excerpt) -> int:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        end = self._file.tell()
        offset = self._file.seek(end + -end % _ALIGNMENT)
        for chunk in data.chunks() if isinstance(data, Excerpt) else [data]:
            rest = memoryview(chunk)
            while rest:
                rest = rest[self._file.write(rest) :]
        return offset

    def _read(self, offset: int, length: int) -> bytes | memoryview:
        assert self._file is not None
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            self._file.fileno(), skipped + length, access=mmap.ACCESS_READ, offset=offset - skipped
        )
        return pages[skipped:] if length < _MIN_MAPPED_BYTES else memoryview(pages)[skipped:]
