"""The command line on a video, against the slowest of its stages: `python -m benchmarks.video`.

Each stage alone is timed once it is under way, and does the least that it can: the decoder and the
encoder work on their own YUV frames, and the network on a tensor that stays on the GPU. The command
is timed as a whole process, and also converts colours and moves frames to the GPU and back.
"""

import argparse
import itertools
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

import webgl_engine as we
from benchmarks import report, timing
from webgl_engine.cli import pixel_models

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL = EXAMPLES / "upscale" / "upscaler.onnx"
RATE = 30
# The clip repeats this many frames, which is more than the encoder can refer back to.
LOOP = 24
TARGET = 0.8


def filmed(size: tuple[int, int]) -> Iterator[av.VideoFrame]:
    """A camera that circles over a photograph, with some grain."""
    (width, height), reach = size, size[1] // 10
    with Image.open(EXAMPLES / "cat.jpg") as photo:
        scene = np.asarray(photo.resize((width + 2 * reach, height + 2 * reach))).clip(0, 247)
    grain = np.random.default_rng(0).integers(0, 9, (height + LOOP, width, 1), np.uint8)
    for number, angle in enumerate(np.linspace(0, 2 * np.pi, LOOP, endpoint=False)):
        x, y = (round(reach * (1 + wave(angle))) for wave in (np.cos, np.sin))
        pixels = scene[y : y + height, x : x + width] + grain[number : number + height]
        yield av.VideoFrame.from_ndarray(pixels)


def encode(frames: Iterable[av.VideoFrame], path: Path, **options: str) -> Iterator[object]:
    """With the command's own settings, unless there are options. Gives each packet as it comes."""
    with av.open(path, "w") as container:
        stream: Any = container.add_stream("libx264", RATE, options)
        encoder = stream.codec_context
        encoder.thread_type = "AUTO"
        for number, frame in enumerate(frames):
            if not number:
                encoder.width, encoder.height = frame.width, frame.height
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            for packet in stream.encode(frame):
                container.mux(packet)
                yield packet
        container.mux(stream.encode(None))


def decode(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        yield from container.decode(video=0)


def repeat(loop: Path, times: int, path: Path) -> None:
    with av.open(path, "w") as target:
        for turn in range(times):
            with av.open(loop) as source:
                stream = source.streams.video[0]
                if not turn:
                    copy = target.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.pts is not None and packet.dts is not None and stream.duration:
                        packet.pts += turn * stream.duration
                        packet.dts += turn * stream.duration
                        packet.stream = copy
                        target.mux(packet)


def network_alone(loop: Path) -> tuple[str, float, list[av.VideoFrame]]:
    """The renderer, the frames a second, and the enlarged frames for the encoder."""
    with we.Device() as device:
        session, enlarged = we.InferenceSession(MODEL, device=device), []
        to_bytes = pixel_models.to_bytes(np.dtype(np.float32), 1, device)
        for frame in decode(loop):
            planes = frame.to_ndarray(format="rgb24").transpose(2, 0, 1)[np.newaxis]
            feeds = {"frame": we.Tensor(planes / np.float32(255)).to(device)}
            (large,) = session.run_tensors(None, feeds)
            (levels,) = to_bytes.run(None, {"x": large.transpose((0, 2, 3, 1))})
            enlarged.append(av.VideoFrame.from_ndarray(levels[0]).reformat(format="yuv420p"))

        def run_four() -> None:
            for _ in range(4):
                session.run_tensors(None, feeds)
            device.finish()

        timing.keep_busy(run_four, timing.SECONDS_TO_SPEED_UP)
        return device.renderer, 4000 / timing.median_ms(run_four, 0.3), enlarged


def steady_speed(items: Iterator[object], seconds: float) -> float:
    """Items a second, from when the first few have filled the codec's threads."""
    next(itertools.islice(items, LOOP // 2, None))
    count, start = 0, time.perf_counter()
    for _ in items:
        count += 1
        if time.perf_counter() > start + seconds:
            break
    return count / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.video",
        description="Time `webgl-engine run` on a video, and each of its stages alone.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--height", type=int, default=1080, help="of the 16:9 clip")
    parser.add_argument("--seconds", type=float, default=38, help="of work for the slowest stage")
    args = parser.parse_args()
    size = (args.height * 8 // 9 * 2, args.height)

    with tempfile.TemporaryDirectory() as folder:
        loop, clip, result = (Path(folder, f"{name}.mp4") for name in ("loop", "clip", "result"))
        list(encode(filmed(size), loop, preset="veryfast", crf="20"))
        renderer, network, enlarged = network_alone(loop)
        packets = encode(itertools.cycle(enlarged), Path(folder, "alone.mp4"))
        speeds = {"the network": network, "encoding": steady_speed(packets, args.seconds / 4)}
        del packets, enlarged

        turns = math.ceil(min(speeds.values()) * args.seconds / LOOP)
        repeat(loop, turns, clip)
        count = turns * LOOP
        speeds["decoding"] = steady_speed(decode(clip), 0.5)

        command = [sys.executable, "-m", "webgl_engine", "run", str(MODEL), str(clip)]
        command += ["-o", str(result)]
        seconds = timing.once_ms(lambda: subprocess.run(command, check=True)) / 1000
        with av.open(result) as container:
            stream = container.streams.video[0]
            frames, height = stream.frames, stream.codec_context.height
            if (frames, height) != (count, 2 * args.height):
                raise ValueError(f"wrong result: {frames} frames of {height} rows")

    slowest = min(speeds, key=speeds.__getitem__)
    speeds["the whole command"] = count / seconds
    ratio = count / seconds / speeds[slowest]
    rows = [["", "frames a second"], *([name, f"{speed:.1f}"] for name, speed in speeds.items())]
    print(report.markdown(f"{count} frames of {size[0]} x {size[1]}, doubled on {renderer}", rows))
    print(f"The command, start included, has {ratio:.0%} of the speed of {slowest}.")
    return int(ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main())
