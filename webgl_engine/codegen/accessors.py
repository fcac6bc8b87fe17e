"""Working out how a shader finds an input's elements: what is compiled in and what is a uniform."""

from math import prod
from typing import Literal, NamedTuple

from webgl_engine.codegen.formats import TexelFormat
from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.desc import TensorDesc, coalesce
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import cached_for_numbers, divides, same, several

QuadRead = Literal["fetch", "straddle", "splat", "gather"]


class Encoding(NamedTuple):
    """How values lie in a texture. With no `format`, there is one value, in a uniform."""

    dtype: DType
    format: TexelFormat | None
    width: int = 0
    lanes: int = 1


class Reader(NamedTuple):
    """The compiled-in half of an accessor.

    `runs` has the number of (size, stride) runs in each group of axes. `packing` is a layout that
    the strides could not absorb, so that the shader applies it to each element.
    """

    encoding: Encoding
    runs: tuple[int, ...]
    packing: str = "none"
    quad_read: QuadRead | None = None
    ragged: bool = False


def quad_read(view: TensorDesc, last_group: int) -> QuadRead:
    """How four neighbours in the last `last_group` axes of a view of a texture can be read."""
    split = len(view.shape) - last_group
    *outer, (size, stride) = coalesce(view.shape[split:], view.strides[split:]) or [(1, 1)]
    # The distances between the starts of rows must all be multiples of four.
    distances = [view.offset, *(number for _, step in outer for number in (step, size))]
    leading = zip(view.shape[:split], view.strides, strict=False)
    distances += [step for extent, step in leading if several(extent)]
    if same(stride, 1) and all(divides(4, distance) for distance in distances):
        return "fetch"
    if outer:
        return "gather"
    if same(stride, 0) or same(size, 1):
        return "splat"
    return "straddle" if same(stride, 1) else "gather"


@cached_for_numbers
def plan_read(
    view: TensorDesc, stored_shape: Shape, layout: Layout, encoding: Encoding, access: Access
) -> tuple[Reader, tuple[int, ...]]:
    """The reader for a view of a stored tensor, and its uniforms as accessors.glsl lists them."""
    located = layout.locate(view, stored_shape)
    placed = (located or view) if view.rank else (located or view).pad_to_rank(1)
    groups = access.groups or (placed.rank,)
    if groups == "axes":
        groups = (1,) * placed.rank
    if sum(groups) not in (placed.rank, view.rank):
        raise InvalidArgumentError(f"groups {groups} do not cover the axes of {view.shape}")

    shape, sizes, strides, counts, first = [], [], [], [], 0
    for length in groups:
        axes = slice(first, first + length)
        extents = placed.shape[axes]
        runs = coalesce(extents, placed.strides[axes]) or [(1, 0)]
        shape.append(prod(extents))
        strides.append(runs[0][1])
        for size, stride in runs[1:]:
            sizes.append(size)
            strides.append(stride)
        counts.append(len(runs))
        first += length

    read, ragged = None, False
    if access.quads:
        read = quad_read(placed, groups[-1]) if encoding.format else "splat"
        if read in ("fetch", "straddle") and not (located and encoding.lanes == 4):
            read = "gather"
        if read == "fetch" and access.any_length and counts[-1] == 1:
            read = "straddle"
        ragged = access.masked and not divides(4, shape[-1])
    packing = () if located else layout.factors(stored_shape)[1:]
    reader = Reader(encoding, tuple(counts), "none" if located else layout.packing, read, ragged)
    return reader, (*shape, placed.offset, *strides, *sizes, *packing)
