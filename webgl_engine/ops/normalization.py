"""The normalisations. Whatever `stash_type` says, statistics have at least float32's precision."""

from collections.abc import Sequence

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.context import Context
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, cast
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.normalization import (
    ROOT_MEAN_SQUARE,
    STANDARD,
    Affine,
    normalize,
    rescale,
    statistics,
)
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import as_dtype
from webgl_engine.textures.tensor import Tensor


@operator("LayerNormalization", types=REALS)
def layer_normalization(
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
) -> tuple[Tensor, ...]:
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
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
) -> Tensor:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    _check_broadcast(x.shape, scale=scale)
    affine = Affine(scale, None, epilogue)
    return normalize(ctx, x, ROOT_MEAN_SQUARE, axes, epsilon, affine, scale.dtype)


def _check_broadcast(shape: Sequence[int], **parameters: Tensor | None) -> None:
    for name, tensor in parameters.items():
        own = () if tensor is None else tensor.shape
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or any(size not in (1, full) for size, full in pairs):
            raise InvalidArgumentError(f"{name} {list(own)} does not broadcast to {list(shape)}")
