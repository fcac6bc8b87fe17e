"""Run a model on files, print a summary of the outputs and save them.

examples:
  webgl-engine run classifier.onnx cat.jpg --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
  webgl-engine run upscaler.onnx small.png -o large.png
  webgl-engine run bert.onnx input_ids=ids.npy attention_mask=mask.npy -o outputs.npz"""

import argparse
import io
import json
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from webgl_engine.cli import common, images, inputs
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import STRING, Array, element_type, kind_of

_SHOWN_VALUES = 8
_SHOWN_LARGEST = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="save the outputs as .npz, or the first of them as .npy or an image",
    )
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="keep just this output; may be repeated"
    )


def main(args: argparse.Namespace) -> int:
    with common.open_device(args) as device:
        session = common.open_session(args.model, device, args)
        gathered = inputs.Feeds(session, args)
        if args.output:
            _check_suffix(args.output)
            common.check_destination(args.output, [args.model, *gathered.files])
        names = args.only or [info.name for info in session.get_outputs()]
        feeds, start = gathered.given(), time.perf_counter()
        results = session.run(names, feeds)
        seconds = time.perf_counter() - start
    outputs = dict(pair for item in zip(names, results, strict=True) for pair in _flatten(*item))
    if args.output:
        # Encoded first, so that a failure leaves an older file as it was.
        if args.output.suffix.lower() == ".npz":
            encoded = _encode_all(outputs)
        else:
            encoded = _encode_first(names, results, args)
        args.output.write_bytes(encoded)
    data = {
        "renderer": device.renderer,
        "seconds": seconds,
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "outputs": [_summarise(name, array) for name, array in outputs.items()],
        "saved": args.output and str(args.output),
    }
    common.report(args, data, _lines(data))
    return common.Exit.SUCCESS


def _check_suffix(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".npy") and not images.is_image_suffix(suffix):
        raise InvalidArgumentError(f"{str(path)!r} must end in .npz, .npy or an image's suffix")


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Arrays that numpy can load without pickle or ml_dtypes. A map becomes JSON text."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}.{index}", item)
    elif isinstance(value, dict):
        plain = {str(key): np.asarray(item).tolist() for key, item in value.items()}
        yield name, np.array(json.dumps(plain))
    elif value is not None:
        if value.dtype == STRING:
            value = value.astype(str)
        elif value.dtype.isbuiltin == 2:
            value = value.astype(np.float32 if kind_of(value.dtype) == "float" else np.int8)
        yield name, value


def _encode_all(outputs: dict[str, Array]) -> bytes:
    file = io.BytesIO()
    # np.savez would take an output called "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return file.getvalue()


def _encode_first(names: list[str], results: list[Any], args: argparse.Namespace) -> bytes:
    file, suffix = io.BytesIO(), args.output.suffix.lower()
    first = next((array for _, array in _flatten("", results[:1])), None)
    if first is None:
        raise InvalidArgumentError(
            f"the first of the outputs {names} holds no array: pick one with --only, or save .npz"
        )
    if suffix == ".npy":
        np.save(file, first)
        return file.getvalue()
    if first.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"{first.dtype} values are no image: save them as .npz")
    return images.encode_image(first, suffix, args)


def _summarise(name: str, array: Array) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "name": name,
        "dtype": element_type(array.dtype).name,
        "shape": list(array.shape),
    }
    if array.size <= _SHOWN_VALUES and array.dtype.kind != "c":
        summary["values"] = array.ravel().tolist()
    elif array.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            mean = float(array.mean(dtype=np.float64))
        summary |= {"min": array.min().item(), "max": array.max().item(), "mean": mean}
        if array.dtype.kind == "f" and array.size == array.shape[-1]:
            # A single row is likely to be a classifier's scores.
            order = np.argsort(-array.ravel(), kind="stable")
            summary["largest_at"] = order[:_SHOWN_LARGEST].tolist()
    return summary


def _lines(data: dict[str, Any]) -> Iterator[str]:
    def spell(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(spell, value))}]"
        return f"{value:.6g}" if isinstance(value, float) else repr(value)

    def details(summary: dict[str, Any]) -> str:
        keys = [key for key in summary if key not in ("name", "dtype", "shape")]
        return ", ".join(f"{key.replace('_', ' ')} {spell(summary[key])}" for key in keys)

    yield "Inputs:"
    yield from common.table(data["inputs"].items())
    yield "Outputs:"
    yield from common.table(
        (s["name"], s["dtype"], s["shape"], details(s)) for s in data["outputs"]
    )
    yield f"{data['seconds'] * 1000:.1f} ms on {data['renderer']}, compiling included"
    if data["saved"]:
        yield f"Saved {data['saved']}"
