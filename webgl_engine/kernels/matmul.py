"""Matrix products by numpy's rules."""

from collections.abc import Mapping
from math import prod
from typing import TypeAlias

from webgl_engine.codegen.layouts import quads
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.matvec import has_few_rows, matvec
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.product import add_halves, max_depth, multiply, summing_type
from webgl_engine.kernels.tilings import Problem
from webgl_engine.kernels.weights import Weights
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import FLOATS, DType, Shape
from webgl_engine.tensors.sizes import same
from webgl_engine.textures.tensor import View

ZeroPoints: TypeAlias = tuple[View | None, View | None]


def matmul(
    ctx: OpContext,
    a: View,
    b: View,
    epilogue: Epilogue = NO_EPILOGUE,
    dtype: DType | None = None,
    zero_points: ZeroPoints = (None, None),
) -> View:
    """`dtype` is the result's, if it is not the operands': int32 for narrow integers.

    `zero_points` are taken off their values: one for each row of `a`, and column of `b`.
    """
    if not a.rank or not b.rank or a.shape[-1] != b.shape[max(b.rank - 2, 0)]:
        raise InvalidArgumentError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
    if dtype is None and a.dtype != b.dtype:
        raise InvalidArgumentError(f"cannot multiply {a.dtype} by {b.dtype}")
    dtype = a.dtype if dtype is None else dtype
    if a.rank == 1 or b.rank == 1:
        return epilogue.apply(ctx, _with_vector(ctx, a, b, dtype, zero_points))

    depth = a.shape[-1]
    longest = ctx.iteration_budget if dtype.itemsize == 8 else 4 * max_depth(ctx)
    if depth > longest:
        middle, wide = 4 * quads(depth // 2), summing_type(dtype)
        halves = [
            matmul(
                ctx,
                ctx.slice(a, -1, *part),
                ctx.slice(b, -2, *part),
                NO_EPILOGUE,
                wide,
                zero_points,
            )
            for part in ((0, middle), (middle, depth))
        ]
        return add_halves(ctx, halves, dtype, epilogue)

    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if dtype.itemsize == 8:
        return epilogue.apply(ctx, _wide(ctx, a, b, dtype, shape))
    is_matvec = b.rank == 2 and dtype in FLOATS and ctx.is_weight(b) and has_few_rows(ctx, a)
    if is_matvec and (result := matvec(ctx, a, Weights.dense(ctx, b), dtype, epilogue)):
        return result
    inputs: dict[str, Input] = {}
    a_zero, b_zero = zero_points
    if a_zero:
        inputs["a_zero"] = ctx.broadcast(a_zero, (*shape[:-1], 1))
    if b_zero:
        by_quads = Access(None, (len(shape) - 1, 1), quads=True, masked=False)
        ctx.broadcast(b_zero, (*b.shape[:-2], 1, shape[-1]))
        inputs["b_zero"] = ctx.broadcast(b_zero, (*batch, 1, shape[-1])), by_quads
    if same(prod(b.shape[:-2]), 1):
        # With one B for all, A's matrices are simply more rows.
        return multiply_rows(
            ctx, a, ctx.reshape(b, b.shape[-2:]), dtype, shape, -1, epilogue, inputs
        )
    inputs["a"] = _batched(ctx, a, batch, masked=True)
    inputs["b"] = _batched(ctx, b, batch, masked=False)
    problem = Problem(prod(batch), shape[-2], quads(shape[-1]), quads(depth))
    return multiply(ctx, "product/matmul", inputs, problem, dtype, shape, len(shape) - 1, epilogue)


def multiply_rows(
    ctx: OpContext,
    a: View,
    b: View,
    dtype: DType,
    shape: Shape,
    axis: int,
    epilogue: Epilogue,
    zero_points: Mapping[str, Input] | None = None,
) -> View:
    """Every row of `a` times the matrix `b`. The columns become `axis` of the result."""
    inputs = {
        "a": ctx.quad_input(a, (0, a.rank - 1, 1)),
        "b": ctx.quad_input(b, (0, 1, 1), masked=False),
        **(zero_points or {}),
    }
    problem = Problem(1, prod(a.shape[:-1]), quads(b.shape[1]), quads(b.shape[0]))
    return multiply(
        ctx, "product/matmul", inputs, problem, dtype, shape, axis % len(shape), epilogue
    )


def multiply_weights(
    ctx: OpContext, a: View, weights: Weights, columns: range, epilogue: Epilogue
) -> View:
    """Every row of `a` times some columns of the weights, which start at a whole quad."""
    shape = (*a.shape[:-1], len(columns))
    return multiply(
        ctx,
        "product/linear",
        {"a": ctx.quad_input(a, (a.rank - 1, 1)), **weights.inputs},
        Problem(1, prod(shape[:-1]), quads(len(columns)), quads(weights.depth)),
        a.dtype,
        shape,
        a.rank - 1,
        epilogue,
        # Their codes and rounded activations are whole numbers, whose sums are large.
        may_round=False,
        constants=weights.constants(4),
        uniforms={**weights.uniforms, "skipped_quads": columns.start // 4},
    )


def _batched(ctx: OpContext, matrices: View, batch: Shape, *, masked: bool) -> Input:
    if same(prod(matrices.shape[:-2]), prod(batch)):
        return ctx.quad_input(matrices, (matrices.rank - 2, 1, 1), masked=masked)
    # Packing a broadcast view would write out every repeat.
    return ctx.broadcast(matrices, batch, 2), Access(None, (len(batch), 1, 1), True, masked)


def _with_vector(ctx: OpContext, a: View, b: View, dtype: DType, zero_points: ZeroPoints) -> View:
    """A vector is a matrix of one row or column, whose added axis the result lacks."""
    left = a if a.rank > 1 else ctx.reshape(a, (1, *a.shape))
    right = b if b.rank > 1 else ctx.reshape(b, (*b.shape, 1))
    result = matmul(ctx, left, right, dtype=dtype, zero_points=zero_points)
    *batch, rows, columns = result.shape
    return ctx.reshape(result, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


def _wide(ctx: OpContext, a: View, b: View, dtype: DType, shape: Shape) -> View:
    access = Access(groups=(len(shape) - 2, 1, 1))
    inputs = {name: (ctx.broadcast(x, shape[:-2], 2), access) for name, x in (("a", a), ("b", b))}
    return ctx.compute("product/wide_matmul", inputs, dtype, shape, iterations=a.shape[-1])
