"""The tiled matrix product behind MatMul and Conv."""

from collections.abc import Mapping
from typing import Any

from webgl_engine.kernels.context import Context, Input
from webgl_engine.kernels.elementwise import Epilogue, apply, cast
from webgl_engine.kernels.tilings import PLAIN, Problem, Tiling
from webgl_engine.kernels.tuning import chooser_of
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS, DType, Shape, kind_of
from webgl_engine.textures.layouts import Layout, quads
from webgl_engine.textures.program import Glsl, Uniform
from webgl_engine.textures.tensor import Tensor

SUM_TYPES = {"float": Glsl("vec4"), "int": Glsl("ivec4"), "uint": Glsl("uvec4")}

# Up to here a float32 holds a place along the sum exactly, which the convolution relies on.
_MAX_DEPTH = 1 << 21


def max_depth(ctx: Context) -> int:
    """How many quads one pass can sum."""
    return min(ctx.invocation_budget, _MAX_DEPTH)


def summing_type(dtype: DType) -> DType:
    """The type in which one pass of a long sum hands over to the next."""
    return FLOAT32 if dtype in FLOATS else dtype


def add_halves(ctx: Context, halves: list[Tensor], dtype: DType, epilogue: Epilogue) -> Tensor:
    """Finish a sum that was too long for one pass."""
    return epilogue.apply(ctx, cast(ctx, apply(ctx, "Add", *halves), dtype))


def multiply(
    ctx: Context,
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
) -> Tensor:
    """Run a shader of shaders/product/, which defines the operands, under the best tiling.

    The output is packed along `axis`. Its batches follow each other down the rows, or if
    `grouped` along that axis.
    """
    fused = epilogue.fuse(ctx, dtype, shape, axis)
    result_type = fused.expression.dtype

    def launch(tiling: Tiling) -> Tensor:
        across, down = tiling.tiles(problem)
        return ctx.compute(
            shader,
            {**inputs, **fused.inputs},
            result_type,
            shape,
            layout=Layout.packed(axis, half=ctx.halves(result_type)),
            entry="quad" if tiling == PLAIN else "work_group",
            constants={
                **(constants or {}),
                "tiling": tiling,
                "V": SUM_TYPES[kind_of(dtype)],
                "epilogue": fused.expression,
            },
            uniforms={
                **(uniforms or {}),
                "rows": problem.rows,
                "quads": problem.quads,
                "depth_quads": problem.depth,
                "output_quads": quads(shape[axis]),
                "batch_rows": 0 if grouped else problem.rows,
                "batch_quads": problem.quads if grouped else 0,
                "tiles_across": across,
                "tiles_down": down,
            },
            work_groups=0 if tiling == PLAIN else problem.batches * across * down,
            iterations=problem.depth,
            flops=32 * problem.batches * problem.rows * problem.quads * problem.depth,
        )

    return fused.rest.apply(ctx, launch(chooser_of(ctx).choose(problem, launch)))
