"""The inference handler: it keeps tensors in textures and runs programs on them."""

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.device import Device
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, as_dtype
from webgl_engine.textures.dispatcher import Dispatcher, remember
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.program import Program
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.tensor import Origin, Storage, Tensor

if TYPE_CHECKING:
    import moderngl


class TextureData:
    """A tensor as it lies in one texture."""

    __slots__ = ("__weakref__", "layout", "slot", "tensor")

    def __init__(self, tensor: Tensor, layout: Layout, slot: Slot) -> None:
        self.tensor, self.layout, self.slot = tensor, layout, slot

    @property
    def texture(self) -> "moderngl.Texture":
        return self.slot.manager.handle(self.slot.live_id())

    def __repr__(self) -> str:
        return f"<TextureData {self.tensor!r} in {self.layout}>"


class InferenceHandler(Dispatcher):
    """Uploads tensors on first use, converts layouts only on a mismatch, and reads back lazily.

    A tensor's textures go back to the pool when the tensor and all its views have been dropped.
    """

    def __init__(self, device: Device | None = None) -> None:
        super().__init__(device)
        self._handed_out: weakref.WeakValueDictionary[Hashable, TextureData]
        self._handed_out = weakref.WeakValueDictionary()

    def texture_data(self, tensor: Tensor, layout: Layout = UNPACKED) -> TextureData:
        """The tensor in a layout: cached, or else uploaded or converted now."""
        with self.active():
            return self._hand_out(tensor, layout.for_rank(tensor.rank))

    def is_cached(self, tensor: Tensor, layout: Layout = UNPACKED) -> bool:
        return self.cached(tensor, layout.for_rank(tensor.rank)) is not None

    def pack(self, data: TextureData, axis: int | None = None) -> TextureData:
        """The packed twin: 2x2, or four along `axis`."""
        return self.texture_data(data.tensor, Layout.packed(axis))

    def unpack(self, data: TextureData) -> TextureData:
        return self.texture_data(data.tensor)

    def rearranged(
        self, tensor: Tensor, key: Hashable, shape: Sequence[int], arrange: Callable[[Array], Array]
    ) -> Tensor:
        """Bind another ordering of a host tensor's values, such as a kernel's own, to its id.

        `arrange` maps the values to an array of `shape`. It runs only when an upload needs it.
        """
        storage, desc = tensor.storage, tensor.desc
        load = storage.load
        if load is None or (self.tape is not None and storage.origin is Origin.RUN):
            raise InvalidArgumentError("only a tensor on the host can be rearranged")
        if known := storage.rearranged.get((key, desc)):
            return known

        def values() -> Array:
            source = desc.view_of(np.asarray(load(), order="C"))
            return np.asarray(arrange(source), desc.dtype).reshape(shape)

        arranged = Storage(desc.dtype, tuple(shape), storage.origin, values)
        return remember(storage.rearranged, (key, desc), arranged.tensor())

    def run(
        self,
        program: Program,
        inputs: Sequence[Tensor | TextureData],
        output: TextureData | None = None,
    ) -> TextureData:
        """Run a program on inputs in the order of `program.inputs`, into a new or given texture."""
        if len(inputs) != len(program.inputs):
            raise InvalidArgumentError(f"{len(inputs)} inputs came for {list(program.inputs)}")
        tensors = [x.tensor if isinstance(x, TextureData) else x for x in inputs]
        result = TensorDesc(as_dtype(program.dtype), program.shape)
        program = dataclasses.replace(program, dtype=result.dtype, shape=result.shape)
        with self.active():
            if output is None:
                return self.texture_data(self.dispatch(program, tensors), program.layout)
            self._overwrite(program, tensors, output)
            return output

    def read(self, data: Tensor | TextureData) -> Array:
        """Download the values into a new array."""
        with self.active():
            return self.start_read(data.tensor if isinstance(data, TextureData) else data)()

    def dispose(self) -> None:
        """Free every texture that the handler holds."""
        if self._finalizer.detach() and not self.gpu.current.closed:
            with self.gpu.current:
                self.manager.release_all(self.owner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dispose()

    def _overwrite(self, program: Program, inputs: Sequence[Tensor], output: TextureData) -> None:
        slot, storage = output.slot, output.tensor.storage
        wanted = (program.dtype, program.shape, program.layout.for_rank(len(program.shape)))
        if wanted != (slot.dtype, output.tensor.shape, output.layout):
            raise InvalidArgumentError(
                f"the program writes {wanted[0]}{list(wanted[1])} in {wanted[2]}, "
                f"but the output is {output!r}"
            )
        whole = TensorDesc(storage.dtype, storage.shape)
        if output.tensor.desc != whole or slot.shape != whole.shape:
            raise InvalidArgumentError("a program cannot write through a view")
        if output.tensor.size:
            slot.layout = output.layout
            self._write(program, inputs, [slot])
            # Every other copy is now out of date.
            storage.load, storage.slot = None, slot
            storage.twins.clear()
            storage.rearranged.clear()

    def _hand_out(self, tensor: Tensor, layout: Layout) -> TextureData:
        """The same object for the same request, for as long as the caller keeps it."""
        slot = self.slot_in(tensor, layout)
        key = (tensor.id, tensor.desc, layout, id(slot))
        data = self._handed_out.get(key)
        if data is None or data.tensor.location == "disposed" or data.tensor.desc != tensor.desc:
            data = self._handed_out[key] = TextureData(tensor, layout, slot)
        return data


def read_back(tensor: Tensor) -> Array:
    """Download a tensor that lies on a GPU."""
    slot = tensor.storage.slot
    assert slot is not None
    with InferenceHandler(slot.manager.device) as handler:
        return handler.read(tensor)


def place_on(device: Device, tensor: Tensor) -> Tensor:
    """Upload a tensor into a texture of its own."""
    slot = tensor.storage.slot
    if (slot and slot.manager.device is device) or not tensor.size:
        return tensor.view(tensor.desc)
    array = tensor.numpy()
    with InferenceHandler(device) as handler, handler.active():
        handler.use_buffer_textures()
        slot = handler.home(Storage.holding(array))
        handler.manager.disown(slot.live_id())
    return Storage(array.dtype, array.shape, slot=slot).tensor()
