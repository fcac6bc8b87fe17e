"""Wide 3 x 3 convolutions by Winograd's F(2x2, 3x3): 16 products for a tile, in place of 36.

Larger tiles save more, but mix in pixels from outside an output's window, so that one huge value
would spoil neighbours that do not depend on it.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Uniform
from webgl_engine.kernels.elementwise import Epilogue
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import SUM_TYPES
from webgl_engine.kernels.window import Window
from webgl_engine.tensors.dtypes import FLOAT32, Array, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, fits
from webgl_engine.textures.tensor import View

_POINTS = 16
_THREADS = 128
# The transformed tensors are four times as large. With fewer channels, moving them costs more
# than the products save; with fewer tiles, the larger weights do.
_FEWEST_CHANNELS = 128
_FEWEST_TILES = 48
# Less work than this does not pay for two more dispatches.
_FEWEST_FLOPS_PER_PROCESSOR = 6_000_000
# Of each transformed tensor: speed is not worth running out of memory.
_MAX_TEXELS = 1 << 24

_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)


class WinogradTiling(NamedTuple):
    """A work group of 16 teams of `across` x `down` threads; see shaders/winograd/fused.glsl.

    Each thread sums `rows` tiles by `quads` quads. Shared memory holds `step` quads of the
    channels at a time, in `stages` alternating buffers.
    """

    across: int
    down: int
    rows: int
    quads: int
    step: int
    stages: int

    @property
    def threads(self) -> int:
        return _POINTS * self.across * self.down

    @property
    def tiles(self) -> int:
        return self.down * self.rows

    @property
    def tile_quads(self) -> int:
        return self.across * self.quads

    @property
    def patch_rows(self) -> int:
        return 4 * self.step * self.tiles

    @property
    def weight_quads(self) -> int:
        return _POINTS * 4 * self.step * self.tile_quads

    @property
    def stage_quads(self) -> int:
        return 4 * self.patch_rows + self.weight_quads

    @property
    def shared_quads(self) -> int:
        return max(self.stages * self.stage_quads, _POINTS * self.tiles * self.across)


def in_one_dispatch(
    ctx: OpContext, x: View, w: View, window: Window, epilogue: Epilogue, tiling: WinogradTiling
) -> View:
    (outputs, channels), (height, width) = w.shape[:2], window.output
    down, across = _tiles(window)
    tiles, shape = x.shape[0] * down * across, (x.shape[0], outputs, height, width)
    depth = ceil_div(quads(channels), tiling.step) * tiling.step
    groups_across = ceil_div(quads(outputs), tiling.tile_quads)

    def padded(weights: Array) -> Array:
        return _transformed(np.pad(weights, [(0, 0), (0, 4 * depth - channels), (0, 0), (0, 0)]))

    weights = ctx.handler.rearranged(w, "winograd", (_POINTS, 4 * depth, outputs), padded)
    fused = epilogue.fuse(ctx, FLOAT32, shape, 1, copies=16)
    result = ctx.compute(
        "winograd/fused",
        {
            "image": ctx.quad_input(ctx.move_last(x, 1), (1, 1, 1, 1)),
            "weights": ctx.quad_input(weights, (1, 1, 1), masked=False),
            **fused.inputs,
        },
        fused.expression.dtype,
        shape,
        layout=Layout.packed(1, half=ctx.halves(fused.expression.dtype)),
        entry="work_group",
        work_groups=ceil_div(tiles, tiling.tiles) * groups_across,
        constants={
            "tiling": tiling,
            "V": SUM_TYPES["float"],
            "epilogue": fused.expression,
            "whole_steps": depth == quads(channels),
        },
        uniforms={
            "tiles": tiles,
            "tiles_down": down,
            "tiles_across": across,
            "groups_across": groups_across,
            "depth_quads": depth,
            "quads": quads(outputs),
            "height": height,
            "width": width,
            "pads": window.pads_before,
        },
        iterations=depth + tiling.quads,
        flops=2 * _POINTS * tiles * channels * outputs,
    )
    return fused.rest.apply(ctx, result)


def pays(ctx: OpContext, x: View, w: View, window: Window) -> bool:
    """Whether a convolution of one group can be done this way, and is faster so."""
    if (window.kernel, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)):
        return False
    if ctx.capabilities.stage != "compute" or x.dtype != FLOAT32 or not ctx.is_weight(w):
        return False
    if 0 in window.output or not ctx.may_use("winograd"):
        return False
    if w.storage.dtype != FLOAT32:
        # The transform would round half floats a second time, or else take 3.6 times their room.
        return False
    tiles, channels = x.shape[0] * prod(_tiles(window)), w.shape[:2]
    flops = 2 * x.shape[0] * prod(window.output) * w.size
    room = min(_MAX_TEXELS, ctx.capabilities.max_texture_size**2)
    return (
        min(channels) >= _FEWEST_CHANNELS // (1 if ctx.uses_work_groups else 2)
        and estimate(tiles) >= _FEWEST_TILES
        and min(map(estimate, window.output)) > 2
        and estimate(flops) >= _FEWEST_FLOPS_PER_PROCESSOR * ctx.capabilities.processors
        and fits(_POINTS * tiles * quads(max(channels)), room)
    )


def convolve(ctx: OpContext, x: View, w: View, window: Window, epilogue: Epilogue) -> View:
    outputs, channels = w.shape[:2]
    down, across = _tiles(window)
    tiles = x.shape[0] * down * across
    grid: dict[str, Uniform] = {"tiles": tiles, "tiles_down": down, "tiles_across": across}
    patches = ctx.compute(
        "winograd/patches",
        {"image": ctx.quad_input(ctx.move_last(x, 1), (1, 1, 1, 1))},
        FLOAT32,
        (_POINTS, tiles, channels),
        layout=Layout.packed(2),
        entry="work_group",
        work_groups=ceil_div(tiles * quads(channels), _THREADS),
        constants={"threads": _THREADS},
        uniforms=grid | {"quads": quads(channels), "pads": window.pads_before},
    )
    weights = ctx.handler.rearranged(w, "winograd", (_POINTS, channels, outputs), _transformed)
    products = matmul(ctx, patches, weights)

    shape, (height, width) = (x.shape[0], outputs, *window.output), window.output
    fused = epilogue.fuse(ctx, FLOAT32, shape, 1, copies=16)
    result = ctx.compute(
        "winograd/outputs",
        {"products": ctx.quad_input(products, (1, 1, 1), masked=False), **fused.inputs},
        fused.expression.dtype,
        shape,
        layout=Layout.packed(1, half=ctx.halves(fused.expression.dtype)),
        entry="work_group",
        work_groups=ceil_div(tiles * quads(outputs), _THREADS),
        constants={"threads": _THREADS, "V": SUM_TYPES["float"], "epilogue": fused.expression},
        uniforms=grid | {"quads": quads(outputs), "height": height, "width": width},
    )
    return fused.rest.apply(ctx, result)


def _tiles(window: Window) -> Shape:
    return tuple(ceil_div(size, 2) for size in window.output)


def _transformed(weights: Array) -> Array:
    """G g G' for each 3 x 3 kernel, as [point, channel, output]."""
    with np.errstate(all="ignore"):
        points: Array = np.kron(_G, _G) @ weights.transpose(2, 3, 1, 0).reshape(9, -1)
    return points
