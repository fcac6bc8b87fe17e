"""The names of a classifier's classes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array


class Labels:
    """A text file with one name in each line, in the order of the scores."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        # UTF-16 without a byte order mark can pass for UTF-8 that is full of zeros.
        if "\0" in text:
            raise InvalidArgumentError(f"{str(path)!r} is not UTF-8 text: save it as that")
        if not text.strip():
            raise InvalidArgumentError(f"{str(path)!r} holds no names")
        # An empty line before the last name is a class without a name.
        self._names = [line.strip() for line in text.rstrip().split("\n")]

    def check(self, outputs: dict[str, Array]) -> None:
        if not any(map(self.fit, outputs.values())):
            shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in outputs.items())
            raise InvalidArgumentError(
                f"{str(self._path)!r} has {len(self._names)} lines, but no output has that many "
                f"scores ({shapes}): give one name in each line, and nothing else"
            )

    def fit(self, array: Array) -> bool:
        row = math.prod(array.shape[1:]) if array.ndim > 1 else array.size
        return array.dtype.kind in "fiu" and row == len(self._names)

    def best(self, array: Array, count: int) -> list[dict[str, Any]]:
        """The highest scores of each row, which is named only if there are several."""
        rows = array.reshape(-1, len(self._names))
        return [
            {"label": self._names[index], "score": scores[index].item(), "index": index}
            | ({"row": row} if len(rows) > 1 else {})
            for row, scores in enumerate(rows)
            for index in np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
        ]
