"""Quantised matrices, in the one form to which every spelling is lowered."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.errors import ModelError
from webgl_engine.graph.constants import shared
from webgl_engine.graph.ir import Constant
from webgl_engine.tensors.dtypes import FLOAT32, UINT8, UINT32, Array, Shape, as_dtype, element_type
from webgl_engine.tensors.sizes import ceil_div

# What the codes of bitsandbytes stand for.
_LEVELS = {
    "fp4": [sign * x / 12 for sign in (1, -1) for x in (0, 0.0625, 8, 12, 4, 6, 2, 3)],
    "nf4": [
        -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ],
}  # fmt: skip


class Format(NamedTuple):
    """How a code of so many `bits` becomes a weight: (code - zero point) * scale.

    A scale and a zero point serve `block` weights of a row (0 for all), in each of `span` rows.
    `zero` stands in for absent zero points. With `levels`, a code is an index into that table.
    A `gguf` format has its own rules instead, and keeps its scales among the codes.
    """

    bits: int = 8
    block: int = 0
    span: int = 1
    zero: int = 0
    levels: str = ""
    gguf: str = ""


class Matrix(NamedTuple):
    """Rows of `depth` weights. A row is an entry of a table, or a column of a product.

    The codes are a row's 32-bit words, the first code in the lowest bits; for GGUF, its bytes.
    `groups` holds the block of each place in a row, where blocks are not consecutive.
    """

    format: Format
    depth: int
    codes: Constant
    scales: Constant | None = None
    zeros: Constant | None = None
    groups: Constant | None = None

    @property
    def parts(self) -> tuple[Constant | None, ...]:
        return self.codes, self.scales, self.zeros, self.groups


@dataclass(frozen=True, eq=False)
class PackedConstant(Constant):
    """A matrix of floats that the file holds quantised. Only `load` expands it.

    `by_axis` has, for each axis, the `Matrix` whose rows that axis counts, if there is one.
    """

    by_axis: tuple[Matrix | None, ...]


def rows_along(constant: Constant | None, axis: int) -> Matrix | None:
    return constant.by_axis[axis] if isinstance(constant, PackedConstant) else None


def levels_of(name: str) -> Array:
    """The value of each code: of bitsandbytes, or of a narrow float type."""
    if name in _LEVELS:
        return np.array(_LEVELS[name], FLOAT32)
    return np.arange(2 ** element_type(name).bits, dtype=UINT8).view(as_dtype(name)).astype(FLOAT32)


def check_sizes(format: Format, shape: Shape, shapes: Sequence[Shape | None]) -> None:
    """Refuse bytes, scales, zero points or groups that do not make a matrix of this shape."""
    (rows, depth), blocks = shape, ceil_div(shape[1], format.block)
    row_bytes = [ceil_div(count * format.bits, 8) for count in (blocks * format.block, depth)]
    wanted = {
        "bytes of weights": [rows * count for count in row_bytes],
        "scales": [rows * blocks],
        "zero points": [rows * blocks],
        "group indices": [depth, blocks * format.block],
    }
    for (what, counts), given in zip(wanted.items(), shapes, strict=False):
        if given is not None and prod(given) not in counts:
            raise ModelError(f"{rows} rows of {depth} take {counts[0]} {what}, not {prod(given)}")


def to_words(codes: Array, bits: int) -> Array:
    """From rows of codes that take an element each."""
    codes, per_word = codes.view(f"u{codes.itemsize}"), 32 // bits
    words = np.zeros_like(codes[:, ::per_word], UINT32)
    for place in range(per_word):
        some = codes[:, place::per_word] & (2**bits - 1)
        words[:, : some.shape[1]] |= np.left_shift(some, bits * place, dtype=UINT32)
    return words


def expand(
    format: Format, depth: int, words: Array, scales: Array, zeros: Array, groups: Array
) -> Array:
    """The weights, for the folding of a node that reads them all."""
    shifts = np.arange(0, 32, format.bits, dtype=UINT32)
    codes = (words[..., None] >> shifts & 2**format.bits - 1).reshape(len(words), -1)[:, :depth]
    steps: Array = levels_of(format.levels)[codes] if format.levels else codes.astype(FLOAT32)
    blocks = np.arange(depth) // format.block if groups is None else groups[:depth]
    steps -= format.zero if zeros is None else zeros[:, blocks].astype(FLOAT32)
    steps *= scales[:, blocks].astype(FLOAT32)
    return steps


def transposed(matrix: Constant) -> Constant:
    whole = shared(np.transpose, [matrix], matrix.dtype, matrix.shape[::-1])
    if isinstance(matrix, PackedConstant):
        return PackedConstant(whole.dtype, whole.shape, whole.load, matrix.by_axis[::-1])
    return whole


def joining_key(constant: Constant) -> Hashable:
    """The right operands of products can be `joined` if their keys are equal."""
    matrix = rows_along(constant, 1)
    if matrix is None:
        return constant.dtype, constant.shape[0]
    if matrix.format.span > 1 or matrix.groups:
        return constant
    parts = [part and (part.dtype, part.shape[1:]) for part in matrix.parts]
    return constant.dtype, matrix.format, matrix.depth, *parts


def joined(constants: Sequence[Constant]) -> Constant:
    """Side by side, along their last axis."""
    whole = _concatenated(constants, len(constants[0].shape) - 1)
    matrices = [matrix for constant in constants if (matrix := rows_along(constant, 1))]
    if not matrices:
        return whole
    parts = zip(*(matrix.parts[:3] for matrix in matrices), strict=True)
    matrix = Matrix(*matrices[0][:2], *(same[0] and _concatenated(same, 0) for same in parts))
    return PackedConstant(whole.dtype, whole.shape, whole.load, (None, matrix))


def _concatenated(parts: Sequence[Constant], axis: int) -> Constant:
    first = parts[0]
    shape = (*first.shape[:axis], sum(p.shape[axis] for p in parts), *first.shape[axis + 1 :])
    return shared(_concatenate, parts, first.dtype, shape, axis)


def _concatenate(*arrays_and_axis: Any) -> Array:
    return np.concatenate(arrays_and_axis[:-1], arrays_and_axis[-1])
