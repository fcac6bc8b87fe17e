"""The node Lengths, which steers GroupQueryAttention.

It takes `seqlens_k` and `total_sequence_length`, and gives the first as a vector, and a summary.
"""

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.ir import FUSED_DOMAIN, Node
from webgl_engine.tensors.dtypes import INT64, Array


def is_lengths(node: Node) -> bool:
    return (node.domain, node.op_type) == (FUSED_DOMAIN, "Lengths")


def summarize_lengths(seqlens_k: Array, total: Array) -> Array:
    """The tokens of the shortest and of the longest batch entry, and the total."""
    if not seqlens_k.size or total.size != 1:
        raise InvalidArgumentError("seqlens_k needs a length, and total_sequence_length just one")
    lasts = seqlens_k.reshape(-1).tolist()
    return np.array([min(lasts) + 1, max(lasts) + 1, total.item()], INT64)
