"""A job's results as a file of JSON lines, from which an interrupted job can go on."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from webgl_engine.cli import common, files
from webgl_engine.errors import InvalidArgumentError

VERSION = 1


def line_of(record: dict[str, Any]) -> str:
    return common.to_json(record | {"version": VERSION}) + "\n"


@contextlib.contextmanager
def writing(path: Path, resume: bool) -> Iterator[tuple[TextIO, set[str]]]:
    """The file to add lines to, and the absolute paths of the inputs that it has done.

    The lines get their final name when the job ends. Until then they outlast any interruption.
    """
    partial = path.with_name(f"{path.name}.partial")
    earlier = partial if partial.exists() else path
    done: set[str] = set()
    with files.replacing(partial) as fresh, fresh.open("wb") as kept:
        if resume and earlier.exists():
            done = _done(earlier, is_whole=earlier == path)
            kept.writelines(line for line, name, _ in _records(earlier) if name in done)
    with partial.open("a", buffering=1, encoding="ascii") as file:
        yield file, done
    partial.replace(path)


def _done(path: Path, is_whole: bool) -> set[str]:
    named, failed, unfinished = set(), set(), None
    for _, name, record in _records(path):
        named.add(name)
        if "error" in record:
            failed.add(name)
        # Only the line of another file shows that a video has had its last frame.
        unfinished = name if "frame" in record and not is_whole else None
    return named - failed - {unfinished}


def _records(path: Path) -> Iterator[tuple[bytes, str, dict[str, Any]]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if path.suffix == ".partial" and not line.endswith(b"\n"):
                return  # The job was killed in the middle of it.
            try:
                record = json.loads(line)
                name, version = os.path.abspath(record["file"]), record["version"]
            except (ValueError, KeyError, TypeError):
                version = None
            if version != VERSION:
                raise InvalidArgumentError(
                    f"cannot go on from {str(path)!r}: line {number} is no result of "
                    f"version {VERSION}"
                )
            yield line.rstrip() + b"\n", name, record
