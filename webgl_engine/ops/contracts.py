"""Holding operands to their operator's contract."""

from collections.abc import Mapping, Sequence
from typing import Any

from webgl_engine.graph.contracts import CONTRACTS
from webgl_engine.graph.contracts.terms import Contract
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.checks import check_range
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.textures.tensor import View


def enforce(
    ctx: OpContext, contract: Contract, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> None:
    for number, (low, high) in contract(*operands, **attributes).items():
        check_range(ctx, operands[number], low, high, what="value")


@operator("CheckOperands", domain=FUSED_DOMAIN)
def check_operands(
    ctx: OpContext,
    passed: View,
    *operands: View | None,
    op_type: str,
    attributes: tuple[tuple[str, Any], ...],
) -> View:
    """For a node that its function body has replaced. That reads one operand through `passed`."""
    enforce(ctx, CONTRACTS[op_type], operands, dict(attributes))
    return passed
