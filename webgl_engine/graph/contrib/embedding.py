"""BERT's first layer: the embeddings of words, positions and segments, summed and normalised."""

from webgl_engine.graph.contrib.builder import Builder, Value, require
from webgl_engine.graph.contrib.quantized import dequantize
from webgl_engine.graph.contrib.registry import rewrite
from webgl_engine.tensors.dtypes import INT32, INT64

_MASK_INPUT = 7


@rewrite("EmbedLayerNormalization")
def embed_layer_normalization(
    g: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    """`mask_index_type` only tells shape inference whether the second output is there."""
    input_ids = _as_fed(g, input_ids)
    total = g.Gather(word_embedding, input_ids)
    if position_ids is None:
        total += position_embedding.slice(0, 0, input_ids.size(1))
    else:
        total += g.Gather(position_embedding, _as_fed(g, position_ids))
    if segment_ids is not None:
        total += g.Gather(*require(segment_embedding=segment_embedding), _as_fed(g, segment_ids))
    y = g.LayerNormalization(total, gamma, beta, epsilon=epsilon)
    return y, _lengths(g, input_ids, mask), total


@rewrite("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    g: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero_point: Value,
    position_zero_point: Value,
    segment_zero_point: Value | None,
    gamma_zero_point: Value,
    beta_zero_point: Value,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    input_ids = _as_fed(g, input_ids)
    places = positions.slice(0, 0, input_ids.size(1))
    total = dequantize(g.Gather(words, input_ids), word_scale, word_zero_point)
    total += dequantize(places, position_scale, position_zero_point)
    if segment_ids is not None:
        table, scale = require(segment_embedding=segments, segment_embedding_scale=segment_scale)
        total += dequantize(g.Gather(table, _as_fed(g, segment_ids)), scale, segment_zero_point)
    gain = dequantize(gamma, gamma_scale, gamma_zero_point)
    shift = dequantize(beta, beta_scale, beta_zero_point)
    return g.LayerNormalization(total, gain, shift, epsilon=epsilon), _lengths(g, input_ids, mask)


def counted_mask(g: Builder, lengths: Value) -> Value | None:
    """The mask that one of these operators counted to get the lengths."""
    node = g.producers.get(lengths.name)
    if node and node.op_type.endswith("EmbedLayerNormalization"):
        mask = node.inputs[_MASK_INPUT : _MASK_INPUT + 1]
        if any(mask) and node.outputs.index(lengths.name) == 1:
            return _as_fed(g, Value(g, *mask))
    return None


def _as_fed(g: Builder, ids: Value) -> Value:
    """The optimiser narrows a model's int64 inputs for this operator, which would be a dispatch."""
    cast = g.producers.get(ids.name)
    narrowed = cast and cast.op_type == "Cast" and g.graph.dtypes.get(cast.inputs[0]) == INT64
    return Value(g, cast.inputs[0]) if cast and narrowed and ids.dtype == INT32 else ids


def _lengths(g: Builder, input_ids: Value, mask: Value | None) -> Value:
    """How many ones each row of the mask has."""
    if mask is None:
        return g.Expand(g.constant(0, INT32), input_ids.size(0))
    mask = _as_fed(g, mask)
    return g.ReduceSum(g.Equal(mask, mask.like(1)).cast(INT32), [1], keepdims=0)
