"""What the handler notes down while a run is being recorded."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.inlining import inline, is_light
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Step
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.textures.room import Growth
from webgl_engine.textures.tensor import Storage, View

# A value up to this size may steer a recording; a larger one is data.
MAX_STEERING_ELEMENTS = 64


class NeedsResults(Exception):
    """Raised while recording by work that cannot go on without computed values.

    The runtime ends the recording before that node, runs it, and then runs the node directly.
    """


def needs_results() -> NoReturn:
    """Stands in for the `load` of values that only a run has."""
    raise NeedsResults


class Grown(NamedTuple):
    """How a cache comes about: from a fed one that it continues in place, if any.

    In a padded batch, the `lengths` are a feed that has one more for each more token of an entry.
    """

    past: Storage | None
    growth: Growth
    lengths: Storage | None


@dataclass
class Tape:
    """Nothing on a tape has run yet, and no texture has been made for it."""

    # The device for which steps may be merged, if they may.
    merges_for: Capabilities | None = None
    steps: list[Step] = field(default_factory=list)
    # The host's values that the steps read, by the texture data that is to hold them.
    uploads: dict[Slot, View] = field(default_factory=dict)
    # The handler's cache for what exists only in a run of this recording.
    cache: dict[Storage, dict[Hashable, Any]] = field(default_factory=dict)
    # The host data of this run, by the stand-in that operators see in its place.
    fed: dict[Storage, Storage] = field(default_factory=dict)
    # Fed values that steered the recording, which is valid only while they stay the same.
    steering: dict[Storage, bytes] = field(default_factory=dict)
    # Tests of fed values, such as indices, to repeat in every run.
    checks: list[tuple[View, RangeCheck]] = field(default_factory=list)
    # The checks that shaders make, and the texel that tells of the first to fail.
    shader_checks: dict[Hashable, RangeCheck] = field(default_factory=dict)
    verdict: View | None = None
    # Random keys, which each run draws anew from the generator with that number.
    keys: dict[Storage, int] = field(default_factory=dict)
    # The caches that the steps write.
    growths: dict[Storage, Grown] = field(default_factory=dict)
    # The views that had to be copied to be reshaped, by their copies.
    originals: dict[Storage, View] = field(default_factory=dict)
    # Results that several nodes share.
    shared: dict[Hashable, View] = field(default_factory=dict)
    # How often the unrolled loops around the present node repeat it.
    copies: int = 1
    # What light steps write.
    _light: set[Slot] = field(default_factory=set)

    def add(self, step: Step) -> bool:
        """Returns whether the step's shader is final, whatever steps follow."""
        self.steps.append(step)
        if self.merges_for and is_light(step):
            self._light.update(step.writes)
            return False
        return self._light.isdisjoint(slot for slot, _ in step.visits.values())

    def final_steps(self, outputs: Sequence[Slot]) -> list[Step]:
        return inline(self.steps, outputs, self.merges_for) if self.merges_for else self.steps
