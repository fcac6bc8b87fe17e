"""Taking out of a plan the steps that give the same result in every run."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from webgl_engine.plans.plan import needed_steps
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Step
from webgl_engine.tensors.symbols import Size

# Their results stay on the GPU. They may take an eighth of what the weights do, or else this much.
_LEAST_ROOM_BYTES = 4 << 20


class Hoisted(NamedTuple):
    """The `steps` run once, and the `rest` reads their `results` as it does weights."""

    steps: list[Step]
    results: list[Slot]
    rest: list[Step]


def hoist(steps: Sequence[Step], outputs: Sequence[Slot], varying: Collection[Slot]) -> Hoisted:
    """Each run brings its own `varying` inputs, and gets new textures for the `outputs`."""
    steps = needed_steps(steps, outputs)
    writers = Counter([*outputs, *(slot for step in steps for slot in step.writes)])
    readers = Counter(slot for step in steps for slot in set(step.reads))
    weights = {slot for slot in readers if slot not in writers and slot not in varying}
    room = max(_bytes(weights) // 8, _LEAST_ROOM_BYTES)
    hoisted = Hoisted([], [], [])
    for step in steps:
        if (
            all(slot in weights or slot in hoisted.results for slot in step.reads)
            and all(writers[slot] == 1 for slot in step.writes)
            and not _has_symbols(step)
        ):
            kept = [slot for slot in hoisted.results if readers[slot] > (slot in step.reads)]
            if _bytes([*kept, *step.writes]) <= room:
                readers.subtract(set(step.reads))
                hoisted.steps.append(step)
                hoisted.results[:] = [*kept, *step.writes]
                continue
        hoisted.rest.append(step)
    return hoisted


def _has_symbols(step: Step) -> bool:
    numbers = [n for launch in step.launches for n in (*launch.words, *launch.extent)]
    numbers += [n for slot in step.writes for n in (*slot.shape, slot.spec.texels)]
    return Size in map(type, numbers)


def _bytes(slots: Iterable[Slot]) -> int:
    return sum(slot.estimated_bytes for slot in slots)
