"""BatchNormalization, where graph/passes/lower_batch_norm.py has to leave it.

A channels-last image arrives as a transposed view, and is read and written in its own order.
"""

from math import prod

from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import Access, Glsl
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import Node
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, apply, cast
from webgl_engine.kernels.folds import FOLDS, Fold
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.normalization import SQUARED_DEVIATION, Method, statistics
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.ops.normalization import check_shapes
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import FLOAT64
from webgl_engine.textures.tensor import View

_MOMENTS = Method(FOLDS["mean"], Fold(term=SQUARED_DEVIATION, finish=FOLDS["mean"].finish))


@operator("BatchNormalization", since=7, types=REALS)
def batch_normalization(
    ctx: OpContext,
    x: View,
    scale: View,
    bias: View,
    mean: View,
    variance: View,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
    epilogue: Epilogue = NO_EPILOGUE,
) -> tuple[View, ...]:
    if not x.rank:
        raise InvalidArgumentError("the input needs at least a batch axis")
    # The axes that the parameters have. A vector is a batch of values of one channel.
    axes = range(1, min(2, x.rank) if spatial else x.rank)
    shape = x.shape[axes.start : axes.stop] or (1,)
    check_shapes(shape, scale=scale, bias=bias, mean=mean, variance=variance)
    parameters = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}

    # Before opset 14, asking for the statistics is what selects training.
    wants_statistics = any(node.outputs[1:])
    if not (training_mode or (wants_statistics and node.opset < 14)):
        if wants_statistics:
            raise InvalidArgumentError("only training_mode=1 gives the running statistics")
        return (_normalize(ctx, x, axes, parameters, epsilon, epilogue),)
    found = statistics(ctx, x, _MOMENTS, [axis for axis in range(x.rank) if axis not in axes])
    batch_mean, batch_variance = (ctx.reshape(moment, shape) for moment in found)
    parameters |= {"mean": batch_mean, "variance": batch_variance}
    return (
        _normalize(ctx, x, axes, parameters, epsilon, epilogue),
        _blend(ctx, mean, batch_mean, momentum),
        _blend(ctx, variance, batch_variance, momentum),
        cast(ctx, batch_mean, mean.dtype),
        cast(ctx, batch_variance, variance.dtype),
    )


def _normalize(
    ctx: OpContext,
    x: View,
    axes: range,
    parameters: dict[str, View],
    epsilon: float,
    epilogue: Epilogue,
) -> View:
    shader = "reduction/batch_normalization"
    uniforms = {"epsilon": float(epsilon), "inner": prod(x.shape[axes.stop :])}
    inputs: dict[str, Input] = dict(parameters)
    if any(tensor.dtype == FLOAT64 for tensor in (x, *parameters.values())):
        inputs["x"], constants = x, {"A": Glsl("double")}
        result = ctx.compute(
            shader, inputs, x.dtype, x.shape, constants=constants, uniforms=uniforms
        )
        return epilogue.apply(ctx, result)

    stored = ctx.stored_as(x)
    channels_last = len(axes) == 1 and stored is not None and stored.strides[1] == 1
    by_channels = channels_last and not ctx.fetches_quads(x, x.rank)
    axis = 1 if by_channels else x.rank - 1
    groups = (x.rank - 1, 1) if by_channels else (0, x.rank)
    fused = epilogue.fuse(ctx, x.dtype, x.shape, axis)
    if by_channels:
        inputs = {name: (p, Access(quads=True, masked=False)) for name, p in parameters.items()}
    access = Access(None, groups, quads=True, masked=False)
    for name, item in {"x": ctx.move_last(x, axis), **fused.inputs}.items():
        inputs[name] = (item[0] if isinstance(item, tuple) else item), access
    result = ctx.compute(
        shader,
        inputs,
        fused.expression.dtype,
        x.shape,
        layout=Layout.packed(axis) if by_channels else UNPACKED,
        entry="quad",
        constants={"A": Glsl("float"), "epilogue": fused.expression},
        uniforms=uniforms,
    )
    return fused.rest.apply(ctx, result)


def _blend(ctx: OpContext, running: View, current: View, momentum: float) -> View:
    dtype = current.dtype
    kept = apply(ctx, "Mul", cast(ctx, running, dtype), ctx.constant(momentum, dtype))
    added = apply(ctx, "Mul", current, ctx.constant(1 - momentum, dtype))
    return cast(ctx, apply(ctx, "Add", kept, added), running.dtype)
