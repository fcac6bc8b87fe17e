"""A video through a network. Decoding, the GPU and encoding all work at once."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from webgl_engine.cli import common, files, outputs, video
from webgl_engine.cli.network import Network, Task
from webgl_engine.cli.pictures import to_levels
from webgl_engine.cli.workers import Workers

Result = TypeVar("Result")

# They only convert colours: the decoder and the encoder have threads of their own.
_CONVERTERS = 4


def to_video(path: Path, network: Network, target: Path, args: argparse.Namespace) -> None:
    def convert(task: Task) -> video.Frame:
        array = outputs.first_array(network.names, task.outcome())
        return writer.convert(to_levels(array, task.picture, target.suffix, args), task.origin)

    with (
        video.Reader(path) as reader,
        files.replacing(target) as partial,
        video.Writer(partial, target.suffix, reader, args) as writer,
    ):
        _pump(reader, network, convert, writer.write, for_picture=True)


def to_records(
    path: Path,
    network: Network,
    describe: Callable[[Task], dict[str, Any]],
    write: Callable[[dict[str, Any]], object],
) -> None:
    def convert(task: Task) -> dict[str, Any]:
        timing = task.origin
        return {"file": str(path), "frame": timing.number, "time": timing.seconds} | describe(task)

    with video.Reader(path) as reader:
        _pump(reader, network, convert, write, for_picture=False)


def _pump(
    reader: video.Reader,
    network: Network,
    convert: Callable[[Task], Result],
    write: Callable[[Result], object],
    for_picture: bool,
) -> None:
    def load(frame: video.Frame) -> Task:
        return Task(frame.timing, network.fit(reader.levels(frame, network.input.channels)))

    with (
        Workers(1) as decoder,
        Workers(_CONVERTERS) as converters,
        Workers(1) as encoder,
        common.progress("frame", reader.frame_count) as bar,
    ):
        frames = decoder.prefetch(reader.frames())
        tasks = network.run(converters.apply(load, frames), for_picture)
        for _ in encoder.apply(write, converters.apply(convert, tasks)):
            bar.update()
