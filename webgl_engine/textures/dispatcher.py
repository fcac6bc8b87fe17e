"""The inference handler's inner side: finding each tensor's texture, and running programs."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from math import prod
from typing import TypeVar

import numpy as np

from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.gl.api import MAX_TARGETS
from webgl_engine.gl.device import Device, default_device, gpu_of, service_of
from webgl_engine.gl.texture import FLAT
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType, Shape
from webgl_engine.textures.copies import conversion, same_order, starts_with
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.manager import TensorManager, texture_spec
from webgl_engine.textures.plan import Plan, Timing
from webgl_engine.textures.program import Access, Program
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Operand, build_step
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, Tensor

Key = TypeVar("Key")
Item = TypeVar("Item")

# Each input size may cut another slice from a weight, so the copies of one storage need a bound.
# An evicted copy lives on for as long as a recording reads it.
MAX_COPIES = 32


def remember(copies: dict[Key, Item], key: Key, item: Item) -> Item:
    copies[key] = item
    if len(copies) > MAX_COPIES:
        # The first is usually the whole storage, which the others can be made from.
        del copies[list(copies)[1]]
    return item


class Dispatcher:
    """What the engine's own layers use of a handler, inside `with handler.active()`."""

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or default_device()
        self.gpu = gpu_of(self.device)
        self.manager = service_of(self.device, TensorManager)
        self.owner: Hashable = object()
        self.pool = self.manager.pool(self.owner)
        self.tape: Tape | None = None
        self.timings: list[Timing] | None = None
        self.label = ""
        self._max_buffer_texels = 0
        release = functools.partial(self.manager.later, TensorManager.release_all, self.owner)
        self._finalizer = weakref.finalize(self, release)

    def use_buffer_textures(self) -> None:
        """They are faster, but moderngl has no class for them: for textures that nobody sees."""
        self._max_buffer_texels = self.gpu.capabilities.max_buffer_texels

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
        self._write(program, inputs, [slot])
        return Storage(program.dtype, program.shape, slot=slot).tensor()

    def dispatch_block(self, program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The same for a "block" program, whose outputs cannot be empty."""
        first = self._new_slot(program.dtype, program.shape, program.layout)
        slots = [first.blank() for _ in range(MAX_TARGETS)]
        self._write(program, inputs, slots)
        return [Storage(program.dtype, program.shape, slot=slot).tensor() for slot in slots]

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
            self._write(program, [source], [slot])
        return self._keep_twin(storage, desc, layout, slot)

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
        return self._keep_twin(storage, TensorDesc(storage.dtype, storage.shape), UNPACKED, slot)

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
        if 0 in tensor.shape:
            return functools.partial(np.empty, tensor.shape, tensor.dtype)
        slot = self.existing_home(tensor.storage)
        if slot is None:
            return tensor.numpy
        if not starts_with(slot, tensor.desc):
            slot = self.slot_in(tensor, UNPACKED)
        out = np.empty(tensor.shape, tensor.dtype)
        return self.manager.start_download(slot.live_id(), out).result

    def cached(self, tensor: Tensor, layout: Layout) -> Slot | None:
        storage, desc = tensor.storage, tensor.desc
        slot = storage.twins.get((self.owner, desc, layout))
        if slot is not None and slot.is_freed:
            return None
        if slot is None and desc.offset == 0 and desc.is_contiguous:
            home = self.existing_home(storage)
            if home and same_order(home, desc.shape, layout):
                return home if self._max_buffer_texels or home.spec.width != FLAT else None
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

    def _write(self, program: Program, inputs: Sequence[Tensor], slots: list[Slot]) -> None:
        operands = list(map(self._operand, inputs, program.inputs.values()))
        step = build_step(self.gpu, program, operands, slots, self.label)
        if self.tape is not None:
            self.tape.steps.append(step)
            return
        for slot in slots:
            if slot in step.reads:
                raise InvalidArgumentError("a program cannot write a texture that it reads")
            if slot.id is None:
                slot.allocate(self.owner)
        Plan(self.gpu.driver, [step], [], slots).run(self.pool, slots, self.timings)

    def _new_slot(self, dtype: DType, shape: Shape, layout: Layout) -> Slot:
        layout = layout.for_rank(len(shape))
        side = self.gpu.capabilities.max_texture_size
        spec = texture_spec(dtype, shape, layout, side, self._max_buffer_texels)
        return Slot(self.manager, dtype, shape, layout, spec)

    def _keep_twin(self, storage: Storage, view: TensorDesc, layout: Layout, slot: Slot) -> Slot:
        twins = storage.twins
        for key in [key for key, twin in twins.items() if twin.is_freed]:
            del twins[key]
        return remember(twins, (self.owner, view, layout), slot)
