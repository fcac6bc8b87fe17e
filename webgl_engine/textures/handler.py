"""The inference handler: it keeps tensors in textures and runs programs on them."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from math import prod
from typing import Any, ClassVar, Self, cast

import numpy as np
from cachetools import LRUCache

from webgl_engine.codegen.copies import conversion
from webgl_engine.codegen.formats import FLAT
from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import Access, Program
from webgl_engine.errors import ClosedError, DeviceError, InvalidArgumentError
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.plan import Filling, Plan, make_plan
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Operand, build_step
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import INT32, INT64, Array, DType, Shape, as_dtype
from webgl_engine.tensors.sizes import same
from webgl_engine.textures.manager import DeviceLike, Lease, TensorManager
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, Table, TextureData, View, converted
from webgl_engine.textures.timing import Timing, timings_of
from webgl_engine.textures.verdicts import Verdict

# Each input size may cut another slice from a weight, so the copies of one tensor need a bound.
# An evicted copy lives on for as long as a recording reads it.
_MAX_COPIES = 32
# The key of the first copy that holds all of a tensor's values.
_WHOLE = "whole"


class InferenceHandler:
    """Uploads tensors on first use, converts layouts only on a mismatch, and reads back lazily.

    A tensor's textures go back to the pool when the tensor and all its views have been dropped.
    `buffer_textures` are faster, but no moderngl objects. Given only a device's `Capabilities`,
    a handler can record work for it, but not run any.
    """

    # Supplied with the public `Device`.
    default_device: ClassVar[Callable[[], DeviceLike]]

    def __init__(
        self, device: DeviceLike | Capabilities | None = None, *, buffer_textures: bool = False
    ) -> None:
        self._flat, self._owner = buffer_textures, object()
        # By tensor, then by view and layout. It ends with the last view of the tensor.
        self._cache = weakref.WeakKeyDictionary[Storage, LRUCache[Hashable, Any]]()
        self._handed_out = weakref.WeakValueDictionary[Hashable, TextureData]()
        self.tape: Tape | None = None
        self.timings: list[Timing] | None = None
        # Whether the caller is to keep the results of the run under way on the GPU.
        self.keeps_results = True
        # The node that the programs belong to.
        self.label = ""
        self._has_device = not isinstance(device, Capabilities)
        if isinstance(device, Capabilities):
            self.capabilities = device
            return
        self.device = InferenceHandler.default_device() if device is None else device
        if not hasattr(self.device, "context"):
            raise InvalidArgumentError(f"device must be a Device, not {device!r}")
        context, self.manager = self.device.context, self.device.manager
        self.capabilities = context.capabilities
        release = context.later(TensorManager.release_all, self.manager, self._owner)
        self._finalizer = weakref.finalize(self, release)

    def active(self) -> contextlib.AbstractContextManager[None]:
        """Inside `with`, the device is this thread's alone, and its context is current."""
        if not self._has_device:
            return contextlib.nullcontext()
        if not self._finalizer.alive:
            raise ClosedError("the handler has been disposed")
        return self.device.context

    # Tensors in textures

    def texture_data(self, tensor: View, layout: Layout = UNPACKED) -> TextureData:
        """The tensor in a layout: cached, or else uploaded or converted now."""
        layout = layout.for_rank(tensor.rank)
        with self.active():
            found = self._find(tensor, layout)
            # The same object for the same request, for as long as the caller keeps it.
            key = tensor.id, tensor.desc, layout, found.lease
            data = self._handed_out.get(key)
            held = data and (data.tensor.storage, data.tensor.desc)
            if data is None or held != (tensor.storage, tensor.desc):
                data = self._handed_out[key] = found.of(tensor, layout)
            return data

    def is_cached(self, tensor: View, layout: Layout = UNPACKED) -> bool:
        return self._cached(tensor, layout.for_rank(tensor.rank)) is not None

    def pack(self, data: TextureData, axis: int | None = None) -> TextureData:
        """The packed twin: 2x2, or four along `axis`."""
        return self.texture_data(data.tensor, Layout.packed(axis))

    def unpack(self, data: TextureData) -> TextureData:
        return self.texture_data(data.tensor)

    def rearranged(
        self, tensor: View, key: Hashable, shape: Sequence[int], arrange: Callable[[Array], Array]
    ) -> Any:
        """Bind another ordering of a host tensor's values, such as a kernel's own, to its id.

        `arrange` maps the values to an array of `shape`. It runs only when an upload needs it.
        """
        storage, desc, load = tensor.storage, tensor.desc, tensor.storage.load
        if load is None or (self.tape is not None and storage.origin is Origin.RUN):
            raise InvalidArgumentError("only a tensor on the host can be rearranged")

        if type(load) is Table:
            load = Storage.holding(load()).array

        def values() -> Array:
            source = desc.view_of(np.asarray(load(), order="C"))
            return np.asarray(arrange(source), desc.dtype).reshape(shape)

        arranged = Storage(desc.dtype, tuple(shape), storage.origin, values)
        return self._copies(storage).setdefault((arranged.shape, key, desc), arranged).view()

    def new_data(self, dtype: DType, shape: Shape, layout: Layout) -> TextureData:
        """Room for a tensor, without a texture yet."""
        layout = layout.for_rank(len(shape))
        spec = self.capabilities.texture_spec(dtype, shape, layout, self._flat)
        return TextureData(dtype, shape, layout, spec)

    def allocate(
        self, data: TextureData, source: View | None = None, *, brief: bool = False
    ) -> TextureData:
        """Give the data its texture, and upload the values of a `source` on the host to it."""
        is_weight = source is not None and source.storage.origin is Origin.MODEL
        brief = brief or (source is None and not self.keeps_results)
        values = None if source is None else data.layout.arrange(source.on_host())
        number = self.manager.allocate(self._owner, data, values, pooled=not is_weight, brief=brief)
        data.lease, data.awaits_upload = Lease(self.device, number), False
        return data

    def allocate_for_good(self, data: TextureData) -> None:
        """Give it a texture like a weight's: made to measure, and not counted towards a run."""
        number = self.manager.allocate(self._owner, data, None, pooled=False, brief=False)
        data.lease = Lease(self.device, number)

    def feed(self, slot: Slot, storage: Storage) -> TextureData:
        """Upload all of a storage on the host, for one run."""
        values = slot.layout.arrange(storage.array().reshape(storage.shape))
        number = self.manager.allocate(self._owner, slot, values, pooled=True, brief=True)
        return TextureData.like(slot, Lease(self.device, number))

    def hand_over(self, tensor: View, verdicts: Sequence[Verdict] = ()) -> View:
        """The tensor in a texture that outlives the handler, and follows no later change."""
        home = tensor.storage.home
        if home is None:
            home = self.allocate(self.new_data(tensor.dtype, tensor.shape, UNPACKED), tensor)
            values, tensor = tensor.on_host(), Storage.lying_in(home).view()
            if values.size and values.dtype in (INT32, INT64):
                tensor.storage.extremes = np.array([values.min(), values.max()])
        assert home.lease is not None
        if not home.lease.is_ownerless or home.lease.device is not self.device:
            home.lease.outlive_owner(self.device)
        if verdicts:
            # The storage may be a feed's, which a failed check of this run must not spoil.
            tensor = Storage.lying_in(home).view(tensor.desc)
            tensor.storage.verdicts = verdicts
        return tensor

    # Running

    def run(
        self,
        program: Program,
        inputs: Sequence[View | TextureData],
        output: TextureData | None = None,
    ) -> TextureData:
        """Run a program on inputs in the order of `program.inputs`, into a new or given texture."""
        result = TensorDesc(as_dtype(program.dtype), program.shape)
        with self.active():
            if output is not None:
                return self._overwrite(program, inputs, result, output)
            data = self.new_data(result.dtype, result.shape, program.layout)
            self._write(program, inputs, [data])
        return data.of(Storage.lying_in(data).view(result), data.layout)

    def write(self, program: Program, inputs: Sequence[View], outputs: list[TextureData]) -> None:
        """Run a program into what `new_data` gave."""
        with self.active():
            self._write(program, inputs, outputs)

    @contextlib.contextmanager
    def recording(self, tape: Tape) -> Iterator[None]:
        """Inside `with`, programs are noted on the tape and do not run."""
        self.tape = tape
        try:
            yield
        finally:
            self.tape = None
        if self._has_device:
            self.device.context.stats.recordings += 1

    def link(self, plan: Plan) -> CommandList:
        return CommandList(self.device.context, plan)

    def execute(
        self, commands: CommandList, textures: Sequence[int], filling: Filling | None = None
    ) -> None:
        """Run a linked plan on the names of its inputs' and outputs' textures."""
        plan = commands.plan
        values, words, specs = filling or ((), None, plan.scratch)

        def run(scratch: list[int]) -> None:
            if self.timings is None:
                return commands.run([*textures, *scratch], words)
            seconds = commands.run_timed([*textures, *scratch], words)
            self.timings += timings_of(plan, values, seconds)

        if plan.commands:
            self.manager.lend(self._owner, specs, run)

    def begin_run(self, *, keeps_results: bool) -> None:
        self.keeps_results = keeps_results
        self.manager.begin_run(self._owner)

    # Reading

    def read(self, data: View | TextureData) -> Array:
        """Download the values into a new array."""
        tensor = data.tensor if isinstance(data, TextureData) else data
        tensor.storage.enforce_verdicts()
        with self.active():
            return self.start_read(tensor)()

    def start_read(self, tensor: View) -> Callable[[], Array]:
        """Start a download, and return the function that waits for it. Both need `active`."""
        storage = tensor.storage
        if not tensor.size:
            return lambda: np.empty(tensor.shape, tensor.dtype)
        if tensor.dtype != storage.dtype:
            stored = self.start_read(tensor.as_stored())
            return lambda: converted(stored(), tensor.dtype)
        data = self._whole(storage) if storage.origin is Origin.RUN else None
        if data is None and storage.load:
            # Copied at once: it may be a feed, which the caller is free to overwrite next.
            values = tensor.on_host().copy()
            return lambda: values
        if data is None:
            return functools.partial(np.asarray, tensor)  # Another device has to read it.
        if not data.starts_with(tensor.desc):
            if tensor.is_cache:
                # A cache's tokens lie first, which the host undoes sooner than a new shader.
                stored = self.start_read(storage.view())
                return lambda: tensor.desc.view_of(stored()).copy()
            data = self._find(tensor, UNPACKED)
        return data.start_download(tensor.shape, tensor.dtype).result

    def dispose(self) -> None:
        """Free every texture that the handler holds."""
        self._cache.clear()
        if self._finalizer.detach() and not self.device.context.closed:
            try:
                self.manager.release_all(self._owner)
            except DeviceError:  # The context is out of reach, and may be gone.
                self.device.context.later(TensorManager.release_all, self.manager, self._owner)()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dispose()

    def _copies(self, storage: Storage, of_run: bool = False) -> MutableMapping[Hashable, Any]:
        """A tensor's part of the cache. What a recorded run makes anew each time is the tape's."""
        if of_run and self.tape is not None:
            return self.tape.cache.setdefault(storage, {})
        if storage not in self._cache:
            self._cache[storage] = LRUCache(_MAX_COPIES)
        return self._cache[storage]

    def _look_up(self, storage: Storage, key: Hashable) -> TextureData | None:
        for cache in (self.tape.cache, self._cache) if self.tape else (self._cache,):
            if storage in cache and (data := cache[storage].get((storage.version, key))):
                return cast(TextureData, data)
        return None

    def _cached(self, tensor: View, layout: Layout) -> TextureData | None:
        storage, desc = tensor.storage, tensor.desc
        if same(desc.offset, 0) and desc.is_contiguous and (whole := self._whole(storage)):
            usable = self._flat or whole.spec.width != FLAT
            if usable and whole.also_holds(desc.shape, layout):
                return whole
        return self._look_up(storage, (desc.key, layout))

    def _whole(self, storage: Storage) -> TextureData | None:
        """A texture of this device that holds all the values, without loss."""
        if home := storage.home:
            is_ours = home.lease is None or home.lease.device.context is self.device.context
            return home if is_ours else None
        return self._look_up(storage, _WHOLE)

    def _find(self, tensor: View, layout: Layout) -> TextureData:
        """The texture data that holds exactly this view of the values in this layout."""
        storage, tape = tensor.storage, self.tape
        data = self._cached(tensor, layout)
        if data is None:
            data = self.new_data(tensor.dtype, tensor.shape, layout)
            data.cached_for = weakref.ref(storage), tensor.desc
            # A recorded run uploads its feeds as they are, and the GPU converts them.
            is_whole = tensor.desc.is_whole(storage.shape) and not layout.half
            as_it_is = is_whole and layout == UNPACKED
            first = self._whole(storage) is None and (tape is None or as_it_is)
            varies = storage.varies or tensor.desc.is_symbolic
            if storage.load and (first or not varies):
                self._upload(data, tensor)
            else:
                program, source = conversion(tensor.desc, layout)
                self._write(program, [tensor.view(source)], [data])
            copies = self._copies(storage, varies)
            copies[storage.version, (tensor.desc.key, layout)] = data
            if is_whole:
                copies.setdefault((storage.version, _WHOLE), data)
        return data

    def _operand(self, tensor: View, access: Access) -> Operand:
        tensor = tensor.as_stored()
        storage, view = tensor.storage, tensor.desc
        if 0 in view.shape:
            return Operand(view, None, (0, 0))
        if access.layout is not None:
            data = self._find(tensor, access.layout.for_rank(view.rank))
            view = TensorDesc(view.dtype, view.shape)
        elif storage.origin is not Origin.RUN and same(prod(storage.shape), 1):
            # A fixed scalar travels as a uniform.
            return Operand(view, None, storage.bits())
        elif whole := self._whole(storage):
            data = whole
        elif storage.load is None:
            raise InvalidArgumentError("the tensor lies on another device")
        else:
            data = self._find(storage.view(), UNPACKED)
        if data.awaits_upload:
            # It was cached for a recording that has not come to read it.
            self._upload(data, data.tensor)
        return Operand(view, data)

    def _upload(self, data: TextureData, source: View) -> None:
        if self.tape is None:
            self.allocate(data, source)
        else:
            self.tape.uploads[data], data.awaits_upload = source, True

    def _write(
        self, program: Program, inputs: Sequence[View | TextureData], outputs: list[TextureData]
    ) -> None:
        if len(inputs) != len(program.inputs):
            raise InvalidArgumentError(f"{len(inputs)} inputs came for {list(program.inputs)}")
        step = None
        if 0 not in outputs[0].shape:
            tensors = [x.tensor if isinstance(x, TextureData) else x for x in inputs]
            for tensor in tensors:
                tensor.storage.enforce_verdicts()
            operands = list(map(self._operand, tensors, program.inputs.values()))
            step = build_step(self.capabilities, program, operands, [*outputs], self.label)
        if self.tape is not None:
            if step and self.tape.add(step) and self._has_device:
                # The driver compiles it while the recording goes on.
                self.device.context.programs.get(step.shader)
            return
        for data in outputs:
            if data.lease is None:
                self.allocate(data)
        if step:
            plan, sources = make_plan([step], outputs)
            names = [cast(TextureData, data).name for data in (*sources, *outputs)]
            if names[-1] in names[: len(sources)]:
                raise InvalidArgumentError("a program cannot write a texture that it reads")
            self.execute(self.link(plan), names)

    def _overwrite(
        self,
        program: Program,
        inputs: Sequence[View | TextureData],
        result: TensorDesc,
        output: TextureData,
    ) -> TextureData:
        layout, storage = program.layout.for_rank(result.rank), output.tensor.storage
        if (result.dtype, result.shape, layout) != (output.dtype, output.shape, output.layout):
            raise InvalidArgumentError(
                f"the program writes {result.dtype}{list(result.shape)} in {layout}, "
                f"but the output is {output!r}"
            )
        if output.tensor.desc != TensorDesc(storage.dtype, storage.shape):
            raise InvalidArgumentError("a program cannot write through a view")
        if result.size:
            if output.room:
                # A cache shares its texture with longer and shorter ones.
                output.lease, output.room = self.allocate(TextureData.like(output)).lease, None
            home = dataclasses.replace(output, held=None)
            self._write(program, inputs, [home])
            storage.load, storage.home, storage.version = None, home, storage.version + 1
            storage.extremes = None
            self._cache.pop(storage, None)
        return output
