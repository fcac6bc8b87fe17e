"""Conversion to and from quantised types."""

from math import inf

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels import rounding
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import reduce
from webgl_engine.kernels.terms import Term
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT32,
    INTEGERS,
    UINT8,
    DType,
    as_dtype,
    integer_info,
    kind_of,
)
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View


@operator("QuantizeLinear", types=FLOATS | {INT32})
def quantize_linear(
    ctx: OpContext,
    x: View,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    opset: int,
) -> View:
    dtype = as_dtype(output_dtype) if output_dtype else UINT8
    if zero_point is not None:
        if output_dtype and dtype != zero_point.dtype:
            raise InvalidArgumentError(f"the zero point is {zero_point.dtype}, not {dtype}")
        dtype = zero_point.dtype
    # Opset 23 first says in which type to divide. Before it, onnxruntime's float32 is the rule.
    narrow = opset >= 23 and scale.dtype in (FLOAT16, BFLOAT16)
    real = as_dtype(precision) if precision else scale.dtype if narrow else FLOAT32
    blocks, scale, zero_point = _aligned(ctx, x, scale, zero_point, axis, block_size)
    ratio = (Term(blocks).cast(real) / Term(scale).cast(real)).cast(real)
    if kind_of(dtype) != "float":
        # As in onnxruntime, NaN becomes the lowest step.
        ratio = ratio.apply("IsNaN").apply("Where", Term(ctx.constant(-inf, real)), ratio)
    shift = None if zero_point is None else Term(zero_point)
    result = quantized(ratio, dtype, shift, saturate).evaluate(ctx)
    return ctx.reshape(result, x.shape)


@operator("DequantizeLinear", types=FLOATS | INTEGERS)
def dequantize_linear(
    ctx: OpContext,
    x: View,
    scale: View,
    zero_point: View | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> View:
    dtype = as_dtype(output_dtype) if output_dtype else scale.dtype
    blocks, scale, zero_point = _aligned(ctx, x, scale, zero_point, axis, block_size)
    steps = centred(blocks, zero_point, FLOAT32 if x.dtype in FLOATS else INT32).cast(FLOAT32)
    return ctx.reshape((steps * Term(scale).cast(FLOAT32)).cast(dtype).evaluate(ctx), x.shape)


@operator("DynamicQuantizeLinear", types=frozenset({FLOAT32}))
def dynamic_quantize_linear(ctx: OpContext, x: View) -> tuple[View, View, View]:
    scale, zero_point = _dynamic_parameters(ctx, x)
    y = quantized(Term(x) / Term(scale), UINT8, Term(zero_point)).evaluate(ctx)
    return y, scale, zero_point


@operator("RoundTo8Bits", domain=FUSED_DOMAIN, types=frozenset({FLOAT32}))
def round_to_8_bits(ctx: OpContext, x: View) -> View:
    """The floats that DynamicQuantizeLinear's results stand for."""
    if rounding.serves(ctx):
        return rounding.round_to_8_bits(ctx, x)
    scale, zero_point = map(Term, _dynamic_parameters(ctx, x))
    steps = quantized(Term(x) / scale, UINT8, zero_point).cast(FLOAT32)
    return ((steps - zero_point.cast(FLOAT32)) * scale).evaluate(ctx)


def _dynamic_parameters(ctx: OpContext, x: View) -> tuple[View, View]:
    zero, one, levels = (Term(ctx.constant(value, FLOAT32)) for value in (0, 1, 255))
    axes = tuple(range(x.rank))
    low = Term(reduce(ctx, x, "min", axes, False)).apply("Min", zero)
    high = Term(reduce(ctx, x, "max", axes, False)).apply("Max", zero)
    scale = high.apply("Equal", low).apply("Where", one, (high - low) / levels).evaluate(ctx)
    return scale, quantized((zero - low) / Term(scale), UINT8).evaluate(ctx)


def centred(x: View, zero_point: View | None, dtype: DType) -> Term:
    """x less its zero point, in a type that holds the difference."""
    return Term(x).cast(dtype) - Term(zero_point).cast(dtype) if zero_point else Term(x).cast(dtype)


def quantized(ratio: Term, dtype: DType, zero_point: Term | None = None, saturate: int = 1) -> Term:
    """A count of steps, rounded to the nearest (ties to even), shifted and saturated."""
    is_float = kind_of(dtype) == "float"
    steps = ratio.cast(FLOAT32) if is_float else ratio.apply("Round").cast(FLOAT32)
    # The zero point of a float8 type is 0 by definition, and adding it would lose the sign of -0.
    if zero_point is not None and not dtype.name.startswith("float8"):
        steps += zero_point.cast(FLOAT32)
    if not is_float:
        limits = integer_info(dtype)
        steps = steps.apply("Clip", min=float(limits.min), max=float(limits.max))
    return steps.cast(dtype, saturate=saturate)


def _aligned(
    ctx: OpContext, x: View, scale: View, zero_point: View | None, axis: int, block_size: int
) -> tuple[View, View, View | None]:
    """The three, shaped so that broadcasting gives each value of x its own parameters."""

    def align(parameter: View) -> View:
        if parameter.size == 1:
            return parameter.reshape(())
        position = normalize_axis(axis, x.rank)
        before, extent, after = x.shape[:position], x.shape[position], x.shape[position + 1 :]
        count = ceil_div(extent, max(block_size, 1))
        wanted = (*before, count, *after) if block_size > 0 else (extent,)
        if parameter.shape != wanted:
            raise InvalidArgumentError(
                f"a scale or zero point must have shape {list(wanted)}, not {list(parameter.shape)}"
            )
        if block_size <= 0:
            return parameter.reshape((extent, *(1,) * len(after)))
        per_block = parameter.reshape((*before, count, 1, *after))
        if splits:
            return per_block
        repeated = ctx.broadcast(per_block, (*before, count, block_size, *after))
        repeated = ctx.reshape(repeated, (*before, count * block_size, *after))
        return ctx.slice(repeated, position, 0, extent)

    # Whole blocks get an axis of their own. With a shorter last one, the parameters are repeated.
    splits = block_size > 0 and x.shape[normalize_axis(axis, x.rank)] % block_size == 0
    blocks = x
    if splits:
        at = normalize_axis(axis, x.rank)
        split = (x.shape[at] // block_size, block_size)
        blocks = ctx.reshape(x, (*x.shape[:at], *split, *x.shape[at + 1 :]))
    return blocks, align(scale), zero_point and align(zero_point)
