"""What operators and kernels work with: the inference handler, in terms of tensors."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from webgl_engine.codegen.accessors import quad_read
from webgl_engine.codegen.copies import conversion
from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import BY_INDEX, MAX_TARGETS, Access, Program
from webgl_engine.graph.ir import Node
from webgl_engine.kernels.tuning import Chooser
from webgl_engine.plans.steps import iteration_budget
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.tensors.desc import TensorDesc, check_size
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, INT64, UINT32, Array, DType, Shape
from webgl_engine.tensors.sizes import is_symbolic, same, same_sizes, several
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS, NeedsResults, needs_results
from webgl_engine.textures.tensor import Origin, Storage, Table, View
from webgl_engine.textures.verdicts import Verdict

Input: TypeAlias = View | tuple[View, Access]

# A run waits for its oldest verdict once it has this many, as in a long loop.
_MAX_VERDICTS = 8


class OpContext:
    """Operators usually run while the handler records, when no computed value exists yet.

    So they see shapes and types freely, but values only through `host_value` and `download`.
    """

    def __init__(
        self,
        handler: InferenceHandler,
        *,
        half: bool = False,
        half_tables: bool = False,
        fuses: bool = True,
    ) -> None:
        self.handler = handler
        self.capabilities = handler.capabilities
        # Whether float32 weights, and the results of the node at hand, are kept in half floats.
        self.half, self.half_results = half, False
        # Whether the tables that Gather reads are too, as when they have to be downloaded.
        self.half_tables = half_tables
        # Whether the steps of several nodes may be merged.
        self.fuses = fuses
        # Loop iterations allowed for one value of an "index" or "coordinates" program, and for
        # one call of the other kinds.
        self.iteration_budget = iteration_budget(self.capabilities)
        self.invocation_budget = iteration_budget(self.capabilities, 1)
        self.uses_work_groups = self.capabilities.uses_work_groups
        # One for each random node, by its id.
        self._generators: dict[int, np.random.Generator] = {}
        # Of the checks that shaders have made in the run under way.
        self.verdicts: list[Verdict] = []

    @functools.cached_property
    def tilings(self) -> Chooser:
        return Chooser(self.handler)

    def may_use(self, kernel: str) -> bool:
        """One of `AVOIDABLE`, or a tiling."""
        return kernel not in self.capabilities.avoided

    def compute(
        self,
        shader: str,
        inputs: Mapping[str, Input],
        dtype: DType,
        shape: Sequence[int],
        **options: Any,
    ) -> View:
        """Run a `Program`. An input is a tensor read by flat index, or a (tensor, `Access`)."""
        tensors, accesses = split_inputs(inputs)
        program = Program(shader, accesses, dtype, tuple(shape), **options)
        return self._run(program, tensors)

    def compute_block(
        self, shader: str, inputs: Mapping[str, Input], dtype: DType, shape: Shape, **options: Any
    ) -> list[View]:
        """Run a "block" program, whose four outputs are matrices packed along their rows."""
        tensors, accesses = split_inputs(inputs)
        program = Program(shader, accesses, dtype, shape, Layout.packed(1), "block", **options)
        outputs = [self.handler.new_data(dtype, shape, program.layout) for _ in range(MAX_TARGETS)]
        self.handler.write(program, tensors, outputs)
        return [Storage.lying_in(data).view() for data in outputs]

    def once(self, key: Hashable, compute: Callable[[], View]) -> View:
        """A result that the nodes of one recording share."""
        shared = self.handler.tape.shared if self.handler.tape else {}
        if key not in shared:
            shared[key] = compute()
        return shared[key]

    # Values on the host

    def constant(self, values: npt.ArrayLike, dtype: DType | None = None) -> View:
        """Values that follow from shapes and attributes alone. A single one becomes a uniform."""
        return Storage.holding(np.asarray(values, dtype, order="C"), Origin.SHAPES).view()

    def sizes(self, values: int | Shape, dtype: DType = INT64) -> View:
        """A constant of integers that may be symbols."""
        shape, words = ((len(values),), values) if isinstance(values, tuple) else ((), (values,))
        return Storage.of_words(dtype, shape, words).view()

    def table(
        self, function: Callable[..., Array], *sizes: int, dtype: DType, shape: Shape
    ) -> View:
        """The constant `function(*sizes)`. For symbols, the host computes it for each new shape."""
        table = Table(function, sizes)
        if is_symbolic(*sizes):
            return Storage(dtype, shape, Origin.SHAPES, table).view()
        return self.constant(table())

    def empty(self, dtype: DType, shape: Sequence[int]) -> View:
        """A tensor with an axis of 0. Its other axes are not pinned."""
        check_size(tuple(shape))
        return self.constant((), dtype).view(TensorDesc(dtype, shape, [0] * len(shape)))

    def random_key(self, node: Node) -> View:
        """Two words that each run draws anew, from a generator of the node's own."""
        if id(node) not in self._generators:
            seed = node.attributes.get("seed")
            bits = None if seed is None else int(np.float64(seed).view(np.uint64))
            self._generators[id(node)] = np.random.default_rng(bits)
        if self.handler.tape is None:
            return self.draw_key(id(node))
        key = Storage(UINT32, (2,), load=needs_results)
        self.handler.tape.keys[key] = id(node)
        return key.view()

    def draw_key(self, generator: int) -> View:
        return self.upload(self._generators[generator].integers(2**32, size=2, dtype=UINT32))

    def is_fixed(self, tensor: View) -> bool:
        """Whether the values are the same in every run with these shapes."""
        return tensor.storage.origin is not Origin.RUN

    def is_known(self, tensor: View) -> bool:
        """Whether the values are the same in every run, so that reading them pins nothing."""
        return not (tensor.storage.varies or tensor.desc.is_symbolic)

    def is_weight(self, tensor: View) -> bool:
        return tensor.storage.origin is Origin.MODEL

    def host_value(self, tensor: View) -> Array:
        """A small value that steers an operator, such as a shape. Do not write to it."""
        storage, tape = tensor.storage, self.handler.tape
        if storage.load is None:
            return self.download(tensor)
        if tape is None or storage.origin is not Origin.RUN:
            return tensor.on_host()
        is_short = storage in tape.fed and prod(storage.shape) <= MAX_STEERING_ELEMENTS
        if not is_short or storage.dtype == object:
            raise NeedsResults
        array = tape.fed[storage].array()
        tape.steering[storage] = array.tobytes()
        return tensor.desc.view_of(array)

    def host_sizes(self, tensor: View) -> Array:
        """The same, but integers that are symbols stay open, in an array of objects."""
        stays_open = tensor.storage.words is not None and tensor.dtype.kind in "iu"
        return tensor.words() if stays_open else self.host_value(tensor)

    def download(self, tensor: View) -> Array:
        """Computed data. The operator is then left out of recordings and runs each time."""
        self.stop_recording()
        # What follows from a wrong index would only give a misleading error.
        while self.verdicts:
            self.verdicts.pop(0).enforce()
        return self.handler.read(tensor)

    def upload(self, array: Array) -> View:
        """Data that the host has selected from downloaded data."""
        assert self.handler.tape is None
        return Storage.holding(np.asarray(array, order="C")).view()

    def stop_recording(self) -> None:
        if self.handler.tape is not None:
            raise NeedsResults

    def await_verdict(self, texel: View, checks: Sequence[RangeCheck]) -> None:
        """Have the outcome of checks that shaders make come back with this run's results."""
        download = self.handler.start_read(texel)
        self._note_verdict(Verdict(self.handler.device.context, download, checks))

    def inherit_verdicts(self, feed: View) -> None:
        for verdict in feed.storage.verdicts:
            if not verdict.has_passed and verdict not in self.verdicts:
                self._note_verdict(verdict)

    def _note_verdict(self, verdict: Verdict) -> None:
        self.verdicts.append(verdict)
        if len(self.verdicts) > _MAX_VERDICTS:
            self.verdicts.pop(0).enforce()

    # Views and layouts

    def reshape(self, tensor: View, shape: Sequence[int]) -> View:
        """A view if the strides allow it, and a copy otherwise."""
        check_size(tuple(shape))
        if (source := self.original_of(tensor)) and same_sizes(source.shape, shape):
            return source
        desc = tensor.desc.reshape(shape)
        if desc:
            return tensor.view(desc)
        copy = self.copy(tensor)
        if self.handler.tape:
            self.handler.tape.originals[copy.storage] = tensor
        return copy.reshape(shape)

    def original_of(self, tensor: View) -> View | None:
        """The view that `reshape` copied to make just this tensor. A plan drops unread copies."""
        source = self.handler.tape.originals.get(tensor.storage) if self.handler.tape else None
        is_all = source and same(source.size, tensor.size) and tensor.desc.is_contiguous
        return source.read_as(tensor.dtype) if source and is_all else None

    def broadcast(self, tensor: View, shape: Sequence[int], keep_last: int = 0) -> View:
        desc = tensor.desc.broadcast_to(shape, keep_last)
        if desc is tensor.desc:
            return tensor
        check_size(desc.shape)
        return tensor.view(desc)

    def slice(self, tensor: View, axis: int, start: int, stop: int) -> View:
        return tensor.view(tensor.desc.slice(axis, start, stop))

    def move_last(self, tensor: View, axis: int) -> View:
        """The view in which `axis` comes last, as it does in a texture packed along it."""
        rank = len(tensor.desc.shape)
        axis %= rank
        return tensor if axis == rank - 1 else tensor.transpose(_order_with_last(rank, axis))

    def copy(self, tensor: View, layout: Layout = UNPACKED) -> View:
        """The values of a view, in a storage of their own."""
        program, source = conversion(tensor.desc, layout.for_rank(tensor.rank))
        return self._run(program, [tensor.view(source)])

    def stored_as(self, tensor: View) -> TensorDesc | None:
        """The view's strides in its texture; None if it has none, or a texel is not four values."""
        home = tensor.storage.home
        if home is None:
            return tensor.desc if tensor.dtype.itemsize <= 4 else None
        if home.layout.lanes(home.dtype) != 4:
            return None
        return home.layout.locate(tensor.desc, home.shape)

    def fetches_quads(self, tensor: View, last_group: int = 1) -> bool:
        """Whether four neighbours in the last axes are one texel, as the tensor lies now."""
        stored = self.stored_as(tensor)
        return stored is not None and quad_read(stored, last_group) == "fetch"

    def packed_axis(self, tensor: View) -> int | None:
        """The axis along which texels hold four neighbours, if there is one."""
        stored = self.stored_as(tensor)
        if stored is not None:
            for axis in reversed(range(stored.rank)):
                if same(stored.strides[axis], 1) and several(stored.shape[axis]):
                    moved = stored.transpose(_order_with_last(stored.rank, axis))
                    return axis if quad_read(moved, 1) == "fetch" else None
        return None

    def layout_like(self, tensor: View) -> Layout:
        """The layout that keeps an image's channels packed from one operator to the next."""
        axis = self.packed_axis(tensor)
        return UNPACKED if axis is None or axis == tensor.rank - 1 else Layout.packed(axis)

    def quad_input(self, tensor: View, groups: tuple[int, ...], *, masked: bool = True) -> Input:
        """An input read many times by quads of its last axis: packed first, if it must be."""
        if self.is_known(tensor) and prod(tensor.storage.shape) > 1:
            stored = tensor.storage.dtype
            half = stored == FLOAT16 or (self.half and stored == FLOAT32)
            layout: Layout | None = Layout.packed(tensor.rank - 1, half=half)
        else:
            layout = None if self.fetches_quads(tensor) else Layout.packed(tensor.rank - 1)
        return tensor, Access(layout, groups, True, masked)

    def halves(self, dtype: DType) -> bool:
        """Whether the tuned kernels keep results of this type in half floats."""
        return dtype == FLOAT16 or (self.half_results and dtype == FLOAT32)

    def _run(self, program: Program, inputs: Sequence[View]) -> View:
        if 0 in program.shape:
            return self.empty(program.dtype, program.shape)
        result: View = self.handler.run(program, inputs).tensor
        return result


def split_inputs(inputs: Mapping[str, Input]) -> tuple[list[View], dict[str, Access]]:
    tensors, accesses = [], {}
    for name, item in inputs.items():
        tensor, accesses[name] = item if isinstance(item, tuple) else (item, BY_INDEX)
        tensors.append(tensor)
    return tensors, accesses


def _order_with_last(rank: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]
