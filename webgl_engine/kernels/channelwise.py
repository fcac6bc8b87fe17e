"""Shaders that treat all channels of a pixel alike, and so can take four of them at a time."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access, Uniform
from webgl_engine.errors import UnsupportedError
from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, cast, evaluate, weight_of
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import (
    FLOAT32,
    FLOAT64,
    DType,
    Shape,
    element_type,
    integer_info,
    kind_of,
)
from webgl_engine.textures.tensor import View


def compute_channelwise(
    ctx: OpContext,
    shader: str,
    x: View,
    shape: Shape,
    *,
    axis: int = 1,
    groups: tuple[int, ...] | None = None,
    by_quads: bool = True,
    dtype: DType | None = None,
    inputs: Mapping[str, Input] | None = None,
    constants: Mapping[str, Any] | None = None,
    uniforms: Mapping[str, Uniform] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
    weight: int = 0,
    **costs: Any,
) -> View:
    """Run a shader built on shaders/sampling/channelwise.glsl.

    The channels are the last axis (or group of axes) of `x`, and `axis` of the result.
    """
    dtype, groups = dtype or x.dtype, groups or (1,) * x.rank
    inputs, constants, uniforms = dict(inputs or {}), dict(constants or {}), dict(uniforms or {})
    if by_quads and dtype.itemsize <= 4:
        fused = epilogue.fuse(ctx, dtype, shape, axis)
        inputs |= {"x": (x, Access(None, groups, quads=True, masked=False)), **fused.inputs}
        constants["epilogue"] = fused.expression
        weight = weight and weight + weight_of(fused.expression)
        dtype, epilogue = fused.expression.dtype, fused.rest
        costs |= {"entry": "quad", "layout": Layout.packed(axis)}
    else:
        inputs["x"] = (x, Access(groups=groups))
        uniforms["channel_stride"] = prod(shape[axis + 1 :])
    result = ctx.compute(
        shader, inputs, dtype, shape, constants=constants, uniforms=uniforms, weight=weight, **costs
    )
    return epilogue.apply(ctx, result)


def interpolate_as_reals(ctx: OpContext, x: View, blend: Callable[[View], View]) -> View:
    """`blend(x)`. Integers go through a float type that holds them, then round and saturate."""
    if kind_of(x.dtype) == "bool":
        raise UnsupportedError("booleans cannot be interpolated")
    is_float = kind_of(x.dtype) == "float"
    real = x.dtype if is_float else FLOAT32 if x.dtype.itemsize < 4 else FLOAT64
    if real == FLOAT64 and not ctx.capabilities.doubles:
        raise UnsupportedError(f"interpolating {x.dtype} needs a device with float64 arithmetic")
    if is_float:
        return blend(x)
    limits = integer_info(x.dtype)
    links = (
        Link("Round", (0,)),
        Link("Clip", (3, 1, 2)),
        Link("Cast", (4,), (("to", element_type(x.dtype).number),)),
    )
    bounds = [ctx.constant(float(limit), real) for limit in (limits.min, limits.max)]
    return evaluate(ctx, Chain(3, links), [blend(cast(ctx, x, real)), *bounds])
