"""What a 1080p frame costs on its way into a network: `python -m benchmarks.frame_input`.

"GPU" is a timer query around one call, queued behind other work so that the GPU never waits for
Python. "Call and wait" is wall-clock time on an idle GPU, as is reading the frame back.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import moderngl
import numpy as np

import webgl_engine as we
from benchmarks import timing

SIZE = 1920, 1080
COLOUR = 0.2, 0.4, 0.8
# Longer than Python takes to issue any of the calls.
BALLAST_MS = 3
BALLAST = """#version 430
layout(local_size_x = 256) in;
layout(binding = 0) buffer Results { float last; };
void main() {
    float x = float(gl_GlobalInvocationID.x);
    for (int i = 0; i < 20000; i++) x = sin(x);
    if (x > 1.0) last = x;
}"""


def cases(ctx: moderngl.Context, device: we.Device) -> dict[str, Callable[[], Any]]:
    frame = ctx.texture(SIZE, 4)
    plain, multisampled = (ctx.simple_framebuffer(SIZE, samples=count) for count in (0, 4))
    textured, smooth = ctx.framebuffer(frame), ctx.framebuffer(ctx.texture(SIZE, 4, samples=4))
    for framebuffer in (textured, smooth, plain, multisampled):
        framebuffer.clear(*COLOUR)
    texture = partial(we.Tensor.from_texture, frame, device=device)
    read = partial(we.Tensor.from_framebuffer, device=device)
    crops = [(100 * i, 40 * i, 300, 400) for i in range(16)]
    return {
        "texture, whole": texture,
        "texture, whole, as uint8": partial(texture, dtype="uint8"),
        "texture, resized to 640 x 640": partial(texture, size=(640, 640)),
        "texture, antialiased to 640 x 640": partial(texture, size=(640, 640), antialias=True),
        "texture, antialiased to 224 x 224": partial(texture, size=(224, 224), antialias=True),
        "texture, 16 crops to 224 x 224": partial(texture, size=(224, 224), region=crops),
        "attached texture, whole": partial(read, textured),
        "attached texture, 4 samples, whole": partial(read, smooth),
        "renderbuffer, whole": partial(read, plain),
        "renderbuffer, 4 samples, whole": partial(read, multisampled),
    }


def ballast_for(ctx: moderngl.Context) -> timing.Work:
    """Work that holds the GPU for a while, and keeps its clock up."""
    shader, groups = ctx.compute_shader(BALLAST), 1
    ctx.buffer(reserve=4).bind_to_storage_buffer(0)
    wait = waited(ctx, lambda: shader.run(groups))
    timing.keep_busy(wait, timing.SECONDS_TO_SPEED_UP)
    while timing.once_ms(wait) < BALLAST_MS:
        groups *= 2
    timing.keep_busy(wait, timing.SECONDS_TO_SPEED_UP)
    return partial(shader.run, groups)


def waited(ctx: moderngl.Context, work: timing.Work) -> timing.Work:
    return lambda: (work(), ctx.finish())  # type: ignore[func-returns-value]


def gpu_ms(ctx: moderngl.Context, ballast: timing.Work, work: timing.Work, seconds: float) -> float:
    query, samples, deadline = ctx.query(time=True), list[float](), time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        ballast()
        ctx.memory_barrier()
        with query:
            work()
        samples.append(query.elapsed / 1e6)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.frame_input", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.15, help="length of each measurement")
    seconds = parser.parse_args().seconds

    egl: dict[str, Any] = {"backend": "egl", "libegl": "libEGL.so.1", "libgl": "libOpenGL.so.0"}
    ctx = moderngl.create_context(430, standalone=True, **(egl if sys.platform == "linux" else {}))
    device = we.Device.attach(ctx)
    works = cases(ctx, device)
    for name, work in works.items():
        values = work().numpy()
        colours = values / (255 if values.dtype == np.uint8 else 1)
        if np.abs(colours - np.reshape(COLOUR, (3, 1, 1))).max() > 1e-5:
            raise ValueError(f"wrong result: {name}")
    pixels, source = bytearray(4 * SIZE[0] * SIZE[1]), ctx.simple_framebuffer(SIZE)
    works["reading the frame back instead"] = partial(source.read_into, pixels, components=4)
    target = ctx.framebuffer(ctx.texture(SIZE, 4))
    works["the driver's copy of a renderbuffer alone"] = partial(
        ctx.copy_framebuffer, target, source
    )
    # A software renderer's timers mean nothing.
    ballast = None if device.is_software else ballast_for(ctx)
    print(f"{device!r}\n\n| Frame | GPU, ms | Call and wait, ms |\n| --- | --- | --- |")
    for name, work in works.items():
        on_gpu = f"{gpu_ms(ctx, ballast, work, seconds):.3f}" if ballast else ""
        print(f"| {name} | {on_gpu} | {timing.median_ms(waited(ctx, work), seconds):.3f} |")


if __name__ == "__main__":
    main()
