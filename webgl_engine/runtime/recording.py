"""A stretch of a graph as the handler ran it, to be replayed on other values of the same kinds."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value
from webgl_engine.plans.hoisting import hoist
from webgl_engine.plans.plan import Filling, make_plan
from webgl_engine.plans.slots import Slot
from webgl_engine.runtime.fixed_inputs import FixedInputs
from webgl_engine.runtime.signatures import Numbers
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.resizing import Resizer, Variables
from webgl_engine.tensors.sizes import size_key
from webgl_engine.tensors.symbols import Guard, Trace
from webgl_engine.textures.growth import Extension
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import Lease
from webgl_engine.textures.room import Ends, Growth, Room
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import Origin, Storage, Table, TextureData, View


class _Reference(NamedTuple):
    """A view of one of a run's storages, by number, or of a storage that all runs share."""

    storage: int | Storage
    desc: TensorDesc


class Sized(NamedTuple):
    """All about a recording that depends on the sizes of a run."""

    filling: Filling
    tables: list[Storage]
    uploads: list[Slot]
    results: list[Slot]
    growths: list[Growth | None]
    checks: list[tuple[_Reference, RangeCheck]]
    shader_checks: list[RangeCheck]
    values: list[tuple[str, Any]]


class Recording:
    """A plan, the guards under which it holds, and where its textures come from.

    It numbers a run's storages: the inputs', the random keys, the tables, and then its results.
    The first replay links it to the device.
    """

    def __init__(
        self, tape: Tape, trace: Trace, inputs: list[Storage], values: dict[str, Value], end: int
    ) -> None:
        self.end = end
        tensors: list[View] = []
        for value in (*values.values(), tape.verdict):
            map_tensors(tensors.append, value)
        results = {x.storage: x.storage.home for x in tensors if x.storage.home}
        # Scratch textures have no past.
        results |= {x: x.home for x, grown in tape.growths.items() if grown.past and x.home}
        for storage in inputs:
            results.pop(storage, None)
        outputs: list[Slot] = list(results.values())
        hoisted = hoist(tape.final_steps(outputs), outputs, _varying(tape, inputs))
        plan, slots = make_plan(hoisted.rest, outputs)
        sources = {slot: tape.uploads[slot].storage for slot in slots if slot in tape.uploads}
        sources |= {storage.home: storage for storage in inputs if storage.home}
        read = [*sources.values(), *(x.storage for x in tensors)]
        tables = {storage: storage.load for storage in read if type(storage.load) is Table}
        numbers = {x: n for n, x in enumerate([*inputs, *tape.keys, *tables, *results])}

        # The layers' caches are alike, and what they share is built once for each new length.
        shared: dict[Hashable, Any] = {}

        def refer(tensor: View) -> _Reference:
            desc = shared.setdefault(tensor.desc.key, tensor.desc)
            return _Reference(numbers.get(tensor.storage, tensor.storage), desc)

        def bare(slot: Slot) -> Slot:
            key = slot.dtype, slot.layout, slot.spec[:2], *map(size_key, slot.shape)
            return cast(
                Slot, shared.setdefault(key, Slot(slot.dtype, slot.shape, slot.layout, slot.spec))
            )

        grown = [tape.growths.get(storage, (None, None, None)) for storage in results]
        self._pasts = [(numbers[x] if x else None, numbers[y] if y else None) for x, _, y in grown]

        self._keys = list(tape.keys.values())
        self._steering = [(numbers[storage], seen) for storage, seen in tape.steering.items()]
        self._verdict = numbers[tape.verdict.storage] if tape.verdict else None
        # The plan's inputs, by their place in it: those that each run brings, and the weights.
        places = dict(enumerate(cast(list[TextureData], slots)))
        self._sources = {
            p: numbers[sources[x]] for p, x in places.items() if sources.get(x) in numbers
        }
        self._weights = {p: data for p, data in places.items() if p not in self._sources}
        self._unfilled: FixedInputs | None = FixedInputs(tape, self._weights.values(), hoisted)
        self._commands: CommandList | None = None

        variables = Variables()
        commands = variables.replace(plan.commands) if trace.meanings else plan.commands
        self._word_count = len(variables.sizes)
        self.plan = variables.replace(plan._replace(commands=()))._replace(commands=commands)
        self._resizer = Resizer(
            trace,
            (
                variables.sizes,
                plan.scratch,
                list(tables.values()),
                [bare(places[place]) for place in self._sources],
                list(map(bare, results.values())),
                [x and shared.setdefault(tuple(map(size_key, x)), x) for _, x, _ in grown],
                [(refer(tensor), check) for tensor, check in tape.checks],
                list(tape.shader_checks.values()),
                [(name, map_tensors(refer, value)) for name, value in values.items()],
            ),
        )

    def is_steered_alike(self, storages: list[Storage]) -> bool:
        return all(storages[number].array().tobytes() == seen for number, seen in self._steering)

    def fit(self, numbers: Sequence[int]) -> Sized | Guard:
        """For values of the same kinds: what follows from their sizes, or what forbids them."""
        found = self._resizer(numbers)
        if type(found) is Guard:
            return found
        values, scratch, tables, *rest = found
        try:
            words = np.array(values[: self._word_count], np.int32)
        except OverflowError:
            return Guard("indices within 32 bits", "a shader")
        arrays = [Storage.holding(table(), Origin.SHAPES) for table in tables]
        return Sized(Filling(values, words, scratch), arrays, *rest)

    def objection(self, numbers: Numbers) -> str:
        """Why it does not serve a run of the same kinds of values."""
        guard = self.fit(numbers.numbers)
        if not isinstance(guard, Guard):
            return "a fed value steers a node"
        return self._resizer.describe(
            guard, [f"{n}.{part}[{i}]" for n, part, i in numbers.meanings()]
        )

    def replay(self, ctx: OpContext, sized: Sized, inputs: list[Storage]) -> dict[str, Value]:
        handler = ctx.handler
        for (number, desc), check in sized.checks:
            fed = inputs[cast(int, number)]
            check.test(desc.view_of(fed.array()) if fed.extremes is None else fed.extremes)
        commands = self._commands or self._link(handler)
        storages = inputs + [ctx.draw_key(generator).storage for generator in self._keys]
        storages += sized.tables
        textures, uploaded = self._textures.copy(), []
        for (place, number), slot in zip(self._sources.items(), sized.uploads, strict=True):
            storage = storages[number]
            data = storage.home or handler.feed(slot, storage)
            uploaded.append(data)
            textures[place] = data.name
        claims = self._claim(handler, sized, inputs, textures)
        handler.execute(commands, textures, sized.filling)
        # From here on, the GPU works beside Python.
        for slot, (lease, room), filled in claims:
            data = TextureData(slot.dtype, slot.shape, slot.layout, slot.spec, lease, room, filled)
            storages.append(Storage.lying_in(data))
        if self._verdict is not None:
            ctx.await_verdict(storages[self._verdict].view(), sized.shader_checks)
        return {name: _rebuild(item, storages) for name, item in sized.values}

    def _claim(
        self, handler: InferenceHandler, sized: Sized, inputs: list[Storage], textures: list[int]
    ) -> list[tuple[Slot, tuple[Lease | None, Room | None], Ends]]:
        """Find a texture for each result, and add its name to `textures`."""
        sampled = {textures[place] for place in self._sources}
        claims: list[tuple[Slot, tuple[Lease | None, Room | None], Ends]] = []
        last = None
        for slot, growth, (past, lengths) in zip(
            sized.results, sized.growths, self._pasts, strict=True
        ):
            if growth is None:
                data = handler.allocate(TextureData.like(slot))
                textures.append(data.name)
                claims.append((slot, (data.lease, None), data.filled))
                continue
            # The layers' caches mostly grow alike.
            if (kind := (slot, growth, lengths)) != last:
                counts = None if lengths is None else inputs[lengths].array()
                last, extension = kind, Extension(slot, growth, counts)
            claim = extension.claim(handler, None if past is None else inputs[past].home, sampled)
            textures.append(claim[1].texture)
            claims.append((slot, claim, extension.filled))
        return claims

    def _link(self, handler: InferenceHandler) -> CommandList:
        commands = handler.link(self.plan)
        assert self._unfilled is not None
        self._unfilled.fill(handler)
        self._textures = [0] * (len(self._sources) + len(self._weights))
        for place, data in self._weights.items():
            self._textures[place] = data.name
        self._commands, self._unfilled = commands, None
        return commands


def _varying(tape: Tape, inputs: list[Storage]) -> set[Slot]:
    """The slots that each run fills with values of its own."""
    fed = {slot for slot, x in tape.uploads.items() if x.storage.varies}
    return fed | {storage.home for storage in inputs if storage.home}


def _rebuild(item: Any, storages: list[Storage]) -> Value:
    # Not a closure: one that calls itself is a cycle, and would keep the run's textures.
    if type(item) is _Reference:
        storage = item.storage
        return (storages[storage] if isinstance(storage, int) else storage).view(item.desc)
    return [_rebuild(part, storages) for part in item] if isinstance(item, list) else item
