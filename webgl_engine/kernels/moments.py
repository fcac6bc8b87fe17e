"""The mean and the deviation of each group of an image's channels, in two dispatches.

The image is read once and as it lies, packed along its channels.
"""

from math import prod

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import FLOAT32
from webgl_engine.tensors.sizes import ceil_div, estimate
from webgl_engine.textures.tensor import View

# Neighbouring teams read neighbouring quads of one pixel; a thread, a batch of pixels at once.
_TEAMS, _BATCH = 8, 8
_GROUPS_PER_PROCESSOR = 4
# Two quads of totals, and a share of the leaders' totals.
_SHARED_BYTES_EACH = 64


def serves(ctx: OpContext, x: View) -> bool:
    is_packed = x.rank > 2 and 0 not in x.shape and ctx.packed_axis(x) == 1
    return ctx.uses_work_groups and ctx.may_use("moments") and is_packed


def of_groups(ctx: OpContext, x: View, groups: int, epsilon: float) -> tuple[View, View]:
    """For each channel, its group's mean and inverse deviation. They broadcast to x."""
    (images, channels), pixels = x.shape[:2], prod(x.shape[2:])
    threads = ctx.capabilities.max_threads(_SHARED_BYTES_EACH)
    members, across = min(threads // _TEAMS, 32), ceil_div(quads(channels), _TEAMS)
    batches = ceil_div(estimate(images * pixels * across), members * _BATCH)
    rounds = ceil_div(batches, _GROUPS_PER_PROCESSOR * ctx.capabilities.processors)
    chunk = rounds * members * _BATCH
    chunks = ceil_div(pixels, chunk)
    parts = ctx.compute(
        "reduction/channel_moments",
        {"x": (ctx.move_last(x, 1), Access(None, (1, x.rank - 2, 1), quads=True, masked=False))},
        FLOAT32,
        (images, chunks, 2, channels),
        layout=Layout.packed(3),
        entry="work_group",
        work_groups=images * chunks * across,
        constants={"teams": _TEAMS, "members": members, "batch": _BATCH},
        uniforms={"chunk": chunk, "chunks": chunks},
        iterations=rounds,
    )
    members, size = min(threads // 4, 128), channels // groups
    found = ctx.compute(
        "reduction/group_moments",
        {"parts": (parts, BY_AXES)},
        FLOAT32,
        (images, 2, channels),
        layout=Layout.packed(2),
        entry="work_group",
        work_groups=images * quads(channels),
        constants={"teams": 4, "members": members},
        uniforms={"chunk": chunk, "pixels": pixels, "group_size": size, "epsilon": float(epsilon)},
        iterations=ceil_div(chunks * size, members),
    )
    shape = (images, channels, *[1] * (x.rank - 2))
    means, factors = (ctx.slice(found, 1, n, n + 1).reshape(shape) for n in range(2))
    return means, factors
