"""Convolution in any number of dimensions. Results are packed along their channels."""

from math import prod

from webgl_engine.codegen.layouts import quads
from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels import depthwise, pixel_blocks, winograd
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.matmul import multiply_rows
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import add_halves, max_depth, multiply, summing_type
from webgl_engine.kernels.tilings import Problem
from webgl_engine.kernels.window import Window
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View


def convolve(
    ctx: OpContext,
    x: View,
    w: View,
    window: Window,
    groups: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
    dtype: DType | None = None,
) -> View:
    """`x` is [N, C, spatial...] and `w` is [M, C / groups, kernel...]."""
    outputs, channels, taps = w.shape[0], w.shape[1], prod(window.kernel)
    if groups < 1 or x.rank != w.rank or x.shape[1] != channels * groups or outputs % groups:
        raise InvalidArgumentError(
            f"weights {list(w.shape)} in {groups} groups do not fit the input {list(x.shape)}"
        )
    dtype = x.dtype if dtype is None else dtype
    shape = (x.shape[0], outputs, *window.output)
    is_depthwise = groups > 1 and channels == 1 and outputs == groups
    tiled = dtype.itemsize < 8 and (groups == 1 or outputs // groups % 4 == 0 or is_depthwise)
    if tiled:
        too_long = taps * quads(channels) > max_depth(ctx)
    else:
        too_long = taps * (channels + 2) > ctx.iteration_budget
    if too_long and (channels > 1 or taps > 1):
        return _in_halves(ctx, x, w, window, groups, epilogue, dtype)
    if not tiled:
        return epilogue.apply(ctx, _general(ctx, x, w, window, groups, dtype, shape))
    if is_depthwise:
        return depthwise.convolve(ctx, x, w, window, dtype, epilogue)
    if groups == 1 and taps == 1 and _picks_pixels(window, x.shape[2:]):
        return _pointwise(ctx, x, w, window, dtype, shape, epilogue)
    if groups == 1 and (result := winograd.convolve(ctx, x, w, window, epilogue)):
        return result
    if groups == 1 and pixel_blocks.pays(ctx, x, window, dtype):
        return pixel_blocks.convolve(ctx, x, w, window, dtype, epilogue)

    spatial = range(3, x.rank + 1)
    x = ctx.reshape(x, (x.shape[0], groups, channels, *x.shape[2:]))
    w = ctx.reshape(w, (groups, outputs // groups, *w.shape[1:]))
    inputs = {
        "a": ctx.quad_input(x.transpose([0, *spatial, 1, 2]), (1,) * x.rank, masked=channels > 4),
        "b": ctx.quad_input(
            w.transpose([0, *spatial, 2, 1]), (1, len(spatial) + 1, 1), masked=False
        ),
    }
    rows = shape[0] * prod(window.output)
    problem = Problem(groups, rows, quads(outputs // groups), taps * quads(channels), taps)
    uniforms = window.uniforms | {
        "channel_quads": quads(channels),
        "inverse_channel_quads": 1 / max(quads(channels), 1),
    }
    return multiply(
        ctx,
        "product/conv",
        inputs,
        problem,
        dtype,
        shape,
        1,
        epilogue,
        grouped=True,
        # Half floats go by twos, so they could not leave out the unused lanes.
        may_round=channels >= 4,
        constants={"kernel": window.kernel, "lanes": min(max(channels, 1), 4)},
        uniforms=uniforms,
    )


def _picks_pixels(window: Window, sizes: Shape) -> bool:
    """Whether a window of one tap visits every stride-th pixel, and no padding."""
    picked = tuple(ceil_div(size, step) for size, step in zip(sizes, window.strides, strict=True))
    return picked == window.output and not any(window.pads_before)


def _pointwise(
    ctx: OpContext,
    x: View,
    w: View,
    window: Window,
    dtype: DType,
    shape: Shape,
    epilogue: Epilogue,
) -> View:
    """With one tap, the pixels (every stride-th of them) are the rows of a plain product."""
    pixels = x.desc
    for axis, stride in enumerate(window.strides, 2):
        if stride > 1:
            pixels = pixels.slice(axis, None, None, stride)
    matrix = ctx.reshape(w, w.shape[:2]).transpose()
    return multiply_rows(ctx, ctx.move_last(x.view(pixels), 1), matrix, dtype, shape, 1, epilogue)


def _general(
    ctx: OpContext, x: View, w: View, window: Window, groups: int, dtype: DType, shape: Shape
) -> View:
    taps = prod(window.kernel)
    return ctx.compute(
        "product/general_conv",
        {"x": (x, BY_AXES), "w": (w, Access(groups=(1, 1, w.rank - 2)))},
        dtype,
        shape,
        layout=ctx.layout_like(x),
        entry="coordinates",
        constants={"kernel": window.kernel},
        uniforms=window.uniforms | {"group_outputs": shape[1] // groups},
        iterations=taps * (w.shape[1] + 2),
        flops=2 * taps * w.shape[1] * prod(shape),
    )


def _in_halves(
    ctx: OpContext,
    x: View,
    w: View,
    window: Window,
    groups: int,
    epilogue: Epilogue,
    dtype: DType,
) -> View:
    """A sum too long for one pass is two convolutions, each with half of the weights."""
    axis = max(range(1, w.rank), key=lambda axis: w.shape[axis])
    extent, halves = w.shape[axis], []
    for start, stop in ((0, extent // 2), (extent // 2, extent)):
        weights, source, pads = ctx.slice(w, axis, start, stop), x, list(window.pads_before)
        if axis == 1:
            grouped = ctx.reshape(x, (x.shape[0], groups, extent, *x.shape[2:]))
            kept = (x.shape[0], groups * (stop - start), *x.shape[2:])
            source = ctx.reshape(ctx.slice(grouped, 2, start, stop), kept)
        else:
            pads[axis - 2] -= start * window.dilations[axis - 2]
        part = window._replace(kernel=weights.shape[2:], pads_before=tuple(pads))
        halves.append(convolve(ctx, source, weights, part, groups, dtype=summing_type(dtype)))
    return add_halves(ctx, halves, dtype, epilogue)
