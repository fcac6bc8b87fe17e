"""What the commands share: options, exit codes and printing."""

import argparse
import enum
import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from webgl_engine import errors
from webgl_engine.api.device import Device
from webgl_engine.api.session import InferenceSession
from webgl_engine.gl.platform.selection import DEVICE_VARIABLE, STAGE_VARIABLE
from webgl_engine.graph.load.source import ModelSource


class Exit(enum.IntEnum):
    SUCCESS = 0
    RESULTS_DIFFER = 1
    BAD_INPUT = 2
    BAD_MODEL = 3
    UNSUPPORTED = 4
    NO_DEVICE = 5
    INTERRUPTED = 130


# What is reported in one line. Anything else is a fault of the program.
FAILURES = (errors.EngineError, OSError, MemoryError)
_EXIT_CODES = {
    errors.ModelError: Exit.BAD_MODEL,
    errors.UnsupportedError: Exit.UNSUPPORTED,
    errors.LimitError: Exit.UNSUPPORTED,
    MemoryError: Exit.UNSUPPORTED,
    errors.DeviceError: Exit.NO_DEVICE,
}


def exit_code(error: Exception) -> Exit:
    codes = (code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))
    return next(codes, Exit.BAD_INPUT)


def is_fatal(error: Exception) -> bool:
    """Whether the next file would fare no better."""
    is_lost = isinstance(error, errors.DeviceError | BrokenPipeError)
    return is_lost and not isinstance(error, errors.OutOfMemoryError)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("device")
    group.add_argument(
        "--device",
        type=int,
        metavar="N",
        help=f"a number that `info` lists (default: ${DEVICE_VARIABLE}, or the best GPU)",
    )
    group.add_argument(
        "--stage",
        choices=["compute", "fragment"],
        help=f"the kind of shader (default: ${STAGE_VARIABLE}, or the best that works)",
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def add_model_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    parser.add_argument(
        "--precision",
        choices=["float32", "float16"],
        default="float32",
        help="how weights and activations are stored (default: %(default)s)",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """For a command that opens a session."""
    add_model_file_arguments(parser)
    parser.add_argument(
        "--fallback",
        choices=["cpu", "error"],
        default="cpu",
        help="what becomes of a node that no shader runs (default: %(default)s)",
    )
    add_json_argument(parser)
    add_device_arguments(parser)


def open_device(args: argparse.Namespace) -> Device:
    return Device(args.device, stage=args.stage)


def open_session(model: ModelSource, device: Device, args: argparse.Namespace) -> InferenceSession:
    return InferenceSession(model, device=device, fallback=args.fallback, precision=args.precision)


def say(message: str) -> None:
    """One line on standard error, above any progress bar."""
    tqdm.write(f"webgl-engine: {printable(' '.join(message.split()))}", sys.stderr)


def progress(unit: str, total: int | None) -> Any:
    """A bar on standard error, if that is a terminal and there is more than one thing to count."""
    return tqdm(unit=unit, total=total, leave=False, disable=total == 1 or None)


def to_json(data: Any, indent: int | None = None) -> str:
    return json.dumps(_without_infinities(data), indent=indent)


def report(args: argparse.Namespace, data: dict[str, Any], lines: Iterable[str]) -> None:
    """Print the data as JSON, or else the lines."""
    if args.json:
        print(to_json(data, indent=2))
    else:
        print("\n".join(map(printable, lines)))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Indented lines with aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells]


def spell_shape(shape: Iterable[int | str | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def printable(text: str) -> str:
    """A model's names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _without_infinities(data: Any) -> Any:
    """JSON has neither NaN nor infinity, so they become null."""
    if isinstance(data, dict):
        return {key: _without_infinities(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_without_infinities, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data
