"""ONNX's Attention operator, on the attention kernel.

A node that caps its scores, or asks for them, runs through ONNX's function body instead.
"""

from webgl_engine.codegen.program import BY_AXES
from webgl_engine.graph.ir import Chain, Graph, Link, Node
from webgl_engine.kernels.attention import attention
from webgl_engine.kernels.elementwise import evaluate
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.kernels.reduction import reduce
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.ops.movement import concat
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import BOOL, FLOAT32, element_type
from webgl_engine.textures.tensor import View

# Of (result, the largest bias of its row, zero).
_ZERO_WHERE_ALL_HIDDEN = Chain(
    3, (Link("IsInf", (1,), (("detect_positive", 0),)), Link("Where", (3, 2, 0)))
)


def _is_plain(node: Node, graph: Graph) -> bool:
    """Narrow floats are left to the function body too, which says where they round."""
    float32 = element_type(FLOAT32).number
    values_and_mask = [graph.dtypes.get(name) for name in node.inputs[2:4] if name]
    return (
        not node.attributes.get("softcap")
        and node.attributes.get("softmax_precision", float32) == float32
        and not any(node.outputs[3:])
        and set(values_and_mask) <= {FLOAT32, BOOL}
    )


@operator(
    "Attention",
    since=23,
    types=frozenset({FLOAT32}),
    attributes=["qk_matmul_output_mode", "softcap", "softmax_precision"],
    supports=_is_plain,
)
def onnx_attention(
    ctx: OpContext,
    q: View,
    k: View,
    v: View,
    attn_mask: View | None = None,
    past_key: View | None = None,
    past_value: View | None = None,
    nonpad_kv_seqlen: View | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **_: float,
) -> tuple[View, ...]:
    flat = q.rank == 3
    if flat:
        q = _by_head(ctx, q, q_num_heads)
        k, v = _by_head(ctx, k, kv_num_heads), _by_head(ctx, v, kv_num_heads)
    k = k if past_key is None else concat(ctx, past_key, k, axis=2)
    v = v if past_value is None else concat(ctx, past_value, v, axis=2)
    (batch, heads, queries, depth), (_batch, shared, keys, width) = q.shape, v.shape

    def grouped(x: View) -> View:
        """The heads that share keys and values get an axis, along which those broadcast."""
        if heads == shared:
            return x
        groups = shared if x.shape[1] > 1 else 1
        return ctx.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    reach = (left_window_size, 0 if is_causal else right_window_size)
    bias = _bias(ctx, (batch, heads, queries, keys), attn_mask, nonpad_kv_seqlen, past_key, reach)
    scale = depth**-0.5 if scale is None else scale
    k_transposed = grouped(k.transpose((0, 1, 3, 2)))
    y = attention(ctx, grouped(q), k_transposed, grouped(v), bias and grouped(bias), scale, False)
    y = ctx.reshape(y, (batch, heads, queries, width))
    # A query that sees no key gives zeros. The bias tells which: a NaN in the data must stay.
    if bias and (attn_mask or nonpad_kv_seqlen or left_window_size >= 0):
        peaks = reduce(ctx, bias, "max", [3], True)
        y = evaluate(ctx, _ZERO_WHERE_ALL_HIDDEN, [y, peaks, ctx.constant(0, y.dtype)])
    if flat:
        y = ctx.reshape(y.transpose((0, 2, 1, 3)), (batch, queries, heads * width))
    return y, k, v


def _by_head(ctx: OpContext, x: View, heads: int) -> View:
    return ctx.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def _bias(
    ctx: OpContext,
    scores: tuple[int, int, int, int],
    mask: View | None,
    lengths: View | None,
    past_key: View | None,
    reach: tuple[int, int],
) -> View | None:
    """`reach` is how far a query sees back and ahead; -1 is no limit."""
    (batch, heads, queries, keys), outer = scores, [1, 1]
    inputs: dict[str, Input] = {}
    if mask is not None:
        outer = list(mask.desc.pad_to_rank(4).shape[:2])
        inputs["mask"] = ctx.broadcast(mask, (batch, heads, queries), keep_last=1), BY_AXES
    if lengths is not None:
        outer[0], inputs["lengths"] = batch, lengths
    if not inputs and max(reach) < 0:
        return None
    uniforms = {
        "has_past": int(past_key is not None),
        "past_keys": past_key.shape[2] if past_key else 0,
        "reach": tuple(min(distance, MAX_ELEMENTS) for distance in reach),
    }
    shape = (*outer, queries, keys)
    return ctx.compute(
        "attention/bias", inputs, FLOAT32, shape, entry="coordinates", uniforms=uniforms
    )
