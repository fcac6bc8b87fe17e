"""Fast Fourier transforms of any length. Signals are [..., point, part], with 1 or 2 parts."""

from math import prod

import numpy as np

from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array, DType
from webgl_engine.textures.tensor import View

# Small factors share a pass up to this radix.
_RADIX = 16
# A larger prime factor costs more than the detour through a power of two.
_MAX_PRIME = 127


def fourier(
    ctx: OpContext,
    x: View,
    points: int,
    *,
    inverse: bool = False,
    one_sided: bool = False,
    window: View | None = None,
) -> View:
    """Transform x, cut or padded to `points`. A `window` is [point, 1].

    A `one_sided` spectrum is the first half of a real signal's.
    """
    to_real = one_sided and inverse
    count = points // 2 + 1 if one_sided and not inverse else points
    shape, real = (*x.shape[:-2], count, 1 if to_real else 2), _real(x.dtype)
    if _radices(points):
        result = _passes(ctx, x, points, inverse, shape[-2:], x.dtype, window, to_real)
        return result.reshape(shape)

    # Bluestein's way: the transform is a convolution with a chirp, which any longer FFT can do.
    steps = np.arange(points, dtype=np.int64) ** 2 % (2 * points)
    chirp = np.exp((1j if inverse else -1j) * np.pi * steps / points)
    longer = 1 << (2 * points - 2).bit_length()
    response = np.zeros(longer, complex)
    response[np.arange(points)] = response[-np.arange(points)] = chirp.conj()
    chirps = _table(ctx, chirp, real)
    spectrum = _table(ctx, np.fft.fft(response) / (points if inverse else 1), real)
    signal = _passes(ctx, x, points, False, (points, 2), real, window, to_real, [1])
    signal = _passes(ctx, signal, longer, False, (longer, 2), real, chirps)
    signal = _passes(ctx, signal, longer, True, (count, 2), real, spectrum)
    return _passes(ctx, signal, points, False, shape[-2:], x.dtype, chirps, False, [1]).reshape(
        shape
    )


def _passes(
    ctx: OpContext,
    x: View,
    points: int,
    inverse: bool,
    kept: tuple[int, ...],
    dtype: DType,
    weights: View | None,
    one_sided: bool = False,
    radices: list[int] | None = None,
) -> View:
    """The `kept` (points, parts) of the transform of x * `weights`. Radix 1 only weighs."""
    radices, real, span = radices or _radices(points), _real(dtype), 1
    turns = np.arange(points if radices != [1] else 1) / points
    twiddles = _table(ctx, np.exp((2j if inverse else -2j) * np.pi * turns), real)
    for number, radix in enumerate(radices, 1):
        last = number == len(radices)
        inputs: dict[str, Input] = {
            "x": (x, Access(groups=(x.rank - 2, 1, 1))),
            "twiddles": (twiddles, BY_AXES),
        }
        if weights is not None:
            inputs["weights"] = weights, BY_AXES
        x = ctx.compute(
            "signal/fourier_pass",
            inputs,
            dtype if last else real,
            (prod(x.shape[:-2]), *(kept if last else (points, 2))),
            entry="coordinates",
            constants={"one_sided": one_sided},
            uniforms={
                "points": points,
                "radix": radix,
                "span": span,
                "divisor": points if inverse and last else 1,
            },
            iterations=radix,
        )
        span, weights, one_sided = span * radix, None, False
    return x


def _radices(points: int) -> list[int]:
    """Factors of `points`, one for each pass; none if a prime among them is too large."""
    radices = [1]
    for factor in range(2, _MAX_PRIME + 1):
        while points % factor == 0:
            if radices[-1] > 1 and radices[-1] * factor > _RADIX:
                radices.append(1)
            radices[-1] *= factor
            points //= factor
    return radices if points == 1 else []


def _real(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _table(ctx: OpContext, values: Array, real: DType) -> View:
    """Complex numbers that follow from the length alone. A GPU's sine is too coarse for them."""
    parts = np.stack([values.real, values.imag], axis=-1)
    # Quarter turns are exact, so that the spectrum of a real signal has its zeros.
    return ctx.constant(np.where(np.abs(parts) < 4e-16 * np.abs(values)[:, None], 0, parts), real)
