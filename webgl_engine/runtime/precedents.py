"""Recording a repeated layer by copying what its first occurrence recorded.

Networks repeat a few layers many times, and text brings a new shape on most calls. A node, or a run
of nodes, that equals an earlier one in all but its weights and its inputs' values would record the
same launches.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from webgl_engine.graph.attributes import operator_key
from webgl_engine.graph.ir import Node
from webgl_engine.ops.registry import Value
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.textures.dispatcher import Dispatcher
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Step
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS, Tape
from webgl_engine.textures.tensor import Origin, Storage, Tensor


def node_kind(node: Node, constants: Sequence[Tensor | None]) -> Hashable:
    """Equal for nodes that differ only in their names and in weights too large to steer them."""

    def describe(constant: Tensor) -> Hashable:
        steers = constant.size <= MAX_STEERING_ELEMENTS
        values = constant.storage.array().tobytes() if steers else None
        return constants.index(constant), constant.desc, values

    given = tuple(map(bool, node.inputs))
    fixed = tuple(constant and describe(constant) for constant in constants)
    return operator_key(node), repr(node.epilogue), given, fixed


class Case:
    """One occurrence of a `kind` on a tape. `variables` are the arguments other than weights."""

    def __init__(
        self,
        handler: Dispatcher,
        kind: Hashable,
        arguments: Sequence[Any],
        variables: Sequence[Value],
        labels: Sequence[str],
    ) -> None:
        assert handler.tape is not None
        self._handler, self._tape = handler, handler.tape
        self._arguments, self._labels = arguments, labels
        self._key = _key(kind, variables, self._tape)
        self._first_step, self._particulars = len(self._tape.steps), self._tape.particulars

    def follow(self) -> list[Value] | None:
        """The results, if a precedent could be copied."""
        precedent: Precedent | None = self._tape.precedents.get(self._key)
        return precedent and precedent.follow(self._handler, self._arguments, self._labels)

    def decide(self, results: Sequence[Value]) -> None:
        """Make what has been recorded since the case began a precedent, if it can be one."""
        if self._key is not None and self._tape.particulars == self._particulars:
            steps = self._tape.steps[self._first_step :]
            precedent = Precedent.of(self._arguments, steps, results, self._labels)
            self._tape.precedents[self._key] = precedent


def _key(kind: Hashable, values: Sequence[Value], tape: Tape) -> Hashable:
    """With all that an operator can learn of the values; None if that is not simple to say."""
    key: list[Hashable] = [kind]
    numbers: dict[Storage, int] = {}
    for value in values:
        if type(value) is not Tensor:
            return None
        storage, view = value.storage, value.desc
        key += numbers.setdefault(storage, len(numbers)), view.dtype, storage.shape
        key += view.shape, view.strides, view.offset
        if storage.slot and not storage.mirror:
            key += storage.slot.layout, storage.slot.spec, storage.slot.shape
        elif storage.origin is Origin.SHAPES:
            key.append(storage.array().tobytes())
        elif storage in tape.fed:
            key.append("fed")
        else:
            return None
    return tuple(key)


class Precedent(NamedTuple):
    """Steps and results, with slots and storages given by number.

    Slots count first the `sources`, each an argument's own slot (None) or its twin under a key,
    and then the steps' writes. Storages count first the arguments, and then `made`.
    """

    sources: list[tuple[int, Any]]
    # With the slots that each reads, and the number of its node.
    steps: list[tuple[Step, list[int], int]]
    made: list[tuple[int, Shape]]
    results: list[tuple[int, TensorDesc]]

    @classmethod
    def of(
        cls,
        arguments: Sequence[Tensor | None],
        steps: Sequence[Step],
        results: Sequence[Value],
        labels: Sequence[str],
    ) -> "Precedent | None":
        """None if the steps touch anything but the arguments and what is computed from them."""
        storages = {x.storage: index for index, x in enumerate(arguments) if x}
        places: dict[Slot | None, tuple[int, Any]] = {}
        for storage, index in storages.items() if steps else ():
            places[storage.slot] = index, None
            for key, twin in storage.twins.items():
                places[twin] = index, key
        written = {slot: None for step in steps for slot in step.writes}
        read = list({slot: None for step in steps for slot in step.reads if slot not in written})
        # A conversion is remembered by its argument, which a copy of it would not be.
        if not (places.keys() >= set(read) and places.keys().isdisjoint(written)):
            return None
        numbers = {slot: number for number, slot in enumerate([*read, *written])}

        made: list[tuple[int, Shape]] = []
        described = []
        for result in results:
            if type(result) is not Tensor:
                return None
            storage = result.storage
            if storage not in storages:
                if storage.slot is None or storage.slot not in written:
                    return None
                storages[storage] = len(arguments) + len(made)
                made.append((numbers[storage.slot], storage.shape))
            described.append((storages[storage], result.desc))
        numbered = [(s, [numbers[slot] for slot in s.reads], labels.index(s.label)) for s in steps]
        return cls([places[slot] for slot in read], numbered, made, described)

    def follow(
        self, handler: Dispatcher, arguments: Sequence[Any], labels: Sequence[str]
    ) -> list[Value] | None:
        """Record the same for other arguments. None if a weight is not yet in the same layout."""
        tape, slots = handler.tape, []
        assert tape is not None
        storages = [x and x.storage for x in arguments]
        for index, key in self.sources:
            storage = storages[index]
            if storage in tape.fed:
                handler.home(storage)
            slot = storage.slot if key is None else storage.twins.get(key)
            if slot is None:
                return None
            slots.append(slot)
        for step, reads, node in self.steps:
            writes = [*map(Slot.blank, step.writes)]
            operands = [*map(slots.__getitem__, reads)]
            tape.steps.append(
                Step(step.launches, operands, writes, labels[node], step.shader, step.flops)
            )
            slots += writes
        for number, shape in self.made:
            storages.append(Storage(slots[number].dtype, shape, slot=slots[number]))
        return [storages[number].tensor(desc) for number, desc in self.results]
