"""Which inputs each output of a resized axis reads, and with what weights.

These tables follow from shapes and attributes alone. They are worked out on the host because a
GPU's division is inexact, and an error in the last bit picks another pixel.
"""

import functools
from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, Array, DType
from webgl_engine.tensors.sizes import estimate

# As in onnxruntime, a position this close to halfway counts as a tie.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Axis(NamedTuple):
    """One axis to resize. `start` and `end` are the part to crop, as fractions.

    With no `scale`, it is the ratio of the sizes.
    """

    size: int
    resized: int
    scale: float | None
    start: float = 0.0
    end: float = 1.0

    @property
    def ratio(self) -> float:
        """The scale in the present run, without a guard."""
        size, resized = estimate(self.size), estimate(self.resized)
        return self.scale or (resized / size if size else 1.0)


class Filter(NamedTuple):
    """Resize's attributes. With no `nearest_mode`, it rounds as before opset 11."""

    mode: str
    transform: str = "asymmetric"
    nearest_mode: str | None = None
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False

    @property
    def crops(self) -> bool:
        return self.transform == "tf_crop_and_resize"


def tap_count(axis: Axis, style: Filter) -> int:
    """Antialiasing stretches the filter by the factor that the axis shrinks by."""
    if style.mode == "nearest":
        return 1
    narrowing = min(axis.ratio, 1.0) if style.antialias else 1.0
    return 2 * ceil((1 if style.mode == "linear" else 2) / narrowing)


def joined_tables(axes: Sequence[Axis], style: Filter, real: DType, *sizes: int) -> Array:
    """The taps of one axis after another. `sizes` has the size and the new size of each."""
    pairs = zip(axes, sizes[::2], sizes[1::2], strict=True)
    return np.concatenate([_tap_table(Axis(a, b, *axis[2:]), style, real) for axis, a, b in pairs])


@functools.lru_cache(maxsize=256)
def _tap_table(axis: Axis, style: Filter, real: DType) -> Array:
    """int32 [outputs * taps, 4]: the source index, or -1 to extrapolate; then the weight's bits."""
    if style.mode == "nearest":
        # In float32, as onnxruntime has it, so that ties fall the same way.
        positions = _positions(axis, style.transform, FLOAT32).astype(FLOAT64)
        sources = _nearest(axis, style, positions)[:, None]
        weights = np.ones_like(sources)
    else:
        positions = _positions(axis, style.transform, FLOAT64)
        sources, weights = _blend(axis, style, positions)
    table = np.zeros((*sources.shape, 4), np.int32)
    table[..., 0] = np.clip(sources, 0, axis.size - 1)
    table[..., 1 : 1 + real.itemsize // 4] = weights.astype(real)[..., None].view(np.int32)
    if style.crops:
        rounded = _positions(axis, style.transform, real)
        table[(rounded < 0) | (rounded > axis.size - 1), :, 0] = -1
    return table.reshape(-1, 4)


def _positions(axis: Axis, transform: str, dtype: DType) -> Array:
    """Where the outputs lie in the input."""
    size, resized, scale, start, end = map(dtype.type, axis._replace(scale=axis.ratio))
    index: Any = np.arange(axis.resized, dtype=dtype)
    centres = (index + 0.5) / scale
    match transform:
        case "asymmetric":
            positions = index / scale
        case "half_pixel":
            positions = centres - 0.5
        case "pytorch_half_pixel":
            positions = centres - 0.5 if resized > 1 else index
        case "tf_half_pixel_for_nn":
            positions = centres
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - resized / (scale * size))
            positions = offset + (index.astype(FLOAT64) + 0.5) / scale - 0.5
        case "align_corners":
            positions = index * (size - 1) / max(resized - 1, 1)
        case "tf_crop_and_resize" if resized > 1:
            positions = start * (size - 1) + index * (end - start) * (size - 1) / (resized - 1)
        case "tf_crop_and_resize":
            positions = index + (start + end) / 2 * (size - 1)
        case _:
            raise InvalidArgumentError(f"coordinate_transformation_mode cannot be {transform!r}")
    return np.asarray(positions, dtype)


def _nearest(axis: Axis, style: Filter, positions: Array) -> Array:
    if axis.ratio == 1 and not style.crops:
        return np.arange(axis.resized, dtype=FLOAT64)
    name = style.nearest_mode or ("ceil" if axis.ratio < 1 else "floor")
    if name not in _ROUNDINGS:
        raise InvalidArgumentError(f"nearest_mode cannot be {name!r}")
    return _ROUNDINGS[name](positions)


def _blend(axis: Axis, style: Filter, positions: Array) -> tuple[Array, Array]:
    narrowing, radius = (
        min(axis.ratio, 1.0) if style.antialias else 1.0,
        tap_count(axis, style) // 2,
    )
    sources = np.floor(positions)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(sources - positions[:, None]) * narrowing
    if style.mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        a = style.cubic_a
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (distance - 1) * (distance - 2) ** 2
        weights = np.select([distance < 1, distance < 2], [near, far])
    if style.exclude_outside:
        weights[(sources < 0) | (sources >= axis.size)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    return sources, weights / np.where(totals == 0, 1, totals)
