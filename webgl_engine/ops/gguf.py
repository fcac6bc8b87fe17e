"""DequantizePacked: the block formats of GGUF files."""

import functools
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.context import Context, Input
from webgl_engine.kernels.elementwise import cast
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, UINT8, Array, as_dtype
from webgl_engine.textures.tensor import Tensor


class BlockFormat(NamedTuple):
    values: int
    bytes: int
    codebook: str | None = None


FORMATS = {
    "q1_0": BlockFormat(128, 18),
    "q2_0": BlockFormat(64, 18),
    "q4_0": BlockFormat(32, 18),
    "q4_1": BlockFormat(32, 20),
    "q5_0": BlockFormat(32, 22),
    "q5_1": BlockFormat(32, 24),
    "q8_0": BlockFormat(32, 34),
    "q8_1": BlockFormat(32, 36),
    "q2_k": BlockFormat(256, 84),
    "q3_k": BlockFormat(256, 110),
    "q4_k": BlockFormat(256, 144),
    "q5_k": BlockFormat(256, 176),
    "q6_k": BlockFormat(256, 210),
    "q8_k": BlockFormat(256, 292),
    "tq1_0": BlockFormat(256, 54),
    "tq2_0": BlockFormat(256, 66),
    "mxfp4": BlockFormat(32, 17),
    "nvfp4": BlockFormat(64, 36),
    "iq4_nl": BlockFormat(32, 18),
    "iq4_xs": BlockFormat(256, 136),
    "iq1_s": BlockFormat(256, 50, "iq1s_grid"),
    "iq1_m": BlockFormat(256, 56, "iq1s_grid"),
    "iq2_xxs": BlockFormat(256, 66, "iq2xxs_grid"),
    "iq2_xs": BlockFormat(256, 74, "iq2xs_grid"),
    "iq2_s": BlockFormat(256, 82, "iq2s_grid"),
    "iq3_xxs": BlockFormat(256, 98, "iq3xxs_grid"),
    "iq3_s": BlockFormat(256, 110, "iq3s_grid"),
}


@operator("DequantizePacked", types=frozenset({UINT8}))
def dequantize_packed(
    ctx: Context, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    container, _, name = format.partition(":")
    if container != "gguf" or name not in FORMATS:
        raise InvalidArgumentError(f"unknown quantisation format {format!r}")
    block = FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % block.values:
        raise InvalidArgumentError(f"{list(shape)} has no rows of whole blocks of {block.values}")
    length = prod(shape) // block.values * block.bytes
    if x.shape != (length,):
        raise InvalidArgumentError(f"{list(shape)} takes {length} bytes, not {list(x.shape)}")
    inputs: dict[str, Input] = {"x": x}
    if block.codebook:
        inputs["codebook"] = ctx.constant(_codebook(block.codebook))
    dtype, constants = as_dtype(output_dtype), {"format": name, "block": block}
    decoded = FLOAT32 if dtype == FLOAT64 else dtype
    values = ctx.compute("quantization/gguf", inputs, decoded, shape, constants=constants)
    return cast(ctx, values, dtype)


@functools.cache
def _codebook(name: str) -> Array:
    """The tables are part of ONNX's specification, and every onnx with this operator ships them."""
    from onnx.reference.ops.op_dequantize_packed import _grid

    return np.ravel(_grid(name))
