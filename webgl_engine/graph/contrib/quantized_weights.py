"""Products and tables whose weights are quantised in blocks."""

from webgl_engine.graph.contrib.builder import Builder, Value, one_of, plus, refuse
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.tensors.dtypes import FLOAT32, UINT8


def _fields(g: Builder, x: Value, bits: int) -> Value:
    shifted = g.BitShift(x.unsqueeze(-1), g.constant(range(0, 8, bits), UINT8), direction="RIGHT")
    return g.BitwiseAnd(shifted, x.like(2**bits - 1)).reshape(g.Shape(x, end=-1), -1)


def _expanded(
    g: Builder, b: Value, scales: Value, zeros: Value | None, bits: int, size: int
) -> Value:
    rows = b.size(0)
    scales = scales.reshape(rows, -1)
    packed = b.dtype == UINT8
    steps = (_fields(g, b, bits) if packed else b).cast(FLOAT32).reshape(rows, -1, size)
    if zeros is None:
        steps = steps - 2 ** (bits - 1) * packed
    else:
        zeros = zeros.reshape(rows, -1)
        zeros = _fields(g, zeros, bits) if zeros.dtype == UINT8 else zeros
        steps = steps - zeros.slice(1, 0, scales.size(1)).cast(FLOAT32).unsqueeze(-1)
    return (steps * scales.cast(FLOAT32).unsqueeze(-1)).cast(scales.dtype).reshape(rows, -1)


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
) -> Value:
    refuse(g_idx=g_idx)
    weights = _expanded(g, b, scales, zero_points, bits, block_size).slice(1, 0, K)
    return plus(g.MatMul(a, weights.transpose(1, 0)), bias)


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
    one_of("the pair of axes", (gather_axis, quantize_axis % data.rank(2)), (0, 1))
    return g.Gather(_expanded(g, data, scales, zero_points, bits, block_size), indices)
