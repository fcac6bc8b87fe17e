"""Recording a repeated layer by copying what its first occurrence recorded.

Networks repeat a few layers many times, and text brings a new shape on most calls. A node that
equals an earlier one in all but its weights and its inputs' values would record the same launches.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from webgl_engine.graph.attributes import operator_key
from webgl_engine.graph.ir import Node
from webgl_engine.ops.registry import Value
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Step
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS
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


def operands_kind(values: Sequence[Value]) -> Hashable:
    """All that an operator can learn of computed values, or None if that is not simple to say."""
    kinds: list[Hashable] = []
    numbers: dict[Storage, int] = {}
    for value in values:
        if type(value) is not Tensor:
            return None
        storage, view = value.storage, value.desc
        kinds += numbers.setdefault(storage, len(numbers)), view.dtype, storage.shape
        kinds += view.shape, view.strides, view.offset
        if storage.slot:
            kinds += storage.slot.layout, storage.slot.shape
        elif storage.origin is Origin.SHAPES:
            kinds.append(storage.array().tobytes())
        else:
            return None
    return tuple(kinds)


class Precedent(NamedTuple):
    """A node's steps and results, with slots and storages given by number.

    Slots count first the `sources`, each an argument's own slot (None) or its twin under a key,
    and then the steps' writes. Storages count first the arguments, and then `made`.
    """

    sources: list[tuple[int, Any]]
    steps: list[tuple[Step, list[int]]]
    made: list[tuple[int, Shape]]
    results: list[tuple[int, TensorDesc]]

    @classmethod
    def of(
        cls, arguments: Sequence[Tensor | None], steps: Sequence[Step], results: Sequence[Value]
    ) -> "Precedent | None":
        """None if the node touched anything but its arguments and what it computed from them."""
        storages = {x.storage: index for index, x in enumerate(arguments) if x}
        places: dict[Slot | None, tuple[int, Any]] = {}
        for storage, index in storages.items():
            places[storage.slot] = index, None
            places.update((twin, (index, key)) for key, twin in storage.twins.items())
        written = [slot for step in steps for slot in step.writes]
        read = list({slot: None for step in steps for slot in step.reads if slot not in written})
        # A conversion is remembered by its argument, which a copy of it would not be.
        if any(slot not in places for slot in read) or any(slot in places for slot in written):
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
        numbered = [(step, [numbers[slot] for slot in step.reads]) for step in steps]
        return cls([places[slot] for slot in read], numbered, made, described)

    def follow(self, arguments: Sequence[Any], tape: list[Step], label: str) -> list[Value] | None:
        """Record the same for other arguments. None if a weight is not yet in the same layout."""
        storages = [x and x.storage for x in arguments]
        slots = []
        for index, key in self.sources:
            slot = storages[index].slot if key is None else storages[index].twins.get(key)
            if slot is None:
                return None
            slots.append(slot)
        for step, reads in self.steps:
            writes = [slot.blank() for slot in step.writes]
            operands = [slots[number] for number in reads]
            tape.append(Step(step.launches, operands, writes, label, step.shader, step.flops))
            slots += writes
        for number, shape in self.made:
            storages.append(Storage(slots[number].dtype, shape, slot=slots[number]))
        return [storages[number].tensor(desc) for number, desc in self.results]
