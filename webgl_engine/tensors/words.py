"""Small arrays as integers, the form in which their elements can be symbols.

An integer is its own word. The word of any other value is its bit pattern.
"""

from collections.abc import Sequence

import numpy as np

from webgl_engine.tensors.dtypes import Array, DType, Shape


def has_words(dtype: DType) -> bool:
    return dtype.isbuiltin == 1 and dtype.kind in "iufb"


def to_words(array: Array) -> list[int]:
    words: list[int] = np.ravel(array).view(_word_type(array.dtype)).tolist()
    return words


def from_words(dtype: DType, shape: Shape, *words: int) -> Array:
    return np.array(words, _word_type(dtype)).view(dtype).reshape(shape)


def objects(words: Sequence[int], shape: Shape) -> Array:
    """An array that holds symbols as they are. `np.array` would pin them."""
    return np.fromiter(words, object, len(words)).reshape(shape)


def _word_type(dtype: DType) -> DType:
    return dtype if dtype.kind in "iu" else np.dtype(f"i{dtype.itemsize}")
