"""Testing that values, such as indices, lie in a range."""

from typing import NamedTuple

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType


class RangeCheck(NamedTuple):
    """Values from `low` to `high` pass. Tuples hold a bound for each place of the last axis."""

    node: str
    low: int | tuple[int, ...]
    high: int | tuple[int, ...]
    ignored: int | None
    what: str
    source: str
    # The views and casts that lead from a feed to the values.
    steps: tuple[tuple[TensorDesc, tuple[DType, ...]], ...] = ()

    def test(self, values: Array) -> None:
        with np.errstate(all="ignore"):
            for view, casts in self.steps:
                values = view.view_of(np.asarray(values, order="C"))
                for dtype in casts:
                    values = values.astype(dtype)
        outside = (values < self.low) | (values >= np.add(self.high, 1))
        if self.ignored is not None:
            outside &= values != self.ignored
        if outside.any():
            bounded = np.broadcast_arrays(values, self.low, self.high)
            value, low, high = (x[outside][0] for x in bounded)
            where = f" in {self.source!r}" if self.source else ""
            raise InvalidArgumentError(
                f"{self.node}: the {self.what} {value}{where} is out of the range [{low}, {high}]"
            )
