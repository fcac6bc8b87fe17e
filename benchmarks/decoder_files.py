"""Llama-shaped decoders with random 4-bit weights, as ONNX and as GGUF files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.workloads import Array

POSITIONS, BLOCK = 8192, 32


class Size(NamedTuple):
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int

    @property
    def head(self) -> int:
        return self.width // self.heads


SIZES = {
    "tiny": Size(2, 64, 4, 2, 128, 256),
    "135m": Size(30, 576, 9, 3, 1536, 49152),
    "1b": Size(16, 2048, 32, 8, 8192, 128256),
}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def constant(self, array: Array) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op_type: str, *inputs: str, outputs: Any = None, **attributes: Any) -> str:
        outputs = outputs or [f"{op_type}{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return str(outputs[0])

    def contrib(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.node(op_type, *inputs, domain="com.microsoft", **attributes)

    def matrix(self, k: int, n: int) -> tuple[str, str]:
        blocks = self._rng.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8)
        # Scales of both signs keep the mean of the weights at zero.
        scales = self._rng.uniform(-1, 1, (n, k // BLOCK)) * k**-0.5 / 4
        return self.constant(blocks), self.constant(scales.astype(np.float32))

    def linear(self, x: str, k: int, n: int, matrix: tuple[str, ...] = (), **named: Any) -> str:
        shape = {"K": k, "N": n, "bits": 4, "block_size": BLOCK}
        return self.contrib("MatMulNBits", x, *(matrix or self.matrix(k, n)), **shape, **named)


def write_onnx(size: Size, folder: Path) -> Path:
    """With the nodes that onnxruntime-genai's builder writes."""
    layers, width, heads, kv_heads, hidden, vocabulary = size
    g, info = _Graph(), helper.make_tensor_value_info
    inputs = [
        info("input_ids", TensorProto.INT64, ["batch", "new"]),
        info("attention_mask", TensorProto.INT64, ["batch", "all"]),
    ]
    outputs = [info("logits", TensorProto.FLOAT, ["batch", "new", vocabulary])]
    one = g.constant(np.array([1]))
    last = g.node("Sub", g.node("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = g.node("Gather", g.node("Shape", "attention_mask"), g.constant(np.array(1)))
    lengths = [g.node("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    angles = np.outer(np.arange(POSITIONS), 1e4 ** -np.linspace(0, 1, size.head // 2))
    tables = [g.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def add_and_norm(x: str, change: str) -> tuple[str, str]:
        names = [f"norm{len(g.nodes)}", "", "", f"sum{len(g.nodes)}"]
        gain = g.constant(np.ones(width, np.float32))
        g.contrib("SkipSimplifiedLayerNormalization", x, change, gain, outputs=names, epsilon=1e-5)
        return names[3], names[0]

    words = g.matrix(width, vocabulary)
    rows = g.node("Reshape", words[0], g.constant(np.array([vocabulary, width // 2])))
    x = g.contrib("GatherBlockQuantized", rows, "input_ids", words[1], bits=4, block_size=BLOCK)
    gain = g.constant(np.ones(width, np.float32))
    y = g.node("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=1e-5)
    for layer in range(layers):
        past, present = ([f"{kind}.{layer}.{p}" for p in "kv"] for kind in ("past", "present"))
        inputs += [info(n, TensorProto.FLOAT, ["batch", kv_heads, "old", size.head]) for n in past]
        outputs += [
            info(n, TensorProto.FLOAT, ["batch", kv_heads, "all", size.head]) for n in present
        ]
        packed = g.linear(y, width, width + 2 * kv_heads * size.head)
        y = g.contrib(
            "GroupQueryAttention",
            *(packed, "", "", *past, *lengths, *tables),
            outputs=[f"attention{layer}", *present],
            num_heads=heads,
            kv_num_heads=kv_heads,
            do_rotary=1,
        )
        x, y = add_and_norm(x, g.linear(y, width, width))
        gate, up = g.linear(y, width, hidden), g.linear(y, width, hidden)
        y = g.node("Mul", g.node("Mul", gate, g.node("Sigmoid", gate)), up)
        x, y = add_and_norm(x, g.linear(y, hidden, width))
    g.linear(y, width, vocabulary, words, outputs=["logits"])

    graph = helper.make_graph(g.nodes, "decoder", inputs, outputs, g.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    path = folder / "decoder.onnx"
    onnx.save(model, path, save_as_external_data=True, location="decoder.data")
    return path


def write_gguf(size: Size, folder: Path) -> Path:
    """The same shapes in llama.cpp's Q4_0, with other values."""
    import gguf

    layers, width, heads, kv_heads, hidden, vocabulary = size
    path, rng = folder / "decoder.gguf", np.random.default_rng(0)
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(layers)
    file.add_embedding_length(width)
    file.add_context_length(POSITIONS)
    file.add_head_count(heads)
    file.add_head_count_kv(kv_heads)
    file.add_feed_forward_length(hidden)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_vocab_size(vocabulary)
    file.add_tokenizer_model("none")

    narrow = kv_heads * size.head
    each = {"attn_q": (width, width), "attn_k": (narrow, width), "attn_v": (narrow, width)}
    each |= {"attn_output": (width, width), "ffn_down": (width, hidden)}
    each |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    matrices = {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in each.items()}
    for name, (n, k) in {"token_embd": (vocabulary, width), **matrices}.items():
        # A block is a half-float scale and 32 values.
        blocks = rng.integers(0, 256, (n, k // BLOCK, 2 + BLOCK // 2), np.uint8)
        blocks[..., :2] = np.array([k**-0.5 / 16], np.float16).view(np.uint8)
        kind = gguf.GGMLQuantizationType.Q4_0
        file.add_tensor(f"{name}.weight", blocks.reshape(n, -1), raw_dtype=kind)
    norms = [f"blk.{n}.{part}_norm" for n in range(layers) for part in ("attn", "ffn")]
    for name in ("output_norm", *norms):
        file.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path
