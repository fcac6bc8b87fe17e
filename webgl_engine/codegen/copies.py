"""Copying a tensor from one layout to another."""

from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import BY_INDEX, Access, Program
from webgl_engine.tensors.desc import TensorDesc

# The `Program.weight` of finding a texel's four values and fetching them.
COPY_WEIGHT = 80


def conversion(tensor: TensorDesc, layout: Layout) -> tuple[Program, TensorDesc]:
    """The program that copies a tensor into a layout, and the view that it reads."""
    dtype, shape, rank = tensor.dtype, tensor.shape, tensor.rank
    program = Program("movement/copy", {"x": BY_INDEX}, dtype, shape, layout, weight=COPY_WEIGHT)
    if layout.lanes(dtype) != 4 or layout.packing == "2x2" or not rank:
        return program, tensor
    program.entry = "quad"
    if layout.packing == "none":
        program.inputs = {"x": Access(groups=(0, rank), quads=True, masked=False)}
        return program, tensor
    program.inputs = {"x": Access(groups=(rank - 1, 1), quads=True, masked=False)}
    return program, tensor.transpose([*(a for a in range(rank) if a != layout.axis), layout.axis])
