"""Testing that values, such as indices, lie in a range."""

from typing import Any, NamedTuple

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array


class RangeCheck(NamedTuple):
    """Values from `low` to `high` pass, and so does `ignored`. With no bounds, all but 0 do.

    There is a pair of bounds for each place of the last axis, or one for all.
    """

    node: str
    what: str
    source: str
    low: tuple[int, ...] = ()
    high: tuple[int, ...] = ()
    ignored: int | None = None

    def passes(self, values: Array) -> bool:
        """For values that no run changes. The bounds may be symbols, and so may objects."""
        if not self.low:
            return all(values.flat) if values.dtype == object else bool(values.all())
        columns = values.reshape(-1, len(self.low)).T
        for column, low, high in zip(columns, self.low, self.high, strict=True):
            kept = column if self.ignored is None else column[column != self.ignored]
            if kept.dtype != object and kept.size:
                kept = np.array([kept.min(), kept.max()])
            if not all(low <= value < high + 1 for value in kept.tolist()):
                return False
        return True

    def test(self, values: Array) -> None:
        if len(self.low) == 1 and values.size and values.flags.c_contiguous:
            # The usual case. For a few values, `argmin` takes a third of the time of `min`.
            least, greatest = values.item(values.argmin()), values.item(values.argmax())
            if self.low[0] <= least and greatest < self.high[0] + 1:
                return
        if self.low:
            lows, highs = (self.low, self.high) if self.low[1:] else (self.low[0], self.high[0])
            wrong = (values < lows) | (values >= np.add(highs, 1))
        else:
            wrong = values == 0
        if self.ignored is not None:
            wrong &= values != self.ignored
        if wrong.any():
            place = int(np.argmax(wrong))
            raise failure(self.complaint(values.flat[place], place))

    def complaint(self, value: Any, place: int) -> str:
        """The error's text, for the value at a row-major place."""
        where = f" in {self.source!r}" if self.source else ""
        if not self.low:
            return f"{self.node}: a {self.what}{where} is zero"
        low, high = (bounds[place % len(bounds)] for bounds in (self.low, self.high))
        return f"{self.node}: the {self.what} {value}{where} is out of the range [{low}, {high}]"


def failure(complaint: str) -> InvalidArgumentError:
    error = InvalidArgumentError(complaint)
    error.names_node = True
    return error
