"""Folding the nodes that dequantise a matrix into constants that remember its codes."""

from functools import partial
from math import prod

import numpy as np

from webgl_engine.errors import ModelError
from webgl_engine.graph.constants import derived, is_small, shared
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import FUSED_DOMAIN, Constant, Node
from webgl_engine.graph.packed import (
    Format,
    Matrix,
    PackedConstant,
    check_sizes,
    expand,
    to_words,
    transposed,
)
from webgl_engine.graph.passes.editor import Editor, forward
from webgl_engine.tensors.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    UINT8,
    UINT16,
    UINT32,
    Array,
    DType,
    Shape,
    element_type,
)
from webgl_engine.tensors.gguf import FORMATS
from webgl_engine.tensors.sizes import ceil_div

_RESULTS = (FLOAT32, FLOAT16, BFLOAT16)


def keep_packed(editor: Editor, node: Node) -> list[Node] | None:
    """A rule that goes ahead of constant folding."""
    if not node.inputs or not all(name in editor.constants for name in node.inputs if name):
        return None
    x, *others = inputs = [editor.constants[name] if name else None for name in node.inputs]
    dtype = editor.graph.dtypes.get(node.outputs[0])
    if x is None or dtype is None or dtype not in _RESULTS:
        return None
    is_large_matrix = len(x.shape) == 2 and (isinstance(x, PackedConstant) or not is_small(x))
    if is_large_matrix and editor.matches(node, "Transpose"):
        if node.attributes.get("perm", (1, 0)) != (1, 0):
            return None
        name = editor.name_of(transposed(x), if_new=node.outputs[0])
        return [] if name == node.outputs[0] else forward(node, name)

    def evaluate(*arrays: Array | None) -> Array:
        return np.asarray(reference_function(node)(*arrays)[0])

    shape, by_axis = node.attributes.get("shape", x.shape), tuple[Matrix | None, ...]()
    if (node.domain, node.op_type) == (FUSED_DOMAIN, "Dequantize"):
        matrix = _in_blocks(node, x, *others)
        by_axis, whole = (
            (matrix, None),
            derived(partial(expand, *matrix[:2]), matrix.parts, dtype, shape),
        )
    else:
        if is_large_matrix and editor.matches(node, "DequantizeLinear"):
            by_axis = tuple(_linear(node, axis, x, *others) for axis in (0, 1))
        elif editor.matches(node, "DequantizePacked"):
            by_axis = _gguf(node, x), None
        elif isinstance(x, PackedConstant) and editor.matches(node, "Cast"):
            by_axis = x.by_axis
        if not any(by_axis):
            return None
        whole = derived(evaluate, inputs, dtype, shape)
    editor.define(node.outputs[0], PackedConstant(dtype, shape, whole.load, by_axis))
    return []


def _in_blocks(
    node: Node,
    codes: Constant,
    scales: Constant | None,
    zeros: Constant | None,
    groups: Constant | None,
) -> Matrix:
    format, (rows, depth) = node.attributes["format"], node.attributes["shape"]
    shapes = [x.shape if x else None for x in (codes, scales, zeros, groups)]
    try:
        check_sizes(format, (rows, depth), shapes)
        if groups and not np.isin(groups.load(), range(ceil_div(depth, format.block))).all():
            raise ModelError("a group index names no block")
    except ModelError as error:
        raise ModelError(f"{node.label} is invalid: {error}") from None
    codes = _as_rows(codes, rows)
    words = shared(_bytes_as_words, [codes], UINT32, (rows, ceil_div(codes.shape[1], 4)))
    scales, zeros = (x and _as_rows(x, rows) for x in (scales, zeros))
    return Matrix(format, depth, words, scales, zeros, groups)


def _gguf(node: Node, codes: Constant) -> Matrix | None:
    """None also for a misfit, which the operator reports."""
    container, _, name = node.attributes["format"].partition(":")
    shape, block = node.attributes["shape"], FORMATS.get(name)
    if container != "gguf" or block is None or len(shape) != 2 or min(shape) < 1:
        return None
    length = prod(shape) // block.values * block.bytes
    if shape[1] % block.values or codes.shape != (length,):
        return None
    return Matrix(Format(gguf=name), shape[1], _as_rows(codes, shape[0]))


def _linear(
    node: Node, row_axis: int, x: Constant, scale: Constant | None, zero: Constant | None = None
) -> Matrix | None:
    """None also for a misfit, which the operator reports."""
    element, reach = element_type(x.dtype), _reach(node, x, scale, zero)
    is_float, bits = element.kind == "float", element.bits
    if scale is None or reach is None or bits not in ((4, 8) if is_float else (2, 4, 8, 16)):
        return None
    grid = tuple(map(ceil_div, x.shape, reach))
    order = slice(None, None, -1 if row_axis else 1)
    (rows, depth), (span, block), (bands, blocks) = x.shape[order], reach[order], grid[order]
    if blocks == 1 == bands:
        span, bands = 1, rows
    # Flipping its sign bit makes a signed code an unsigned one that is this much larger.
    shift = 2 ** (bits - 1) if element.kind == "int" else 0

    def per_block(values: Constant, dtype: DType, added: int) -> Constant:
        size = bands, blocks
        return shared(_parameters, [values], dtype, size, grid, row_axis, size, added)

    return Matrix(
        Format(bits, block if blocks > 1 else 0, span, shift, element.name if is_float else ""),
        depth,
        shared(_codes_as_words, [x], UINT32, (rows, ceil_div(depth * bits, 32)), row_axis, shift),
        per_block(scale, scale.dtype, 0),
        zero and per_block(zero, x.dtype if is_float else UINT16 if bits > 8 else UINT8, shift),
    )


def _reach(node: Node, x: Constant, *parameters: Constant | None) -> Shape | None:
    """How many weights along each axis share a scale of DequantizeLinear."""
    shapes = {parameter.shape for parameter in parameters if parameter}
    if shapes <= {(), (1,)}:
        return x.shape
    axis, block_size = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
    if axis not in range(-2, 2):
        return None
    reach = [1, 1] if block_size > 0 else list(x.shape)
    reach[axis] = max(block_size, 1)
    wanted = tuple(map(ceil_div, x.shape, reach)) if block_size > 0 else (x.shape[axis],)
    return tuple(reach) if shapes == {wanted} else None


def _as_rows(values: Constant, rows: int) -> Constant:
    shape = rows, prod(values.shape) // rows
    return shared(np.reshape, [values], values.dtype, shape, shape)


def _bytes_as_words(codes: Array) -> Array:
    return to_words(codes, 8) if codes.shape[1] % 4 else np.ascontiguousarray(codes).view(UINT32)


def _codes_as_words(codes: Array, row_axis: int, sign_bit: int) -> Array:
    bits = element_type(codes.dtype).bits
    words = to_words(codes.T if row_axis else codes, bits)
    words ^= sum(sign_bit << place for place in range(0, 32, bits))
    return words


def _parameters(values: Array, grid: Shape, row_axis: int, size: Shape, added: int) -> Array:
    values = values.reshape(grid).astype(FLOAT32) + added
    return np.broadcast_to(values.T if row_axis else values, size)
