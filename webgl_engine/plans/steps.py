"""From a program and the places of its inputs to launches that the driver can take."""

import ctypes
import itertools
import sys
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from webgl_engine.codegen.accessors import Encoding, plan_read
from webgl_engine.codegen.layouts import UNPACKED
from webgl_engine.codegen.program import Program, Uniform
from webgl_engine.codegen.render import (
    INVOCATIONS_PER_GROUP,
    Blueprint,
    Shader,
    UniformFields,
    render,
)
from webgl_engine.errors import InvalidArgumentError, LimitError, UnsupportedError
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.sizes import ceil_div, estimate, minimum, parts_for
from webgl_engine.tensors.symbols import Size

# Desktop systems reset a GPU that one launch holds for two seconds. An integrated GPU gets
# through this much arithmetic in a fraction of that.
_MAX_LAUNCH_FLOPS = 20_000_000_000
# A large GPU takes more, and idles at the end of each launch that is too short to fill it.
_LAUNCH_FLOPS_PER_PROCESSOR = 3_500_000_000
_FLOPS_PER_ITERATION = 8
# The wrapper's own loop, and some room for the library's.
_SPARE_ITERATIONS = 64
_FETCHES_PER_READ: dict[str | None, int] = {"straddle": 2, "gather": 4}


class Operand(NamedTuple):
    """A view of what a slot holds; or, with no slot, of the single value in `bits`."""

    view: TensorDesc
    slot: Slot | None
    bits: tuple[int, ...] = ()


class Launch(NamedTuple):
    """One dispatch or draw. `extent` is the number of work groups, or the viewport."""

    words: tuple[int, ...]
    extent: tuple[int, ...]


class Step(NamedTuple):
    """One program on its slots. `label` is its node's, and `name` its shader's.

    For plans/inlining.py, it has its program's `weight`, and in `visits` the slot of each input
    that could be computed in place, with the number of texels that are fetched from it.
    """

    shader: Shader
    launches: list[Launch]
    reads: list[Slot]
    writes: list[Slot]
    label: str
    name: str
    flops: int
    blueprint: Blueprint
    weight: int
    visits: dict[str, tuple[Slot, int]]


def iteration_budget(capabilities: Capabilities, values_per_invocation: int = 4) -> int:
    """The most loop iterations that a program may declare."""
    if capabilities.loop_limit is None:
        return 2**31 - 1
    return capabilities.loop_limit // values_per_invocation - _SPARE_ITERATIONS


def build_step(
    capabilities: Capabilities,
    program: Program,
    operands: Sequence[Operand],
    writes: list[Slot],
    label: str,
    location: int = 0,
) -> Step:
    output = writes[0]
    layout, entry = output.layout, program.entry
    compute, encoding = capabilities.stores_images(output.spec.format), output.encoding
    values_per_invocation = encoding.lanes if entry in ("index", "coordinates") else 1
    reads = [operand.slot for operand in operands if operand.slot]
    _check(program, capabilities, encoding, values_per_invocation, len(reads))

    uniforms: dict[str, Uniform] = {"first_work_group": 0, **program.uniforms}
    start, stop = program.texels or (0, output.spec.texels)
    if program.texels:
        uniforms["first_texel"] = start
    if entry != "work_group":
        uniforms["output_texels"] = stop
        uniforms["output_size"] = prod(output.shape)
        if layout.packing != "none":
            uniforms["output_packing"] = layout.factors(output.shape)[1:]
    if entry == "coordinates":
        uniforms["output_shape"] = output.shape or (1,)
    types, words = _flatten(uniforms)

    readers, visits = [], {}
    calls = estimate(output.spec.texels) * values_per_invocation if program.weight else 0
    for (name, access), (view, slot, bits) in zip(program.inputs.items(), operands, strict=True):
        if slot:
            reader, addressing = plan_read(view, slot.shape, slot.layout, slot.encoding, access)
        else:
            reader, addressing = plan_read(view, (), UNPACKED, Encoding(view.dtype, None), access)
        readers.append((name, reader))
        if slot and (count := estimate(program.visits.get(name, calls))):
            visits[name] = slot, count * _FETCHES_PER_READ.get(reader.quad_read, 1)
        words += addressing
        words += bits
    words += [0] * (-len(words) % 4)
    present = list(map(estimate, words))
    if not -(2**31) <= min(present) <= max(present) < 2**31:
        raise LimitError(f"an index or a size in {program.shader} exceeds 32 bits")

    rank = max(len(output.shape), 1) if entry == "coordinates" else 0
    blueprint = Blueprint(
        program.shader,
        entry,
        compute,
        capabilities.es,
        capabilities.doubles,
        encoding,
        layout.packing,
        rank,
        tuple(readers),
        tuple(program.constants.items()),
        tuple(map(type, program.constants.values())),
        types,
        program.texels is not None,
        tuple(zip(program.also_stores, (x.encoding for x in writes[1:]), strict=False)),
        location,
    )

    texels, width = stop - start, output.spec.width
    work = texels * values_per_invocation * program.iterations * _FLOPS_PER_ITERATION
    pieces = _launch_count(capabilities, program.flops or work)
    if compute:
        groups = program.work_groups or ceil_div(texels, INVOCATIONS_PER_GROUP)
        launches = [
            Launch((first, *words[1:]), (count,))
            for first, count in _split(groups, pieces, capabilities.max_work_groups)
        ]
    else:
        top = start // width
        launches = [
            Launch(tuple(words), (0, top + first, minimum(width, stop), count))
            for first, count in _split(
                ceil_div(stop, width) - top, pieces, capabilities.max_texture_size
            )
        ]
    merging = blueprint, 0 if program.texels else program.weight, visits
    shader = render(blueprint)
    return Step(shader, launches, reads, writes, label, program.shader, program.flops, *merging)


def _launch_count(capabilities: Capabilities, flops: int) -> int:
    most = _MAX_LAUNCH_FLOPS
    if capabilities.stage == "compute" and not capabilities.is_software:
        most = max(most, _LAUNCH_FLOPS_PER_PROCESSOR * capabilities.processors)
    return parts_for(flops + 1, most)


def _check(
    program: Program, capabilities: Capabilities, output: Encoding, values: int, samplers: int
) -> None:
    if samplers > capabilities.max_samplers:
        raise LimitError(f"a shader reads {capabilities.max_samplers} textures, not {samplers}")
    if program.iterations > iteration_budget(capabilities, values):
        raise LimitError(
            f"{program.shader} needs {program.iterations} loop iterations for one value, "
            f"but this driver stops after {iteration_budget(capabilities, values)}"
        )
    if program.entry == "work_group" and capabilities.stage != "compute":
        raise UnsupportedError("work groups need the compute stage")
    if program.entry == "block" and capabilities.stage != "fragment":
        raise UnsupportedError("blocks need the fragment stage")
    if program.entry in ("quad", "block", "work_group") and (
        output.lanes != 4 or program.layout.packing == "2x2"
    ):
        raise InvalidArgumentError(
            f"a {program.entry!r} program cannot write {program.dtype} in layout {program.layout}"
        )


def _flatten(uniforms: dict[str, Uniform]) -> tuple[tuple[UniformFields, ...], list[int]]:
    """The uniforms' declarations, and their values as 32-bit words."""
    types: list[UniformFields] = []
    words: list[int] = []
    for name, value in uniforms.items():
        if type(value) in (int, Size):
            types.append((name, False, None))
            words.append(cast(int, value))
            continue
        values = value if isinstance(value, tuple) else (value,)
        is_float = not all(type(item) in (int, Size) or _is_whole(item) for item in values)
        types.append((name, is_float, len(value) if isinstance(value, tuple) else None))
        words += map(_float_bits if is_float else _whole, values)
    return tuple(types), words


def _is_whole(value: float) -> bool:
    return not isinstance(value, float) and np.asarray(value).dtype.kind in "iub"


def _whole(value: Any) -> Any:
    return value if type(value) is Size else int(value)


def _float_bits(value: float) -> int:
    return int.from_bytes(ctypes.c_float(float(value)), sys.byteorder, signed=True)


def _split(total: int, pieces: int, most: int) -> list[tuple[int, int]]:
    """(first, count) for at least `pieces` parts of at most `most`."""
    count = max(pieces, parts_for(total, most))
    if count == 1:
        return [(0, total)]
    size = ceil_div(total, count)
    firsts = itertools.takewhile(lambda first: first < total, (size * i for i in range(count)))
    return [(first, minimum(size, total - first)) for first in firsts]
