"""Each spelling of quantised weights, as nodes and weights that give `y` from `x`."""

import ml_dtypes
import numpy as np
import onnx
from support import make_model, node

MS = "com.microsoft"
_rng = np.random.default_rng(0)


def codes(dtype, *shape):
    if "float" in dtype:
        return _rng.uniform(-6, 6, shape).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return _rng.integers(limits.min, limits.max + 1, shape, np.int32).astype(dtype)


def scales(*shape, bits=4, dtype=np.float32):
    return np.asarray(_rng.uniform(0.1, 0.5, shape) / 2**bits, dtype)


def model_of(nodes, feeds, weights, outputs=None, opset=21):
    model = make_model(nodes, feeds, weights, outputs, opset)
    model.opset_import.append(onnx.helper.make_opsetid(MS, 1))
    return model


def n_bits(k, n, bits=4, block=32, extras="", x="x", y="y", dtype=np.float32):
    """`extras` has "packed" or "float" zero points, "g_idx" and "bias"."""
    blocks = -(-k // block)
    parts = {
        "codes": codes("uint8", n, blocks, block * bits // 8),
        "scales": scales(n, blocks, bits=bits, dtype=dtype),
        "zeros": None,
        "g_idx": np.int32(_rng.permutation(k) // block) if "g_idx" in extras else None,
        "bias": scales(n, bits=0, dtype=dtype) if "bias" in extras else None,
    }
    if "packed" in extras:
        parts["zeros"] = codes("uint8", n, -(-blocks * bits // 8))
    if "float" in extras:
        parts["zeros"] = scales(n, blocks, bits=-bits, dtype=dtype)
    names = " ".join("_" if v is None else f"{y}_{name}" for name, v in parts.items())
    product = node(
        "MatMulNBits", f"{x} {names}", y, domain=MS, K=k, N=n, bits=bits, block_size=block
    )
    return [product], {f"{y}_{name}": v for name, v in parts.items() if v is not None}


def floats(k, n, x="x", y="y", dtype=np.float32):
    matrix = (_rng.standard_normal((k, n), np.float32) / k**0.5).astype(dtype)
    return [node("MatMul", f"{x} {y}_w", y)], {f"{y}_w": matrix}


def bnb4(k, n, kind, block=64, x="x", y="y"):
    weights = {
        f"{y}_b": codes("uint8", (n * k + 1) // 2),
        f"{y}_s": scales(-(-n * k // block), bits=0),
    }
    sizes = {"K": k, "N": n, "block_size": block, "quant_type": kind}
    return [node("MatMulBnb4", " ".join([x, *weights]), y, domain=MS, **sizes)], weights


def linear(shape, dtype, axis=None, block=0, zeros=True, y="w"):
    """A DequantizeLinear that gives a matrix."""
    grid = () if axis is None else (shape[axis],)
    if block:
        grid = tuple(-(-size // block) if i == axis else size for i, size in enumerate(shape))
    bits = 4 if "float" in dtype else ml_dtypes.iinfo(dtype).bits
    weights = {f"{y}_q": codes(dtype, *shape), f"{y}_s": scales(*grid, bits=bits)}
    if zeros:
        weights[f"{y}_z"] = codes(dtype, *grid)
    return [node("DequantizeLinear", " ".join(weights), y, axis=axis, block_size=block)], weights


def dequantized(k, n, *form, x="x", y="y", **options):
    nodes, weights = linear((k, n), *form, y=f"{y}_w", **options)
    return [*nodes, node("MatMul", f"{x} {y}_w", y)], weights


def dynamic(k, n, dtype="uint8", columns=False, x="x", y="y"):
    """As `quantize_dynamic` writes it."""
    grid = (n,) if columns else ()
    # Seven bits, since onnxruntime's products saturate on some CPUs.
    weights = {f"{y}_q": codes(dtype, k, n) // 2, f"{y}_z": codes(dtype, *grid) // 2}
    nodes = [
        node("DynamicQuantizeLinear", x, f"{y}_a {y}_as {y}_az"),
        node("Mul", f"{y}_as {y}_s", f"{y}_step"),
        node("MatMulInteger", f"{y}_a {y}_q {y}_az {y}_z", f"{y}_sums"),
        node("Cast", f"{y}_sums", f"{y}_real", to=1),
        node("Mul", f"{y}_real {y}_step", y),
    ]
    return nodes, weights | {f"{y}_s": scales(*grid, bits=8)}


def decoder_layer(product, width, hidden, dtype=np.float32, x="x", y="y"):
    """As onnxruntime-genai writes one, with a Concat in place of the attention."""
    nodes, weights = [], {f"{y}_gain{i}": scales(width, bits=-1, dtype=dtype) for i in (1, 2)}

    def project(k, n, source, result):
        more, matrices = product(k, n, x=f"{y}_{source}", y=f"{y}_{result}")
        nodes.extend(more)
        weights.update(matrices)

    def add(op_type, inputs, outputs, **attributes):
        inputs, outputs = (names.replace("$", f"{y}_") for names in (inputs, outputs))
        nodes.append(node(op_type, inputs, outputs, **attributes))

    add("SimplifiedLayerNormalization", f"{x} $gain1", "$normal", epsilon=1e-5)
    for name, share in (("q", 2), ("k", 4), ("v", 4)):
        project(width, width // share, "normal", name)
    add("Concat", "$v $q $k", "$attended", axis=-1)
    project(width, width, "attended", "o")
    add("SkipSimplifiedLayerNormalization", f"{x} $o $gain2", "$again $mean $rms $sum", domain=MS)
    nodes[-1].output[1:3] = ["", ""]
    project(width, hidden, "again", "gate")
    project(width, hidden, "again", "up")
    add("Sigmoid", "$gate", "$sigmoid")
    add("Mul", "$gate $sigmoid", "$silu")
    add("Mul", "$silu $up", "$gated")
    project(hidden, width, "gated", "down")
    add("Add", "$sum $down", y)
    return nodes, weights
