"""The normalisations. Whatever `stash_type` says, statistics have at least float32's precision."""

import functools
from collections.abc import Sequence

import numpy as np

from webgl_engine.codegen.program import BY_AXES
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels import moments
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, cast
from webgl_engine.kernels.folds import FOLDS, Fold, norm
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.normalization import (
    ROOT_MEAN_SQUARE,
    SQUARED_DEVIATION,
    STANDARD,
    Affine,
    Method,
    normalize,
    rescale,
    statistics,
)
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import distinct_axes, normalize_axis
from webgl_engine.tensors.dtypes import as_dtype
from webgl_engine.tensors.sizes import divides, is_symbolic, same, same_sizes
from webgl_engine.textures.tensor import View

# Unlike the others, it adds its epsilon after taking the root.
_MEAN_VARIANCE = Method(
    FOLDS["mean"],
    Fold(term=SQUARED_DEVIATION, finish="{to}(1) / (sqrt(total / {to}(count)) + {to}(parameter))"),
)


@operator("LayerNormalization", types=REALS)
def layer_normalization(
    ctx: OpContext,
    x: View,
    scale: View,
    bias: View | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
) -> tuple[View, ...]:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    _check_broadcast(x.shape, scale=scale, bias=bias)
    affine = Affine(scale, bias, epilogue)
    if output_count == 1:
        return (normalize(ctx, x, STANDARD, axes, epsilon, affine),)
    found = statistics(ctx, x, STANDARD, axes, epsilon)
    stashed = (cast(ctx, statistic, as_dtype(stash_type)) for statistic in found)
    return rescale(ctx, x, STANDARD, *found, affine), *stashed


@operator("RMSNormalization", types=REALS)
def rms_normalization(
    ctx: OpContext,
    x: View,
    scale: View,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    _check_broadcast(x.shape, scale=scale)
    affine = Affine(scale, None, epilogue)
    return normalize(ctx, x, ROOT_MEAN_SQUARE, axes, epsilon, affine, scale.dtype)


@operator("InstanceNormalization", since=6, types=REALS)
def instance_normalization(
    ctx: OpContext,
    x: View,
    scale: View,
    bias: View,
    *,
    epsilon: float = 1e-5,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    check_shapes((_channels(x),), scale=scale, bias=bias)
    if image := _image_behind(ctx, x):
        result = _in_groups(ctx, image, x.shape[1], scale, bias, epsilon, NO_EPILOGUE)
        return epilogue.apply(ctx, ctx.reshape(result, x.shape))
    if moments.serves(ctx, x):
        return _in_groups(ctx, x, x.shape[1], scale, bias, epsilon, epilogue)
    affine = Affine(_per_channel(ctx, scale, x), _per_channel(ctx, bias, x), epilogue)
    return normalize(ctx, x, STANDARD, range(2, x.rank), epsilon, affine)


def _image_behind(ctx: OpContext, x: View) -> View | None:
    """Exporters write GroupNorm as an InstanceNorm of the image, with a row for each group."""
    image = x.storage.view().read_as(x.dtype)
    is_all = same(x.size, image.size) and x.desc.is_contiguous and image.rank > 2
    if not (is_all and same(x.shape[0], image.shape[0]) and ctx.packed_axis(image) == 1):
        return None
    groups, channels = x.shape[1], image.shape[1]
    if is_symbolic(groups) or same_sizes(x.shape, image.shape) or not x.size:
        return None
    return image if divides(int(groups), channels) else None


@operator("GroupNormalization", types=REALS)
def group_normalization(
    ctx: OpContext,
    x: View,
    scale: View,
    bias: View,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    channels = _channels(x)
    if num_groups < 1 or channels % num_groups:
        raise InvalidArgumentError(f"{channels} channels do not split into {num_groups} groups")
    check_shapes((channels if opset >= 21 else num_groups,), scale=scale, bias=bias)
    if not x.size:
        return epilogue.apply(ctx, x)
    return _in_groups(ctx, x, num_groups, scale, bias, epsilon, epilogue)


def _in_groups(
    ctx: OpContext,
    x: View,
    groups: int,
    scale: View,
    bias: View,
    epsilon: float,
    epilogue: Epilogue,
) -> View:
    """The scale and the bias have a value for each channel, or for each group."""
    if moments.serves(ctx, x):
        centres, factors = moments.of_groups(ctx, x, groups, epsilon)
    else:
        grouped = ctx.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
        found = statistics(ctx, grouped, STANDARD, range(2, grouped.rank), epsilon)
        centres, factors = (_per_channel(ctx, values, x, x.shape[0]) for values in found)
    affine = Affine(_per_channel(ctx, scale, x), _per_channel(ctx, bias, x), epilogue)
    return rescale(ctx, x, STANDARD, centres, factors, affine)


@operator("MeanVarianceNormalization", types=REALS)
def mean_variance_normalization(
    ctx: OpContext, x: View, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> View:
    chosen = sorted(distinct_axes(axes, x.rank)) or range(x.rank)
    return normalize(ctx, x, _MEAN_VARIANCE, chosen, epsilon)


@operator("LpNormalization", types=REALS)
def lp_normalization(ctx: OpContext, x: View, *, axis: int = -1, p: int = 2) -> View:
    if p not in (1, 2):
        raise InvalidArgumentError(f"p must be 1 or 2, not {p}")
    fold = norm(p)
    divisor = fold._replace(finish=f"is_zero(total) ? {{to}}(1) : {fold.finish}")
    return normalize(ctx, x, Method(None, divisor, joined_by="Div"), [normalize_axis(axis, x.rank)])


@operator("UnitLength", domain=FUSED_DOMAIN, types=REALS)
def unit_length(
    ctx: OpContext, x: View, *, axis: int, least: float, epilogue: Epilogue = NO_EPILOGUE
) -> View:
    """x over its Euclidean length along the axis, or over `least` if that is more."""
    divisor = norm(2)._replace(finish=f"maximum({norm(2).finish}, {{to}}(parameter))")
    method, axes = Method(None, divisor, joined_by="Div"), [normalize_axis(axis, x.rank)]
    return normalize(ctx, x, method, axes, least, Affine(epilogue=epilogue))


@operator("LRN", types=REALS)
def local_response_normalization(
    ctx: OpContext, x: View, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> View:
    if size < 1:
        raise InvalidArgumentError(f"size must be positive, not {size}")
    return ctx.compute(
        "reduction/local_response",
        {"x": (x, BY_AXES)},
        x.dtype,
        x.shape,
        iterations=min(size, _channels(x)) + 1,
        layout=ctx.layout_like(x),
        entry="coordinates",
        uniforms={"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(bias)},
    )


def check_shapes(shape: Sequence[int], **parameters: View) -> None:
    for name, tensor in parameters.items():
        if tensor.shape != tuple(shape):
            raise InvalidArgumentError(
                f"{name} must have shape {list(shape)}, not {list(tensor.shape)}"
            )


def _channels(x: View) -> int:
    if x.rank < 2:
        raise InvalidArgumentError(f"the input needs a batch and channels, not {list(x.shape)}")
    return x.shape[1]


def _per_channel(ctx: OpContext, values: View, x: View, images: int = 1) -> View:
    """Values for each channel or each group of channels, made to broadcast against x."""
    channels, groups = x.shape[1], values.size // images
    if groups != channels:
        if ctx.is_weight(values):
            repeat = functools.partial(np.repeat, repeats=int(channels // groups))
            values = ctx.handler.rearranged(values, "per channel", (int(channels),), repeat)
            return _per_channel(ctx, values, x)
        values = ctx.reshape(values, (images, groups, 1))
        values = ctx.broadcast(values, (images, groups, channels // groups))
    return ctx.reshape(values, (images, channels, *(1,) * (x.rank - 2)))


def _check_broadcast(shape: Sequence[int], **parameters: View | None) -> None:
    for name, tensor in parameters.items():
        own = () if tensor is None else tensor.shape
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or any(size not in (1, full) for size, full in pairs):
            raise InvalidArgumentError(f"{name} {list(own)} does not broadcast to {list(shape)}")
