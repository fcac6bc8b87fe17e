"""Elementwise operators. Most are a line of kernels/formulas.py."""

from typing import Any

from webgl_engine.graph.ir import FUSED_DOMAIN, Chain, Graph, Link, Node
from webgl_engine.kernels.checks import check_divisor
from webgl_engine.kernels.elementwise import apply, evaluate
from webgl_engine.kernels.elementwise import cast as convert
from webgl_engine.kernels.expressions import CAST_DEFAULTS
from webgl_engine.kernels.formulas import ANY, FORMULAS, REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, INTEGERS, as_dtype, element_type
from webgl_engine.textures.tensor import View

_DIVISIONS = ("Div", "Mod")


def is_elementwise(node: Node, graph: Graph) -> bool:
    """Whether the node can be a link of a chain, where no divisor can be checked."""
    if node.op_type in _DIVISIONS and graph.dtypes.get(node.inputs[1]) in INTEGERS:
        divisor = graph.constants.get(node.inputs[1])
        if divisor is None or not divisor.load().all():
            return False
    return not node.domain and (node.op_type in FORMULAS or node.op_type == "Cast")


def _formula(ctx: OpContext, *operands: View | None, node: Node, **attributes: Any) -> View:
    result = _in_batches(ctx, node.op_type, list(operands), attributes)
    if node.op_type in _DIVISIONS and result.dtype in INTEGERS and result.size and operands[1]:
        check_divisor(ctx, operands[1])
    return result


def _in_batches(
    ctx: OpContext, op_type: str, operands: list[View | None], attributes: dict[str, Any]
) -> View:
    """Sum, Max and Min may have more operands than a shader has samplers."""
    most = ctx.capabilities.max_samplers
    while len(operands) > most:
        operands[:most] = [apply(ctx, op_type, *operands[:most])]
    return apply(ctx, op_type, *operands, **attributes)


for _name, _entry in FORMULAS.items():
    operator(
        _name,
        types=_entry.types,
        typed=_entry.typed,
        attributes=_entry.defaults,
        needs_doubles=_entry.needs_doubles,
    )(_formula)


@operator("Elementwise", domain=FUSED_DOMAIN)
def fused_chain(ctx: OpContext, *operands: View, chain: Chain) -> View:
    return evaluate(ctx, chain, operands)


@operator("Mean", types=REALS)
def mean(ctx: OpContext, *operands: View) -> View:
    dtype, count = operands[0].dtype, len(operands)
    # A sum of narrow floats may overflow where their mean does not.
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
    if count > ctx.capabilities.max_samplers:
        operands = (_in_batches(ctx, "Sum", [convert(ctx, x, wide) for x in operands], {}),)
    terms = len(operands)
    links = (
        Link("Sum", tuple(range(terms))),
        Link("Cast", (terms + 1,), (("to", element_type(wide).number),)),
        Link("Div", (terms + 2, terms)),
        Link("Cast", (terms + 3,), (("to", element_type(dtype).number),)),
    )
    return evaluate(ctx, Chain(terms + 1, links), [*operands, ctx.constant(count, wide)])


@operator("Cast", since=6, types=ANY, attributes=CAST_DEFAULTS)
def cast(ctx: OpContext, x: View, *, to: int, **rounding: Any) -> View:
    if x.dtype == as_dtype(to):
        return x
    return apply(ctx, "Cast", x, to=to, **rounding)


@operator("CastLike", types=ANY, attributes=CAST_DEFAULTS)
def cast_like(ctx: OpContext, x: View, like: View, **rounding: Any) -> View:
    return cast(ctx, x, to=element_type(like.dtype).number, **rounding)
