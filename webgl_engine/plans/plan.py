"""Steps made ready to run any number of times, on new inputs and outputs each time."""

from collections.abc import Sequence
from typing import NamedTuple

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.render import Shader
from webgl_engine.plans.barriers import Barrier, Hazards
from webgl_engine.plans.memory import Planner, plan_memory
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Launch, Step
from webgl_engine.tensors.dtypes import Array
from webgl_engine.tensors.resizing import Variable

# Drivers hold commands back until they are flushed. Early flushes start the GPU on the first
# dispatches while Python still issues the later ones.
_FLUSH_AFTER = frozenset({3, 10, 20, 34, 64, 128, 256, 512})
# Results larger than this take so long to make that a barrier hardly counts.
_MAX_SPARE_BYTES = 8 << 20


class Command(NamedTuple):
    """A launch on numbered textures, with the barrier before it and whether a flush follows."""

    shader: Shader
    words: tuple[int | Variable, ...]
    extent: tuple[int | Variable, ...]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    barrier: Barrier
    flush: bool


class Cost(NamedTuple):
    """What a profile says of a step."""

    label: str
    shader: str
    commands: int
    flops: int
    textures: tuple[TextureSpec, ...]


class Plan(NamedTuple):
    """Plain data. Its textures are numbered: the inputs, the outputs, and then `scratch`.

    In a plan for many shapes, any word, extent or count of texels may be a `Variable`.
    """

    commands: tuple[Command, ...]
    last_barrier: Barrier
    scratch: tuple[TextureSpec, ...] = ()
    costs: tuple[Cost, ...] = ()


class Filling(NamedTuple):
    """A plan's variables in one run: all their `values`, and as `words` those of its commands."""

    values: Sequence[int]
    words: Array
    scratch: Sequence[TextureSpec]


def make_plan(
    steps: Sequence[Step], outputs: Sequence[Slot], planner: Planner[Slot] = plan_memory
) -> tuple[Plan, list[Slot]]:
    """The plan of the steps that the outputs depend on, and the slots that it takes as inputs."""
    kept = needed_steps(steps, outputs)
    written = {slot: slot.spec for step in kept for slot in step.writes}
    inputs = list({slot: None for step in kept for slot in step.reads if slot not in written})
    numbers = {slot: number for number, slot in enumerate([*inputs, *outputs])}
    temporaries = {slot: spec for slot, spec in written.items() if slot not in numbers}
    uses = [(step.reads, step.writes) for step in kept]
    scratch, places = planner(uses, temporaries, _spare_bytes(kept, inputs))
    numbers |= {slot: len(numbers) + place for slot, place in places.items()}

    hazards, commands = Hazards(), list[Command]()
    for step in kept:
        reads, writes = (tuple(map(numbers.__getitem__, s)) for s in (step.reads, step.writes))
        for part, launch in enumerate(step.launches, 1):
            is_compute = step.shader.is_compute
            barrier = hazards.dispatch(reads, writes) if is_compute else hazards.settle()
            # The parts of a split step go to the GPU one by one, or its watchdog sees only one.
            early = len(commands) + 1 in _FLUSH_AFTER and step is not kept[-1]
            flush = early or part < len(step.launches)
            commands.append(Command(step.shader, *launch, reads, writes, barrier, flush))
    return Plan(tuple(commands), hazards.settle(), tuple(scratch), tuple(map(_cost, kept))), inputs


def needed_steps(steps: Sequence[Step], outputs: Sequence[Slot]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.writes):
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]


def single_launch(shader: Shader, launch: Launch) -> Plan:
    """The plan that reads a texture for each of the shader's samplers, and writes one more."""
    hazards, count = Hazards(), len(shader.samplers)
    reads, writes = tuple(range(count)), (count,)
    barrier = hazards.dispatch(reads, writes) if shader.is_compute else hazards.settle()
    return Plan((Command(shader, *launch, reads, writes, barrier, False),), hazards.settle())


def _spare_bytes(steps: Sequence[Step], inputs: Sequence[Slot]) -> int:
    """What saving barriers is worth: little beside the weights, and nothing between draws."""
    if len(steps) < 2 or not steps[-1].shader.is_compute:
        return 0
    return min(sum(slot.estimated_bytes for slot in inputs) // 8, _MAX_SPARE_BYTES)


def _cost(step: Step) -> Cost:
    specs = tuple(slot.spec for slot in dict.fromkeys([*step.reads, *step.writes]))
    return Cost(step.label, step.name, len(step.launches), step.flops, specs)
