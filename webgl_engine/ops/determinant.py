"""Det, by Gaussian elimination with partial pivoting: a column at a time, all matrices at once."""

from math import prod

from webgl_engine.codegen.program import Access
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.elementwise import cast
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.product import summing_type
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import INT32
from webgl_engine.textures.tensor import View


@operator("Det", types=REALS)
def determinant(ctx: OpContext, x: View) -> View:
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidArgumentError(f"{list(x.shape)} holds no square matrices")
    batch, real, rest = x.shape[:-2], summing_type(x.dtype), x
    product = ctx.broadcast(ctx.constant(1, real), batch)
    for size in range(x.shape[-1], 0, -1):
        inputs: dict[str, Input] = {"x": (rest, Access(groups=(rest.rank - 2, 1, 1)))}
        inputs["pivots"] = ctx.compute("determinant/pivot", inputs, INT32, batch, iterations=size)
        product = ctx.compute("determinant/multiply", inputs | {"product": product}, real, batch)
        smaller = (prod(batch), size - 1, size - 1)
        rest = ctx.compute("determinant/eliminate", inputs, real, smaller, entry="coordinates")
    return cast(ctx, product, x.dtype)
