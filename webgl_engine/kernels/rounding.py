"""Rounding a tensor to 256 steps across its own range, in work groups."""

from webgl_engine.codegen.layouts import quads
from webgl_engine.codegen.program import Access
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import FLOAT32, Shape
from webgl_engine.tensors.sizes import ceil_div, fits
from webgl_engine.textures.tensor import View

# The shader folds its threads' results by eights, three times.
_THREADS, _FETCHES = 8**3, 8
# Every work group reads this many quads in less time than another dispatch would take.
_MAX_SOURCE_QUADS = 1 << 15


def serves(ctx: OpContext) -> bool:
    is_large = ctx.capabilities.max_invocations >= _THREADS
    return ctx.uses_work_groups and is_large and ctx.may_use("rounding")


def round_to_8_bits(ctx: OpContext, x: View) -> View:
    def run(inputs: dict[str, View], shape: Shape, work_groups: int) -> View:
        count = quads(inputs["source"].size)
        flat: dict[str, Input] = {
            name: (tensor, Access(None, (0, tensor.rank), quads=True))
            for name, tensor in inputs.items()
        }
        return ctx.compute(
            "quantization/round",
            flat,
            FLOAT32,
            shape,
            entry="work_group",
            work_groups=work_groups,
            constants={"threads": _THREADS, "fetches": _FETCHES},
            uniforms={"source_quads": count},
            iterations=_MAX_SOURCE_QUADS // _THREADS,
        )

    source = x
    while not fits(quads(source.size), _MAX_SOURCE_QUADS):
        spans = ceil_div(quads(source.size), _THREADS * _FETCHES)
        source = run({"source": source}, (4 * spans,), spans)
    return run({"source": source, "x": x}, x.shape, ceil_div(quads(x.size), _THREADS))
