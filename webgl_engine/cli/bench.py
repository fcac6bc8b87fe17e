"""Measure a model's latency, and the GPU's time for each kernel.

Inputs that are not given are made up. A dynamic axis is then 1 if it is the batch, or else 64.

examples:
  webgl-engine bench resnet50.onnx --shape input=32,3,224,224
  webgl-engine bench minilm.onnx --axis sequence_length=128 --tune --trace trace.json"""

import argparse
import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from webgl_engine.cli import common, files, inputs
from webgl_engine.errors import InvalidArgumentError

# An idle GPU lowers its clock, and takes a second of work to raise it again.
_WARM_UP_SECONDS = 1.0
_MIN_RUNS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="how long to measure (default: %(default)s)"
    )
    parser.add_argument(
        "--tune", action="store_true", help="first time the candidate tilings and keep the best"
    )
    parser.add_argument(
        "--top", type=int, default=15, metavar="N", help="kernels to list (default: %(default)s)"
    )
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a Chrome trace")


def main(args: argparse.Namespace) -> int:
    if not 0 <= args.seconds < float("inf") or args.top < 0:
        raise InvalidArgumentError("--seconds and --top must be finite and not negative")
    with common.open_device(args) as device:
        start = time.perf_counter()
        session = common.open_session(args.model, device, args)
        load_ms = _milliseconds_since(start)
        gathered = inputs.Feeds(session, args)
        if args.trace:
            files.check_destination(args.trace, [args.model, *gathered.files])
        feeds = gathered.completed()
        with _progress("compiling", 1 + args.tune) as bar:
            start = time.perf_counter()
            session.run(None, feeds)
            first_ms = _milliseconds_since(start)
            if args.tune:
                bar.update()
                bar.set_description("tuning")
                session.tune(feeds)
                session.run(None, feeds)

        def run() -> None:
            session.run(None, feeds)

        _time("warming up", run, min(_WARM_UP_SECONDS, args.seconds), 1)
        times = _time("measuring", run, args.seconds, _MIN_RUNS)
        profile = session.profile(feeds)
        stats = device.stats()
    if args.trace:
        profile.write_chrome_trace(args.trace)
    fastest, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    data = {
        "renderer": device.renderer,
        "stage": device.stage,
        "precision": args.precision,
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "load_ms": load_ms,
        "first_run_ms": first_ms,
        "runs": len(times),
        "median_ms": median,
        "min_ms": fastest,
        "p90_ms": slow,
        "stats": dataclasses.asdict(stats),
        "kernels": profile.rows(),
    }
    common.report(args, data, [*_lines(data), "", *profile.table(args.top).splitlines()])
    return common.Exit.SUCCESS


def _milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def _progress(description: str, total: float) -> Any:
    """A bar on standard error, if that is a terminal."""
    style = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm(desc=description, total=total, leave=False, disable=None, bar_format=style)


def _time(description: str, work: Callable[[], None], seconds: float, least: int) -> list[float]:
    """The milliseconds of each call, for about that many seconds."""
    times: list[float] = []
    left = seconds * 1000
    with _progress(description, left) as bar:
        while left > 0 or len(times) < least:
            start = time.perf_counter()
            work()
            times.append(_milliseconds_since(start))
            bar.update(max(min(times[-1], left), 0))
            left -= times[-1]
    return times


def _lines(data: dict[str, Any]) -> Iterator[str]:
    latency = "{median_ms:.3f} ms (median of {runs}; least {min_ms:.3f}, 90% within {p90_ms:.3f})"
    shapes = ", ".join(f"{name} {shape}" for name, shape in data["inputs"].items())
    yield f"{data['renderer']}, {data['stage']} stage, {data['precision']}, numpy in to numpy out"
    yield from common.table(
        [
            ("inputs", shapes),
            ("load", f"{data['load_ms']:.0f} ms"),
            ("first run", f"{data['first_run_ms']:.0f} ms"),
            ("latency", latency.format_map(data)),
            ("peak memory", f"{data['stats']['peak_texture_bytes'] / 1e6:.1f} MB"),
        ]
    )
