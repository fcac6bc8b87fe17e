"""Finding where along an axis the largest or smallest values lie."""

from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import INT32, INT64
from webgl_engine.tensors.sizes import ceil_div, fits, same
from webgl_engine.textures.tensor import View

_CHUNK, _BATCH = 64, 8


def find_extremes(
    ctx: OpContext, x: View, axis: int, *, smallest: bool = False, last: bool = False
) -> View:
    """The int64 positions, with the axis kept. Each pass leaves one candidate for every chunk."""
    before, steps, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not steps and 0 not in (*before, *after):
        raise InvalidArgumentError(f"axis {axis} of {list(x.shape)} is empty, so it has no extreme")
    inputs: dict[str, Input] = {"x": (x, Access(groups=(len(before), 1, len(after))))}
    while True:
        chunks = 1 if fits(steps, _CHUNK) else ceil_div(steps, _CHUNK)
        found = ctx.compute(
            "reduction/extremes",
            inputs,
            INT64 if same(chunks, 1) else INT32,
            (*before, chunks, *after),
            constants={"smallest": smallest, "last": last, "chunk": _CHUNK, "batch": _BATCH},
            uniforms={"steps": steps, "chunks": chunks},
            iterations=_CHUNK,
        )
        if same(chunks, 1):
            return found
        inputs["candidates"], steps = found, chunks
