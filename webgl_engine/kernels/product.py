"""The tiled matrix product behind MatMul and Conv."""

import functools
from collections.abc import Mapping
from typing import Any

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Glsl, Uniform
from webgl_engine.kernels.elementwise import Epilogue, apply, cast
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.tilings import BLOCKS, SOFTWARE_TILINGS, Problem, Tiling
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS, INT32, UINT32, DType, Shape, kind_of
from webgl_engine.textures.tensor import View

SUM_TYPES = {"float": Glsl("vec4"), "int": Glsl("ivec4"), "uint": Glsl("uvec4")}
_WIDE = {"float": FLOAT32, "int": INT32, "uint": UINT32}
_BY_QUADS = Access(groups=(1, 1), quads=True)

# Up to here a float32 holds a place along the sum exactly, which the convolution relies on.
_MAX_DEPTH = 1 << 21
_SOFTWARE_TILE_SUMS = max(4 * tiling.rows * tiling.quads for tiling in SOFTWARE_TILINGS)


def max_depth(ctx: OpContext) -> int:
    """How many quads one pass can sum."""
    return min(ctx.invocation_budget, _MAX_DEPTH)


def summing_type(dtype: DType) -> DType:
    """The type in which one pass of a long sum hands over to the next."""
    return FLOAT32 if dtype in FLOATS else dtype


def add_halves(ctx: OpContext, halves: list[View], dtype: DType, epilogue: Epilogue) -> View:
    """Finish a sum that was too long for one pass."""
    return epilogue.apply(ctx, cast(ctx, apply(ctx, "Add", *halves), dtype))


def multiply(
    ctx: OpContext,
    shader: str,
    inputs: Mapping[str, Input],
    problem: Problem,
    dtype: DType,
    shape: Shape,
    axis: int,
    epilogue: Epilogue,
    *,
    grouped: bool = False,
    constants: Mapping[str, Any] | None = None,
    uniforms: Mapping[str, Uniform] | None = None,
) -> View:
    """Run a shader of shaders/product/, which defines the operands, under the best tiling.

    The output is packed along `axis`. Its batches follow each other down the rows, or if
    `grouped` along that axis.
    """
    copies = _SOFTWARE_TILE_SUMS if ctx.capabilities.stage == "compute" else 4
    fused = epilogue.fuse(ctx, dtype, shape, axis, copies)
    result_type, sums = fused.expression.dtype, SUM_TYPES[kind_of(dtype)]
    layout = Layout.packed(axis, half=ctx.halves(result_type))
    compute = functools.partial(ctx.compute, dtype=result_type, shape=shape, layout=layout)
    flops = 32 * problem.batches * problem.rows * problem.quads * problem.depth

    def launch(tiling: Tiling) -> View:
        across, down = tiling.tiles(problem)
        sizes = {
            "rows": problem.rows,
            "quads": problem.quads,
            "depth_quads": problem.depth,
            "output_quads": quads(shape[axis]),
            "batch_rows": 0 if grouped else problem.rows,
            "batch_quads": problem.quads if grouped else 0,
            "tiles_across": across,
            "tiles_down": down,
        }
        summing = {
            **(constants or {}),
            "tiling": tiling,
            "V": sums,
            "whole_steps": tiling.divides(problem.depth),
        }
        if tiling != BLOCKS:
            return compute(
                shader,
                {**inputs, **fused.inputs},
                entry="work_group" if tiling.threads > 1 else "quad",
                work_groups=problem.batches * across * down if tiling.threads > 1 else 0,
                constants={**summing, "epilogue": fused.expression},
                uniforms={**(uniforms or {}), **sizes},
                iterations=problem.depth,
                flops=flops,
            )
        blocks = ctx.compute_block(
            shader,
            inputs,
            _WIDE[kind_of(dtype)],
            (problem.batches * down, 4 * problem.quads),
            constants=summing,
            uniforms={**(uniforms or {}), **sizes},
            iterations=problem.depth,
            flops=flops,
        )
        operands = {f"sums{row}": (block, _BY_QUADS) for row, block in enumerate(blocks)}
        return compute(
            "product/join_blocks",
            {**operands, **fused.inputs},
            entry="quad",
            constants={"V": sums, "epilogue": fused.expression},
            uniforms=sizes,
        )

    return fused.rest.apply(ctx, launch(ctx.tilings.choose(problem, launch)))
