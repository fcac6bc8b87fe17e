"""3 x 3 convolutions on the fragment stage, where fetches are what costs.

A fragment has 16 sums. Spent on 2 x 4 pixels of two channels, whose windows overlap, they take 42
fetches for a quad of input channels. As a matrix product they take 72.
"""

from math import prod

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Uniform
from webgl_engine.kernels.elementwise import Epilogue
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import SUM_TYPES
from webgl_engine.kernels.window import Window
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS, DType
from webgl_engine.tensors.sizes import ceil_div, estimate
from webgl_engine.textures.tensor import View

_ROWS, _COLUMNS = 2, 4


def pays(ctx: OpContext, x: View, window: Window, dtype: DType) -> bool:
    """Whether a convolution of one group can be done this way, and fills most blocks."""
    return (
        ctx.capabilities.stage == "fragment"
        and ctx.may_use("blocks")
        and dtype in FLOATS
        and 0 not in x.shape[1:]
        and (window.kernel, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
        and estimate(window.output[0]) >= _ROWS
        and estimate(window.output[1]) >= _COLUMNS
    )


def convolve(
    ctx: OpContext, x: View, w: View, window: Window, dtype: DType, epilogue: Epilogue
) -> View:
    (outputs, channels), (height, width) = w.shape[:2], window.output
    down, across = ceil_div(height, _ROWS), ceil_div(width, _COLUMNS)
    grid: dict[str, Uniform] = {"blocks_down": down, "blocks_across": across}
    shape = (x.shape[0], outputs, height, width)
    targets = ctx.compute_block(
        "pixel_blocks/sums",
        {
            "x": ctx.quad_input(ctx.move_last(x, 1), (1, 1, 1, 1)),
            "w": ctx.quad_input(ctx.move_last(w, 1), (1, 1, 1, 1)),
        },
        FLOAT32,
        (x.shape[0] * down * across, 8 * quads(outputs)),
        uniforms=grid | {"quads": quads(channels), "pads": window.pads_before},
        iterations=quads(channels),
        flops=2 * 9 * channels * prod(shape),
    )
    fused = epilogue.fuse(ctx, dtype, shape, 1, copies=4)
    sums = {f"sums{i}": (each, Access(groups=(1, 1), quads=True)) for i, each in enumerate(targets)}
    result = ctx.compute(
        "pixel_blocks/join",
        {**sums, **fused.inputs},
        fused.expression.dtype,
        shape,
        layout=Layout.packed(1, half=ctx.halves(fused.expression.dtype)),
        entry="quad",
        constants={"V": SUM_TYPES["float"], "epilogue": fused.expression},
        uniforms=grid | {"height": height, "width": width},
    )
    return fused.rest.apply(ctx, result)
