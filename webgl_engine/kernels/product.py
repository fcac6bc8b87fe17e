"""The tiled matrix product behind MatMul and Conv."""

import functools
from collections.abc import Mapping
from typing import Any

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Glsl, Uniform
from webgl_engine.kernels.elementwise import Epilogue, apply, cast
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.tilings import BLOCKS, HALF_TILINGS, Problem, Tiling
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS, INT32, UINT32, DType, Shape, kind_of
from webgl_engine.textures.tensor import View

SUM_TYPES = {"float": Glsl("vec4"), "int": Glsl("ivec4"), "uint": Glsl("uvec4")}
_WIDE = {"float": FLOAT32, "int": INT32, "uint": UINT32}
_BY_QUADS = Access(groups=(1, 1), quads=True)

# Up to here a float32 holds a place along the sum exactly, which the convolution relies on.
_MAX_DEPTH = 1 << 21
# A larger epilogue is compiled once for all the rows of a tile, and not once for each.
_MAX_UNROLLED_WORDS = 100
# So is that of a work group with more sums, which needs the registers.
_MAX_UNROLLED_SUMS = 2048
# The quads that are summed in half floats, as two sums of 64 terms, before those move into float32.
_HALF_PART = 32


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
    may_round: bool = True,
    constants: Mapping[str, Any] | None = None,
    uniforms: Mapping[str, Uniform] | None = None,
) -> View:
    """Run a shader of shaders/product/, which defines the operands, under the best tiling.

    The output is packed along `axis`. Its batches follow each other down the rows, or if
    `grouped` along that axis. Only if it `may_round` can its products be made in half floats.
    """
    fused = epilogue.fuse(ctx, dtype, shape, axis, 16 if ctx.capabilities.stage == "compute" else 4)
    rolled = ctx.capabilities.is_software or fused.expression.bulk.words > _MAX_UNROLLED_WORDS
    halves = may_round and dtype in FLOATS and ctx.half and ctx.may_use("half-arithmetic")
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
            "method": Glsl("halves") if tiling in HALF_TILINGS else tiling.method,
            "part": _HALF_PART,
            "rolled": rolled or tiling.threads * tiling.rows * tiling.quads > _MAX_UNROLLED_SUMS,
            "V": sums,
            "whole_steps": tiling.divides(problem.depth),
        }
        visits = {"a": problem.batches * problem.rows * problem.depth * across}
        if not tiling.step:
            visits["a"] *= tiling.across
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
                visits=visits,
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
            visits=visits,
        )
        operands = {f"sums{row}": (block, _BY_QUADS) for row, block in enumerate(blocks)}
        return compute(
            "product/join_blocks",
            {**operands, **fused.inputs},
            entry="quad",
            constants={"V": sums, "epilogue": fused.expression},
            uniforms=sizes,
        )

    tiling = ctx.tilings.choose(problem, launch)
    if halves:
        tiling = ctx.tilings.for_halves(problem, tiling)
    return fused.rest.apply(ctx, launch(tiling))
