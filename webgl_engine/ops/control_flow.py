"""If, Loop, Scan and SequenceMap.

A short loop unrolls into the recording that is under way. A long one stays out of it and replays
its body's own recording, so every trip must hand the body values of the same kinds: whatever
differs between trips comes as data in a storage of its own, never as a constant or a moving view.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.graph.loop_bodies import appended_sequences, condition_varies
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.limits import MAX_LOOP_TRIPS, MAX_OPEN_LOOP_TRIPS
from webgl_engine.ops.movement import concat
from webgl_engine.ops.registry import Body, Value, operator
from webgl_engine.ops.sequences import stack
from webgl_engine.ops.views import squeeze
from webgl_engine.tensors.desc import ints, normalize_axis
from webgl_engine.tensors.dtypes import BOOL, FLOAT32, INT64, Array
from webgl_engine.textures.tensor import View

_MAX_UNROLLED_TRIPS = 32
# Nested loops multiply their trips.
_MAX_UNROLLED_COPIES = 256


@operator("If", any_type=True, host=["cond"])
def if_(ctx: OpContext, cond: Array, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if _only(cond, "condition") else else_branch)())


@operator("Loop", host=["trip_count", "cond"])
def loop(
    ctx: OpContext,
    trip_count: Array | None = None,
    cond: Array | None = None,
    *initial: Value,
    body: Body,
) -> tuple[Value, ...]:
    most = None if trip_count is None else max(_only(trip_count, "trip count"), 0)
    if cond is not None and not _only(cond, "condition"):
        most = 0
    unrolled = _unrolls(ctx, most)
    # With a trip count and no condition, ONNX has the body's condition ignored.
    conditional = cond is not None or most is None
    varies = conditional and condition_varies(body.graph)
    # The body need not see what these hold, and would be recorded anew for each length.
    collected: dict[int, Any] = {index: [] for index in appended_sequences(body.graph)}

    carried: list[Any] = [[] if i in collected else value for i, value in enumerate(initial)]
    # As in onnxruntime, each of these two is a vector if the body declares it with any axes.
    trip_shape, cond_shape = ((1,) if shape else () for shape in body.graph.claimed_inputs[:2])
    scanned, true = [], ctx.constant(np.full(cond_shape, True), BOOL)
    for trip in itertools.count() if most is None else range(most):
        inputs = [ctx.constant(np.full(trip_shape, trip), INT64), *carried]
        number, *inputs = inputs if unrolled else [_as_data(ctx, value) for value in inputs]
        goes_on, *results = _trip(ctx, body, most, number, true, *inputs)
        carried = results[: len(initial)]
        scanned.append(results[len(initial) :])
        for index, items in collected.items():
            items += carried[index]
            carried[index] = []
        if conditional and (varies or not trip):
            assert isinstance(goes_on, View)
            if not _only(ctx.host_value(goes_on), "condition"):
                break
        limit = MAX_OPEN_LOOP_TRIPS if varies else MAX_LOOP_TRIPS
        if (most is None or most > MAX_LOOP_TRIPS) and (not varies or trip + 1 >= limit):
            raise LimitError(f"the loop does not end within the limit of {limit} trips")
    for index, items in collected.items():
        carried[index] = initial[index] + items
    return *carried, *_gathered(ctx, body, scanned, len(body.graph.outputs) - 1 - len(initial))


@operator("Scan", since=9)
def scan(
    ctx: OpContext,
    *inputs: View,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    count = _state_count(inputs, num_scan_inputs)
    axes = scan_input_axes or [0] * num_scan_inputs
    directions = scan_input_directions or [0] * num_scan_inputs
    sources = [
        _directed(_axis_moved(x, axis, 0), backwards)
        for x, axis, backwards in zip(inputs[count:], axes, directions, strict=True)
    ]
    lengths = {source.shape[0] for source in sources}
    if len(lengths) != 1:
        raise InvalidArgumentError(f"the scanned axes differ in length: {sorted(lengths)}")
    (length,) = lengths
    if length > MAX_LOOP_TRIPS:
        raise LimitError(f"a scan of {length} trips is past the limit of {MAX_LOOP_TRIPS}")
    unrolled = _unrolls(ctx, length)

    states: list[Value] = list(inputs[:count])
    scanned = []
    for trip in range(length):
        items = [_item(ctx, source, trip) for source in sources]
        if not unrolled:
            states, items = [_as_data(ctx, x) for x in states], [ctx.copy(x) for x in items]
        results = _trip(ctx, body, length, *states, *items)
        states = results[:count]
        scanned.append(results[count:])

    outputs = _gathered(ctx, body, scanned, len(body.graph.outputs) - count)
    axes = scan_output_axes or [0] * len(outputs)
    directions = scan_output_directions or [0] * len(outputs)
    return *states, *(
        _axis_moved(_directed(output, backwards), 0, axis)
        for output, axis, backwards in zip(outputs, axes, directions, strict=True)
    )


@operator("Scan", since=8, host=["sequence_lens"])
def batched_scan(
    ctx: OpContext,
    sequence_lens: Array | None,
    *inputs: View,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[View, ...]:
    """Opset 8 scans each entry of a leading batch axis, and pads the short ones with zeros."""
    count = _state_count(inputs, num_scan_inputs)
    batch, longest = inputs[count].shape[:2]
    lengths = [longest] * batch if sequence_lens is None else ints(sequence_lens)
    if any(x.shape[0] != len(lengths) for x in inputs) or not all(
        0 < n <= longest for n in lengths
    ):
        raise InvalidArgumentError(f"the lengths {lengths} do not fit {batch} entries of {longest}")
    if not batch:
        empties = _gathered(ctx, body, [], len(body.graph.outputs) - count)
        return *inputs[:count], *(ctx.reshape(x, (0, longest, *x.shape[1:])) for x in empties)
    entries = []
    for entry, length in enumerate(lengths):
        own = [_item(ctx, x, entry) for x in inputs]
        own[count:] = [ctx.slice(x, 0, 0, length) for x in own[count:]]
        results = scan(
            ctx, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        entries.append([*results[:count], *(_padded(ctx, x, longest) for x in results[count:])])
    return tuple(_gathered(ctx, body, entries, len(body.graph.outputs)))


@operator("SequenceMap", any_type=True)
def sequence_map(ctx: OpContext, *inputs: Value, body: Body) -> tuple[Value, ...]:
    """The body gets an item of each sequence, and each tensor whole."""
    lengths = {len(value) for value in inputs if isinstance(value, list)}
    if len(lengths) != 1:
        raise InvalidArgumentError(f"it needs sequences of one length, not of {sorted(lengths)}")
    (length,) = lengths
    _unrolls(ctx, length)
    items = ([x[i] if isinstance(x, list) else x for x in inputs] for i in range(length))
    results = [_trip(ctx, body, length, *item) for item in items]
    return tuple([result[i] for result in results] for i in range(len(body.graph.outputs)))


def _only(array: Array, meaning: str) -> int:
    if array.size != 1:
        raise InvalidArgumentError(f"the {meaning} must be one value, not {list(array.shape)}")
    return int(array.item())


def _state_count(inputs: Sequence[View], num_scan_inputs: int) -> int:
    if not 0 < num_scan_inputs <= len(inputs):
        raise InvalidArgumentError(f"cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    return len(inputs) - num_scan_inputs


def _unrolls(ctx: OpContext, trips: int | None) -> bool:
    """Whether the loop becomes part of a recording. If it is too long for that, it ends it."""
    if (tape := ctx.handler.tape) is None:
        return False
    if trips is None or trips > _MAX_UNROLLED_TRIPS or trips * tape.copies > _MAX_UNROLLED_COPIES:
        ctx.stop_recording()
    return True


def _trip(ctx: OpContext, body: Body, trips: int | None, *inputs: Value) -> list[Value]:
    """One of `trips` runs of the body, which any loop inside it must reckon with."""
    tape = ctx.handler.tape
    if tape is None or trips is None:
        return body(*inputs)
    outer, tape.copies = tape.copies, tape.copies * trips
    try:
        return body(*inputs)
    finally:
        tape.copies = outer


def _as_data(ctx: OpContext, value: Value) -> Value:
    """A recording holds for one value of a constant, but for any value of data."""
    if isinstance(value, View) and ctx.is_fixed(value) and not ctx.is_weight(value):
        return ctx.upload(ctx.host_value(value))
    return value


def _item(ctx: OpContext, x: View, index: int) -> View:
    return squeeze(ctx, ctx.slice(x, 0, index, index + 1), [0])


def _directed(x: View, backwards: int) -> View:
    return x.view(x.desc.slice(0, None, None, -1)) if backwards else x


def _axis_moved(x: View, source: int, target: int) -> View:
    order = list(range(x.rank))
    order.insert(normalize_axis(target, x.rank), order.pop(normalize_axis(source, x.rank)))
    return x.transpose(order)


def _padded(ctx: OpContext, x: View, length: int) -> View:
    zeros = ctx.broadcast(ctx.constant(0, x.dtype), (length - x.shape[0], *x.shape[1:]))
    return concat(ctx, x, zeros, axis=0)


def _gathered(ctx: OpContext, body: Body, trips: list[list[Any]], count: int) -> list[View]:
    """The body's last `count` outputs, each stacked over the trips."""
    if trips:
        return [stack(ctx, column) for column in zip(*trips, strict=True)]
    graph = body.graph
    outputs = list(zip(graph.outputs, graph.claimed_outputs, strict=True))
    return [
        ctx.constant(
            np.empty([0, *(size if isinstance(size, int) else 0 for size in shape or ())]),
            graph.dtypes.get(name, FLOAT32),
        )
        for name, shape in outputs[len(outputs) - count :]
    ]
