"""Operators that make values from a few numbers."""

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
    as_dtype,
)
from webgl_engine.textures.tensor import View


@operator("Range", types=FLOATS | {FLOAT64, INT16, INT32, INT64}, host=["start", "limit", "delta"])
def range_(
    ctx: OpContext, start: Array, limit: Array, delta: Array, *, stash_type: int = 1
) -> View:
    """Narrow floats are computed in float32, whatever `stash_type` allows."""
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0 or not all(map(math.isfinite, (first, end, step))):
        raise InvalidArgumentError(f"no range goes from {first} to {end} in steps of {step}")
    inputs = {"start": ctx.constant(first, start.dtype), "delta": ctx.constant(step, start.dtype)}
    return ctx.compute("generators/range", inputs, start.dtype, (range_length(first, end, step),))


@operator("ConstantOfShape", host=["shape"])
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
