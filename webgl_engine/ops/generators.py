"""Operators that make values from a few numbers."""

import functools
import math

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.evaluate.operators import range_length
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import Ints, ints
from webgl_engine.tensors.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT16,
    INT32,
    INT64,
    Array,
    DType,
    as_dtype,
)
from webgl_engine.tensors.sizes import derive
from webgl_engine.tensors.words import from_words, has_words
from webgl_engine.textures.tensor import View


@operator("Range", types=FLOATS | {FLOAT64, INT16, INT32, INT64})
def range_(ctx: OpContext, start: View, limit: View, delta: View, *, stash_type: int = 1) -> View:
    """Narrow floats are computed in float32, whatever `stash_type` allows."""
    operands, dtype = (start, limit, delta), start.dtype
    if dtype.kind == "f" and all(map(ctx.is_fixed, operands)) and has_words(dtype):
        # Lengths often come as floats, and those are symbols only as their words.
        words = [x.words().item() for x in operands]
        (length,) = derive(functools.partial(_length_of_words, dtype), *words)
    else:
        first, end, step = (ctx.host_sizes(x).item() for x in operands)
        length = _length(first, end, step)
        make = ctx.sizes if dtype.kind == "i" else ctx.constant
        start, delta = make(first, dtype), make(step, dtype)
    return ctx.compute("generators/range", {"start": start, "delta": delta}, dtype, (length,))


def _length(first: float, end: float, step: float) -> int:
    floats = [value for value in (first, end, step) if isinstance(value, float)]
    if step == 0 or not all(map(math.isfinite, floats)):
        raise InvalidArgumentError(f"no range goes from {first} to {end} in steps of {step}")
    return range_length(first, end, step)


def _length_of_words(dtype: DType, *words: int) -> list[int]:
    return [_length(*from_words(dtype, (3,), *words).tolist())]


@operator("ConstantOfShape", host=["shape"], takes_symbols=True)
def constant_of_shape(ctx: OpContext, shape: Ints, *, value: Array | None = None) -> View:
    filler = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return ctx.broadcast(ctx.constant(filler), ints(shape))


@operator("EyeLike")
def eye_like(ctx: OpContext, x: View, *, dtype: int | None = None, k: int = 0) -> View:
    if x.rank != 2:
        raise InvalidArgumentError(f"it takes a matrix, not a tensor of shape {list(x.shape)}")
    one = ctx.constant(1, x.dtype if dtype is None else as_dtype(dtype))
    uniforms = {"diagonal": min(max(k, -x.shape[0]), x.shape[1])}
    return ctx.compute(
        "generators/eye", {"one": one}, one.dtype, x.shape, entry="coordinates", uniforms=uniforms
    )
