"""A pointwise convolution and the depthwise one after it in one dispatch, as in MobileNet's blocks.

What lies between the two is the largest tensor of such a block, and is then never written.
"""

from math import prod

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Glsl
from webgl_engine.kernels import expanded_tilings
from webgl_engine.kernels.elementwise import Epilogue
from webgl_engine.kernels.expanded_tilings import MAX_TAPS, ExpandedTiling, best_tile, spans
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.tilings import Problem
from webgl_engine.kernels.tuning import stay_near
from webgl_engine.kernels.window import Window
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.tensors.dtypes import FLOAT32, Shape
from webgl_engine.tensors.sizes import ceil_div, estimate, is_symbolic, minimum
from webgl_engine.textures.tensor import View

# The tiles of an axis whose size is a symbol are those of one this long.
_USUAL_SIDE = 240


def convolve(
    ctx: OpContext, x: View, point: View, between: Epilogue, w: View, window: Window, last: Epilogue
) -> View | None:
    """`point` is [M, C, 1, 1] and `w` is [M, 1, kernel...]. None unless one dispatch pays."""
    shape = (x.shape[0], w.shape[0], *window.output)
    if not expanded_tilings.candidates(ctx.capabilities) or prod(window.kernel) > MAX_TAPS:
        return None
    if x.shape[1] != point.shape[1] or 0 in (*x.shape, *shape):
        return None
    # A thread fetches the operands once, so they may differ only between channels.
    first, second = (e.fuse(ctx, FLOAT32, (1, shape[1], 1, 1), 1) for e in (between, last))
    operands = [*second.inputs.values(), *first.inputs.values()]
    if first.rest.chain.links or second.rest.chain.links:
        return None
    if len(operands) + 3 > ctx.capabilities.max_samplers:
        return None
    if not (choice := _choose(ctx, x, window, shape[1])):
        return None

    tiling, tile = choice
    down, across = map(ceil_div, window.output, tile)
    deep, depth = ceil_div(quads(shape[1]), tiling.quads), quads(point.shape[1])
    patch = tuple(map(minimum, spans(window, tile), x.shape[2:]))
    groups = shape[0] * down * across * deep
    matrix = ctx.reshape(point, point.shape[:2]).transpose()
    return ctx.compute(
        "product/expanded_conv",
        {
            "x": ctx.quad_input(ctx.move_last(x, 1), (1, 1, 1, 1)),
            "point": ctx.quad_input(matrix, (1, 1), masked=False),
            "w": ctx.quad_input(ctx.move_last(w, 0), (3, 1), masked=False),
            **{f"operand{number}": operand for number, operand in enumerate(operands, 1)},
        },
        second.expression.dtype,
        shape,
        layout=Layout.packed(1, half=ctx.halves(second.expression.dtype)),
        entry="work_group",
        work_groups=groups,
        constants={
            "tiling": tiling,
            "kernel": window.kernel,
            "V": Glsl("vec4"),
            "between": first.expression,
            "epilogue": second.expression,
        },
        uniforms={
            **window.uniforms,
            "tile_sizes": tile,
            "patch_sizes": patch,
            "tiles_down": down,
            "tiles_across": across,
            "tiles_deep": deep,
            "quads": quads(shape[1]),
            "depth_quads": depth,
        },
        iterations=depth + (prod(tile) + tiling.pixels) * (window.kernel[0] + tiling.slices),
        flops=2 * (x.size * shape[1] + prod(window.kernel) * prod(shape)),
        visits={"x": groups * prod(patch) * depth},
    )


def _choose(
    ctx: OpContext, x: View, window: Window, channels: int
) -> tuple[ExpandedTiling, Shape] | None:
    """The tiling, and the sides of a tile of the output."""
    stay_near(x.size)
    limits, now = ctx.capabilities, Window(*(tuple(map(estimate, part)) for part in window))
    sizes = x.shape[0], prod(x.shape[2:]), quads(channels), quads(x.shape[1])
    problem = Problem(*map(estimate, sizes))
    # A patch ends with the image, but a later image may be larger.
    image = tuple(MAX_ELEMENTS if is_symbolic(side) else int(side) for side in x.shape[2:])
    usual = tuple(_USUAL_SIDE if is_symbolic(side) else int(side) for side in window.output)
    ranking: list[tuple[float, tuple[ExpandedTiling, Shape] | None]] = []
    for tiling in expanded_tilings.candidates(limits):
        if problem.depth > tiling.depth:
            continue
        if tile := best_tile(now._replace(output=usual), image, tiling.pixels):
            patch = prod(map(min, spans(now, tile), map(estimate, x.shape[2:])))
            cycles = expanded_tilings.cost(tiling, problem, now, tile, patch, limits.processors)
            ranking.append((cycles, (tiling, tile)))
    ranking.append((expanded_tilings.cost_apart(problem, now, limits), None))
    return ctx.tilings.pick(sorted(ranking, key=lambda option: option[0]), "expanded")
