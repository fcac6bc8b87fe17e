"""A stretch of a graph as the handler ran it, to be replayed on other values of the same kinds."""

from collections.abc import Callable, Hashable
from typing import Any

from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.dtypes import Array
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.plan import Plan
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, Tensor


def signature(values: dict[str, Value]) -> tuple[Hashable, list[Storage]]:
    """All that a recording may assume of the values, and the storages that differ between runs."""
    numbers: dict[Storage, int] = {}

    def describe(value: Value) -> Hashable:
        if not isinstance(value, Tensor):
            return value if value is None else tuple(map(describe, value))
        storage = value.storage
        if storage.origin is Origin.MODEL:
            return storage.id, value.desc
        if storage.origin is Origin.SHAPES:
            return storage.array().tobytes(), value.desc
        slot = storage.slot
        held = slot and (slot.shape, slot.layout, slot.spec)
        return numbers.setdefault(storage, len(numbers)), value.desc, storage.shape, held

    key = tuple((name, describe(value)) for name, value in values.items())
    return key, list(numbers)


def stand_ins(
    values: dict[str, Value], storages: list[Storage]
) -> tuple[dict[str, Value], list[Storage]]:
    """The values on storages without textures, so that nothing recorded refers to this run's."""
    copies = {
        old: Storage(old.dtype, old.shape, slot=old.slot.blank(), name=old.name)
        if old.slot
        else Storage(old.dtype, old.shape, load=old.load, name=old.name)
        for old in storages
    }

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
        self._plan.run(handler.pool, slots, handler.timings)

        def rebuild(item: Any) -> Value:
            if isinstance(item, tuple):
                return storages[item[0]].tensor(item[1])
            return list(map(rebuild, item)) if isinstance(item, list) else item

        return {name: rebuild(item) for name, item in self._values.items()}
