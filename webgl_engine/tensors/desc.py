"""Strided descriptions of tensors: the arithmetic behind every view."""

import functools
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.limits import MAX_ELEMENTS, MAX_RANK
from webgl_engine.tensors.dtypes import Array, DType, Shape, as_dtype
from webgl_engine.tensors.sizes import (
    cached_for_numbers,
    ceil_div,
    estimate,
    fits,
    is_symbolic,
    same,
    same_sizes,
    several,
    size_key,
)

# A list of integers, from an attribute or from an input that was read on the host.
Ints: TypeAlias = Sequence[int] | Array
# numpy counts even an empty array's strides in bytes, in 63 bits.
_MAX_EMPTY_SPAN = 2**58
_is_negative = functools.partial(operator.gt, 0)


@cached_for_numbers
def row_major_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def check_size(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor of rank {len(shape)} is past the limit of {MAX_RANK}")
    if prod(shape) > MAX_ELEMENTS:
        raise LimitError(f"a tensor of shape {shape} is past the limit of {MAX_ELEMENTS} elements")
    if 0 in shape and prod(filter(None, shape)) > _MAX_EMPTY_SPAN:
        raise LimitError(f"the shape {shape} is past the limit of what numpy can describe")


def has_negative(sizes: Iterable[int]) -> bool:
    """`min` would have to compare symbols with each other."""
    return any(map(_is_negative, sizes))


def normalize_axis(axis: int, rank: int) -> int:
    """Count a possibly negative axis from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def ints(values: Ints) -> list[int]:
    return values.reshape(-1).tolist() if isinstance(values, np.ndarray) else list(values)


def distinct_axes(axes: Ints, rank: int) -> list[int]:
    normalized = [normalize_axis(axis, rank) for axis in ints(axes)]
    if len(set(normalized)) != len(normalized):
        raise InvalidArgumentError(f"the axes {ints(axes)} name an axis twice")
    return normalized


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape to which numpy's rules stretch all of these."""
    longest = max(shapes, key=len)
    result = list(longest)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            # In this order, a symbol is asked whether it is 1 only if nothing else explains it.
            if same(size, 1) or (not same(result[axis], 1) and size == result[axis]):
                continue
            if same(result[axis], 1) or (estimate(size) != 1 and result[axis] == 1):
                result[axis] = size
            elif size != 1:
                raise InvalidArgumentError(f"shapes {list(shapes)} do not broadcast together")
    return tuple(result)


def coalesce(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """The fewest (size, stride) runs that visit the same elements in the same order."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if same(size, 1):
            continue
        if runs and same(runs[-1][1], size * stride):
            runs[-1] = (runs[-1][0] * size, stride)
        else:
            runs.append((size, stride))
    return runs


@dataclass(slots=True, unsafe_hash=True, init=False)
class TensorDesc:
    """Element `at` lies at `offset + sum(at * strides)` in the storage, counted in elements.

    Descriptions are values: every method returns a new one.
    """

    dtype: DType
    shape: Shape
    strides: Shape
    offset: int

    def __init__(
        self,
        dtype: npt.DTypeLike,
        shape: Sequence[int] = (),
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        self.dtype = dtype if isinstance(dtype, np.dtype) else as_dtype(dtype)
        self.shape = tuple(shape)
        self.strides = row_major_strides(self.shape) if strides is None else tuple(strides)
        self.offset = offset
        if has_negative(self.shape):
            raise InvalidArgumentError(f"shape {self.shape} has a negative size")
        if len(self.strides) != len(self.shape):
            raise InvalidArgumentError(f"strides {self.strides} do not fit shape {self.shape}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def storage_size(self) -> int:
        """How many elements the storage must hold at least."""
        if not self.size:
            return 0
        reach = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * max(stride, 0) for size, stride in reach)

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        if not several(self.size):
            return True
        runs = coalesce(self.shape, self.strides)
        return len(runs) == 1 and same(runs[0][1], 1)

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*self.shape, *self.strides, self.offset)

    @property
    def key(self) -> Hashable:
        """For a cache. Hashing the description itself would pin its symbols."""
        return self.dtype, *map(size_key, (*self.shape, *self.strides, self.offset))

    def is_whole(self, shape: Shape) -> bool:
        """Whether it is all of a storage of that shape, as it lies."""
        return same_sizes(self.shape, shape) and same(self.offset, 0) and self.is_contiguous

    def transpose(self, axes: Sequence[int] | None = None) -> "TensorDesc":
        """Reorder the axes; by default, reverse them."""
        order = _permutation(None if axes is None else tuple(axes), len(self.shape))
        return self._with(map(self.shape.__getitem__, order), map(self.strides.__getitem__, order))

    def move_axis(self, source: int, target: int) -> "TensorDesc":
        order = list(range(len(self.shape)))
        order.insert(target, order.pop(source))
        return self.transpose(order)

    def broadcast_to(self, shape: Sequence[int], keep_last: int = 0) -> "TensorDesc":
        """Stretch by stride 0. With `keep_last`, that many axes stay as they are after `shape`."""
        target = (*shape, *self.shape[len(self.shape) - keep_last :])
        if same_sizes(target, self.shape) and keep_last <= len(target):
            return self
        added = len(target) - len(self.shape)
        possible = added >= 0 and keep_last <= len(self.shape)
        axes = list(zip(self.shape, target[added:], self.strides, strict=False))
        if has_negative(target):
            raise InvalidArgumentError(f"shape {target} has a negative size")
        kept = [same(own, size) or (not same(own, 1) and own == size) for own, size, _ in axes]
        if not possible or any(not k and axis[0] != 1 for k, axis in zip(kept, axes, strict=True)):
            raise InvalidArgumentError(f"shape {self.shape} does not broadcast to {target}")
        strides = [axis[2] if k else 0 for k, axis in zip(kept, axes, strict=True)]
        return self._with(target, [0] * added + strides)

    def pad_to_rank(self, rank: int, end: Literal["front", "back"] = "front") -> "TensorDesc":
        """Add axes of size 1 until there are at least `rank`."""
        added = max(rank - self.rank, 0)
        first = added if end == "front" else 0
        return self.place_axes(range(first, first + self.rank), self.rank + added)

    def place_axes(self, positions: Sequence[int], rank: int) -> "TensorDesc":
        """Put the axes at `positions` of a higher rank, whose other axes have size 1."""
        positions = [normalize_axis(position, rank) for position in positions]
        if len(positions) != self.rank or len(set(positions)) != self.rank:
            raise InvalidArgumentError(f"cannot place {self.rank} axes at {positions}")
        shape, strides = [1] * rank, [0] * rank
        for position, size, stride in zip(positions, self.shape, self.strides, strict=True):
            shape[position], strides[position] = size, stride
        return self._with(shape, strides)

    def flatten_leading(self, rank: int) -> "TensorDesc | None":
        """Merge the leading axes so that `rank` remain; None if the strides do not allow it."""
        if rank < 1:
            raise InvalidArgumentError(f"cannot flatten to rank {rank}")
        merged = self.rank - rank + 1
        if merged <= 1:
            return self
        return self.reshape((prod(self.shape[:merged]), *self.shape[merged:]))

    def reshape(self, shape: Sequence[int]) -> "TensorDesc | None":
        """The same elements in another shape; None if no strides express that."""
        shape, size = tuple(shape), self.size
        if prod(shape) != size:
            raise InvalidArgumentError(f"cannot reshape {self.shape} ({size} elements) to {shape}")
        if not size or same(size, 1):
            return TensorDesc(self.dtype, shape, None, self.offset)
        runs = coalesce(self.shape, self.strides)
        left, stride = runs.pop()
        if not runs and not has_negative(shape):
            return self._with(shape, [stride * step for step in row_major_strides(shape)])
        strides = []
        for extent in reversed(shape):
            if same(left, 1) and runs:
                left, stride = runs.pop()
            if extent <= 0 or left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._with(shape, strides[::-1])

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> "TensorDesc":
        """Python's `[start:stop:step]` on one axis."""
        axis = normalize_axis(axis, self.rank)
        if step == 0:
            raise InvalidArgumentError("a slice's step cannot be 0")
        shape, strides = list(self.shape), list(self.strides)
        first, shape[axis] = _picked(shape[axis], start, stop, step)
        offset = self.offset + first * strides[axis] if shape[axis] else self.offset
        # A huge step, which is allowed to pick one element, must not become a huge stride.
        strides[axis] *= 1 if step == 1 or fits(shape[axis], 1) else step
        return TensorDesc(self.dtype, shape, strides, offset)

    def view_of(self, storage: Array) -> Array:
        """This view over a contiguous array, without a copy."""
        if storage.shape == self.shape and self.strides == row_major_strides(self.shape):
            return storage
        size = prod(self.shape)
        if not size:
            return np.empty(self.shape, self.dtype)
        flat = storage.reshape(-1)
        if self.is_contiguous:
            return flat[self.offset : self.offset + size].reshape(self.shape)
        steps = [stride * flat.itemsize for stride in self.strides]
        if flat.dtype == object:
            return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, steps)
        # as_strided loses the types that numpy does not define itself.
        return np.ndarray(self.shape, flat.dtype, flat, self.offset * flat.itemsize, steps)

    def _with(self, shape: Iterable[int], strides: Iterable[int]) -> "TensorDesc":
        """For sizes and strides that need no checking."""
        view = TensorDesc.__new__(TensorDesc)
        view.dtype, view.offset = self.dtype, self.offset
        view.shape, view.strides = tuple(shape), tuple(strides)
        return view


def _picked(extent: int, start: int | None, stop: int | None, step: int) -> tuple[int, int]:
    """The first index and the length of `range(extent)[start:stop:step]`, which would pin."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(index: int) -> int:
        return max(index + extent, low) if index < 0 else min(index, high)

    first = (low if step > 0 else high) if start is None else clamped(start)
    end = (high if step > 0 else low) if stop is None else clamped(stop)
    distance = end - first if step > 0 else first - end
    return first, ceil_div(distance, abs(step)) if distance > 0 else 0


@functools.lru_cache(maxsize=1024)
def _permutation(axes: tuple[int, ...] | None, rank: int) -> Sequence[int]:
    order = range(rank)[::-1] if axes is None else [normalize_axis(a, rank) for a in axes]
    if sorted(order) != list(range(rank)):
        raise InvalidArgumentError(f"{list(order)} is not a permutation of {rank} axes")
    return order
