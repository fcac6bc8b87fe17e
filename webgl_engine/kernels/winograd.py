"""Wide 3 x 3 convolutions by Winograd's F(2x2, 3x3): 16 products for a tile, in place of 36.

Larger tiles save more, but mix in pixels from outside an output's window, so that one huge value
would spoil neighbours that do not depend on it.
"""

from math import prod
from operator import itemgetter
from typing import Literal, TypeAlias

import numpy as np

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Uniform
from webgl_engine.kernels import winograd_tilings
from webgl_engine.kernels.elementwise import Epilogue
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import SUM_TYPES
from webgl_engine.kernels.tilings import LAUNCH_CYCLES, Problem, rank
from webgl_engine.kernels.tuning import stay_near
from webgl_engine.kernels.window import Window
from webgl_engine.kernels.winograd_tilings import POINTS, WinogradTiling
from webgl_engine.tensors.dtypes import FLOAT32, Array, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, fits
from webgl_engine.textures.tensor import View

Method: TypeAlias = Literal["direct", "passes"] | WinogradTiling

_THREADS = 128
# With fewer channels, the transforms cost more than the products save; with fewer tiles, the
# larger weights do.
_FEWEST_CHANNELS, _FEWEST_SOFTWARE_CHANNELS = 32, 64
_FEWEST_TILES = 48
# For each core of a software renderer. Less work does not pay for two more dispatches.
_FEWEST_SOFTWARE_FLOPS = 6_000_000
# A smaller gain is not worth the larger weights.
_LEAST_GAIN = 1.05
# What a processor takes to move a texel through memory.
_CYCLES_PER_TEXEL = 1.13
# Of each transformed tensor: speed is not worth running out of memory.
_MAX_TEXELS = 1 << 24

_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], FLOAT32)


def convolve(ctx: OpContext, x: View, w: View, window: Window, epilogue: Epilogue) -> View | None:
    """A convolution of one group, if it can be done this way and is faster so."""
    method = _choose(ctx, x, w, window) if _applies(ctx, x, w, window) else "direct"
    if isinstance(method, WinogradTiling):
        return _in_one_dispatch(ctx, x, w, window, epilogue, method)
    return _in_passes(ctx, x, w, window, epilogue) if method == "passes" else None


def _applies(ctx: OpContext, x: View, w: View, window: Window) -> bool:
    if (window.kernel, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)):
        return False
    if ctx.capabilities.stage != "compute" or x.dtype != FLOAT32 or not ctx.is_weight(w):
        return False
    if 0 in window.output or not ctx.may_use("winograd"):
        return False
    # The transform would round half floats a second time, or else take 3.6 times their room.
    return (
        w.storage.dtype == FLOAT32
        and min(w.shape[:2]) >= _FEWEST_CHANNELS
        and estimate(x.shape[0] * prod(_tiles(window))) >= _FEWEST_TILES
        and min(map(estimate, window.output)) > 2
    )


def _choose(ctx: OpContext, x: View, w: View, window: Window) -> Method:
    tiles, (outputs, channels) = x.shape[0] * prod(_tiles(window)), map(quads, w.shape[:2])
    room = min(_MAX_TEXELS, ctx.capabilities.max_texture_size**2)
    pixels, processors = estimate(x.shape[0] * prod(window.output)), ctx.capabilities.processors

    def passes_fit() -> bool:
        return fits(POINTS * tiles * max(outputs, channels), room)

    if not ctx.uses_work_groups:
        is_large = 2 * pixels * w.size >= _FEWEST_SOFTWARE_FLOPS * processors
        is_wide = min(w.shape[:2]) >= _FEWEST_SOFTWARE_CHANNELS
        return "passes" if is_large and is_wide and passes_fit() else "direct"

    def product(*sizes: int) -> float:
        return rank(ctx.tilings.candidates, Problem(*sizes), processors)[0][0]

    count = estimate(tiles)
    costs: dict[Method, float] = {
        tiling: winograd_tilings.cost(tiling, count, channels, outputs, processors)
        for tiling in winograd_tilings.candidates(ctx.capabilities)
    }
    costs["direct"] = product(1, pixels, outputs, 9 * channels, 9) / _LEAST_GAIN
    if passes_fit():
        moving = (4 + POINTS) * count * (outputs + channels) * _CYCLES_PER_TEXEL / processors
        costs["passes"] = product(POINTS, count, outputs, channels) + moving + 2 * LAUNCH_CYCLES
    ranking = sorted(((cost, method) for method, cost in costs.items()), key=itemgetter(0))
    stay_near(tiles)
    return ctx.tilings.pick(ranking, WinogradTiling)


def _in_one_dispatch(
    ctx: OpContext, x: View, w: View, window: Window, epilogue: Epilogue, tiling: WinogradTiling
) -> View:
    (outputs, channels), (height, width) = w.shape[:2], window.output
    down, across = _tiles(window)
    tiles, shape = x.shape[0] * down * across, (x.shape[0], outputs, height, width)
    depth = ceil_div(quads(channels), tiling.step) * tiling.step
    groups_across = ceil_div(quads(outputs), tiling.tile_quads)

    def padded(weights: Array) -> Array:
        return _transformed(np.pad(weights, [(0, 0), (0, 4 * depth - channels), (0, 0), (0, 0)]))

    weights = ctx.handler.rearranged(w, "winograd", (POINTS, 4 * depth, outputs), padded)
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
        flops=2 * POINTS * tiles * channels * outputs,
    )
    return fused.rest.apply(ctx, result)


def _in_passes(ctx: OpContext, x: View, w: View, window: Window, epilogue: Epilogue) -> View:
    """The transforms go through memory, and a tiled MatMul between them sums more quickly."""
    outputs, channels = w.shape[:2]
    down, across = _tiles(window)
    tiles = x.shape[0] * down * across
    grid: dict[str, Uniform] = {"tiles": tiles, "tiles_down": down, "tiles_across": across}
    patches = ctx.compute(
        "winograd/patches",
        {"image": ctx.quad_input(ctx.move_last(x, 1), (1, 1, 1, 1))},
        FLOAT32,
        (POINTS, tiles, channels),
        layout=Layout.packed(2),
        entry="work_group",
        work_groups=ceil_div(tiles * quads(channels), _THREADS),
        constants={"threads": _THREADS},
        uniforms=grid | {"quads": quads(channels), "pads": window.pads_before},
    )
    weights = ctx.handler.rearranged(w, "winograd", (POINTS, channels, outputs), _transformed)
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
