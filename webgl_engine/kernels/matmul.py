"""Matrix products by numpy's rules."""

from math import prod

from webgl_engine.codegen.layouts import quads
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.product import add_halves, max_depth, multiply, summing_type
from webgl_engine.kernels.tilings import Problem
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import same
from webgl_engine.textures.tensor import View


def matmul(
    ctx: OpContext, a: View, b: View, epilogue: Epilogue = NO_EPILOGUE, dtype: DType | None = None
) -> View:
    """`dtype` is the result's, if it is not the operands': int32 for narrow integers."""
    if not a.rank or not b.rank or a.shape[-1] != b.shape[max(b.rank - 2, 0)]:
        raise InvalidArgumentError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
    if dtype is None and a.dtype != b.dtype:
        raise InvalidArgumentError(f"cannot multiply {a.dtype} by {b.dtype}")
    dtype = a.dtype if dtype is None else dtype
    if a.rank == 1 or b.rank == 1:
        return epilogue.apply(ctx, _with_vector(ctx, a, b, dtype))

    depth = a.shape[-1]
    longest = ctx.iteration_budget if dtype.itemsize == 8 else 4 * max_depth(ctx)
    if depth > longest:
        middle, wide = 4 * quads(depth // 2), summing_type(dtype)
        halves = [
            matmul(ctx, ctx.slice(a, -1, *part), ctx.slice(b, -2, *part), dtype=wide)
            for part in ((0, middle), (middle, depth))
        ]
        return add_halves(ctx, halves, dtype, epilogue)

    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if dtype.itemsize == 8:
        return epilogue.apply(ctx, _wide(ctx, a, b, dtype, shape))
    if same(prod(b.shape[:-2]), 1):
        # With one B for all, A's matrices are simply more rows.
        return multiply_rows(ctx, a, ctx.reshape(b, b.shape[-2:]), dtype, shape, -1, epilogue)
    inputs = {"a": _batched(ctx, a, batch, masked=True), "b": _batched(ctx, b, batch, masked=False)}
    problem = Problem(prod(batch), shape[-2], quads(shape[-1]), quads(depth))
    return multiply(ctx, "product/matmul", inputs, problem, dtype, shape, len(shape) - 1, epilogue)


def multiply_rows(
    ctx: OpContext, a: View, b: View, dtype: DType, shape: Shape, axis: int, epilogue: Epilogue
) -> View:
    """Every row of `a` times the matrix `b`. The columns become `axis` of the result."""
    inputs = {
        "a": ctx.quad_input(a, (0, a.rank - 1, 1)),
        "b": ctx.quad_input(b, (0, 1, 1), masked=False),
    }
    problem = Problem(1, prod(a.shape[:-1]), quads(b.shape[1]), quads(b.shape[0]))
    return multiply(
        ctx, "product/matmul", inputs, problem, dtype, shape, axis % len(shape), epilogue
    )


def _batched(ctx: OpContext, matrices: View, batch: Shape, *, masked: bool) -> Input:
    if same(prod(matrices.shape[:-2]), prod(batch)):
        return ctx.quad_input(matrices, (matrices.rank - 2, 1, 1), masked=masked)
    # Packing a broadcast view would write out every repeat.
    return ctx.broadcast(matrices, batch, 2), Access(None, (len(batch), 1, 1), True, masked)


def _with_vector(ctx: OpContext, a: View, b: View, dtype: DType) -> View:
    """A vector is a matrix of one row or column, whose added axis the result lacks."""
    left = a if a.rank > 1 else ctx.reshape(a, (1, *a.shape))
    right = b if b.rank > 1 else ctx.reshape(b, (*b.shape, 1))
    result = matmul(ctx, left, right, dtype=dtype)
    *batch, rows, columns = result.shape
    return ctx.reshape(result, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


def _wide(ctx: OpContext, a: View, b: View, dtype: DType, shape: Shape) -> View:
    access = Access(groups=(len(shape) - 2, 1, 1))
    inputs = {name: (ctx.broadcast(x, shape[:-2], 2), access) for name, x in (("a", a), ("b", b))}
    return ctx.compute("product/wide_matmul", inputs, dtype, shape, iterations=a.shape[-1])
