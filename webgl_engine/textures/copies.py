"""Copying a tensor from one layout to another, and seeing when there is no need."""

from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.textures.layouts import Layout
from webgl_engine.textures.program import BY_INDEX, Access, Program
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.tensor import Tensor


def same_order(slot: Slot, shape: Shape, layout: Layout) -> bool:
    """Whether a slot's texture, read from its start, is also a tensor of `shape` in `layout`."""
    held = slot.layout
    if (held.channels, held.half) != (layout.channels, layout.half):
        return False
    if held.is_row_major(slot.shape) and layout.is_row_major(shape):
        return True
    return held.packing == layout.packing and held.factors(slot.shape) == layout.factors(shape)


def starts_with(slot: Slot, view: TensorDesc) -> bool:
    """Whether the first bytes of a slot's texture are a view's values, ready to be downloaded."""
    located = None if slot.layout.half else slot.layout.locate(view, slot.shape)
    return located is not None and located.offset == 0 and located.is_contiguous


def conversion(tensor: Tensor, layout: Layout) -> tuple[Program, Tensor]:
    """The program that copies a tensor into a layout, and the view that it reads."""
    dtype, shape, rank = tensor.dtype, tensor.shape, tensor.rank
    program = Program("movement/copy", {"x": BY_INDEX}, dtype, shape, layout)
    if layout.lanes(dtype) != 4 or layout.packing == "2x2" or not rank:
        return program, tensor
    program.entry = "quad"
    if layout.packing == "none":
        program.inputs = {"x": Access(groups=(0, rank), quads=True, masked=False)}
        return program, tensor
    program.inputs = {"x": Access(groups=(rank - 1, 1), quads=True, masked=False)}
    return program, tensor.transpose([*(a for a in range(rank) if a != layout.axis), layout.axis])
