"""A stretch of a graph as the handler ran it, to be replayed on other values of the same kinds."""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.dtypes import Array
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.plan import Plan
from webgl_engine.textures.tape import NeedsResults, Tape
from webgl_engine.textures.tensor import Mirror, Origin, Storage, Tensor


def signature(values: dict[str, Value]) -> tuple[Hashable, list[Storage]]:
    """All that a recording may assume of the values, and the storages that differ between runs."""
    numbers: dict[Storage, int] = {}
    key = tuple([(name, _describe(value, numbers)) for name, value in values.items()])
    return key, list(numbers)


def _describe(value: Value, numbers: dict[Storage, int]) -> Hashable:
    if not isinstance(value, Tensor):
        return value if value is None else tuple([_describe(item, numbers) for item in value])
    storage = value.storage
    if storage.origin is Origin.MODEL:
        return storage.id, value.desc
    if storage.origin is Origin.SHAPES:
        array = storage.array()
        # An array of strings holds only their addresses.
        return tuple(array.flat) if array.dtype == object else array.tobytes(), value.desc
    slot = storage.slot
    held: Hashable = slot and (slot.shape, slot.layout, slot.spec)
    if storage.mirror:
        held = held, storage.mirror.steps, _describe(storage.mirror.feed.tensor(), numbers)
    return numbers.setdefault(storage, len(numbers)), value.desc, storage.shape, held


def _hidden() -> NoReturn:
    raise NeedsResults


def stand_ins(
    values: dict[str, Value], storages: list[Storage], tape: Tape
) -> tuple[dict[str, Value], list[Storage]]:
    """The values on storages without data, so that nothing recorded depends on this run's."""
    copies = {
        old: Storage(old.dtype, old.shape, slot=old.slot.blank(), name=old.name)
        if old.slot
        else Storage(old.dtype, old.shape, load=_hidden, name=old.name)
        for old in storages
    }
    for old, copy in copies.items():
        copy.mirror = old.mirror and old.mirror._replace(feed=copies[old.mirror.feed])
    tape.fed = {copy: old for old, copy in copies.items() if copy.load}

    def replace(tensor: Tensor) -> Tensor:
        return copies.get(tensor.storage, tensor.storage).tensor(tensor.desc)

    return {name: map_tensors(replace, value) for name, value in values.items()}, [*copies.values()]


class Recording:
    """It refers to storages by number: first the inputs', then those that it computes."""

    def __init__(
        self,
        handler: InferenceHandler,
        tape: Tape,
        inputs: list[Storage],
        values: dict[str, Value],
        end: int,
    ) -> None:
        self.end = end
        numbers = {storage: number for number, storage in enumerate(inputs)}
        self._guards = [(numbers[storage], seen) for storage, seen in tape.guards.items()]
        self._checks = [(numbers[storage], desc, test) for storage, desc, test in tape.checks]

        def refer(tensor: Tensor) -> Any:
            if tensor.storage.slot is None and tensor.storage not in numbers:
                return tensor
            return numbers.setdefault(tensor.storage, len(numbers)), tensor.desc

        self._values = {name: map_tensors(refer, value) for name, value in values.items()}
        computed = list(numbers)[len(inputs) :]
        self._results = [(storage.shape, storage.slot) for storage in computed if storage.slot]
        self._mirrors = [
            (numbers[storage], numbers[storage.mirror.feed], storage.mirror.steps)
            for storage in computed
            if storage.mirror
        ]

        sources = tape.uploads | {storage.slot: storage for storage in inputs if storage.slot}
        outputs = [slot for _, slot in self._results]
        self._plan = Plan(handler.gpu.driver, tape.steps, list(sources), outputs)
        # A storage's number, or the function that makes a value anew for each run.
        self._sources: list[int | Callable[[], Array]] = [
            numbers.get(sources[slot], sources[slot].array) for slot in self._plan.inputs
        ]

    def holds_for(self, storages: list[Storage]) -> bool:
        return all(storages[number].array().tobytes() == seen for number, seen in self._guards)

    def replay(self, handler: InferenceHandler, storages: list[Storage]) -> dict[str, Value]:
        for number, desc, test in self._checks:
            test(desc.view_of(storages[number].array()))
        slots = []
        for source, named in zip(self._sources, self._plan.inputs, strict=True):
            if isinstance(source, int) and (slot := storages[source].slot):
                slots.append(slot)
                continue
            array = storages[source].array() if isinstance(source, int) else source()
            slots.append(named.blank().allocate(handler.owner).fill(array))
        storages = storages.copy()
        for shape, named in self._results:
            slots.append(named.blank().allocate(handler.owner))
            storages.append(Storage(named.dtype, shape, slot=slots[-1]))
        for number, feed, steps in self._mirrors:
            storages[number].mirror = Mirror(storages[feed], steps)
        self._plan.run(handler.pool, slots, handler.timings)
        return {name: _rebuild(item, storages) for name, item in self._values.items()}


def _rebuild(item: Any, storages: list[Storage]) -> Value:
    # Not a closure: one that calls itself is a cycle, and would keep the run's textures.
    if isinstance(item, tuple):
        return storages[item[0]].tensor(item[1])
    return [_rebuild(part, storages) for part in item] if isinstance(item, list) else item
