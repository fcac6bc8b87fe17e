"""How a tensor's elements are ordered in a texture.

For the matrix   a b c   the texels are:
                 d e f
                 g h i

    unpacked            (a b c d) (e f g h) (i . . .)
    unpacked, R         (a) (b) (c) (d) (e) (f) (g) (h) (i)
    packed 2x2          (a b d e) (c . f .) (g h . .) (i . . .)
    packed along axis 1 (a b c .) (d e f .) (g h i .)
    packed along axis 0 (a d g .) (b e h .) (c f i .)

Packing along an axis moves that axis last and pads it to whole texels, so NCHW packed along C
lies in the texture as NHWC. A "." lane may hold anything, NaN included.
"""

from math import prod
from typing import Literal, NamedTuple

import numpy as np

from webgl_engine.codegen.formats import TexelFormat
from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.tensors.desc import TensorDesc, normalize_axis
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, TEXTURE_TYPES, Array, DType, Shape
from webgl_engine.tensors.sizes import ceil_div, divides, same

_CACHE_LINE = 64
# A smaller strip is not worth a copy, and a larger one stays in no cache.
_SPREAD_BYTES = range(1 << 15, 1 << 22)


def quads(count: int) -> int:
    """How many groups of four hold `count` values."""
    return (count + 3) // 4


class Layout(NamedTuple):
    """Build one with `unpacked` or `packed`. With `half`, floats are stored in 16 bits."""

    packing: Literal["none", "2x2", "axis"] = "none"
    axis: int = 0
    channels: int = 4
    half: bool = False

    @classmethod
    def unpacked(cls, channels: int = 4) -> "Layout":
        """Row-major order, with 1 or 4 values in a texel."""
        if channels not in (1, 4):
            raise InvalidArgumentError(f"an unpacked texel has 1 or 4 channels, not {channels}")
        return cls(channels=channels)

    @classmethod
    def packed(cls, axis: int | None = None, *, half: bool = False) -> "Layout":
        """Four neighbours along `axis` in a texel; with no axis, a 2x2 block of the last two."""
        return cls("2x2", half=half) if axis is None else cls("axis", axis, half=half)

    def for_rank(self, rank: int) -> "Layout":
        """The same layout with its axis counted from the front, so that equal ones compare so."""
        if self.packing != "axis" or 0 <= self.axis < rank:
            return self
        return Layout("axis", normalize_axis(self.axis, max(rank, 1)), 4, self.half)

    def texel_format(self, dtype: DType) -> TexelFormat:
        """float32 is stored as such; every other type as its bits, 64-bit ones in two channels."""
        if dtype not in TEXTURE_TYPES:
            raise UnsupportedError(f"a texture cannot hold {dtype} values")
        if self.half and dtype not in (FLOAT16, FLOAT32):
            raise InvalidArgumentError(f"a half-float texture cannot hold {dtype} values")
        if self.half or dtype == FLOAT32:
            return TexelFormat("f2" if self.half else "f4", self.channels)
        if dtype.itemsize == 8:
            return TexelFormat("u4", max(self.channels, 2))
        return TexelFormat(f"u{dtype.itemsize}", self.channels)

    def lanes(self, dtype: DType) -> int:
        """How many elements a texel holds."""
        return min(self.channels, 2) if dtype.itemsize == 8 else self.channels

    def factors(self, shape: Shape) -> tuple[int, int, int]:
        """A packed shape as (outer, packed axis, inner), or for 2x2 as (batch, rows, columns)."""
        if self.packing == "2x2":
            *batch, rows, columns = (1, 1, *shape)
            return prod(batch), rows, columns
        shape = shape or (1,)
        return prod(shape[: self.axis]), shape[self.axis], prod(shape[self.axis + 1 :])

    def stored_shape(self, shape: Shape) -> Shape:
        """The shape, padding included, of what lies in the texture in row-major order."""
        if self.packing == "none":
            return shape
        outer, middle, inner = self.factors(shape)
        if self.packing == "2x2":
            return outer, (middle + 1) // 2, (inner + 1) // 2, 2, 2
        return outer, inner, 4 * quads(middle)

    def is_row_major(self, shape: Shape) -> bool:
        """Whether, for this shape, the layout happens to leave every element in its place."""
        if self.packing != "axis":
            return self.packing == "none"
        outer, extent, inner = self.factors(shape)
        return same(inner, 1) and (same(outer, 1) or divides(4, extent))

    def arrange(self, array: Array) -> Array:
        """The contiguous array to upload, which may share the memory of the given one."""
        if self.half:
            array = _saturated_halves(array)
        if self.packing == "none":
            return np.ascontiguousarray(array)
        shape = self.stored_shape(array.shape)
        if (
            array.flags.c_contiguous
            and array.size == prod(shape)
            and self.is_row_major(array.shape)
        ):
            return array.reshape(shape)
        stored = np.zeros(shape, array.dtype)
        if not array.size:
            return stored
        if self.packing == "axis":
            moved = np.moveaxis(np.atleast_1d(array), self.axis, -1)
            _copy_in_blocks(stored.reshape(*moved.shape[:-1], -1)[..., : moved.shape[-1]], moved)
            return stored
        matrices = array.reshape(self.factors(array.shape))
        for row, column in np.ndindex(2, 2):
            corner = matrices[:, row::2, column::2]
            stored[:, : corner.shape[1], : corner.shape[2], row, column] = corner
        return stored

    def locate(self, view: TensorDesc, shape: Shape) -> TensorDesc | None:
        """Restate a view of a stored tensor of `shape` in positions of the texture.

        None if strides cannot say it, as when a reshape has merged the packed axis with another.
        """
        if self.is_row_major(shape):
            return view
        if self.packing == "2x2":
            return None
        _, extent, inner = self.factors(shape)
        padded = 4 * quads(extent)

        def split(offset: int) -> tuple[int, int, int]:
            """The position of an offset, and its coordinates on the packed and inner axes."""
            outer, rest = divmod(offset, extent * inner)
            along, within = divmod(rest, inner)
            return (outer * inner + within) * padded + along, along, within

        offset, along, within = split(view.offset)
        along_range, within_range, strides = [along, along], [within, within], []
        for size, stride in zip(view.shape, view.strides, strict=True):
            sign = -1 if stride < 0 else 1
            step, along, within = split(abs(stride))
            strides.append(sign * step)
            along_range[stride >= 0] += sign * along * (size - 1)
            within_range[stride >= 0] += sign * within * (size - 1)
        # Strides add up only while no coordinate carries over into the next.
        if along_range[0] < 0 or within_range[0] < 0:
            return None
        if along_range[1] >= extent or within_range[1] >= inner:
            return None
        return TensorDesc(view.dtype, view.shape, strides, offset)


UNPACKED = Layout.unpacked()


def _copy_in_blocks(target: Array, source: Array, block: int = 64) -> None:
    """A transposing copy is several times faster in strips that stay in the cache."""
    if source.strides[-1] == source.itemsize:
        block = source.shape[-1]
    for start in range(0, source.shape[-1], block):
        target[..., start : start + block] = _spread(source[..., start : start + block])


def _spread(strip: Array) -> Array:
    """The same values, with an odd number of cache lines between neighbours on the last axis.

    At a distance of a power of two they would all compete for a few places in the cache.
    """
    if strip.strides[-1] % (4 * _CACHE_LINE) or strip.nbytes not in _SPREAD_BYTES:
        return strip
    slowest_first = [strip.ndim - 1, *np.argsort(strip.strides[:-1])[::-1]]
    rows = strip.transpose(slowest_first)
    lines = ceil_div(rows[0].nbytes, _CACHE_LINE) | 1
    padded = np.empty((len(rows), lines * _CACHE_LINE // strip.itemsize), strip.dtype)
    spread = padded[:, : rows[0].size].reshape(rows.shape)
    spread[...] = rows
    return spread.transpose(np.argsort(slowest_first))


def _saturated_halves(array: Array) -> Array:
    """As shaders store them: a huge finite value stays finite."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(FLOAT16, copy=False)
    except FloatingPointError:
        return np.where(np.isfinite(array), array.clip(-65504, 65504), array).astype(FLOAT16)
