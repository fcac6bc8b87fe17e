"""The operators of onnxruntime that have no rewrite: why, and what to do instead."""

from webgl_engine.graph.contrib.registry import MICROSOFT
from webgl_engine.graph.ir import Node

NCHWC = "com.microsoft.nchwc"

REFUSED = {
    "A whole search loop, or a part of one. Export the encoder and the decoder by themselves, "
    "and search in Python.": (
        "BeamSearch", "BifurcationDetector", "DecoderMaskedMultiHeadAttention",
        "DynamicTimeWarping", "GreedySearch", "Sampling", "WhisperBeamSearch",
    ),
    "It tokenizes or hashes, which is no work for shaders. Do that before the model, and feed "
    "the ids.": ("MurmurHash3", "NGramHashMapping", "Tokenizer", "VarlenNGramHashMapping"),
    "The engine does not read weights that are packed this way. Use the model's float file, or "
    "one with MatMulNBits.": ("GatherPacked", "MatMulFpQ4", "QMoE"),
    "It needs a kernel of its own, which the engine lacks. Export the model with standard "
    "operators.": (
        "AttnLSTM", "GatedDeltaNet", "MaxpoolWithMask", "MoE", "MoEGroupRouter",
        "SparseAttention", "VarlenCausalConvWithState", "WordConvEmbedding",
    ),
    "It pivots row by row, which suits no shader. Invert the matrix outside the model.": (
        "Inverse",
    ),
    "It takes a sparse tensor, which the engine cannot be fed. Use MatMul on a dense one.": (
        "SparseToDenseMatMul",
    ),
}  # fmt: skip
TIED_TO_A_CPU = (
    "The file is tied to the memory layout of the CPU that optimised it. Use the original, or "
    "save it at the level ORT_ENABLE_EXTENDED."
)
_UNKNOWN = (
    "Neither the engine nor the installed onnx has it. Export the model with standard operators."
)


def reason_for(node: Node) -> str:
    if node.domain == NCHWC:
        return TIED_TO_A_CPU
    reasons = (reason for reason, names in REFUSED.items() if node.op_type in names)
    return next(reasons, _UNKNOWN) if node.domain == MICROSOFT else _UNKNOWN
