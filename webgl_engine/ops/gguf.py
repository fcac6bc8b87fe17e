"""DequantizePacked: the block formats of GGUF files."""

from collections.abc import Sequence
from math import prod

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.packed import Format
from webgl_engine.kernels.elementwise import cast
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.weights import Weights, expand_rows
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, UINT8, as_dtype
from webgl_engine.tensors.gguf import FORMATS
from webgl_engine.textures.tensor import View


@operator("DequantizePacked", types=frozenset({UINT8}))
def dequantize_packed(
    ctx: OpContext, x: View, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> View:
    container, _, name = format.partition(":")
    if container != "gguf" or name not in FORMATS:
        raise InvalidArgumentError(f"unknown quantisation format {format!r}")
    block = FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % block.values:
        raise InvalidArgumentError(f"{list(shape)} has no rows of whole blocks of {block.values}")
    length = prod(shape) // block.values * block.bytes
    if x.shape != (length,):
        raise InvalidArgumentError(f"{list(shape)} takes {length} bytes, not {list(x.shape)}")
    blocks = ctx.reshape(x, (length // block.bytes, block.bytes))
    weights, dtype = (
        Weights.stored(ctx, Format(gguf=name), block.values, blocks),
        as_dtype(output_dtype),
    )
    values = expand_rows(ctx, weights, FLOAT32 if dtype == FLOAT64 else dtype, None)
    return cast(ctx, ctx.reshape(values, shape), dtype)
