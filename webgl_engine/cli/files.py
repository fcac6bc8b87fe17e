"""Finding a job's files, naming its results, and writing without harming anything."""

import contextlib
import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from webgl_engine.cli import images
from webgl_engine.errors import InvalidArgumentError

WRITTEN_VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
_VIDEOS = (
    *WRITTEN_VIDEOS,
    *(".3gp", ".avi", ".flv", ".h264", ".hevc", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".ts", ".vob", ".wmv", ".y4m"),
)


def is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz", ".pb")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS


def is_folder_or_video(path: Path) -> bool:
    return os.path.isdir(path) or is_video(path)


def identity(path: Path) -> tuple[int, int] | None:
    """The same under every link and spelling, and None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def find(sources: Sequence[Path], output: Path | None) -> list[Path]:
    """The files among the sources, and those in the folders. `output` is not looked into."""
    found = []
    for source in sources:
        if not source.is_dir():
            found.append(source)
            continue
        if output and identity(output) == identity(source):
            raise InvalidArgumentError(
                f"{str(source)!r} cannot take its own results, which a later run would take for "
                f"inputs: use a folder such as {str(source / 'results')!r}"
            )
        held = list(_walk(source, {identity(output)} if output else set()))
        taken = [path for path in held if is_video(path) or images.is_image(path)]
        if not (taken := taken or list(filter(is_array, held))):
            raise InvalidArgumentError(f"{str(source)!r} holds no pictures, videos or arrays")
        if others := Counter(path.suffix.lower() or "other" for path in set(held) - set(taken)):
            kinds = ", ".join(f"{count} {suffix}" for suffix, count in sorted(others.items()))
            warnings.warn(f"files in {str(source)!r} that are left out: {kinds}", stacklevel=1)
        found += taken
    return list(dict.fromkeys(found))


def _walk(folder: Path, seen: set[tuple[int, int] | None]) -> Iterator[Path]:
    """In the order of names, without what is hidden. Links may lead in a circle."""
    if identity(folder) not in seen:
        seen = seen | {identity(folder)}
        for path in sorted(folder.iterdir()):
            if not path.name.startswith("."):
                yield from _walk(path, seen) if path.is_dir() else [path]


def name_results(
    paths: Sequence[Path], sources: Sequence[Path], folder: Path, suffix_of: Callable[[Path], str]
) -> dict[Path, Path]:
    """A place in `folder` for each path, in the same subfolders as below the sources."""
    root = os.path.commonpath([os.path.abspath(s if s.is_dir() else s.parent) for s in sources])
    whole = {path: folder / os.path.relpath(path, root) for path in paths}
    short = {path: whole[path].with_suffix(suffix_of(path)) for path in paths}
    # Many disks do not tell capitals from small letters.
    uses = Counter(str(name).lower() for name in short.values())
    results = {
        path: name if uses[str(name).lower()] == 1 else Path(f"{whole[path]}{name.suffix}")
        for path, name in short.items()
    }
    makers: dict[Path, Path] = {}
    for path, result in results.items():
        if (other := makers.setdefault(result, path)) != path:
            raise InvalidArgumentError(f"both {other} and {path} would be saved as {result}")
    return results


def check_not_inputs(paths: Iterable[Path], inputs: Iterable[Path]) -> None:
    taken = set(map(identity, inputs)) - {None}
    for path in paths:
        if identity(path) in taken:
            raise InvalidArgumentError(f"{str(path)!r} is an input, and will not be overwritten")


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    if not path.parent.is_dir():
        raise InvalidArgumentError(f"there is no folder {str(path.parent)!r}")
    check_not_inputs([path], inputs)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` once it is whole."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():  # A pipe, for one, must stay a pipe.
        yield path
        return
    # The name is always the same, so a rerun clears away what a killed run has left.
    partial = path.with_name(f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    try:
        yield partial
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
