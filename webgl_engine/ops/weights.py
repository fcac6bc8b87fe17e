"""The nodes that read a matrix of weights as it is stored: see graph/passes/fuse_linear.py."""

from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.graph.packed import Format, check_sizes
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.matmul import multiply_weights
from webgl_engine.kernels.matvec import Norm, has_few_rows, matvec
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.weights import Weights, expand_rows
from webgl_engine.ops.indexing import check_indices
from webgl_engine.ops.normalization import rms_normalization
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import UINT32, Shape, as_dtype
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View


@operator("Linear", domain=FUSED_DOMAIN)
def linear(
    ctx: OpContext,
    a: View,
    gain: View | None,
    codes: View,
    *parts: View | None,
    format: Format | None = None,
    depth: int = 0,
    epsilon: float = 0.0,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    weights = Weights.stored(ctx, format, depth, codes, *parts)
    if a.shape[-1:] != (weights.depth,):
        raise InvalidArgumentError(f"cannot multiply shape {list(a.shape)} by {weights.depth} rows")
    gate = next((i for i, x in enumerate(epilogue.operands, 1) if x is None), 0)

    def gated_by(value: View) -> Epilogue:
        return epilogue._replace(operands=tuple(x or value for x in epilogue.operands))

    if has_few_rows(ctx, a):
        norm, stand_in = Norm(gain, epsilon) if gain else None, ctx.constant(0, a.dtype)
        if result := matvec(ctx, a, weights, a.dtype, gated_by(stand_in), norm, gate):
            return result
    if gain:
        a = rms_normalization(ctx, a, gain, epsilon=epsilon)
    width = weights.width // (2 if gate else 1)
    if gate:
        epilogue = gated_by(multiply_weights(ctx, a, weights, range(width, 2 * width), NO_EPILOGUE))
    return multiply_weights(ctx, a, weights, range(width), epilogue)


@operator("Lookup", domain=FUSED_DOMAIN)
def lookup(
    ctx: OpContext,
    indices: View,
    codes: View,
    *parts: View | None,
    format: Format | None = None,
    depth: int = 0,
    axis: int,
    to: int,
) -> View:
    """Gather from a table that lies as the weights of a product do."""
    weights = Weights.stored(ctx, format, depth, codes, *parts)
    check_indices(ctx, indices, weights.width)
    rows = ctx.reshape(
        expand_rows(ctx, weights, as_dtype(to), indices), (*indices.shape, weights.depth)
    )
    return rows.transpose([indices.rank, *range(indices.rank)]) if axis else rows


@operator("Dequantize", domain=FUSED_DOMAIN)
def dequantize(
    ctx: OpContext,
    codes: View,
    scales: View,
    zeros: View | None = None,
    groups: View | None = None,
    *,
    format: Format,
    shape: Shape,
) -> View:
    """Rows of bytes, quantised in blocks. It runs only if they are fed or computed."""
    check_sizes(format, shape, [x.shape if x else None for x in (codes, scales, zeros, groups)])
    (rows, depth), blocks = shape, ceil_div(shape[1], format.block)
    if groups:
        check_range(ctx, groups, 0, blocks - 1)
    row_bytes = ctx.reshape(codes, (rows, codes.size // rows)), Access(None, (1, 1), quads=True)
    size = rows, ceil_div(depth * format.bits, 32)
    words = ctx.compute("weights/words", {"bytes": row_bytes}, UINT32, size, entry="coordinates")
    scales, zeros = (
        ctx.reshape(scales, (rows, blocks)),
        zeros and ctx.reshape(zeros, (rows, blocks)),
    )
    weights = Weights.stored(ctx, format, depth, words, scales, zeros, groups)
    return expand_rows(ctx, weights, scales.dtype, None)
