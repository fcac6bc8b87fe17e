"""Cutting a picture into overlapping tiles, and joining what a model makes of them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from webgl_engine.cli.pictures import PictureInput
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array


class Span(NamedTuple):
    """Along one axis: where a tile starts, and the part of the picture that it is kept for."""

    start: int
    first: int
    stop: int


def check(target: PictureInput, tile: int) -> None:
    if fixed := {target.sizes.get(axis, tile) for axis in "hw"} - {tile}:
        raise InvalidArgumentError(f"--tile must be {fixed.pop()}, which the input's shape fixes")


def spans(length: int, tile: int, overlap: int) -> list[Span]:
    """The last tile moves inward, so that all have one size and none sees anything made up."""
    last = max(length - tile, 0)
    starts = [*range(0, last, tile - 2 * overlap), last]
    joints = [0, *(start + tile - overlap for start in starts[:-1]), length]
    return list(map(Span, starts, joints, joints[1:]))


class Mosaic:
    """One picture's tiles. Their results are added in the order in which the tiles came."""

    def __init__(self, levels: Array, target: PictureInput, tile: int, overlap: int) -> None:
        self._size, self._channels_last = levels.shape[:2], target.order.endswith("c")
        lacking = [
            (0, max(target.sizes.get(axis, 0) - length, 0))
            for axis, length in zip("hw", self._size, strict=True)
        ]
        self._levels = np.pad(levels, [*lacking, (0, 0)], "symmetric")
        self._tile = [min(tile, length) for length in self._levels.shape[:2]]
        self._places = list(itertools.product(*(spans(n, tile, overlap) for n in self._size)))
        self._added = 0
        self._results: list[Array] = []

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Array]:
        height, width = self._tile
        for row, column in self._places:
            yield self._levels[row.start : row.start + height, column.start : column.start + width]

    def add(self, results: list[Array]) -> list[Array] | None:
        """After the last tile, the whole results."""
        if not all(isinstance(result, np.ndarray) for result in results):
            raise InvalidArgumentError("--tile needs outputs that are tensors")
        for number, result in enumerate(results):
            shape, kept, target = list(result.shape), [], []
            down = self._vertical_axis(result)
            for side, span in enumerate(self._places[self._added]):
                scale = result.shape[down + side] // self._tile[side]
                shape[down + side] = self._size[side] * scale
                target.append(slice(span.first * scale, span.stop * scale))
                kept.append(
                    slice((span.first - span.start) * scale, (span.stop - span.start) * scale)
                )
            if not self._added:
                self._results.append(np.empty_like(result, shape=shape))
            before = [slice(None)] * down
            self._results[number][*before, *target] = result[*before, *kept]
        self._added += 1
        return self._results if self._added == len(self._places) else None

    def _vertical_axis(self, result: Array) -> int:
        """The horizontal one follows it. Any number of channels will do, as for a segmenter."""
        for from_end in (3, 2) if self._channels_last else (2, 3):
            axis = result.ndim - from_end
            sides = result.shape[max(axis, 0) : axis + 2]
            if len(sides) == 2 and min(sides) and not np.remainder(sides, self._tile).any():
                return axis
        raise InvalidArgumentError(
            f"--tile needs outputs that are a whole number of times as large as a tile of "
            f"{self._tile}, but one has shape {list(result.shape)}: pick others with --only"
        )
