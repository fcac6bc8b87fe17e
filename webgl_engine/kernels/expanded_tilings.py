"""The ways of tiling an expanded convolution, and a model of what each would cost."""

import functools
from math import prod
from typing import NamedTuple

from webgl_engine.kernels import tilings
from webgl_engine.kernels.tilings import Problem, is_usable
from webgl_engine.kernels.window import Window
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div

# Shared memory has room for the depthwise weights of a 7x7 kernel.
MAX_TAPS = 49
# A launch, and the wait for the first fetches.
_LEAST_CYCLES = 9300


class ExpandedTiling(NamedTuple):
    """A work group of `lanes` x `slices` threads; see shaders/product/expanded_conv.glsl.

    Each thread sums `rows` pixels by `quads` quads, over one of `slices` parts of the input's
    channels, `step` quads at a time. Shared memory holds the weights for `depth` quads of those.
    """

    lanes: int
    slices: int
    rows: int
    quads: int
    step: int
    depth: int

    @property
    def name(self) -> str:
        return "-".join(map(str, ("expanded", *self)))

    @property
    def threads(self) -> int:
        return self.lanes * self.slices

    @property
    def pixels(self) -> int:
        return self.lanes * self.rows

    @property
    def plane(self) -> int:
        """The room for one quad of all pixels. Padding puts a pixel's quads in different banks."""
        return self.pixels + 8 // self.quads

    @property
    def shared_quads(self) -> int:
        return (self.slices * self.plane + 4 * self.depth + MAX_TAPS) * self.quads


TILINGS = (
    # Images of many tiles, of a few, and of one small one.
    ExpandedTiling(256, 1, 2, 2, 2, 32),
    ExpandedTiling(256, 1, 1, 2, 4, 32),
    ExpandedTiling(64, 4, 1, 2, 5, 64),
)


def candidates(capabilities: Capabilities) -> list[ExpandedTiling]:
    if not capabilities.uses_work_groups or "expanded-conv" in capabilities.avoided:
        return []
    return [tiling for tiling in TILINGS if is_usable(tiling, capabilities)]


def spans(window: Window, tile: Shape) -> Shape:
    """The sides of what the windows of a tile cover."""
    steps = zip(tile, window.strides, window.kernel, window.dilations, strict=True)
    return tuple((side - 1) * stride + (taps - 1) * gap + 1 for side, stride, taps, gap in steps)


@functools.lru_cache(maxsize=1024)
def best_tile(window: Window, image: Shape, pixels: int) -> Shape | None:
    """The sides of the fewest tiles, each of whose windows cover at most `pixels` of the image."""
    (height, width), options = window.output, []
    for across in {ceil_div(width, most) for most in range(1, min(width, pixels) + 1)}:
        reach, span = spans(window, (1, ceil_div(width, across)))
        room = pixels // min(span, image[1])
        rows = pixels if image[0] <= room else (room - reach) // window.strides[0] + 1
        if rows > 0:
            down = ceil_div(height, rows)
            tile = ceil_div(height, down), ceil_div(width, across)
            options.append((down * across, prod(map(min, spans(window, tile), image)), tile))
    return min(options)[2] if options else None


# The weights of both costs are fitted to timings on an H200. They are in clock cycles.


def cost(
    tiling: ExpandedTiling,
    problem: Problem,
    window: Window,
    tile: Shape,
    patch: int,
    processors: int,
) -> float:
    """`problem` is the pointwise product, with a batch for each image."""
    tiles = problem.batches * prod(map(ceil_div, window.output, tile))
    groups_each = ceil_div(tiles * ceil_div(problem.quads, tiling.quads), processors)
    busy = 1300 + 0.9 * patch * problem.depth + 0.25 * prod(tile) * prod(window.kernel)
    waiting = 80 * tiling.rows * ceil_div(problem.depth, tiling.slices)
    return _LEAST_CYCLES + waiting + groups_each * busy


def cost_apart(problem: Problem, window: Window, capabilities: Capabilities) -> float:
    """That of the two convolutions as dispatches of their own."""
    rows, processors = problem.batches * problem.rows, capabilities.processors
    product = problem._replace(batches=1, rows=rows)
    pointwise, _ = tilings.rank(tilings.candidates(capabilities), product, processors)[0]
    outputs = problem.batches * prod(window.output)
    busy = 0.18 * outputs * prod(window.kernel) + 0.92 * (rows + outputs)
    return pointwise + _LEAST_CYCLES + problem.quads * busy / processors
