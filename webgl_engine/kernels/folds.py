"""Every way of folding many values into one, as GLSL expressions that the kernels share."""

import functools
from math import inf
from typing import Literal, NamedTuple

from webgl_engine.codegen.program import Glsl
from webgl_engine.codegen.render import glsl_type
from webgl_engine.errors import UnsupportedError
from webgl_engine.kernels.expressions import converter
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
    element_type,
    kind_of,
)
from webgl_engine.textures.tensor import View


class Fold(NamedTuple):
    """Each `value` gives a `term`, `combine` joins terms `a` and `b`, `finish` sees the `total`.

    Joining `neutral` changes nothing; for integers, an infinite one stands for their limit.
    `term` and `finish` may use a float `parameter` and the `centre` that an earlier fold found for
    the same values, and `finish` their `count`. {to} converts to the type in which the fold works.
    For integers, `integers` says what that is: their own, 64 bits, float32 or float64.
    """

    combine: str = "add(a, b)"
    neutral: float = 0
    term: str = "value"
    finish: str = "total"
    integers: Literal["own", "wide", "float32", "real"] = "own"


_SQUARE = "multiply(value, value)"
FOLDS = {
    "sum": Fold(),
    "mean": Fold(finish="divide(total, {to}(count))", integers="wide"),
    "prod": Fold("multiply(a, b)", 1),
    "max": Fold("maximum(a, b)", -inf),
    "min": Fold("minimum(a, b)", inf),
    "l1": Fold(term="absolute(value)"),
    "l2": Fold(term=_SQUARE, finish="sqrt_of(total)", integers="real"),
    "lp": Fold(
        term="power(absolute(value), {to}(parameter))",
        finish="power(total, {to}(1) / {to}(parameter))",
        integers="real",
    ),
    "sum_square": Fold(term=_SQUARE),
    "log_sum": Fold(finish="log_of(total)", integers="real"),
}


def norm(p: float) -> Fold:
    """The p-norm, to be run with `p` as its parameter."""
    return FOLDS["l1" if p == 1 else "l2" if p == 2 else "lp"]


def working_type(ctx: OpContext, fold: Fold, dtype: DType) -> DType:
    """The type of a fold's terms and totals: never narrower than 32 bits."""
    kind, wide = kind_of(dtype), dtype.itemsize == 8
    if kind == "float":
        return FLOAT64 if wide else FLOAT32
    if fold.integers == "float32":
        return FLOAT32
    if fold.integers == "real":
        if not ctx.capabilities.doubles:
            raise UnsupportedError(f"on {dtype} this needs float64, which the device lacks")
        return FLOAT64
    if wide or fold.integers == "wide":
        return INT64 if kind == "int" else UINT64
    return INT32 if kind == "int" else UINT32


def neutral(ctx: OpContext, fold: Fold, dtype: DType, working: DType) -> View:
    """The total of no values of `dtype`, as a uniform."""
    element = element_type(dtype)
    if kind_of(working) == "float":
        return ctx.constant(fold.neutral, working)
    low = -(2 ** (element.bits - 1)) if element.kind == "int" else 0
    high = 1 if element.kind == "bool" else low + 2**element.bits - 1
    return ctx.constant(min(max(fold.neutral, low), high), working)


class FoldCode(NamedTuple):
    """A fold in one working type, for shaders/reduction/functions.glsl."""

    type: Glsl
    to: Glsl
    combine: Glsl
    term: Glsl
    finish: Glsl


@functools.cache
def fold_code(fold: Fold, working: DType) -> FoldCode:
    to = converter(working)
    parts = (Glsl(part.format(to=to)) for part in (fold.combine, fold.term, fold.finish))
    return FoldCode(glsl_type(working), to, *parts)
