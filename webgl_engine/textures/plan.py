"""Steps made ready to run any number of times, on new inputs and outputs each time."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from webgl_engine.gl.commands import Command, CommandList
from webgl_engine.gl.driver import Driver
from webgl_engine.gl.pool import Pool
from webgl_engine.textures.memory import plan_memory
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Step


class Timing(NamedTuple):
    """What one step cost. `byte_count` counts each of its textures once."""

    label: str
    shader: str
    seconds: float
    flops: int
    byte_count: int


class Plan:
    """The steps that the `outputs` depend on, with a texture position for every slot.

    A slot that is neither an input, nor an output, nor written here already has its texture,
    as a weight does. The rest are borrowed from a pool for the length of a run.
    """

    def __init__(
        self, driver: Driver, steps: Sequence[Step], inputs: Sequence[Slot], outputs: Sequence[Slot]
    ) -> None:
        needed, self._steps = set(outputs), []
        for step in reversed(steps):
            if not needed.isdisjoint(step.writes):
                needed.update(step.reads)
                self._steps.append(step)
        self._steps.reverse()
        self.inputs = [slot for slot in inputs if slot in needed]

        positions = {slot: index for index, slot in enumerate([*self.inputs, *outputs])}
        temporaries = {w: w.spec for s in self._steps for w in s.writes if w not in positions}
        self._fixed = [slot for slot in needed if slot not in positions and slot not in temporaries]
        self._fixed_names = [slot.texture.name for slot in self._fixed]
        positions |= {slot: index for index, slot in enumerate(self._fixed, len(positions))}
        self._borrowed, places = plan_memory(
            [(s.reads, s.writes) for s in self._steps], temporaries
        )
        positions |= {slot: len(positions) + place for slot, place in places.items()}

        position_of = positions.__getitem__
        commands = [
            Command(launch, [*map(position_of, step.reads)], [*map(position_of, step.writes)])
            for step in self._steps
            for launch in step.launches
        ]
        self._commands = CommandList(driver, commands) if commands else None

    def run(self, pool: Pool, slots: Sequence[Slot], timings: list[Timing] | None = None) -> None:
        """`slots` stand in for `self.inputs`, then for the outputs."""
        if self._commands is None:
            return
        borrowed = []
        try:
            for spec in self._borrowed:
                borrowed.append(pool.texture(spec))
            names = [slot.texture.name for slot in slots]
            names += self._fixed_names
            names += [texture.name for texture in borrowed]
            if timings is None:
                pool.with_room(functools.partial(self._commands.run, names))
            else:
                timings += self._per_step(self._commands.run_timed(names))
        finally:
            for texture in borrowed:
                pool.give_back(texture)

    def _per_step(self, launch_seconds: list[float]) -> list[Timing]:
        remaining, timings = iter(launch_seconds), []
        for step in self._steps:
            seconds = sum(next(remaining) for _ in step.launches)
            specs = [slot.spec for slot in {*step.reads, *step.writes}]
            byte_count = sum(spec.texels * spec.format.texel_bytes for spec in specs)
            timings.append(Timing(step.label, step.shader, seconds, step.flops, byte_count))
        return timings
