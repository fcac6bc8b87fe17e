"""The inference handler: it keeps tensors in textures and runs programs on them."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Self

import numpy as np

from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.gl.device import Device, default_device, gpu_of, service_of
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType, Shape, as_dtype
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.manager import TensorManager, texture_spec
from webgl_engine.textures.plan import Plan, Timing
from webgl_engine.textures.program import BY_INDEX, Access, Program
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Operand, build_step
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, Tensor, check_size

if TYPE_CHECKING:
    import moderngl


class TextureData:
    """A tensor as it lies in one texture."""

    __slots__ = ("__weakref__", "layout", "slot", "tensor")

    def __init__(self, tensor: Tensor, layout: Layout, slot: Slot) -> None:
        self.tensor, self.layout, self.slot = tensor, layout, slot

    @property
    def texture(self) -> "moderngl.Texture":
        return self.slot.texture.handle

    def __repr__(self) -> str:
        return f"<TextureData {self.tensor!r} in {self.layout}>"


class InferenceHandler:
    """Uploads tensors on first use, converts layouts only on a mismatch, and reads back lazily.

    A tensor's textures go back to the pool when the tensor and all its views have been dropped.
    """

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or default_device()
        self.gpu = gpu_of(self.device)
        self.manager = service_of(self.device, TensorManager)
        self.owner: Hashable = object()
        self.pool = self.manager.pool(self.owner)
        self.tape: Tape | None = None
        self.timings: list[Timing] | None = None
        self.label = ""
        self._handed_out: weakref.WeakValueDictionary[Hashable, TextureData]
        self._handed_out = weakref.WeakValueDictionary()
        release = functools.partial(self.manager.release_all, self.owner)
        self._finalizer = weakref.finalize(self, self.gpu.driver.deferred.append, release)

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
        known = storage.rearranged
        if (key, desc) not in known:

            def values() -> Array:
                source = desc.view_of(np.asarray(load(), order="C"))
                return np.asarray(arrange(source), desc.dtype).reshape(shape)

            known[key, desc] = Storage(desc.dtype, tuple(shape), storage.origin, values).tensor()
        return known[key, desc]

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
        program.dtype, program.shape = as_dtype(program.dtype), tuple(program.shape)
        with self.active():
            if output is None:
                result = self.dispatch(program, tensors)
                return self.texture_data(result, program.layout)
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

    # The rest is for the engine's own layers, inside `with handler.active()`.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self.gpu.current:
            if not self._finalizer.alive:
                raise ClosedError("the handler has been disposed")
            yield

    def dispatch(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        """Run a program now, or note it on the tape."""
        if 0 in program.shape:
            return Storage.holding(np.empty(program.shape, program.dtype), Origin.SHAPES).tensor()
        slot = self._new_slot(program.dtype, program.shape, program.layout)
        self._write(program, inputs, slot)
        return Storage(program.dtype, program.shape, slot=slot).tensor()

    def slot_in(self, tensor: Tensor, layout: Layout) -> Slot:
        """The slot that holds exactly this view of the values in this layout."""
        layout = layout.for_rank(tensor.rank)
        slot = self.cached(tensor, layout)
        if slot is not None:
            return slot
        storage, desc = tensor.storage, tensor.desc
        slot = self._new_slot(desc.dtype, desc.shape, layout)
        if not tensor.size:
            slot.allocate(self.owner)
        elif storage.load and (storage.origin is not Origin.RUN or self._uploads_directly(storage)):
            slot.allocate(self.owner, pooled=storage.origin is not Origin.MODEL)
            slot.fill(desc.view_of(storage.array()))
        else:
            program, source = conversion(tensor, layout)
            self._write(program, [source], slot)
        storage.twins[self.owner, desc, layout] = slot
        return slot

    def home(self, storage: Storage) -> Slot:
        """A slot that holds the whole storage, uploading it if need be."""
        slot = self.existing_home(storage)
        if slot is not None:
            return slot
        if storage.load is None:
            raise InvalidArgumentError("the tensor lies on another device")
        slot = self._new_slot(storage.dtype, storage.shape, UNPACKED)
        if self.tape is not None and storage.origin is Origin.RUN:
            self.tape.uploads[slot] = storage
        else:
            slot.allocate(self.owner, pooled=storage.origin is not Origin.MODEL)
            slot.fill(storage.array())
        storage.twins[self.owner, TensorDesc(storage.dtype, storage.shape), UNPACKED] = slot
        return slot

    def existing_home(self, storage: Storage) -> Slot | None:
        if storage.slot:
            return storage.slot if storage.slot.manager is self.manager else None
        for (owner, view, layout), slot in storage.twins.items():
            whole = view.shape == storage.shape and view.offset == 0 and view.is_contiguous
            if owner is self.owner and whole and not layout.half:
                return slot
        return None

    def start_read(self, tensor: Tensor) -> Callable[[], Array]:
        """Start a download, and return the function that waits for it."""
        out = np.empty(tensor.shape, tensor.dtype)
        if not out.size:
            return lambda: out
        if self.existing_home(tensor.storage) is None:
            return tensor.numpy
        slot = self.slot_in(tensor, UNPACKED)
        return self.manager.start_download(slot.live_id(), out).result

    def cached(self, tensor: Tensor, layout: Layout) -> Slot | None:
        storage, desc = tensor.storage, tensor.desc
        slot = storage.twins.get((self.owner, desc, layout))
        if slot is not None and slot.id is not None and slot.id not in self.manager:
            return None
        if slot is None and desc.offset == 0 and desc.is_contiguous:
            home = self.existing_home(storage)
            if home and _same_order(home, desc.shape, layout):
                return home
        return slot

    def _uploads_directly(self, storage: Storage) -> bool:
        """A recorded run uploads its feeds as they are, and the GPU converts them."""
        return self.tape is None and self.existing_home(storage) is None

    def _operand(self, tensor: Tensor, access: Access) -> Operand:
        storage, view = tensor.storage, tensor.desc
        if 0 in view.shape:
            return Operand(view, None, (0, 0))
        if access.layout is not None:
            whole = TensorDesc(view.dtype, view.shape)
            return Operand(whole, self.slot_in(tensor, access.layout))
        if storage.origin is not Origin.RUN and prod(storage.shape) == 1:
            # A fixed scalar travels as a uniform.
            words = np.frombuffer(storage.array().tobytes().ljust(8, b"\0"), np.int32)
            return Operand(view, None, tuple(words.tolist()))
        return Operand(view, self.home(storage))

    def _write(self, program: Program, inputs: Sequence[Tensor], slot: Slot) -> None:
        operands = list(map(self._operand, inputs, program.inputs.values()))
        step = build_step(self.gpu, program, operands, slot, self.label)
        if self.tape is not None:
            self.tape.steps.append(step)
            return
        if slot in step.reads:
            raise InvalidArgumentError("a program cannot write a texture that it reads")
        if slot.id is None:
            slot.allocate(self.owner)
        Plan(self.gpu.driver, [step], [], [slot]).run(self.pool, [slot], self.timings)

    def _overwrite(self, program: Program, inputs: Sequence[Tensor], output: TextureData) -> None:
        slot, storage = output.slot, output.tensor.storage
        wanted = (program.dtype, program.shape, program.layout.for_rank(len(program.shape)))
        if wanted != (slot.dtype, slot.shape, output.layout) or slot.shape != storage.shape:
            raise InvalidArgumentError(
                f"the program writes {wanted[0]}{list(wanted[1])} in {wanted[2]}, "
                f"but the output is {output!r}"
            )
        if output.tensor.desc != TensorDesc(storage.dtype, storage.shape):
            raise InvalidArgumentError("a program cannot write through a view")
        if output.tensor.size:
            slot.layout = output.layout
            self._write(program, inputs, slot)
            # Every other copy is now out of date.
            storage.load, storage.slot = None, slot
            storage.twins.clear()
            storage.rearranged.clear()

    def _new_slot(self, dtype: DType, shape: Shape, layout: Layout) -> Slot:
        check_size(shape)
        layout = layout.for_rank(len(shape))
        spec = texture_spec(dtype, shape, layout, self.gpu.capabilities.max_texture_size)
        return Slot(self.manager, dtype, shape, layout, spec)

    def _hand_out(self, tensor: Tensor, layout: Layout) -> TextureData:
        """The same object for the same request, for as long as the caller keeps it."""
        slot = self.slot_in(tensor, layout)
        key = (tensor.id, tensor.desc, layout, id(slot))
        data = self._handed_out.get(key)
        if data is None or data.tensor.location == "disposed" or data.tensor.desc != tensor.desc:
            data = self._handed_out[key] = TextureData(tensor, layout, slot)
        return data


def _same_order(slot: Slot, shape: Shape, layout: Layout) -> bool:
    """Whether a slot's texture, read from its start, is also a tensor of `shape` in `layout`."""
    held = slot.layout
    if (held.channels, held.half) != (layout.channels, layout.half):
        return False
    if held.is_row_major(slot.shape) and layout.is_row_major(shape):
        return True
    return held.packing == layout.packing and held.factors(slot.shape) == layout.factors(shape)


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
        slot = handler.home(Storage.holding(array))
        handler.manager.disown(slot.live_id())
    return Storage(array.dtype, array.shape, slot=slot).tensor()
