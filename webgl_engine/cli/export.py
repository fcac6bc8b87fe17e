"""Write a folder with which a web page runs the model on WebGL 2. It needs no GPU.

examples:
  webgl-engine export resnet18.onnx --shape x=1,3,224,224 -o web/
  webgl-engine export detector.onnx --axis batch=1 --only boxes --only scores -o web/"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webgl_engine.cli import common, inputs
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.export import folder, planning
from webgl_engine.export.manifest import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_file_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FOLDER", help="where the files go"
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="NAME",
        help="end the model at this output, or at this value inside it; may be repeated",
    )
    inputs.add_size_arguments(parser, "dynamic axes, which an export must fix")
    common.add_json_argument(parser)


def main(args: argparse.Namespace) -> int:
    if several := [name for name, sizes in args.axis if len(sizes) != 1]:
        raise InvalidArgumentError(f"--axis {several[0]}: give one size")
    axes, half = {name: size for name, (size,) in args.axis}, args.precision == "float16"
    recorded = planning.record(args.model, dict(args.shape), axes, args.only, half=half)
    data: dict[str, Any] = {
        kind: [{"name": k, "dtype": x.dtype.name, "shape": x.shape} for k, x in tensors.items()]
        for kind, tensors in (("inputs", recorded.inputs), ("outputs", recorded.outputs))
    }
    data["files"] = folder.write(Manifest(recorded), args.output)
    common.report(args, data, _lines(data, args.output))
    return common.Exit.SUCCESS


def _lines(data: dict[str, Any], output: Path) -> Iterator[str]:
    for kind in ("inputs", "outputs"):
        yield f"{kind.capitalize()}:"
        yield from common.table(
            (x["name"], x["dtype"], common.spell_shape(x["shape"])) for x in data[kind]
        )
    yield f"Written to {output}:"
    yield from common.table((name, f"{size:,} bytes") for name, size in data["files"].items())
    yield "To try it, run `python -m http.server` there and open http://localhost:8000/"
