"""A stable merge sort that only gathers, so that both stages run it."""

from math import prod
from typing import Any

from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import BOOL, INT32, Shape
from webgl_engine.tensors.sizes import ceil_div, fits
from webgl_engine.textures.tensor import View

# The items that one invocation keeps in order.
_REGISTERS = 8
# When no more than those are wanted, one invocation picks them from this many.
_SELECTION_BLOCK = 64
# An invocation for each value: searches wait on their reads, so more threads hide that better.
ONE_PER_TEXEL = Layout.unpacked(1)


def argsort(
    ctx: OpContext,
    keys: View,
    keep: int | None = None,
    *,
    descending: bool = False,
    lexical: bool = False,
) -> View:
    """The int32 indices of the first `keep` items along the last axis, in sorted order.

    Equal items keep their order, and NaN is the largest. With `lexical` the last axis holds an
    item's columns, and the one before it the items. No pass keeps more than `keep` of a run, so
    picking a few costs far less than sorting all.
    """
    *outer, count = keys.shape[: keys.rank - lexical]
    rows, keep = prod(outer), count if keep is None else keep
    columns = keys.shape[-1] if lexical else 1
    if not rows * keep:
        return ctx.broadcast(ctx.constant(0, INT32), (*outer, keep))

    def run_pass(
        shader: str, inputs: dict[str, Input], shape: Shape, comparisons: int, **uniforms: Any
    ) -> View:
        return ctx.compute(
            shader,
            {"keys": _as_items(keys, lexical), **inputs},
            INT32,
            (rows, *shape),
            layout=ONE_PER_TEXEL,
            entry="coordinates",
            constants={"descending": descending, "lexical": lexical, "registers": _REGISTERS},
            uniforms=uniforms,
            iterations=comparisons * (columns + 1),
        )

    def sort_blocks(inputs: dict[str, Input], count: int, block: int) -> View:
        shape, comparisons = (ceil_div(count, block), min(keep, _REGISTERS)), block * _REGISTERS
        return run_pass(
            "sorting/blocks", inputs, shape, comparisons, block=block, candidate_count=count
        )

    selects = keep <= _REGISTERS and not lexical
    runs = sort_blocks({}, count, _SELECTION_BLOCK if selects else _REGISTERS)
    while not fits(runs.shape[1], 1):
        _, run_count, length = runs.shape
        if selects:
            candidates = (runs, Access(groups=(1, 2)))
            runs = sort_blocks({"candidates": candidates}, run_count * length, _SELECTION_BLOCK)
        else:
            shape = (ceil_div(run_count, 2), min(2 * length, keep))
            runs = run_pass(
                "sorting/merge", {"runs": (runs, BY_AXES)}, shape, length.bit_length() + 1
            )
    return runs.reshape((*outer, keep))


def differs_from_previous(ctx: OpContext, items: View, order: View) -> View:
    """For the rows of a matrix, taken in sorted `order`: where each distinct one begins."""
    return ctx.compute(
        "sorting/differs",
        {"keys": _as_items(items, lexical=True), "order": order},
        BOOL,
        order.shape,
        constants={"descending": False, "lexical": True},
        iterations=items.shape[-1] + 1,
    )


def _as_items(keys: View, lexical: bool) -> Input:
    return keys, Access(groups=(keys.rank - 1 - lexical, 1, int(lexical)))
