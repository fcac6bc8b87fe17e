"""ONNX's Attention and RotaryEmbedding operators.

What their kernels lack, such as giving out the scores, runs through ONNX's function bodies.
"""

from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.cached_attention import Sight, append_and_attend, attend, rotate
from webgl_engine.kernels.caches import Place
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.rotary import Rotary, Turn
from webgl_engine.kernels.scoring import Scoring
from webgl_engine.ops.movement import concat
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.dtypes import BOOL, FLOAT16, FLOAT32, element_type
from webgl_engine.tensors.sizes import divides
from webgl_engine.textures.tensor import View


def _is_plain(node: Node, graph: Graph) -> bool:
    """bfloat16 is left to the function body too, which says where it rounds."""
    float32 = element_type(FLOAT32).number
    values_and_mask = [graph.dtypes.get(name) for name in node.inputs[2:4] if name]
    return (
        node.attributes.get("softmax_precision", float32) == float32
        and not any(node.outputs[3:])
        and set(values_and_mask) <= {FLOAT16, FLOAT32, BOOL}
    )


@operator(
    "Attention",
    since=23,
    types=frozenset({FLOAT16, FLOAT32}),
    attributes=["qk_matmul_output_mode", "softmax_precision"],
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
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **_: float,
) -> tuple[View, ...]:
    flat = q.rank == 3
    if flat:
        q = by_head(ctx, q, q_num_heads)
        k, v = by_head(ctx, k, kv_num_heads), by_head(ctx, v, kv_num_heads)
    held = past_key.shape[2] if past_key else 0
    keys, reach = held + k.shape[2], (left_window_size, 0 if is_causal else right_window_size)
    sight = Sight(keys, None if nonpad_kv_seqlen else held, reach, attn_mask, nonpad_kv_seqlen)
    scoring = Scoring(q.shape[3] ** -0.5 if scale is None else scale, softcap=max(softcap, 0.0))
    if past_key and q.size and all(x.size and divides(4, x.shape[3]) for x in (k, v)):
        pasts, place = (past_key, past_value), Place(2, held, keys)
        y, k, v = append_and_attend(ctx, q, (k, v), pasts, place, sight, scoring)
    else:
        if past_key and past_value:
            k, v = concat(ctx, past_key, k, axis=2), concat(ctx, past_value, v, axis=2)
        y = attend(ctx, q, k, v, sight, scoring)
    return join_heads(ctx, y) if flat else y, k, v


def _turns_whole_texels(node: Node, graph: Graph) -> bool:
    x, table = (graph.shapes.get(name) or (None,) for name in node.inputs[:2])
    heads = node.attributes.get("num_heads", 0) if len(x) == 3 else 1
    if not (x[-1] and table[-1] and heads > 0 and any(node.inputs[3:])):
        return False
    return x[-1] % (4 * heads) == 0 and table[-1] % 4 == 0


@operator(
    "RotaryEmbedding",
    since=23,
    types=frozenset({FLOAT16, FLOAT32}),
    attributes=["rotary_embedding_dim"],
    supports=_turns_whole_texels,
)
def rotary_embedding(
    ctx: OpContext,
    x: View,
    cos_cache: View,
    sin_cache: View,
    position_ids: View,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    **_: int,
) -> View:
    turn = Turn(int(cos_cache.shape[1]), bool(interleaved), counts=False)
    rotary = Rotary(turn, cos_cache, sin_cache, 0, position_ids)
    if x.rank == 4:
        return rotate(ctx, x, rotary)
    return join_heads(ctx, rotate(ctx, by_head(ctx, x, num_heads), rotary))


def by_head(ctx: OpContext, x: View, heads: int) -> View:
    """From (batch, tokens, heads * width) to (batch, heads, tokens, width)."""
    return ctx.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def join_heads(ctx: OpContext, x: View) -> View:
    batch, heads, tokens, width = x.shape
    return ctx.reshape(x.transpose((0, 2, 1, 3)), (batch, tokens, heads * width))
