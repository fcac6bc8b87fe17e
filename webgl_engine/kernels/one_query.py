"""Attention for a single query, which spends its time reading keys and values."""

from math import prod
from typing import NamedTuple

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Program
from webgl_engine.kernels.op_context import OpContext, split_inputs
from webgl_engine.kernels.rotary import Rotary
from webgl_engine.kernels.scoring import Scoring, by_rows
from webgl_engine.tensors.dtypes import FLOAT32, FLOATS
from webgl_engine.tensors.sizes import ceil_div, exceeds, same
from webgl_engine.textures.tensor import Storage, View

_MAX_THREADS, _MAX_TEAMS, _KEYS_PER_TEAM = 512, 32, 8
_MAX_HEAD = 512
_SHARED_BYTES_EACH = 64
# One work group gets through this many keys in about the time that a second dispatch costs.
_MAX_UNSPLIT_KEYS = 1024
_STEPS_PER_PART = 2


class NewToken(NamedTuple):
    """A key and a value, as (batch, heads, 1, width), that belong at `start` of their caches.

    In a padded batch, each entry's belong at its own place, which `lengths` gives.
    """

    key: View
    value: View
    start: int
    rotary: Rotary | None
    lengths: View | None


def serves(ctx: OpContext, q: View, v: View) -> bool:
    widths = q.shape[-1], v.shape[-1]
    fits = ctx.uses_work_groups and q.dtype in FLOATS and max(widths) <= _MAX_HEAD
    return fits and ctx.may_use("one-query") and q.shape[-2] == 1


def attend(
    ctx: OpContext,
    q: View,
    k: View,
    v: View,
    mask: View | None,
    scoring: Scoring,
    token: NewToken | None = None,
) -> View:
    """The others broadcast to the leading axes of q. `token` is written as the last of k and v."""
    *batch, _, head = q.shape
    keys, width, rows = v.shape[-2], v.shape[-1], prod(batch)
    head_quads, value_quads = quads(int(head)), quads(int(width))
    lanes = max(head_quads, value_quads, _KEYS_PER_TEAM)
    teams = min(
        min(_MAX_THREADS, ctx.capabilities.max_threads(_SHARED_BYTES_EACH)) // lanes, _MAX_TEAMS
    )
    # A growing cache must not meet a guard here, so each run decides whether it splits the keys.
    step, split = teams * _KEYS_PER_TEAM, exceeds(keys, _MAX_UNSPLIT_KEYS)
    span = _MAX_UNSPLIT_KEYS + split * (step * _STEPS_PER_PART - _MAX_UNSPLIT_KEYS)
    parts = 1 + split * (ceil_div(keys, step * _STEPS_PER_PART) - 1)

    inputs = scoring.inputs(ctx, q, k, mask) | {"v": by_rows(ctx, v, batch)}
    uniforms = scoring.uniforms | {"span": span, "is_split": split}
    rotary = token and token.rotary
    if token:
        by_line, lines = Access(None, (3, 1), quads=True), prod(token.key.shape[:2])
        inputs |= {"new_k": (token.key, by_line), "new_v": (token.value, by_line)}
        uniforms |= {"first_line": token.start * lines, "sharing": rows // lines}
        if token.lengths:
            inputs["lengths"] = token.lengths
    if rotary:
        inputs |= rotary.inputs
        uniforms |= {"first_position": rotary.first_position, "heads": prod(batch[1:])}

    shape, layout = (*batch, 1, width), Layout.packed(q.rank - 1, half=ctx.halves(q.dtype))
    tensors, accesses = split_inputs(inputs)
    program = Program(
        "attention/one_query",
        accesses,
        q.dtype,
        shape,
        layout,
        entry="work_group",
        constants={
            "lanes": lanes,
            "teams": teams,
            "each": _KEYS_PER_TEAM,
            "head_quads": head_quads,
            "value_quads": value_quads,
            "turn": rotary and rotary.turn,
            **scoring.constants,
        },
        uniforms=uniforms,
        work_groups=parts * rows,
        iterations=ceil_div(_MAX_UNSPLIT_KEYS, step) * (head_quads + 2) + head_quads + 2 * teams,
        flops=2 * rows * keys * (head + width),
        also_stores=("parts", "keys", "values") if token else ("parts",),
    )
    result = ctx.handler.new_data(q.dtype, shape, layout)
    partial = ctx.handler.new_data(FLOAT32, (parts, rows, 4 * value_quads + 4), Layout.packed(2))
    caches = [x.storage.home for x in (k, v) if token and x.storage.home]
    ctx.handler.write(program, tensors, [result, partial, *caches])
    if not same(split, 0):
        join = Program(
            "attention/join_parts",
            {"parts": Access(groups="axes", quads=True)},
            q.dtype,
            shape,
            layout,
            entry="quad",
            constants=scoring.constants,
            iterations=parts,
            texels=(0, split * result.spec.texels),
        )
        ctx.handler.write(join, [Storage.lying_in(partial).view()], [result])
    return Storage.lying_in(result).view()
