"""A stretch of a graph as the handler ran it, to be replayed on other values of the same kinds."""

from collections.abc import Hashable
from typing import Any, cast

from webgl_engine.gl.objects import interrupts
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.graph.attributes import array_key
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value
from webgl_engine.plans.plan import make_plan
from webgl_engine.runtime.values import map_tensors
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tape import Tape, needs_results
from webgl_engine.textures.tensor import Mirror, Origin, Storage, TextureData, View


def signature(values: dict[str, Value]) -> tuple[Hashable, list[Storage]]:
    """All that a recording may assume of the values, and the storages that differ between runs."""
    numbers: dict[Storage, int] = {}
    key = tuple([(name, _describe(value, numbers)) for name, value in values.items()])
    return key, list(numbers)


def _describe(value: Value, numbers: dict[Storage, int]) -> Hashable:
    if not isinstance(value, View):
        return value if value is None else tuple([_describe(item, numbers) for item in value])
    storage = value.storage
    if storage.origin is Origin.MODEL:
        return storage.id, value.desc
    if storage.origin is Origin.SHAPES:
        return array_key(storage.array()), value.desc
    held: Hashable = storage.home and (storage.home.layout, storage.home.spec)
    if storage.mirror:
        held = held, storage.mirror.steps, _describe(storage.mirror.feed.view(), numbers)
    return numbers.setdefault(storage, len(numbers)), value.desc, storage.shape, held


def stand_ins(
    values: dict[str, Value], storages: list[Storage], tape: Tape
) -> tuple[dict[str, Value], list[Storage]]:
    """The values on storages without data, so that nothing recorded depends on this run's."""
    copies = {
        old: Storage(old.dtype, old.shape, home=old.home.blank(), name=old.name)
        if old.home
        else Storage(old.dtype, old.shape, load=needs_results, name=old.name)
        for old in storages
    }
    for old, copy in copies.items():
        copy.mirror = old.mirror and old.mirror._replace(feed=copies[old.mirror.feed])
    tape.fed = {copy: old for old, copy in copies.items() if copy.load}

    def replace(tensor: View) -> View:
        return copies.get(tensor.storage, tensor.storage).view(tensor.desc)

    return {name: map_tensors(replace, value) for name, value in values.items()}, [*copies.values()]


class Recording:
    """A plan, and where its textures come from. The first replay links it to the device.

    It refers to storages by number: first the inputs', then the random keys, then its results.
    """

    def __init__(
        self, tape: Tape, inputs: list[Storage], values: dict[str, Value], end: int
    ) -> None:
        self.end = end
        numbers = {storage: number for number, storage in enumerate([*inputs, *tape.keys])}
        self._keys = list(tape.keys.values())
        self._steering = [(numbers[storage], seen) for storage, seen in tape.steering.items()]
        self._checks = [(numbers[x.storage], x.desc, check) for x, check in tape.checks]

        def refer(tensor: View) -> Any:
            if tensor.storage.home is None and tensor.storage not in numbers:
                return tensor
            return numbers.setdefault(tensor.storage, len(numbers)), tensor.desc

        self._values = {name: map_tensors(refer, value) for name, value in values.items()}
        computed = list(numbers)[len(inputs) + len(self._keys) :]
        self._results = [storage.home for storage in computed if storage.home]
        self._mirrors = [
            (numbers[storage], numbers[storage.mirror.feed], storage.mirror.steps)
            for storage in computed
            if storage.mirror
        ]
        self.plan, slots = make_plan(tape.steps, self._results)
        self._inputs = cast(list[TextureData], slots)
        sources = {slot: view.storage for slot, view in tape.uploads.items()}
        sources |= {storage.home: storage for storage in inputs if storage.home}
        # The inputs that each run brings, by their place in the plan. The others are weights.
        self._sources = {
            place: numbers[sources[slot]]
            for place, slot in enumerate(slots)
            if sources.get(slot) in numbers
        }
        self._uploads = tape.uploads
        self._commands: CommandList | None = None

    def holds_for(self, storages: list[Storage]) -> bool:
        return all(storages[number].array().tobytes() == seen for number, seen in self._steering)

    def replay(self, ctx: OpContext, storages: list[Storage]) -> dict[str, Value]:
        handler = ctx.handler
        for number, desc, check in self._checks:
            check.test(desc.view_of(storages[number].array()))
        commands = self._commands or self._link(handler)
        storages = storages + [ctx.draw_key(generator).storage for generator in self._keys]
        textures, uploaded = self._textures.copy(), []
        for place, number in self._sources.items():
            storage = storages[number]
            data = storage.home or handler.allocate(self._inputs[place].blank(), storage.view())
            uploaded.append(data)
            textures[place] = data.name
        for result in self._results:
            data = handler.allocate(result.blank())
            textures.append(data.name)
            storages.append(Storage.lying_in(data))
        for number, feed, steps in self._mirrors:
            storages[number].mirror = Mirror(storages[feed], steps)
        handler.execute(commands, textures)
        return {name: _rebuild(item, storages) for name, item in self._values.items()}

    def _link(self, handler: InferenceHandler) -> CommandList:
        """The weights are uploaded while the driver compiles."""
        commands, self._textures = handler.link(self.plan), [0] * len(self._inputs)
        for place, data in enumerate(self._inputs):
            interrupts.deliver()
            if place not in self._sources:
                if data.lease is None:
                    handler.allocate(data, self._uploads[data])
                self._textures[place] = data.name
        self._commands, self._uploads = commands, {}
        return commands


def _rebuild(item: Any, storages: list[Storage]) -> Value:
    # Not a closure: one that calls itself is a cycle, and would keep the run's textures.
    if isinstance(item, tuple):
        return storages[item[0]].view(item[1])
    return [_rebuild(part, storages) for part in item] if isinstance(item, list) else item
