"""Run a model on files, folders or videos, and print or save the outputs.

examples:
  webgl-engine run classifier.onnx cat.jpg --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
  webgl-engine run classifier.onnx photos/ --labels classes.txt -o results.jsonl
  webgl-engine run upscaler.onnx small.png -o large.png
  webgl-engine run upscaler.onnx scans/ --tile 512 -o large/ --skip-existing
  webgl-engine run upscaler.onnx small.mp4 -o large.mp4
  webgl-engine run bert.onnx input_ids=ids.npy attention_mask=mask.npy -o outputs.npz"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webgl_engine.api.session import InferenceSession
from webgl_engine.cli import common, files, inputs, job, outputs
from webgl_engine.cli.labels import Labels
from webgl_engine.cli.network import Network
from webgl_engine.cli.pictures import Picture
from webgl_engine.errors import InvalidArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="save the outputs as .npz, or the first of them as .npy, an image or a video; "
        "for many files, a folder or a .jsonl file",
    )
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="keep just this output; may be repeated"
    )
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="the names of the classes, one in each line"
    )
    group = parser.add_argument_group("large pictures")
    group.add_argument("--tile", type=int, metavar="N", help="run on squares of N pixels a side")
    group.add_argument(
        "--overlap",
        type=int,
        metavar="N",
        help="the pixels at a tile's edge that are only context (default: an eighth of the tile)",
    )
    group = parser.add_argument_group("many files, and videos")
    group.add_argument(
        "--suffix",
        type=_suffix,
        help="of the files in an output folder (default: .png for pictures, or else .npz)",
    )
    group.add_argument(
        "--skip-existing", action="store_true", help="leave out the files that have a result"
    )
    group.add_argument("--codec", help="FFmpeg's encoder (default: libx264, or libvpx-vp9 in WebM)")
    group.add_argument(
        "--codec-option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="such as crf=18 or preset=fast; may be repeated",
    )


def _suffix(text: str) -> str:
    suffix = "." + text.lower().removeprefix(".")
    if not outputs.can_save(suffix) and suffix not in files.WRITTEN_VIDEOS:
        raise argparse.ArgumentTypeError(f"{text!r} is not .npz, .npy, an image's or a video's")
    return suffix


def _option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not like crf=18")
    return name, value


def main(args: argparse.Namespace) -> int:
    _settle_options(args)
    labels = Labels(args.labels) if args.labels else None
    output = args.output or ""
    wants_job = job.names_folder(output) or output.lower().endswith(".jsonl")
    with common.open_device(args) as device:
        session = common.open_session(args.model, device, args)
        feeds = inputs.Feeds(session, args, "always" if wants_job or args.tile else "if many")
        others = [args.model, *feeds.files, *filter(None, [args.labels])]
        if (wants_job or args.tile) and not feeds.sources:
            raise InvalidArgumentError("name the pictures, the folder or the video to run on")
        if wants_job or feeds.sources[1:] or any(map(files.is_folder_or_video, feeds.sources)):
            return job.Job(Network(session, feeds, args), feeds.sources, others, labels, args).run()
        if output:
            if not outputs.can_save(Path(output).suffix.lower()):
                raise InvalidArgumentError(
                    f"{output!r} must end in .npz, .npy, .jsonl, an image's suffix or a slash"
                )
            files.check_destination(Path(output), others + feeds.sources)
            if args.skip_existing and Path(output).is_file():
                common.say(f"skipped: {output!r} exists")
                return common.Exit.SUCCESS
        data = _run_once(session, feeds, labels, args)
    common.report(args, data, _lines(data))
    return common.Exit.SUCCESS


def _settle_options(args: argparse.Namespace) -> None:
    if args.tile is None and args.overlap is not None:
        raise InvalidArgumentError("--overlap needs --tile")
    if args.skip_existing and not args.output:
        raise InvalidArgumentError("--skip-existing needs -o")
    if args.tile is not None:
        args.overlap = args.tile // 8 if args.overlap is None else args.overlap
        if not 0 <= 2 * args.overlap < args.tile:
            raise InvalidArgumentError("--tile must be positive, and --overlap below half of it")
        if args.letterbox:
            raise InvalidArgumentError("--tile keeps a picture's size, so it takes no --letterbox")


def _run_once(
    session: InferenceSession, feeds: inputs.Feeds, labels: Labels | None, args: argparse.Namespace
) -> dict[str, Any]:
    names = args.only or [info.name for info in session.get_outputs()]
    shapes = {name: list(array.shape) for name, array in feeds.given().items()}
    start = time.perf_counter()
    picture: Picture | None = feeds.picture
    if feeds.varying is None:
        results = session.run(names, feeds.given())
    else:
        network = Network(session, feeds, args)
        (task,) = network.run([network.load(feeds.sources[0])])
        picture, results = task.picture, task.outcome()
        assert picture is not None
        sizes = dict(zip("nhwc", (1, *picture.levels.shape), strict=True))
        shapes[feeds.varying] = [sizes[axis] for axis in network.input.order]
    seconds = time.perf_counter() - start
    described = outputs.describe(outputs.arrays_of(names, results), picture, labels)
    if args.output:
        path, first = Path(args.output), results[0]
        if not files.is_array(path) and getattr(first, "shape", ())[:1] == (feeds.copies,):
            results = [first[:1]]
        outputs.save(path, names, results, picture, args)
    return {
        "renderer": session.device.renderer,
        "seconds": seconds,
        "inputs": shapes,
        **described,
        "saved": args.output and str(Path(args.output)),
    }


def _lines(data: dict[str, Any]) -> Iterator[str]:
    yield "Inputs:"
    yield from common.table(data["inputs"].items())
    if "letterbox" in data:
        text = "  The picture, {} x {}, lies at ({}, {}) and is {} x {} there."
        yield text.format(*data["letterbox"]["size"], *data["letterbox"]["box"])
    yield "Outputs:"
    yield from common.table(
        (s["name"], s["dtype"], s["shape"], outputs.spell_details(s)) for s in data["outputs"]
    )
    yield f"{data['seconds'] * 1000:.1f} ms on {data['renderer']}, compiling included"
    if data["saved"]:
        yield f"Saved {data['saved']}"
