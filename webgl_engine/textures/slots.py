"""Slots: the places where programs read and write tensors."""

from collections.abc import Hashable

from webgl_engine.errors import ClosedError
from webgl_engine.gl.texture import Texture, TextureSpec
from webgl_engine.tensors.dtypes import FLOAT16, Array, DType, Shape
from webgl_engine.textures.layouts import Layout
from webgl_engine.textures.manager import TensorManager

_FREED = "the tensor's texture was freed with its handler or session"


class Slot:
    """Room for a tensor of one shape in one layout.

    While a run is being recorded a slot is only a name. `allocate` gives it a texture, which goes
    back when the last reference to the slot is dropped.
    """

    __slots__ = ("dtype", "id", "layout", "manager", "shape", "spec")

    def __init__(
        self, manager: TensorManager, dtype: DType, shape: Shape, layout: Layout, spec: TextureSpec
    ) -> None:
        self.id: int | None = None
        self.manager = manager
        self.dtype, self.shape, self.layout, self.spec = dtype, shape, layout, spec

    def blank(self) -> "Slot":
        """A slot for the same kind of tensor, with no texture."""
        return Slot(self.manager, self.dtype, self.shape, self.layout, self.spec)

    def allocate(self, owner: Hashable, *, pooled: bool = True) -> "Slot":
        dtype = FLOAT16 if self.layout.half else self.dtype
        stored = self.layout.stored_shape(self.shape)
        self.id = self.manager.allocate(owner, self.spec, dtype, stored, pooled=pooled)
        return self

    def fill(self, array: Array) -> "Slot":
        self.manager.write(self.live_id(), self.layout.arrange(array))
        return self

    @property
    def is_freed(self) -> bool:
        """Whether it had a texture, which went with its handler."""
        return self.id is not None and self.id not in self.manager

    def live_id(self) -> int:
        if self.id is None or self.id not in self.manager:
            raise ClosedError(_FREED)
        return self.id

    @property
    def texture(self) -> Texture:
        if texture := self.manager.find_texture(self.id):
            return texture
        raise ClosedError(_FREED)

    def __del__(self) -> None:
        if self.id is not None:
            self.manager.later(TensorManager.discard, self.id)
