"""Rescaling each line of a tensor by its own statistics: the normalisations and softmax.

All of them fold a line for its centre, fold it again for a factor, and then run an elementwise
chain. Rows that fit a work group's registers do all three in one dispatch.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from webgl_engine.codegen.layouts import Layout, quads
from webgl_engine.codegen.program import Access, Glsl
from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, evaluate
from webgl_engine.kernels.expressions import Expression, compile_chain
from webgl_engine.kernels.folds import FOLDS, Fold, fold_code, working_type
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.reduction import Tiling, fold_axes
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, DType, element_type
from webgl_engine.tensors.sizes import ceil_div, fits
from webgl_engine.textures.tensor import View


class Method(NamedTuple):
    """A value becomes `joined_by(function(value - centre), factor)`; both name ONNX operators."""

    centre: Fold | None
    factor: Fold
    function: str | None = None
    joined_by: str = "Mul"


class Affine(NamedTuple):
    """What follows the normalisation: a scale, a bias and any fused operators, all broadcast."""

    scale: View | None = None
    bias: View | None = None
    epilogue: Epilogue = NO_EPILOGUE

    @property
    def operands(self) -> list[View]:
        return [x for x in (self.scale, self.bias, *self.epilogue.operands) if x is not None]


_PLAIN = Affine()

# The squares are taken about the mean: E[x^2] - E[x]^2 cancels to nothing when that is large.
SQUARED_DEVIATION = "(value - centre) * (value - centre)"
_INVERSE_ROOT = "inversesqrt(total / {to}(count) + {to}(parameter))"
STANDARD = Method(FOLDS["mean"], Fold(term=SQUARED_DEVIATION, finish=_INVERSE_ROOT))
ROOT_MEAN_SQUARE = Method(None, Fold(term="value * value", finish=_INVERSE_ROOT))

# Few and coarse, so that a growing sequence seldom needs another program.
_ROW_TILINGS = (
    Tiling(8, 8, 4),
    Tiling(2, 32, 4),
    Tiling(1, 64, 4),
    Tiling(1, 256, 4),
    Tiling(1, 512, 8),
)


def normalize(
    ctx: OpContext,
    x: View,
    method: Method,
    axes: Sequence[int],
    parameter: float = 0.0,
    affine: Affine = _PLAIN,
    dtype: DType | None = None,
) -> View:
    """Normalise over `axes`, which are sorted and count from the front, to x's type or `dtype`."""
    if list(axes) == [ctx.packed_axis(x)] and axes[0] < x.rank - 1 and not affine.operands:
        # In the texture, an image's channels are rows.
        last = x.rank - 1
        result = normalize(ctx, ctx.move_last(x, axes[0]), method, [last], parameter, affine, dtype)
        return result.transpose([*range(axes[0]), last, *range(axes[0], last)])
    tiling = _row_tiling(ctx, x, axes, affine)
    if tiling is not None:
        types = (x.dtype, FLOAT32, FLOAT32, *(operand.dtype for operand in affine.operands))
        expression = compile_chain(_chain(method, x.dtype, affine, dtype), types)
        if expression.dtype.itemsize <= 4:
            operands = [ctx.broadcast(operand, x.shape) for operand in (x, *affine.operands)]
            return _normalize_rows(ctx, operands, axes[0], method, parameter, expression, tiling)
    centres, factors = statistics(ctx, x, method, axes, parameter)
    return rescale(ctx, x, method, centres, factors, affine, dtype)


def statistics(
    ctx: OpContext, x: View, method: Method, axes: Sequence[int], parameter: float = 0.0
) -> tuple[View, View]:
    """Each line's centre and factor, in float32 or float64."""
    working = working_type(ctx, method.factor, x.dtype)
    centres = fold_axes(ctx, x, method.centre, axes, working) if method.centre else None
    factors = fold_axes(ctx, x, method.factor, axes, working, centres=centres, parameter=parameter)
    return centres or ctx.constant(0, working), factors


def rescale(
    ctx: OpContext,
    x: View,
    method: Method,
    centres: View,
    factors: View,
    affine: Affine = _PLAIN,
    dtype: DType | None = None,
) -> View:
    """The elementwise step, with statistics that broadcast to x."""
    chain = _chain(method, x.dtype, affine, dtype)
    return evaluate(ctx, chain, [x, centres, factors, *affine.operands])


def _row_tiling(ctx: OpContext, x: View, axes: Sequence[int], affine: Affine) -> Tiling | None:
    """The smallest team that holds a line, if the lines are rows and one dispatch can do it all."""
    if not (ctx.uses_work_groups and ctx.may_use("rows")):
        return None
    if not (x.size and axes and axes[0] == x.rank - len(axes)):
        return None
    operands, packed = [x, *affine.operands], ctx.packed_axis(x)
    if any(operand.dtype.itemsize > 4 for operand in operands):
        return None
    if broadcast_shapes(*(operand.shape for operand in operands)) != x.shape:
        return None
    if len(axes) > 1 and packed is not None and packed < axes[0]:
        # Whole planes of an image, which is better left packed along its channels.
        return None
    needed = quads(prod(x.shape[axes[0] :]))
    usable = (t for t in _ROW_TILINGS if t.teams * t.members <= ctx.capabilities.max_invocations)
    return next((t for t in usable if fits(needed, t.members * t.batch)), None)


def _normalize_rows(
    ctx: OpContext,
    operands: Sequence[View],
    first_axis: int,
    method: Method,
    parameter: float,
    expression: Expression,
    tiling: Tiling,
) -> View:
    shape = operands[0].shape
    rows, length = prod(shape[:first_axis]), prod(shape[first_axis:])
    access = Access(None, (first_axis, len(shape) - first_axis), quads=True, masked=False)
    inputs: dict[str, Input] = {f"operand{i}": (x, access) for i, x in enumerate(operands)}
    named = {"centre": method.centre, "factor": method.factor}
    folds = {name: fold for name, fold in named.items() if fold}
    codes = tuple((Glsl(name), fold_code(fold, FLOAT32)) for name, fold in folds.items())
    neutrals = {f"{name}_neutral": float(fold.neutral) for name, fold in folds.items()}
    result = ctx.compute(
        "reduction/normalize_rows",
        inputs,
        expression.dtype,
        (rows, length),
        layout=Layout.packed(1),
        entry="work_group",
        work_groups=ceil_div(rows, tiling.teams),
        constants=tiling._asdict() | {"expression": expression, "folds": codes},
        uniforms=neutrals | {"parameter": float(parameter)},
    )
    return ctx.reshape(result, shape)


def _chain(method: Method, source: DType, affine: Affine, dtype: DType | None) -> Chain:
    """On the value, the centre, the factor and the affine operands. It rounds only at its end."""
    arity = 3 + len(affine.operands)
    links: list[Link] = []

    def link(op_type: str, *operands: int, **attributes: int) -> int:
        links.append(Link(op_type, operands, tuple(attributes.items())))
        return arity + len(links) - 1

    def widened(operand: int) -> int:
        working = FLOAT64 if source == FLOAT64 else FLOAT32
        return link("Cast", operand, to=element_type(working).number)

    value = widened(0)
    if method.centre:
        value = link("Sub", value, widened(1))
    if method.function:
        value = link(method.function, value)
    value = link(method.joined_by, value, widened(2))
    numbers = iter(range(3, arity))
    for op_type, operand in (("Mul", affine.scale), ("Add", affine.bias)):
        if operand is not None:
            value = link(op_type, value, widened(next(numbers)))
    value = link("Cast", value, to=element_type(source if dtype is None else dtype).number)

    fused = affine.epilogue.chain.links
    renumbered = [value, *numbers, *range(value + 1, value + 1 + len(fused))]
    for step in fused:
        operands = tuple(None if index is None else renumbered[index] for index in step.operands)
        links.append(step._replace(operands=operands))
    return Chain(arity, tuple(links))
