"""Chains of elementwise operators: in one dispatch of their own, or at the end of a kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import Access
from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels.expressions import Expression, compile_chain
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.desc import broadcast_shapes
from webgl_engine.tensors.dtypes import DType, Shape, element_type
from webgl_engine.tensors.sizes import same_sizes
from webgl_engine.textures.tensor import View

# llvmpipe compiles this many words in about two seconds, and ten times as many in two minutes.
_MAX_SOFTWARE_WORDS = 25_000
_WORDS_PER_LOOP = 1000


def apply(ctx: OpContext, op_type: str, *operands: View | None, **attributes: Any) -> View:
    """One elementwise operator, with broadcasting."""
    given = [operand for operand in operands if operand is not None]
    numbers = iter(range(len(given)))
    indices = tuple(None if operand is None else next(numbers) for operand in operands)
    link = Link(op_type, indices, tuple(attributes.items()))
    return evaluate(ctx, Chain(len(given), (link,)), given)


def cast(ctx: OpContext, tensor: View, dtype: DType) -> View:
    if tensor.dtype == dtype:
        return tensor
    return apply(ctx, "Cast", tensor, to=element_type(dtype).number)


def evaluate(ctx: OpContext, chain: Chain, operands: Sequence[View]) -> View:
    """A chain on broadcast operands. The result keeps the packing of the full-size ones."""
    expression = compile_chain(chain, tuple(operand.dtype for operand in operands))
    if len(chain.links) > 1 and _is_slow_to_compile(ctx, expression, 4):
        return _link_by_link(ctx, chain, operands)
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    full = [operand for operand in operands if same_sizes(operand.shape, shape)]
    views = [ctx.broadcast(operand, shape) for operand in operands]
    rank, constants = len(shape), {"expression": expression}
    weight = weight_of(expression)
    inputs: dict[str, Input]
    if not rank or not _fits_quads(expression, operands):
        inputs = {f"operand{index}": view for index, view in enumerate(views)}
        return ctx.compute(
            "elementwise/map",
            inputs,
            expression.dtype,
            shape,
            constants=constants,
            weight=4 * weight,
        )

    axis = next((a for a in map(ctx.packed_axis, full) if a is not None), None)
    if axis is None or all(ctx.fetches_quads(operand, rank) for operand in full):
        # As one long row, which is unpacked whatever the last axis's size.
        layout, groups = UNPACKED, (0, rank)
    else:
        layout, groups = Layout.packed(axis), (rank - 1, 1)
        views = [ctx.move_last(view, axis) for view in views]
    access = Access(None, groups, quads=True, masked=False)
    inputs = {f"operand{index}": (view, access) for index, view in enumerate(views)}
    return ctx.compute(
        "elementwise/map",
        inputs,
        expression.dtype,
        shape,
        layout=layout,
        entry="quad",
        constants=constants,
        weight=weight,
    )


def weight_of(expression: Expression) -> int:
    """The `Program.weight` of fetching a chain's operands for a quad, and running it."""
    bulk = expression.bulk
    return 20 * len(expression.parameter_types) + bulk.words + _WORDS_PER_LOOP * bulk.loops


def _link_by_link(ctx: OpContext, chain: Chain, operands: Sequence[View]) -> View:
    values = list(operands)
    for link in chain.links:
        arguments = [None if index is None else values[index] for index in link.operands]
        values.append(apply(ctx, link.op_type, *arguments, **dict(link.attributes)))
    return values[-1]


def _fits_quads(expression: Expression, operands: Sequence[View]) -> bool:
    return expression.dtype.itemsize <= 4 and all(x.dtype.itemsize <= 4 for x in operands)


def _is_slow_to_compile(ctx: OpContext, expression: Expression, copies: int) -> bool:
    words = copies * (expression.bulk.words + _WORDS_PER_LOOP * expression.bulk.loops)
    return ctx.capabilities.is_software and words > _MAX_SOFTWARE_WORDS


class Fused(NamedTuple):
    """A kernel's share of an epilogue (see shaders/elementwise/epilogue.glsl), and what is left."""

    expression: Expression
    inputs: dict[str, Input]
    rest: "Epilogue"


class Epilogue(NamedTuple):
    """Elementwise work on a kernel's result, which is the chain's input 0."""

    chain: Chain = Chain(1, ())
    operands: tuple[View, ...] = ()

    def after(self, op_type: str, operand: View) -> "Epilogue":
        """This epilogue, with `op_type(result, operand)` done first."""
        return Epilogue(Chain(2, (Link(op_type, (0, 1)),)), (operand,)).then(self)

    def then(self, other: "Epilogue") -> "Epilogue":
        """This epilogue, and the other on its result."""
        own, added, count = self.chain.arity, len(other.operands), len(self.chain.links)
        results = range(own + added, own + added + count + len(other.chain.links))
        first = [*range(own), *results[:count]]
        second = [first[-1], *range(own, own + added), *results[count:]]
        links = [
            link._replace(operands=tuple(x if x is None else places[x] for x in link.operands))
            for part, places in ((self, first), (other, second))
            for link in part.chain.links
        ]
        return Epilogue(Chain(own + added, tuple(links)), self.operands + other.operands)

    def apply(self, ctx: OpContext, result: View) -> View:
        """Run it as a dispatch of its own."""
        return evaluate(ctx, self.chain, [result, *self.operands]) if self.chain.links else result

    def fuse(self, ctx: OpContext, dtype: DType, shape: Shape, axis: int, copies: int = 4) -> Fused:
        """For a kernel that writes `shape` packed along `axis`: all of it, or if need be none.

        The kernel's code repeats the epilogue for each of up to `copies` values.
        """
        expression = compile_chain(self.chain, (dtype, *(x.dtype for x in self.operands)))
        if self.chain.links and (
            broadcast_shapes(shape, *(x.shape for x in self.operands)) != shape
            or not (_fits_quads(expression, self.operands) and ctx.may_use("epilogues"))
            or _is_slow_to_compile(ctx, expression, copies)
            # The kernel's own loops may take every iteration that the driver allows.
            or (expression.bulk.loops and ctx.capabilities.loop_limit)
        ):
            return NO_EPILOGUE.fuse(ctx, dtype, shape, axis)._replace(rest=self)
        access = Access(None, (len(shape) - 1, 1), quads=True, masked=False)
        inputs: dict[str, Input] = {
            f"operand{index}": (ctx.move_last(ctx.broadcast(operand, shape), axis), access)
            for index, operand in enumerate(self.operands, 1)
        }
        return Fused(expression, inputs, NO_EPILOGUE)


NO_EPILOGUE = Epilogue()
