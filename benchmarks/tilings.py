"""Time every tiling on many layers, and report how well the cost model chooses among them.

python -m benchmarks.tilings [--output FILE.json]
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import webgl_engine as we
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.tilings import Problem, Tiling, rank
from webgl_engine.kernels.tuning import time_step
from webgl_engine.ops.convolution import conv
from webgl_engine.plans.plan import make_plan
from webgl_engine.plans.steps import Step
from webgl_engine.tensors.dtypes import FLOAT32
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, View

# (batch, side of the input, channels in, channels out, kernel, stride)
Layer = tuple[int, int, int, int, int, int]


def layers() -> Iterator[Layer]:
    """Bottleneck, inverted-residual, transformer and image-to-image layers, small to large."""
    for batch in (1, 4, 32):
        yield from [(batch, 224, 3, 64, 7, 2), (batch, 224, 3, 32, 3, 2)]
        for side, width in [(56, 64), (28, 128), (14, 256), (7, 512)]:
            yield batch, side, width, width, 3, 1
            yield from [
                (batch, side, width, 4 * width, 1, 1),
                (batch, side, 4 * width, width, 1, 1),
            ]
        for side, width in [(112, 16), (56, 24), (28, 32), (14, 64), (14, 96), (7, 160)]:
            yield from [
                (batch, side, width, 6 * width, 1, 1),
                (batch, side, 6 * width, width, 1, 1),
            ]
        for side, width in [(11, 384), (14, 768)]:
            for fan_in, fan_out in [(1, 1), (1, 3), (1, 4), (4, 1)]:
                yield batch, side, fan_in * width, fan_out * width, 1, 1
        yield batch, 1, 2048, 1000, 1, 1
    yield from [(1, 4, 384, 1536, 1, 1), (1, 4, 1536, 384, 1, 1), (1, 64, 4096, 4096, 1, 1)]
    yield from [(1, 1, 768, 3072, 1, 1), (1, 1, 3072, 768, 1, 1), (1, 1, 4096, 4096, 1, 1)]
    yield from [(1, 720, 16, 16, 3, 1), (1, 720, 3, 16, 3, 1), (1, 360, 32, 4, 3, 1)]


def record(ctx: OpContext, layer: Layer) -> tuple[Problem, dict[Tiling, Step]]:
    """The layer's step under each candidate that the model does not rule out."""
    batch, side, inputs, outputs, kernel, stride = layer
    chooser, tape, rng = ctx.tilings, Tape(), np.random.default_rng(0)
    found: list[tuple[Problem, dict[Tiling, Step]]] = []

    def launch_all(problem: Problem, launch: Callable[[Tiling], object]) -> Tiling:
        ranking, steps = rank(chooser.candidates, problem, chooser.processors), {}
        for cost, tiling in ranking:
            if cost < 3 * ranking[0][0]:
                launch(tiling)
                steps[tiling] = tape.steps[-1]
        found.append((problem, steps))
        return ranking[0][1]

    def weight(*shape: int) -> View:
        return Storage.holding(rng.standard_normal(shape, np.float32), Origin.MODEL).view()

    chooser.choose = launch_all  # type: ignore[method-assign]
    ctx.handler.tape = tape
    x = Storage(FLOAT32, (batch, inputs, side, side), load=lambda: np.empty(0)).view()
    pads = [kernel // 2 if stride < kernel else 0] * 4
    w = weight(outputs, inputs, kernel, kernel)
    conv(ctx, x, w, weight(outputs), pads=pads, strides=[stride] * 2)
    ctx.handler.tape = None
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="where to write all the timings")
    output = parser.parse_args().output
    results: list[dict[str, Any]] = []
    with we.InferenceHandler(buffer_textures=True) as handler, handler.active():
        ctx = OpContext(handler)
        recorded = {layer: record(ctx, layer) for layer in layers()}
        for _, steps in recorded.values():
            for step in steps.values():
                handler.link(make_plan([step], step.writes)[0])
        largest = max(recorded.values(), key=lambda item: np.prod(item[0]))
        heavy = next(iter(largest[1].values()))
        time_step(handler, heavy, 2.0)
        for layer, (problem, steps) in recorded.items():
            time_step(handler, heavy, 0.03)
            times = {
                tiling: time_step(handler, step, 0.001) * 1e6 for tiling, step in steps.items()
            }
            results.append({"layer": layer, "problem": problem, "times": list(times.items())})
            chosen, best = next(iter(times.values())), min(times, key=times.__getitem__)
            print(f"{layer}: chosen {chosen:.1f} us, best {times[best]:.1f} us by {tuple(best)}")
        losses = [r["times"][0][1] / min(time for _, time in r["times"]) for r in results]
        print(
            f"{handler.capabilities.driver}: the choices take {np.mean(losses):.2f} times the best"
        )
    if output:
        output.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
