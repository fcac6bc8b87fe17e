"""What operators demand of their operands, beyond what their own code would notice.

A function body or the CPU fallback checks little: where an operand is too small it broadcasts, and
gives numbers. A contract takes the operands and attributes as an operator does, and raises for a
shape that does not fit. It returns the bounds within which integer operands must lie.
"""

from webgl_engine.graph.contracts import general, transformers
from webgl_engine.graph.contracts.terms import CONTRACTS, Contract
from webgl_engine.graph.ir import Node

__all__ = ["CONTRACTS", "contract_of", "general", "transformers"]


def contract_of(node: Node) -> Contract | None:
    is_onnxs = not node.domain or node.domain.startswith("ai.onnx")
    return CONTRACTS.get(node.op_type) if is_onnxs else None
