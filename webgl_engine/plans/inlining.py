"""Computing a light step inside the one step that reads its result, in place of fetching that.

It saves a dispatch and a trip through memory, but repeats the work for each fetch of a texel.
"""

from collections import Counter
from collections.abc import Sequence

from webgl_engine.codegen.render import render
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.plan import needed_steps
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Launch, Step
from webgl_engine.tensors.sizes import estimate

_DISPATCH_CYCLES = 8000
# For a processor to write a texel and to read it again.
_MEMORY_CYCLES = 1.6
_LANES = 128
# Work in the middle of another kernel holds up the fetches that it would have overlapped. A tiled
# kernel has few threads, and little else to do meanwhile.
_SLOWDOWN_IF_LIGHT, _SLOWDOWN_IF_TILED = 2, 6
# The code is repeated for each fetch in the reader's.
_MAX_WEIGHT = 600


def is_light(step: Step, *, read_once: bool = True) -> bool:
    """Twice the weight passes where the work is not repeated."""
    return 0 < step.weight <= _MAX_WEIGHT * (2 if read_once else 1)


def inline(steps: Sequence[Step], outputs: Sequence[Slot], limits: Capabilities) -> list[Step]:
    steps = needed_steps(steps, outputs)
    if "inlining" in limits.avoided:
        return steps
    readers = Counter([*outputs, *(slot for step in steps for slot in step.reads)])
    writers = Counter(slot for step in steps for slot in step.writes)
    last_write = {slot: place for place, step in enumerate(steps) for slot in step.writes}
    kept: dict[int, Step] = {}
    for place, step in enumerate(steps):
        for name, (slot, fetches) in step.visits.items():
            if not readers[slot] == writers[slot] == 1:
                continue
            earlier = last_write[slot]
            producer = kept[earlier]
            if (
                _pays(producer, step, fetches, limits)
                and len(producer.reads) + len(step.reads) - 1 <= limits.max_samplers
                # A cache is written again after it has been read.
                and all(last_write.get(source, -1) < earlier for source in producer.reads)
            ):
                step = _merged(kept.pop(earlier), step, name)
        kept[place] = step
    return list(kept.values())


def _pays(producer: Step, reader: Step, fetches: int, limits: Capabilities) -> bool:
    texels, cycles = estimate(producer.writes[0].spec.texels), producer.weight / _LANES
    if not is_light(producer, read_once=fetches <= texels):
        return False
    if limits.is_software:
        # There a dispatch costs nothing, and compiling a large shader a great deal.
        return fetches <= texels and is_light(reader)
    busy = limits.processors
    if reader.shader.is_compute:
        busy = min(busy, max(estimate(reader.launches[0].extent[0]), 1))
    apart = _DISPATCH_CYCLES + texels * (cycles + _MEMORY_CYCLES) / limits.processors
    slowdown = _SLOWDOWN_IF_TILED if reader.blueprint.entry == "work_group" else _SLOWDOWN_IF_LIGHT
    return fetches * cycles * slowdown / busy < apart


def _merged(producer: Step, reader: Step, name: str) -> Step:
    slot, fetches = reader.visits[name]
    texels = max(estimate(reader.writes[0].spec.texels), 1)
    inlined = (*reader.blueprint.inlined, (name, producer.blueprint))
    blueprint, words = reader.blueprint._replace(inlined=inlined), producer.launches[0].words
    return reader._replace(
        shader=render(blueprint),
        blueprint=blueprint,
        launches=[Launch(launch.words + words, launch.extent) for launch in reader.launches],
        reads=[source for source in reader.reads if source is not slot] + producer.reads,
        flops=reader.flops + producer.flops,
        weight=reader.weight and reader.weight + producer.weight * fetches // texels,
    )
