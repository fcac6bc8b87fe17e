"""Slots: the places where programs read and write tensors."""

from dataclasses import dataclass

from webgl_engine.codegen.accessors import Encoding
from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.layouts import Layout
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import cached_for_numbers, estimate, same, same_sizes


@dataclass(eq=False, slots=True)
class Slot:
    """Room for a tensor of one shape in one layout. A plan gives each slot a texture."""

    dtype: DType
    shape: Shape
    layout: Layout
    spec: TextureSpec

    @property
    def encoding(self) -> Encoding:
        lanes = self.layout.lanes(self.dtype)
        return Encoding(self.dtype, self.spec.format, self.spec.width, lanes)

    @property
    def estimated_bytes(self) -> int:
        return estimate(self.spec.texels) * self.spec.format.texel_bytes

    def starts_with(self, view: TensorDesc) -> bool:
        """Whether the first bytes of the texture are a view's values, ready to be downloaded."""
        return view.dtype == self.dtype and _starts_with(self.layout, self.shape, view)

    def also_holds(self, shape: Shape, layout: Layout) -> bool:
        """Whether the texture, read from its start, is also a tensor of `shape` in `layout`."""
        held = self.layout
        if (held.channels, held.half) != (layout.channels, layout.half):
            return False
        if held.is_row_major(self.shape) and layout.is_row_major(shape):
            return True
        factors = held.factors(self.shape), layout.factors(shape)
        return held.packing == layout.packing and same_sizes(*factors)


@cached_for_numbers
def _starts_with(layout: Layout, shape: Shape, view: TensorDesc) -> bool:
    located = None if layout.half else layout.locate(view, shape)
    return located is not None and same(located.offset, 0) and located.is_contiguous
