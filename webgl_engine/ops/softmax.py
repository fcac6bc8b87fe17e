"""Softmax and its relatives. Before opset 13 they work on all the axes from `axis` on, as one."""

from math import prod

from webgl_engine.graph.ir import Node
from webgl_engine.kernels.extremes import find_extremes
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.softmax import softmax
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.textures.tensor import View


@operator("Softmax", "LogSoftmax", types=REALS)
def softmax_(ctx: OpContext, x: View, *, axis: int | None = None, node: Node) -> View:
    return softmax(ctx, x, _axes(x, axis, node.opset), log=node.op_type == "LogSoftmax")


@operator("Hardmax", types=REALS)
def hardmax(ctx: OpContext, x: View, *, axis: int | None = None, opset: int) -> View:
    axes = _axes(x, axis, opset)
    if not x.size:
        return x
    parts = (x.shape[: axes.start], x.shape[axes.start : axes.stop], x.shape[axes.stop :])
    outer, length, inner = map(prod, parts)
    peaks = find_extremes(ctx, ctx.reshape(x, (outer, length, inner)), 1)
    uniforms = {"line_length": length, "inner": inner}
    return ctx.compute("reduction/hardmax", {"peaks": peaks}, x.dtype, x.shape, uniforms=uniforms)


def _axes(x: View, axis: int | None, opset: int) -> range:
    flattens = opset < 13
    first = normalize_axis((1 if flattens else -1) if axis is None else axis, x.rank)
    return range(first, x.rank if flattens else first + 1)
