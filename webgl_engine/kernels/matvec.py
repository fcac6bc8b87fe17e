"""The product of a few rows with a matrix of weights, as when a language model decodes."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Glsl
from webgl_engine.kernels.elementwise import Epilogue
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.weights import Weights
from webgl_engine.tensors.dtypes import DType
from webgl_engine.tensors.sizes import ceil_div, is_symbolic
from webgl_engine.textures.tensor import View

# Each row expands the weights anew, so with more of them the tiled products win.
MAX_ROWS = 4

# These figures, and those of `share_out`, were the best of those timed on an H100.
_MAX_THREADS, _MIN_THREADS = 512, 64
_DEEP = 4096
# Two quads of sums, and a sum of squares.
_SHARED_BYTES_EACH = 36
# It takes about this many to keep a processor's share of the memory busy.
_THREADS_PER_PROCESSOR = 1024


class Shares(NamedTuple):
    """A work group of `across` x `slices` threads.

    Each sums `quads` quads of columns over every `slices`th run of `run` weights.
    """

    across: int
    slices: int
    quads: int
    run: int

    @property
    def rounds(self) -> list[tuple[int, int]]:
        """How many slices hold a part of the sum, before and after each round of adding them."""
        counts = [self.slices, *(count for count in (8, 1) if self.slices >= 2 * count)]
        return list(pairwise(counts))


class Norm(NamedTuple):
    """The RMS normalisation of the rows."""

    gain: View
    epsilon: float


def has_few_rows(ctx: OpContext, a: View) -> bool:
    is_usable = ctx.capabilities.stage == "compute" and ctx.may_use("matvec")
    return is_usable and prod(a.shape[:-1]) <= MAX_ROWS


def matvec(
    ctx: OpContext,
    a: View,
    weights: Weights,
    dtype: DType,
    epilogue: Epilogue,
    norm: Norm | None = None,
    gate: int = 0,
) -> View | None:
    """None if the kernel cannot do it all in one pass.

    gate: the input of the epilogue that is the product with the second half of the columns.
    """
    if is_symbolic(weights.depth, weights.width) or not weights.depth * weights.width:
        return None
    rows, shape = prod(a.shape[:-1]), (*a.shape[:-1], weights.width // (2 if gate else 1))
    width = quads(shape[-1])
    shares = share_out(ctx, weights, width, bool(gate))
    fused = epilogue.fuse(ctx, dtype, shape, a.rank - 1, 4 * shares.quads)
    if gate and fused.rest.chain.links:
        return None
    inputs = {"a": ctx.quad_input(a, (a.rank - 1, 1)), **weights.inputs, **fused.inputs}
    if norm:
        inputs["gain"] = norm.gain, Access(None, (1,), quads=True)
    result = ctx.compute(
        "product/matvec",
        inputs,
        fused.expression.dtype,
        shape,
        layout=Layout.packed(a.rank - 1, half=ctx.halves(fused.expression.dtype)),
        entry="work_group",
        work_groups=rows * ceil_div(width, shares.across * shares.quads),
        constants=weights.constants(shares.run)
        | {"shares": shares, "gate": gate, "epilogue": fused.expression, "V": Glsl("vec4")},
        uniforms=weights.uniforms
        | {"rows": rows, "quads": width, "epsilon": float(norm.epsilon if norm else 0)},
        iterations=ceil_div(weights.depth, shares.run * shares.slices),
        flops=2 * rows * weights.depth * weights.width,
    )
    return fused.rest.apply(ctx, result)


def share_out(ctx: OpContext, weights: Weights, width: int, gated: bool) -> Shares:
    """For a result of `width` quads."""
    format = weights.format
    # A run has one scale. Short ones are quickest, but a deep sum gains by fetching fewer scales.
    run = 4
    if format and not format.gguf:
        lengths = (16, 8) if weights.depth >= _DEEP else (8,)
        run = next((length for length in lengths if format.block % length == 0), 4)
    if not ctx.uses_work_groups:
        return Shares(8, 1, 1, run)
    processors = ctx.capabilities.processors
    # Two quads share each fetch of the row.
    each = 2 if width >= 32 * processors and not gated else 1
    # Eight texels fill a cache line, but leave fewer work groups.
    across = 8 if width >= (16 if format else 2) * processors else 4
    wanted = _THREADS_PER_PROCESSOR * processors * each // width
    threads = min(_MAX_THREADS, ctx.capabilities.max_threads(_SHARED_BYTES_EACH))
    most = max(min(wanted, threads // across), _MIN_THREADS // across)
    runs = ceil_div(weights.depth, run)
    return Shares(across, ceil_div(runs, ceil_div(runs, most)), each, run)
