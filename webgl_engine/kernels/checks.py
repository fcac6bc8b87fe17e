"""Refusing wrong values, such as indices out of range, wherever they lie.

The host tests what it has. Shaders test the rest, and their verdict comes back with the results.
"""

from webgl_engine.codegen.program import Access
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.tensors.dtypes import INT32, INT64
from webgl_engine.tensors.sizes import ceil_div, fits, same, several, size_key
from webgl_engine.textures.tensor import Origin, View

_CHUNK = 64


def check_range(
    ctx: OpContext,
    tensor: View,
    low: int | tuple[int, ...],
    high: int | tuple[int, ...],
    *,
    what: str = "index",
    ignored: int | None = None,
) -> None:
    """Refuse values outside [low, high]. Tuples hold a bound for each place of the last axis."""
    lows, highs = (x if isinstance(x, tuple) else (x,) for x in (low, high))
    if lows:
        _check(
            ctx,
            tensor,
            RangeCheck(ctx.handler.label, what, tensor.storage.name, lows, highs, ignored),
        )


def check_divisor(ctx: OpContext, tensor: View) -> None:
    _check(ctx, tensor, RangeCheck(ctx.handler.label, "divisor", tensor.storage.name))


def _check(ctx: OpContext, tensor: View, check: RangeCheck) -> None:
    storage, tape = tensor.storage, ctx.handler.tape
    if not tensor.size:
        return
    extremes_tell = storage.extremes is not None and len(check.low) == 1 and check.ignored is None
    if tape and extremes_tell and tensor.desc.is_whole(storage.shape):
        tape.checks.append((tensor, check))
    elif storage.load is None:
        _check_in_shaders(ctx, tensor, check)
    elif tape is not None and storage.origin is Origin.RUN:
        tape.checks.append((tensor, check))
    elif not tensor.desc.is_symbolic:
        if tape is None or not check.passes(ctx.host_sizes(tensor)):
            check.test(tensor.on_host())
    # A part of a constant is right if all of it is.
    elif len(check.low) > 1 or not check.passes(ctx.host_sizes(storage.view())):
        _check_in_shaders(ctx, tensor, check)


def _check_in_shaders(ctx: OpContext, tensor: View, check: RangeCheck) -> None:
    tape = ctx.handler.tape
    checks = tape.shader_checks if tape else {}
    key = tensor.id, tensor.desc.key, *map(size_key, (*check.low, *check.high)), check.ignored
    if key in checks:
        return
    checks[key] = check
    inputs: dict[str, Input] = {"values": tensor}
    if check.ignored is not None:
        inputs["ignored"] = ctx.constant(check.ignored, INT64)
    uniforms = {"number": len(checks), "lows": check.low, "highs": check.high}
    count = tensor.size
    # Each pass leaves the first failure of every chunk.
    while "values" in inputs or not same(count, 1):
        is_last = fits(count, _CHUNK) if "found" in inputs else not several(ceil_div(count, _CHUNK))
        chunks = 1 if is_last else ceil_div(count, _CHUNK)
        if is_last and tape and tape.verdict:
            inputs["earlier"] = tape.verdict, Access(quads=True)
        found = ctx.compute(
            "indexing/check",
            inputs,
            INT32,
            (4 * chunks,),
            entry="quad",
            constants={"chunk": _CHUNK, "bounds": len(check.low)},
            uniforms=uniforms | {"count": count},
            iterations=_CHUNK,
        )
        inputs, count = {"found": (found, Access(quads=True))}, chunks
    if tape:
        tape.verdict = found
    else:
        ctx.await_verdict(found, [check])
