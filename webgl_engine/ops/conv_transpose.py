"""ConvTranspose, with its arithmetic on the tuned convolution."""

from collections.abc import Sequence
from math import prod
from typing import cast

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.channelwise import compute_channelwise
from webgl_engine.kernels.conv import convolve
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.product import summing_type
from webgl_engine.kernels.window import Window, check_span
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import maximum
from webgl_engine.textures.tensor import View


@operator("ConvTranspose", types=REALS)
def conv_transpose(
    ctx: OpContext,
    x: View,
    w: View,
    b: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    if (
        x.rank < 3
        or w.rank != x.rank
        or group < 1
        or x.shape[1] != w.shape[0]
        or w.shape[0] % group
    ):
        raise InvalidArgumentError(
            f"weights {list(w.shape)} in {group} groups do not fit the input {list(x.shape)}"
        )
    sizes, kernel, channels = x.shape[2:], w.shape[2:], w.shape[1] * group
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise InvalidArgumentError(f"kernel_shape is not the weights' {list(kernel)}")
    if b is not None:
        if b.shape != (channels,):
            raise InvalidArgumentError(f"the bias {list(b.shape)} does not fit {channels} channels")
        epilogue = epilogue.after("Add", b.reshape((channels, *(1,) * len(sizes))))
    # Over no input, a "SAME" window only checks the attributes and fills in their defaults.
    window = Window.over((0,) * len(sizes), kernel, strides, dilations, pads, "SAME_UPPER")
    window = _spread(window, sizes, pads, auto_pad, output_padding, output_shape)
    if max(window.strides) == 1 and (mirror := _mirrored(window)) is not None:
        return convolve(ctx, x, _mirrored_weights(ctx, w, group), mirror, group, epilogue)

    # Each input pixel's share for every tap is a 1x1 convolution. The outputs then gather theirs.
    ones = (1,) * len(sizes)
    by_tap = _reordered(ctx, w, group, (0, *range(3, w.rank + 1), 2, 1), ones)
    shares = convolve(ctx, x, by_tap, Window.over(sizes, ones), group, dtype=summing_type(x.dtype))
    shares = ctx.reshape(shares, (x.shape[0], group, prod(kernel), w.shape[1], prod(sizes)))
    steps = [s if d == 1 else 1 for s, d in zip(window.strides, window.dilations, strict=True)]
    return compute_channelwise(
        ctx,
        "sampling/gather_shares",
        shares.transpose((0, 4, 2, 1, 3)),
        (x.shape[0], channels, *window.output),
        groups=(1, 1, 1, 2),
        dtype=x.dtype,
        constants={"kernel": kernel, "strides": window.strides, "dilations": window.dilations},
        uniforms={"sizes": sizes, "extents": window.output, "pads": window.pads_before},
        epilogue=epilogue,
        iterations=prod(taps // step + 2 for taps, step in zip(kernel, steps, strict=True)),
    )


def _spread(
    window: Window,
    sizes: Shape,
    pads: Sequence[int] | None,
    auto_pad: str,
    output_padding: Sequence[int] | None,
    output_shape: Sequence[int] | None,
) -> Window:
    """The window by which input `i` adds to outputs `i * stride - pad_before + tap * dilation`."""
    rank = len(sizes)
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidArgumentError(f"auto_pad cannot be {auto_pad!r}")
    extras = output_padding or (0,) * rank
    # Some exporters put the batch and the channels into output_shape.
    if len(extras) != rank or (output_shape and len(output_shape) not in (rank, rank + 2)):
        raise InvalidArgumentError(f"output_padding or output_shape does not fit {rank} axes")
    pads = pads if pads and auto_pad != "VALID" else (0,) * (2 * rank)
    axes = []
    for axis, (size, stride) in enumerate(zip(sizes, window.strides, strict=True)):
        full = (size - 1) * stride + (window.kernel[axis] - 1) * window.dilations[axis] + 1
        check_span(full)
        before, count = pads[axis], full + extras[axis] - pads[axis] - pads[rank + axis]
        if output_shape or auto_pad.startswith("SAME"):
            count = output_shape[axis - rank] if output_shape else size * stride
            total = maximum(full + extras[axis] - count, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        if count < 0:
            raise InvalidArgumentError(f"the padding leaves an axis of {count}")
        axes.append((before, full - before - count, count))
    before_all, after_all, output = zip(*axes, strict=True)
    return window._replace(pads_before=before_all, pads_after=after_all, output=output)


def _mirrored(window: Window) -> Window | None:
    """With no stride, the plain convolution that does the same; None if it would have to crop."""
    reaches = [(k - 1) * d for k, d in zip(window.kernel, window.dilations, strict=True)]
    before, after = (
        tuple(reach - pad for reach, pad in zip(reaches, pads, strict=True))
        for pads in (window.pads_before, window.pads_after)
    )
    return (
        None if min(before + after) < 0 else window._replace(pads_before=before, pads_after=after)
    )


def _mirrored_weights(ctx: OpContext, w: View, groups: int) -> View:
    desc = w.desc
    for axis in range(2, w.rank):
        desc = desc.slice(axis, None, None, -1)
    return _reordered(ctx, w.view(desc), groups, (0, 2, 1, *range(3, w.rank + 1)), w.shape[2:])


def _reordered(ctx: OpContext, w: View, groups: int, order: Shape, kernel: Shape) -> View:
    """A convolution's weights, from an order of the axes (group, input, output, *taps)."""
    inputs = w.shape[0] // groups
    moved = ctx.reshape(w, (groups, inputs, *w.shape[1:])).transpose(order)
    shape = (groups * prod(w.shape[1:]) // prod(kernel), inputs, *kernel)
    if ctx.is_known(moved):
        stored = ctx.handler.rearranged(moved.as_stored(), shape, shape, lambda values: values)
        return cast(View, stored).read_as(w.dtype)
    return ctx.reshape(moved, shape)
