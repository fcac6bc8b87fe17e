"""The steps of a recurrent layer, in both directions: all in one dispatch, or one in each."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from webgl_engine.codegen.layouts import UNPACKED, Layout, quads
from webgl_engine.codegen.program import BY_AXES, Access, Glsl, Program, Uniform
from webgl_engine.kernels.op_context import Input, OpContext, split_inputs
from webgl_engine.kernels.tilings import ISSUE_CYCLES
from webgl_engine.tensors.dtypes import FLOAT32, DType
from webgl_engine.tensors.sizes import ceil_div, estimate, is_symbolic, minimum, parts_for
from webgl_engine.textures.tensor import Storage, View

GATE_QUADS = Access(groups="axes", quads=True, masked=False)
# The lane of a unit's state that follows the hidden state and the cell state.
OUTPUT = 2

# A quad of sums, a factor and an output.
_SHARED_BYTES_EACH = 24
_BLOCK, _MAX_SLICES = 8, 32
_FETCHES_PER_CYCLE = 4
# A dispatch for each step pins their number, and recording one costs as much as many runs of it.
_RECORDING_SLOWDOWN = 10
# The most weights that one launch fetches for each processor, well within a watchdog's patience.
_MAX_LAUNCH_FETCHES = 1 << 27


class Layer(NamedTuple):
    """What shaders/recurrent/cell.glsl needs. `passes` are the kinds of it that make one step."""

    dtype: DType
    steps: int
    ways: int
    batch: int
    units: int
    gates: int
    passes: tuple[Glsl, ...]
    inputs: Mapping[str, Input]
    constants: Mapping[str, Any]
    uniforms: Mapping[str, Uniform]
    # The first hidden state, and the first cell state if there is one.
    initial: Mapping[str, View]

    @property
    def state_shape(self) -> tuple[int, int, int, int]:
        return self.ways, self.batch, self.units, 4

    @property
    def step_flops(self) -> int:
        return 2 * self.ways * self.batch * self.gates * self.units * self.units

    def reading(self, state: View | None) -> dict[str, Input]:
        if state is not None:
            return {**self.inputs, "state": (state, GATE_QUADS)}
        return {**self.inputs, **{name: (x, BY_AXES) for name, x in self.initial.items()}}


def lane(state: View, number: int) -> View:
    return state.view(state.desc.slice(3, number, number + 1)).reshape(state.shape[:3])


def step_by_step(ctx: OpContext, layer: Layer) -> Iterator[View]:
    """The state after each step, on any device."""
    state = None
    for step in range(layer.steps):
        for kind in layer.passes:
            state = ctx.compute(
                "recurrent/step",
                layer.reading(state),
                layer.dtype,
                layer.state_shape,
                entry="quad" if layer.dtype == FLOAT32 else "index",
                constants={**layer.constants, "passes": (kind,)},
                uniforms={**layer.uniforms, "first_step": step},
                iterations=layer.units,
                flops=layer.step_flops,
            )
        assert state is not None
        yield state


def in_work_groups(ctx: OpContext, layer: Layer) -> tuple[View, View] | None:
    """The outputs as [time, direction, entry, unit], and the last state."""
    steps, lines = layer.steps, layer.ways * layer.batch
    if not (ctx.uses_work_groups and ctx.may_use("recurrences")) or layer.dtype != FLOAT32:
        return None
    if 0 in (steps, lines, layer.units):
        return None
    units, limits = int(layer.units), ctx.capabilities
    threads = limits.max_threads(_SHARED_BYTES_EACH)
    if 4 * quads(units) <= threads and _runs_whole(ctx, layer):
        block = 4 * quads(units)
        slices = min(threads // block, ceil_div(units, 8))
        waves = ceil_div(estimate(lines), limits.processors)
        most = max(_MAX_LAUNCH_FETCHES // (units * units * waves), 1)
        most = min(most, ctx.invocation_budget // (2 * (units + slices)))
        firsts = range(0, parts_for(steps, most) * most, most)
    elif len(layer.passes) == 1 and 4 * units + 20 * threads <= limits.shared_memory_bytes:
        block, slices = _BLOCK, min(threads // _BLOCK, _MAX_SLICES)
        most, firsts = 1, range(steps)
    else:
        return None

    y = ctx.handler.new_data(FLOAT32, (steps, layer.ways, layer.batch, units), Layout.packed(3))
    sizes = {"units": units, "block": block, "slices": slices, "passes": layer.passes}
    state = None
    for first in firsts:
        tensors, accesses = split_inputs(layer.reading(state))
        end = minimum(first + most, steps)
        program = Program(
            "recurrent/steps",
            accesses,
            FLOAT32,
            layer.state_shape,
            entry="work_group",
            constants={**layer.constants, **sizes},
            uniforms={**layer.uniforms, "first_step": first, "end_step": end},
            work_groups=lines * ceil_div(units, block),
            iterations=most * (units + slices),
            flops=layer.step_flops * (end - first),
            also_stores=("y",),
        )
        data = ctx.handler.new_data(FLOAT32, layer.state_shape, UNPACKED)
        ctx.handler.write(program, tensors, [data, y])
        state = Storage.lying_in(data).view()
    assert state is not None
    return Storage.lying_in(y).view(), state


def _runs_whole(ctx: OpContext, layer: Layer) -> bool:
    """Whether it is faster for one work group to take all the units of a direction and entry."""
    lines, processors = estimate(layer.ways * layer.batch), ctx.capabilities.processors
    cycles = estimate(layer.units) ** 2 / _FETCHES_PER_CYCLE
    apart = max(ISSUE_CYCLES / 2, lines * cycles / processors)
    if is_symbolic(layer.steps) or len(layer.passes) > 1:
        apart *= _RECORDING_SLOWDOWN
    return ceil_div(lines, processors) * cycles <= apart
