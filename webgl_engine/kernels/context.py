"""What operators and kernels work with: the inference handler, in terms of tensors."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, Array, DType, Shape
from webgl_engine.textures.accessors import quad_read
from webgl_engine.textures.copies import conversion
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.program import BY_INDEX, Access, Program
from webgl_engine.textures.steps import iteration_budget
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS, NeedsResults
from webgl_engine.textures.tensor import Mirror, Origin, Storage, Tensor, check_size

Input: TypeAlias = Tensor | tuple[Tensor, Access]

# A value that a loop copies on every trip would otherwise never look the same twice.
_MAX_MIRROR_STEPS = 8


class Context:
    """Operators usually run while the handler records, when no computed value exists yet.

    So they see shapes and types freely, but values only through `host_value` and `download`.
    """

    def __init__(self, handler: InferenceHandler, *, half: bool = False) -> None:
        self.handler = handler
        self.capabilities = handler.gpu.capabilities
        self.half = half
        # Loop iterations allowed for one value of an "index" or "coordinates" program, and for
        # one call of the other kinds.
        self.iteration_budget = iteration_budget(self.capabilities)
        self.invocation_budget = iteration_budget(self.capabilities, 1)
        # Barriers and shared memory pay on real GPUs only: a software renderer emulates them.
        self.uses_work_groups = (
            self.capabilities.stage == "compute" and not self.capabilities.is_software
        )
        # For operators that keep something from run to run, under keys of their own.
        self.state: dict[Any, Any] = {}
        # Constant indices, kept so that testing them for new sizes need not read the model again.
        self._checked_weights: dict[Storage, Array] = {}

    def compute(
        self,
        shader: str,
        inputs: Mapping[str, Input],
        dtype: DType,
        shape: Sequence[int],
        **options: Any,
    ) -> Tensor:
        """Run a `Program`. An input is a tensor read by flat index, or a (tensor, `Access`)."""
        tensors, accesses = _split(inputs)
        program = Program(shader, accesses, dtype, tuple(shape), **options)
        return self.handler.dispatch(program, tensors)

    def compute_block(
        self, shader: str, inputs: Mapping[str, Input], dtype: DType, shape: Shape, **options: Any
    ) -> list[Tensor]:
        """Run a "block" program, whose four outputs are matrices packed along their rows."""
        tensors, accesses = _split(inputs)
        program = Program(shader, accesses, dtype, shape, Layout.packed(1), "block", **options)
        return self.handler.dispatch_block(program, tensors)

    # Values on the host

    def constant(self, values: npt.ArrayLike, dtype: DType | None = None) -> Tensor:
        """Values that follow from shapes and attributes alone. A single one becomes a uniform."""
        return Storage.holding(np.asarray(values, dtype, order="C"), Origin.SHAPES).tensor()

    def per_run(self, dtype: DType, shape: Shape, make: Callable[[], Array]) -> Tensor:
        """Values that `make` supplies anew for every run, such as a random seed."""
        if self.handler.tape is None:
            return self.upload(make())
        self.handler.tape.particulars += 1
        return Storage(dtype, shape, Origin.RUN, make).tensor()

    def is_fixed(self, tensor: Tensor) -> bool:
        """Whether the values are the same in every run with these shapes."""
        return tensor.storage.origin is not Origin.RUN

    def is_weight(self, tensor: Tensor) -> bool:
        return tensor.storage.origin is Origin.MODEL

    def host_value(self, tensor: Tensor) -> Array:
        """A small value that steers an operator, such as a shape. Do not write to it."""
        storage, tape = tensor.storage, self.handler.tape
        if storage.load is None:
            return self.download(tensor)
        too_large = prod(storage.shape) > MAX_STEERING_ELEMENTS
        if tape is not None:
            tape.particulars += too_large
        if tape is None or storage.origin is not Origin.RUN:
            return tensor.desc.view_of(storage.array())
        if storage not in tape.fed or too_large or storage.dtype == object:
            raise NeedsResults
        array = tape.fed[storage].array()
        tape.guards[storage] = array.tobytes()
        tape.particulars += 1
        return tensor.desc.view_of(array)

    def download(self, tensor: Tensor) -> Array:
        """Computed data. The operator is then left out of recordings and runs each time."""
        self.stop_recording()
        return tensor.numpy() if tensor.storage.load else self.handler.start_read(tensor)()

    def upload(self, array: Array) -> Tensor:
        """Data that the host has selected from downloaded data."""
        assert self.handler.tape is None
        return Storage.holding(np.asarray(array, order="C")).tensor()

    def stop_recording(self) -> None:
        if self.handler.tape is not None:
            raise NeedsResults

    def check(self, tensor: Tensor, test: Callable[[Array], None]) -> None:
        """Have `test` see the values in every run, if they are on the host. It raises to refuse."""
        storage, tape = tensor.storage, self.handler.tape
        if storage.mirror:
            feed, steps = storage.mirror.feed, (*storage.mirror.steps, (tensor.desc, ()))
            self.check(feed.tensor(), lambda fed: test(_follow(fed, steps)))
        if storage.load is None:
            return
        if tape is not None:
            tape.particulars += 1
        if tape is not None and storage.origin is Origin.RUN:
            tape.checks.append((storage, tensor.desc, test))
        elif storage.origin is Origin.MODEL:
            if storage not in self._checked_weights:
                self._checked_weights[storage] = storage.array().copy()
            test(tensor.desc.view_of(self._checked_weights[storage]))
        else:
            test(tensor.desc.view_of(storage.array()))

    def note_copy(self, source: Tensor, result: Tensor, casts: Sequence[DType] = ()) -> Tensor:
        """Let `check` see through to a feed. Exporters often put a Cast before a Gather."""
        storage, tape = source.storage, self.handler.tape
        if tape is None or result.dtype.kind not in "iu" or not result.storage.slot:
            return result
        feed, steps = storage.mirror or Mirror(storage)
        if feed in tape.fed and len(steps) < _MAX_MIRROR_STEPS:
            result.storage.mirror = Mirror(feed, (*steps, (source.desc, tuple(casts))))
            tape.particulars += 1
        return result

    # Views and layouts

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """A view if the strides allow it, and a copy otherwise."""
        check_size(tuple(shape))
        desc = tensor.desc.reshape(shape)
        return tensor.view(desc) if desc else self.copy(tensor).reshape(shape)

    def broadcast(self, tensor: Tensor, shape: Sequence[int], keep_last: int = 0) -> Tensor:
        desc = tensor.desc.broadcast_to(shape, keep_last)
        if desc is tensor.desc:
            return tensor
        check_size(desc.shape)
        return tensor.view(desc)

    def slice(self, tensor: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return tensor.view(tensor.desc.slice(axis, start, stop))

    def move_last(self, tensor: Tensor, axis: int) -> Tensor:
        """The view in which `axis` comes last, as it does in a texture packed along it."""
        rank = len(tensor.desc.shape)
        axis %= rank
        return tensor if axis == rank - 1 else tensor.transpose(_order_with_last(rank, axis))

    def copy(self, tensor: Tensor, layout: Layout = UNPACKED) -> Tensor:
        """The values of a view, in a storage of their own."""
        program, source = conversion(tensor, layout.for_rank(tensor.rank))
        return self.note_copy(tensor, self.handler.dispatch(program, [source]))

    def stored_as(self, tensor: Tensor) -> TensorDesc | None:
        """The view's strides in its texture; None if it has none, or a texel is not four values."""
        slot = tensor.storage.slot
        if slot is None:
            return tensor.desc if tensor.dtype.itemsize <= 4 else None
        if slot.layout.lanes(slot.dtype) != 4:
            return None
        return slot.layout.locate(tensor.desc, slot.shape)

    def fetches_quads(self, tensor: Tensor, last_group: int = 1) -> bool:
        """Whether four neighbours in the last axes are one texel, as the tensor lies now."""
        stored = self.stored_as(tensor)
        return stored is not None and quad_read(stored, last_group) == "fetch"

    def packed_axis(self, tensor: Tensor) -> int | None:
        """The axis along which texels hold four neighbours, if there is one."""
        stored = self.stored_as(tensor)
        if stored is not None:
            for axis in reversed(range(stored.rank)):
                if stored.strides[axis] == 1 and stored.shape[axis] > 1:
                    moved = stored.transpose(_order_with_last(stored.rank, axis))
                    return axis if quad_read(moved, 1) == "fetch" else None
        return None

    def layout_like(self, tensor: Tensor) -> Layout:
        """The layout that keeps an image's channels packed from one operator to the next."""
        axis = self.packed_axis(tensor)
        return UNPACKED if axis is None or axis == tensor.rank - 1 else Layout.packed(axis)

    def quad_input(self, tensor: Tensor, groups: tuple[int, ...], *, masked: bool = True) -> Input:
        """An input read many times by quads of its last axis: packed first, if it must be."""
        if self.is_fixed(tensor) and prod(tensor.storage.shape) > 1:
            layout: Layout | None = Layout.packed(tensor.rank - 1, half=self.halves(tensor.dtype))
        else:
            layout = None if self.fetches_quads(tensor) else Layout.packed(tensor.rank - 1)
        return tensor, Access(layout, groups, True, masked)

    def halves(self, dtype: DType) -> bool:
        """Whether the tuned kernels keep weights and results of this type in half floats."""
        return dtype == FLOAT16 or (self.half and dtype == FLOAT32)


def _follow(values: Array, steps: Sequence[tuple[TensorDesc, Sequence[DType]]]) -> Array:
    with np.errstate(all="ignore"):
        for view, casts in steps:
            values = view.view_of(np.asarray(values, order="C"))
            for dtype in casts:
                values = values.astype(dtype)
    return values


def _split(inputs: Mapping[str, Input]) -> tuple[list[Tensor], dict[str, Access]]:
    tensors, accesses = [], {}
    for name, item in inputs.items():
        tensor, accesses[name] = item if isinstance(item, tuple) else (item, BY_INDEX)
        tensors.append(tensor)
    return tensors, accesses


def _order_with_last(rank: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]
