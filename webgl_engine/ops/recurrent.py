"""RNN, GRU and LSTM: one matrix product for all inputs, and then the steps.

Narrow floats are computed in float32 throughout.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from webgl_engine.codegen.program import Glsl, Uniform
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels import recurrence
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.elementwise import NO_EPILOGUE, cast
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.ops.movement import concat
from webgl_engine.ops.registry import operator
from webgl_engine.ops.sequences import stack
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INT32, Shape
from webgl_engine.textures.tensor import View

_ATTRIBUTES = (
    "activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size",
    "layout", "output_sequence",
)  # fmt: skip
# For each direction of a layer, whether it runs backwards.
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# The defaults of the parameters that each activation takes: alpha, then beta.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("relu", "sigmoid", "softplus", "softsign", "tanh"), ()),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}


class _Cell(NamedTuple):
    """`passes` are the kinds of shaders/recurrent/cell.glsl that make one step."""

    gates: int
    activations: tuple[str, ...]
    passes: tuple[str, ...]
    input_forget: bool = False


@operator("RNN", types=REALS, attributes=_ATTRIBUTES)
def rnn(ctx: OpContext, *inputs: Any, **attributes: Any) -> tuple[View, ...]:
    return _layer(ctx, _Cell(1, ("tanh",), ("rnn",)), *inputs, **attributes)


@operator("GRU", types=REALS, attributes=_ATTRIBUTES)
def gru(
    ctx: OpContext, *inputs: Any, linear_before_reset: int = 0, **attributes: Any
) -> tuple[View, ...]:
    passes = ("gru",) if linear_before_reset else ("gates", "candidate")
    return _layer(ctx, _Cell(3, ("sigmoid", "tanh"), passes), *inputs, **attributes)


@operator("LSTM", types=REALS, attributes=_ATTRIBUTES)
def lstm(
    ctx: OpContext, *inputs: Any, input_forget: int = 0, **attributes: Any
) -> tuple[View, ...]:
    cell = _Cell(4, ("sigmoid", "tanh", "tanh"), ("lstm",), bool(input_forget))
    return _layer(ctx, cell, *inputs, **attributes)


def _layer(
    ctx: OpContext,
    cell: _Cell,
    x: View,
    w: View,
    r: View,
    b: View | None = None,
    sequence_lens: View | None = None,
    initial_h: View | None = None,
    initial_c: View | None = None,
    p: View | None = None,
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    output_sequence: int = 0,
    **activations: Any,
) -> tuple[View, ...]:
    """Y and the final states. All comes and goes time first, or with `layout` batch first."""
    if direction not in _BACKWARDS:
        raise InvalidArgumentError(f"direction cannot be {direction!r}")
    if x.rank != 3:
        raise InvalidArgumentError(f"X must have three axes, not shape {list(x.shape)}")
    backwards, dtype = _BACKWARDS[direction], FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    swap = (1, 0, 2) if layout else (0, 1, 2)
    steps, batch, features = (x.shape[axis] for axis in swap)
    ways, gates, units = len(backwards), cell.gates, hidden_size or r.shape[-1]

    def given(name: str, tensor: View | None, shape: Shape) -> View:
        if tensor is None:
            return ctx.broadcast(ctx.constant(0, dtype), shape)
        if tensor.shape != shape:
            raise InvalidArgumentError(f"{name} has shape {list(tensor.shape)}, not {list(shape)}")
        return cast(ctx, tensor, dtype)

    def gates_last(tensor: View, *outer: int, count: int = gates) -> View:
        return ctx.move_last(ctx.reshape(tensor, (*outer, count, units)), len(outer))

    w = ctx.reshape(
        given("W", w, (ways, gates * units, features)), (ways * gates * units, features)
    )
    r = given("R", r, (ways, gates * units, units)).transpose((0, 2, 1))
    b = given("B", b, (ways, 2 * gates * units))
    bias = ctx.reshape(ctx.slice(b, 1, 0, gates * units), (ways * gates * units,))
    projected = matmul(ctx, cast(ctx, x, dtype), w.transpose(), NO_EPILOGUE.after("Add", bias))
    quads = {
        "projected": gates_last(projected.transpose(swap), steps, batch, ways),
        "recurrent_bias": gates_last(ctx.slice(b, 1, gates * units, b.shape[1]), ways),
        "peepholes": gates_last(given("P", p, (ways, 3 * units)), ways, count=3),
    }
    inputs: dict[str, Input] = {name: (view, recurrence.GATE_QUADS) for name, view in quads.items()}
    inputs["weights"] = ctx.quad_input(gates_last(r, ways, units), (1, 1, 1, 1), masked=False)
    inputs["lengths"] = _lengths(ctx, sequence_lens, steps, batch)
    names, alphas, betas = _activations(cell, ways, **activations)
    constants = {
        "activations": names,
        "parametrized": any(_PARAMETERS[name] for own in names for name in own),
        "clips": clip is not None,
        "peeps": p is not None,
        "input_forget": cell.input_forget,
    }
    uniforms: dict[str, Uniform] = {
        "backwards": tuple(map(int, backwards)),
        "alphas": alphas,
        "betas": betas,
        "threshold": float(clip or 0),
    }
    state_shape = (batch, ways, units) if layout else (ways, batch, units)
    states = {"hidden": given("initial_h", initial_h, state_shape).transpose(swap)}
    if gates == 4:
        states["cell"] = given("initial_c", initial_c, state_shape).transpose(swap)
    sizes, passes = (steps, ways, batch, units, gates), tuple(map(Glsl, cell.passes))
    layer = recurrence.Layer(dtype, *sizes, passes, inputs, constants, uniforms, states)
    last: View | None
    if found := recurrence.in_work_groups(ctx, layer):
        y, last = found
    elif after := list(recurrence.step_by_step(ctx, layer)):
        y = stack(ctx, [recurrence.lane(state, recurrence.OUTPUT) for state in after])
        y, last = _in_time_order(ctx, y, backwards), after[-1]
    else:
        y, last = given("Y", None, (0, ways, batch, units)), None
    if last is not None:
        states = {name: recurrence.lane(last, number) for number, name in enumerate(states)}
    finals = [state.transpose(swap) for state in states.values()]
    results = (y.transpose((2, 0, 1, 3)) if layout else y, *finals)
    return tuple(cast(ctx, result, x.dtype) for result in results)


def _lengths(ctx: OpContext, lengths: View | None, steps: int, batch: int) -> View:
    if lengths is None:
        return ctx.broadcast(ctx.sizes(steps, INT32), (batch,))
    if (lengths.dtype, lengths.shape) != (INT32, (batch,)):
        raise InvalidArgumentError(f"sequence_lens must be {batch} int32 values, not {lengths!r}")
    check_range(ctx, lengths, 0, steps, what="sequence length")
    return lengths


def _activations(
    cell: _Cell,
    ways: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[tuple[tuple[str, ...], ...], tuple[float, ...], tuple[float, ...]]:
    """The names for each direction, and an alpha and a beta for every name."""
    each = len(cell.activations)
    names = [name.lower() for name in activations or cell.activations * ways][: each * ways]
    if len(names) != each * ways or not _PARAMETERS.keys() >= set(names):
        raise InvalidArgumentError(
            f"the activations must be {each * ways} of {list(_PARAMETERS)}, not {list(activations)}"
        )

    def parameters(position: int, listed: Sequence[float]) -> tuple[float, ...]:
        """The model lists values only for the activations that take one."""
        remaining, defaults = iter(listed), (_PARAMETERS[name][position:] for name in names)
        return tuple(float(next(remaining, own[0])) if own else 0.0 for own in defaults)

    by_direction = tuple(tuple(names[way * each :][:each]) for way in range(ways))
    return by_direction, parameters(0, activation_alpha), parameters(1, activation_beta)


def _in_time_order(ctx: OpContext, y: View, backwards: Sequence[bool]) -> View:
    """From [step, direction, ...] to [time, direction, ...]."""
    parts = [
        y.view(y.desc.slice(1, way, way + 1).slice(0, None, None, -1 if backward else 1))
        for way, backward in enumerate(backwards)
    ]
    return parts[0] if len(parts) == 1 else concat(ctx, *parts, axis=1)
