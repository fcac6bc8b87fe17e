"""Folding the nodes that dequantise a matrix into constants that remember its codes."""

from functools import cache, partial

import numpy as np

from webgl_engine.errors import ModelError
from webgl_engine.graph.constants import derived, is_small
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import FUSED_DOMAIN, Constant, Node
from webgl_engine.graph.packed import Format, Matrix, PackedConstant, check_sizes, expand, to_words
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.tensors.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    UINT8,
    UINT16,
    UINT32,
    Array,
    element_type,
)
from webgl_engine.tensors.gguf import FORMATS
from webgl_engine.tensors.sizes import ceil_div

_RESULTS = (FLOAT32, FLOAT16, BFLOAT16)


class KeepPacked:
    """A rule for one sweep, ahead of constant folding."""

    def __init__(self) -> None:
        # A table that is tied to a product gets the very same parts.
        self._words, self._rows = cache(_bytes_as_words), cache(_as_rows)

    def __call__(self, editor: Editor, node: Node) -> list[Node] | None:
        if not node.inputs or not all(name in editor.constants for name in node.inputs if name):
            return None
        inputs, result = [editor.constants[n] if n else None for n in node.inputs], node.outputs[0]
        dtype, first = editor.graph.dtypes.get(result), inputs[0]
        if first is None or dtype is None or dtype not in _RESULTS:
            return None
        if (node.domain, node.op_type) == (FUSED_DOMAIN, "Dequantize"):
            matrix = self._in_blocks(node, first, *inputs[1:])
            shape = node.attributes["shape"]
            whole = derived(partial(expand, *matrix[:2]), matrix.parts, dtype, shape)
            editor.define(result, PackedConstant(dtype, shape, whole.load, (matrix, None)))
            return []
        by_axis = _by_axis(editor, node, first, inputs[1:])
        if not any(by_axis):
            return None
        shape = next((m.codes.shape[0], m.depth)[:: 1 - 2 * i] for i, m in enumerate(by_axis) if m)
        whole = derived(lambda *arrays: reference_function(node)(*arrays)[0], inputs, dtype, shape)
        editor.define(result, PackedConstant(dtype, shape, whole.load, by_axis))
        return []

    def _in_blocks(self, node: Node, codes: Constant, *others: Constant | None) -> Matrix:
        format, (rows, depth) = node.attributes["format"], node.attributes["shape"]
        scales, zeros, groups = (*others, None, None)[:3]
        try:
            check_sizes(format, (rows, depth), [x.shape if x else None for x in (codes, *others)])
            if groups and not np.isin(groups.load(), range(ceil_div(depth, format.block))).all():
                raise ModelError("a group index names no block")
        except ModelError as error:
            raise ModelError(f"{node.label} is invalid: {error}") from None
        scales, zeros = (x and self._rows(x, rows) for x in (scales, zeros))
        return Matrix(format, depth, self._words(codes, rows), scales, zeros, groups)


def _by_axis(
    editor: Editor, node: Node, x: Constant, others: list[Constant | None]
) -> tuple[Matrix | None, ...]:
    if editor.matches(node, "DequantizeLinear") and len(x.shape) == 2 and not is_small(x):
        return tuple(_linear(node, axis, x, *others) for axis in (0, 1))
    if editor.matches(node, "DequantizePacked"):
        return _gguf(node, x), None
    if isinstance(x, PackedConstant) and editor.matches(node, "Cast"):
        return x.by_axis
    if isinstance(x, PackedConstant) and editor.matches(node, "Transpose"):
        return {(0, 1): x.by_axis, (1, 0): x.by_axis[::-1]}.get(
            node.attributes.get("perm", (1, 0)), ()
        )
    return ()


def _as_rows(values: Constant, rows: int) -> Constant:
    shape = rows, int(np.prod(values.shape)) // rows
    return derived(lambda array: array.reshape(shape), [values], values.dtype, shape)


def _bytes_as_words(codes: Constant, rows: int) -> Constant:
    def words(array: Array) -> Array:
        return (
            to_words(array, 8) if array.shape[1] % 4 else np.ascontiguousarray(array).view(UINT32)
        )

    codes = _as_rows(codes, rows)
    return derived(words, [codes], UINT32, (rows, ceil_div(codes.shape[1], 4)))


def _gguf(node: Node, codes: Constant) -> Matrix | None:
    """None also for a misfit, which the operator reports."""
    container, _, name = node.attributes["format"].partition(":")
    shape, block = node.attributes["shape"], FORMATS.get(name)
    if container != "gguf" or block is None or len(shape) != 2 or min(shape) < 1:
        return None
    if shape[1] % block.values or codes.shape != (
        shape[0] * shape[1] // block.values * block.bytes,
    ):
        return None
    return Matrix(Format(gguf=name), shape[1], _as_rows(codes, shape[0]))


def _linear(
    node: Node, row_axis: int, x: Constant, scale: Constant | None, zero: Constant | None = None
) -> Matrix | None:
    """None also for a misfit, which the operator reports."""
    element, axis = element_type(x.dtype), node.attributes.get("axis", 1)
    is_float, bits = element.kind == "float", element.bits
    if scale is None or bits not in ((4, 8) if is_float else (2, 4, 8, 16)):
        return None
    # How far a scale reaches along each axis.
    reach, block_size = list(x.shape), node.attributes.get("block_size", 0)
    if scale.shape not in ((), (1,)):
        if axis not in (-2, -1, 0, 1):
            return None
        reach = [1, 1] if block_size > 0 else reach
        reach[axis] = max(block_size, 1)
    grid = tuple(map(ceil_div, x.shape, reach))
    shapes = [grid] if block_size > 0 else [(grid[0] * grid[1],)]
    if any(p and p.shape not in shapes + [(), (1,)] * (grid == (1, 1)) for p in (scale, zero)):
        return None

    def turned(array: Array) -> Array:
        return array.T if row_axis else array

    order = slice(None, None, -1 if row_axis else 1)
    (rows, depth), (span, block), (bands, blocks) = x.shape[order], reach[order], grid[order]
    if blocks == 1 == bands:
        span, bands = 1, rows
    # Flipping the sign bit makes a signed code an unsigned one that is this much larger.
    shift = 2 ** (bits - 1) if element.kind == "int" else 0

    def words(codes: Array) -> Array:
        packed = to_words(turned(codes), bits)
        packed ^= sum(shift << place for place in range(0, 32, bits))
        return packed

    def scales(array: Array) -> Array:
        return np.broadcast_to(turned(array.reshape(grid)), (bands, blocks))

    def zeros(array: Array) -> Array:
        return scales(array.astype(FLOAT32) + shift)

    zero_type = x.dtype if is_float else UINT16 if bits > 8 else UINT8
    return Matrix(
        Format(bits, block if blocks > 1 else 0, span, shift, element.name if is_float else ""),
        depth,
        derived(words, [x], UINT32, (rows, ceil_div(depth * bits, 32))),
        derived(scales, [scale], scale.dtype, (bands, blocks)),
        zero and derived(zeros, [zero], zero_type, (bands, blocks)),
    )
