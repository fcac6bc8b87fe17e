"""What the steps of a plan cost when they ran."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from webgl_engine.plans.plan import Plan
from webgl_engine.tensors.resizing import filled


class Timing(NamedTuple):
    """What one step cost. `byte_count` counts each of its textures once."""

    label: str
    shader: str
    seconds: float
    flops: int
    byte_count: int


def timings_of(
    plan: Plan, values: Sequence[int], seconds: Sequence[float | None]
) -> Iterator[Timing]:
    """From the values of the plan's variables, and the seconds of each command that ran."""
    remaining = iter(seconds)
    for label, shader, count, flops, used in filled(plan.costs, values):
        byte_count = sum(spec.texels * spec.format.texel_bytes for spec in used)
        if own := [each for each in itertools.islice(remaining, count) if each is not None]:
            yield Timing(label, shader, sum(own), flops, byte_count)
