"""Choosing the results that `precision="float16"` stores in half floats.

A stored half float saturates at 65,504. Trained models pass that in residual streams, squares,
scores and masks, and count on a sum, a norm or a softmax to bring them back. So a result is halved
only if all that becomes of it is the operand of another product.
"""

from webgl_engine.graph.ir import FUSED_DOMAIN, MOVING_OPERATORS, Graph, Node
from webgl_engine.graph.passes.editor import Support

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "Linear", "MatMul"}
_ATTENTIONS = ("Attention", "RegroupedAttention")
# Their results are about as large as their operands.
_KEEPING_SIZE = MOVING_OPERATORS | {"MaxPool", "ReadAs", "Resize", "Upsample"}


def mark_half_results(graph: Graph, support: Support) -> None:
    needs_range = set(graph.outputs)
    for node in reversed(graph.nodes):
        bears_halves = needs_range.isdisjoint(filter(None, node.outputs))
        node.half_results = bears_halves and node.op_type in (*_PRODUCTS, "MaxPool")
        if node.op_type in _PRODUCTS or node.op_type in _ATTENTIONS:
            # Attention's mask, like a bias, is added to a product.
            operands = node.inputs[: 3 if node.op_type in _ATTENTIONS else 2]
            added = [*node.inputs[len(operands) :], *node.epilogue_inputs]
            needs_range.update(() if node.half_results else added)
            if node.op_type == "Linear" and node.inputs[1]:
                # It starts with a norm.
                needs_range.add(node.inputs[0])
        elif node.op_type in ("Shape", "Size"):
            continue
        elif not (bears_halves and _passes_on(node, graph, support)):
            needs_range.update(node.reads())


def _passes_on(node: Node, graph: Graph, support: Support) -> bool:
    is_chain = (node.domain, node.op_type) == (FUSED_DOMAIN, "Elementwise")
    return is_chain or node.op_type in _KEEPING_SIZE or support.is_elementwise(node, graph)
