"""Matrix products."""

from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue, apply
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import INTEGERS, NUMBERS, kind_of
from webgl_engine.textures.tensor import View


@operator("MatMul", types=NUMBERS)
def mat_mul(ctx: OpContext, a: View, b: View, *, epilogue: Epilogue = NO_EPILOGUE) -> View:
    return matmul(ctx, a, b, epilogue)


def _scales_exactly(node: Node, graph: Graph) -> bool:
    """No shader scales an integer product by a fraction."""
    whole = all(node.attributes.get(name, 1) % 1 == 0 for name in ("alpha", "beta"))
    return whole or graph.dtypes.get(node.inputs[0]) not in INTEGERS


@operator("Gemm", since=7, types=NUMBERS, supports=_scales_exactly)
def gemm(
    ctx: OpContext,
    a: View,
    b: View,
    c: View | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    opset: int,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    if b.rank != 2 or (a.rank != 2 and opset < 29):
        raise InvalidArgumentError(f"Gemm cannot multiply shapes {a.shape} and {b.shape}")
    if kind_of(a.dtype) != "float" and (alpha % 1 or beta % 1):
        raise UnsupportedError("no shader scales an integer product by a fraction")
    a = ctx.move_last(a, -2) if transA and a.rank > 1 else a
    b = b.transpose() if transB else b
    if c is not None and beta != 0:
        c.desc.broadcast_to((*a.shape[:-1], b.shape[1]))
        scaled = c if beta == 1 else apply(ctx, "Mul", c, ctx.constant(beta, c.dtype))
        epilogue = epilogue.after("Add", scaled)
    if alpha != 1:
        epilogue = epilogue.after("Mul", ctx.constant(alpha, a.dtype))
    return matmul(ctx, a, b, epilogue)
