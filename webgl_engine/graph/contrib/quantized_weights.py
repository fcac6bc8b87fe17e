"""Products and tables whose weights are quantised in blocks.

Each is a MatMul or a Gather of dequantised weights, which the passes keep packed.
"""

from math import gcd

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.contrib.builder import Builder, Value, one_of, plus, refuse
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.graph.packed import Format
from webgl_engine.graph.value_types import ValueType, record_type
from webgl_engine.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, Shape
from webgl_engine.tensors.sizes import ceil_div

# The first in which DequantizeLinear takes 4-bit floats.
_FLOAT4_OPSET = 23


@rewrite("MatMulNBits")
def matmul_n_bits(
    g: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None,
    g_idx: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` only allows `a` to be rounded, which the engine does not do."""
    refuse(weight_prepacked=weight_prepacked)
    if 0 in g.graph.shapes.get(b.name, ()):
        # The projection is left out.
        return plus(g.Expand(a.like(0), g.sizes(g.Shape(a, end=-1), N)), bias)
    weights = _in_blocks(g, (N, K), bits, block_size, b, scales, zero_points, g_idx)
    return plus(g.MatMul(a, weights.transpose(1, 0)), bias)


@rewrite("MatMulBnb4")
def matmul_bnb4(
    g: Builder,
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    one_of("quant_type", quant_type, 0, 1)
    _check_positive(K=K, N=N, block_size=block_size)
    # Blocks run on from one row into the next. Smaller ones that fit a row repeat their scales.
    block = gcd(K, block_size)
    if block < block_size:
        repeated = g.Expand(absmax.reshape(-1, 1), [1, block_size // block])
        absmax = repeated.reshape(-1).slice(0, 0, N * K // block)
    # The first code of a byte is in its high bits.
    codes = g.BitwiseOr(*(g.BitShift(b, b.like(4), direction=way) for way in ("LEFT", "RIGHT")))
    if K % 2:
        codes = _fields(g, codes.reshape(-1), 4).slice(0, 0, N * K)
    format = Format(8 if K % 2 else 4, block, levels=("fp4", "nf4")[quant_type])
    weights = _dequantize(g, format, (N, K), codes, absmax)
    return g.MatMul(a, weights.transpose(1, 0) if transB else weights)


@rewrite("GatherBlockQuantized")
def gather_block_quantized(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """As with Gather, and unlike in onnxruntime, an index out of range is an error."""
    shape = [size or 0 for size in g.graph.shapes.get(data.name) or [None]]
    if not all(shape):
        raise UnsupportedError("the shape of its table must be known at load")
    one_of("quantize_axis", quantize_axis, *range(-len(shape), len(shape)))
    axis = quantize_axis % len(shape)
    if data.dtype == UINT8:
        one_of("bits", bits, 2, 4, 8)
        shape[-1] *= 8 // bits
        if len(shape) == 2 and axis == 1:
            table = _in_blocks(g, tuple(shape), bits, block_size, data, scales, zero_points)
            return g.Gather(table, indices, axis=gather_axis)
    block_size = block_size or shape[axis]
    shape[axis] = ceil_div(shape[axis], block_size)
    if data.dtype == UINT8:
        data = _fields(g, data, bits)
        if zero_points is None:
            zero_points = g.Expand(data.like(2 ** (bits - 1)), shape)
        else:
            zero_points = _fields(g, zero_points, bits).slice(-1, 0, shape[-1])
    blocks = {"axis": axis, "block_size": block_size, "opset": _FLOAT4_OPSET}
    table = g.DequantizeLinear(data, g.Expand(scales, shape), zero_points, **blocks)
    return g.Gather(table, indices, axis=gather_axis)


def _in_blocks(
    g: Builder,
    shape: Shape,
    bits: int,
    block_size: int,
    codes: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None = None,
) -> Value:
    """Rows of unsigned codes. Zero points are floats, or packed in bytes like the codes."""
    one_of("bits", bits, 2, 4, 8)
    _check_positive(N=shape[0], K=shape[1], block_size=block_size)
    if zeros and zeros.dtype == UINT8 and bits < 8:
        zeros = _fields(g, zeros.reshape(shape[0], -1), bits)
        zeros = zeros.slice(1, 0, ceil_div(shape[1], block_size))
    format = Format(bits, block_size, zero=2 ** (bits - 1))
    return _dequantize(g, format, shape, codes, scales, zeros, groups)


def _dequantize(
    g: Builder,
    format: Format,
    shape: Shape,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
) -> Value:
    one_of("the type of the weights", codes.dtype, UINT8)
    one_of("the type of the scales", scales.dtype, FLOAT32, FLOAT16, BFLOAT16)
    one_of("the type of the zero points", (zeros or codes).dtype, UINT8, scales.dtype)
    one_of("the type of g_idx", groups.dtype if groups else INT32, INT32)
    inputs = [(x and x.name) or "" for x in (codes, scales, zeros, groups)]
    # Only the order of their values counts. A table is tied to a product through such Reshapes.
    for place in (0, 1):
        while (source := g.producers.get(inputs[place])) and source.op_type == "Reshape":
            inputs[place] = source.inputs[0]
    result, attributes = g.fresh("weights"), {"format": format, "shape": shape}
    g.nodes.append(Node("Dequantize", inputs, [result], attributes, FUSED_DOMAIN))
    record_type(g.graph, result, ValueType(scales.dtype, shape))
    return Value(g, result)


def _fields(g: Builder, x: Value, bits: int) -> Value:
    """The codes in the bytes of the last axis, the lowest bits first."""
    shifted = g.BitShift(x.unsqueeze(-1), g.constant(range(0, 8, bits), UINT8), direction="RIGHT")
    return g.BitwiseAnd(shifted, x.like(2**bits - 1)).reshape(g.Shape(x, end=-1), -1)


def _check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ModelError(f"{name} cannot be {size}")
