"""Random operators.

Each node draws a new key for every run from a generator of its own, and shaders derive the values
from that key. With a seed, every fresh session gives the same sequence of runs.
"""

from collections.abc import Sequence

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import Node
from webgl_engine.kernels.elementwise import apply, cast
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.sorting import argsort
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    TEXTURE_TYPES,
    Array,
    DType,
    as_dtype,
)
from webgl_engine.textures.tensor import View

_REALS = FLOATS | {FLOAT64}
_FIRST_OPSET_WITH_BOOL_MASK = 10


def _working_type(dtype: DType) -> DType:
    if dtype not in _REALS:
        raise InvalidArgumentError(f"it takes a floating-point type, not {dtype}")
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _draw(
    ctx: OpContext,
    node: Node,
    dtype: DType,
    shape: Sequence[int],
    shift: float = 0.0,
    scale: float = 1.0,
    *,
    normal: bool = False,
) -> View:
    """`shift + scale * x`, for x uniform in [0, 1) or standard normal."""
    working = _working_type(dtype)
    inputs = {
        "seed": ctx.random_key(node),
        "shift": ctx.constant(shift, working),
        "scale": ctx.constant(scale, working),
    }
    return ctx.compute("generators/random", inputs, dtype, shape, constants={"normal": normal})


def _result_type(like: View | None, dtype: int | None) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return FLOAT32 if like is None else like.dtype


@operator("RandomUniform", "RandomUniformLike", types=TEXTURE_TYPES)
def random_uniform(
    ctx: OpContext,
    like: View | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> View:
    shape = shape if like is None else like.shape
    return _draw(ctx, node, _result_type(like, dtype), shape, low, high - low)


@operator("RandomNormal", "RandomNormalLike", types=TEXTURE_TYPES)
def random_normal(
    ctx: OpContext,
    like: View | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: Node,
) -> View:
    shape = shape if like is None else like.shape
    return _draw(ctx, node, _result_type(like, dtype), shape, mean, scale, normal=True)


@operator("Bernoulli", types=_REALS)
def bernoulli(
    ctx: OpContext, x: View, *, dtype: int | None = None, seed: float | None = None, node: Node
) -> View:
    chances = cast(ctx, x, _working_type(x.dtype))
    hits = apply(ctx, "Less", _draw(ctx, node, chances.dtype, x.shape), chances)
    return cast(ctx, hits, _result_type(x, dtype))


@operator("Multinomial", types=_REALS)
def multinomial(
    ctx: OpContext,
    logits: View,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
    node: Node,
) -> View:
    if logits.rank != 2 or not logits.shape[1]:
        raise InvalidArgumentError(f"the shape {list(logits.shape)} is not [batch, classes]")
    batch, classes = logits.shape
    repeated = ctx.broadcast(
        ctx.reshape(logits, (batch, 1, classes)), (batch, sample_size, classes)
    )
    inputs = {"logits": repeated, "seed": ctx.random_key(node)}
    noisy = ctx.compute("generators/gumbel", inputs, _working_type(logits.dtype), repeated.shape)
    winners = argsort(ctx, noisy, 1, descending=True)
    return cast(ctx, ctx.reshape(winners, (batch, sample_size)), as_dtype(dtype))


@operator("Dropout", since=7, types=_REALS, host=["ratio", "training_mode"])
def dropout(
    ctx: OpContext,
    x: View,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> tuple[View, View]:
    rate = 0.5 if ratio is None else float(np.asarray(ratio).item())
    if training_mode is None or not training_mode.item() or rate == 0:
        mask_type = BOOL if node.opset >= _FIRST_OPSET_WITH_BOOL_MASK else x.dtype
        return x, ctx.broadcast(ctx.constant(1, mask_type), x.shape)
    if not 0 < rate < 1:
        raise InvalidArgumentError(f"the ratio {rate} is not in [0, 1)")
    draws = _draw(ctx, node, FLOAT32, x.shape)
    mask = apply(ctx, "GreaterOrEqual", draws, ctx.constant(rate, FLOAT32))
    scaled = apply(ctx, "Mul", x, ctx.constant(1 / (1 - rate), x.dtype))
    return apply(ctx, "Where", mask, scaled, ctx.constant(0, x.dtype)), mask
