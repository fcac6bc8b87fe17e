"""The change between float16 and float32 that costs no dispatch."""

from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import as_dtype
from webgl_engine.textures.tensor import View


@operator("ReadAs", domain=FUSED_DOMAIN)
def read_as(ctx: OpContext, x: View, *, to: int) -> View:
    """Unlike Cast, it leaves any rounding to whatever writes the values next."""
    return x.read_as(as_dtype(to))
