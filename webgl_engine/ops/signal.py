"""Spectra. The window functions run through their ONNX bodies."""

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.elementwise import cast
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.fourier import fourier
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import TensorDesc, normalize_axis
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INT32, INTEGERS, Array, as_dtype
from webgl_engine.textures.tensor import View


@operator("DFT", types=REALS, host=["dft_length", "axis"])
def dft(
    ctx: OpContext,
    x: View,
    dft_length: Array | None = None,
    axis: Array | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> View:
    _check_signal(x, must_be_real=bool(onesided and not inverse))
    default = -2 if opset >= 20 else 1
    along = normalize_axis(default if axis is None else np.asarray(axis).item(), x.rank)
    if along == x.rank - 1:
        raise InvalidArgumentError("the last axis holds the real and imaginary parts")
    whole = 2 * (x.shape[along] - 1) if onesided and inverse else x.shape[along]
    points = _positive("the length", whole if dft_length is None else dft_length.item())
    order = [*range(along), *range(along + 1, x.rank - 1), along, x.rank - 1]
    result = fourier(
        ctx, x.transpose(order), points, inverse=bool(inverse), one_sided=bool(onesided)
    )
    return result.transpose([order.index(position) for position in range(x.rank)])


@operator("STFT", types=REALS, host=["frame_step", "frame_length"])
def stft(
    ctx: OpContext,
    signal: View,
    frame_step: Array,
    window: View | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> View:
    # PyTorch's exporter leaves out the axis of the parts.
    signal = signal.reshape((*signal.shape, 1)) if signal.rank == 2 else signal
    _check_signal(signal, must_be_real=bool(onesided))
    (batch, length, parts), step = signal.shape, _positive("frame_step", frame_step.item())
    whole = length if window is None else window.size
    points = _positive("frame_length", whole if frame_length is None else frame_length.item())
    if points > length or (window is not None and window.shape != (points,)):
        raise InvalidArgumentError(f"frames of {points} do not fit the window or the signal")
    # The frames overlap, in a view.
    shape, strides = (batch, (length - points) // step + 1, points, parts), signal.desc.strides
    strides = (strides[0], step * strides[1], *strides[1:])
    frames = signal.view(TensorDesc(signal.dtype, shape, strides, signal.desc.offset))
    window = window and window.reshape((points, 1))
    return fourier(ctx, frames, points, one_sided=bool(onesided), window=window)


@operator(
    "MelWeightMatrix", types=INTEGERS, host=["bands", "dft_length", "sample_rate", "low", "high"]
)
def mel_weight_matrix(
    ctx: OpContext,
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    low: Array,
    high: Array,
    *,
    output_datatype: int = 1,
) -> View:
    count = _positive("num_mel_bins", bands.item())
    points = _positive("dft_length", dft_length.item())
    rate = _positive("sample_rate", sample_rate.item())
    hertz = np.array([low.item(), high.item()], FLOAT64)
    if not 0 <= hertz[0] <= hertz[1] < (points // 2 + 1) * rate / (points + 1):
        raise InvalidArgumentError(f"the band {hertz} Hz does not fit a sample rate of {rate}")
    # The edges are evenly spaced in mels, and rounded down to bins of the spectrum.
    lowest, highest = 2595 * np.log10(1 + hertz / 700)
    mels = lowest + np.arange(count + 2) * ((highest - lowest) / (count + 2))
    edges = np.floor((points + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    dtype = as_dtype(output_datatype)
    weights = ctx.compute(
        "signal/mel_weights",
        {"edges": ctx.constant(edges, INT32)},
        FLOAT64 if dtype == FLOAT64 else FLOAT32,
        (points // 2 + 1, count),
        entry="coordinates",
    )
    return cast(ctx, weights, dtype)


def _check_signal(x: View, *, must_be_real: bool) -> None:
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise InvalidArgumentError(f"a signal's last axis has 1 or 2 parts, not {list(x.shape)}")
    if must_be_real and x.shape[-1] == 2:
        raise InvalidArgumentError("only a real signal has a one-sided spectrum")


def _positive(name: str, value: int) -> int:
    if value < 1:
        raise InvalidArgumentError(f"{name} must be positive, not {value}")
    return value
