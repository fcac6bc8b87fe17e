"""One node outside the standard for each case, with its inputs. onnxruntime gives the results."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
from support import make_model

MICROSOFT = "com.microsoft"
_seeds = itertools.count()


@dataclass
class Weight:
    """An input that the model stores. Plain arrays are fed, and None is omitted."""

    array: np.ndarray


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    # For 8-bit results: the share of values that may be one step off, from a tie in rounding.
    ties: float
    atol: float


CASES: dict[str, Case] = {}


def single(op_type, *inputs, outputs="y", domain=MICROSOFT, opset=17, **attributes):
    """The model and the feeds of one node. "_" is an omitted output."""
    names = ["" if x is None else f"in{index}" for index, x in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    weights = {name: x.array for name, x in given.items() if isinstance(x, Weight)}
    results = [name.strip("_") for name in outputs.split()]
    node = onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)
    model = make_model(node, feeds, weights, opset=opset)
    model.opset_import.add(domain=MICROSOFT, version=1)
    return model, feeds


def add(name, *inputs, ties=0.0, atol=1e-5, **options):
    """The name is the operator's, and then what is special."""
    assert name not in CASES
    CASES[name] = Case(*single(name.split()[0], *inputs, **options), ties, atol)


def real(*shape, dtype=np.float32):
    return np.random.default_rng(next(_seeds)).standard_normal(shape).astype(dtype)


def whole(dtype, low, high, *shape):
    return np.asarray(np.random.default_rng(next(_seeds)).integers(low, high, shape), dtype)


def steps(dtype, *shape):
    return whole(dtype, np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape)


def stored(*shape, gain=1):
    return Weight(real(*shape) * np.float32(gain))


def fixed(value, dtype=np.float32):
    return Weight(np.array(value, dtype))


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def scaling(scale, zero_point, dtype=np.uint8):
    return fixed(scale), None if zero_point is None else fixed(zero_point, dtype)


def small_weights(dtype, *shape):
    """Of seven bits, since onnxruntime's products of eight saturate on some CPUs."""
    return Weight(whole(dtype, *((-64, 64) if dtype == np.int8 else (0, 128)), *shape))


def activations():
    x = real(2, 3, 8) * 3
    add("Gelu", x)
    add("BiasGelu", x, stored(8))
    add("FastGelu", x)
    add("FastGelu with bias", x, stored(8))
    add("QuickGelu", x)
    add("QuickGelu as SiLU", x, alpha=1.0)
    add("ScaledSiLU", x, alpha=0.5)
    add("ScaledSiLU by an input", x, np.array(1.5, np.float32), alpha=0.5)
    add("GatedAdd", x, real(2, 3, 8), real(2, 3, 1))
    add("LinearAttentionGate", x, stored(8), stored(8), real(2, 3, 8), outputs="y beta")
    add("LinearAttentionGate without beta", x, stored(8), stored(8))


def normalizations():
    x, gain, shift = real(2, 3, 8), stored(8), stored(8)
    old = {"domain": "", "opset": 14}
    add("LayerNormalization", x, gain, shift, **old)
    add("LayerNormalization of two axes", x, stored(3, 8), axis=1, outputs="y mean inv", **old)
    add("SimplifiedLayerNormalization", x, gain, epsilon=0.1, **old)
    for axis in (1, -2):
        name = f"SimplifiedLayerNormalization from axis {axis}"
        add(name, x, stored(3, 8), axis=axis, outputs="y inv", **old)
    add("SkipLayerNormalization", x, real(2, 3, 8), gain)
    add("SkipLayerNormalization of rows", real(3, 8), real(3, 8), gain, shift)
    inputs = x, real(3, 8), gain, shift, stored(8)
    add("SkipLayerNormalization with its sum", *inputs, epsilon=0.1, outputs="y _ _ sum")
    add("SkipLayerNormalization with statistics", *inputs, outputs="y mean inv sum")
    inputs = x, real(1, 3, 8), gain, stored(8)
    add("SkipSimplifiedLayerNormalization", *inputs, outputs="y _ _ sum")
    add("SkipSimplifiedLayerNormalization with statistics", *inputs, outputs="y mean inv")
    for activation in ("silu", "sigmoid"):
        add(f"GatedRMSNorm {activation}", x, stored(4), real(2, 3, 8), activation=activation)


def streams():
    grouped, flat = real(2, 3, 4, 6), real(2, 3, 24)
    add("BranchwiseRMSNorm", grouped)
    for shape in ((24,), (4, 6), (6,)):
        add(f"BranchwiseRMSNorm scaled by {shape}", flat, stored(*shape), num_branches=4)
    add("HyperConnectionPreMix", grouped, real(2, 3, 4), reduction_scale=0.25)
    add("HyperConnectionPreMix flat", flat, real(2, 3, 24), num_branches=4)
    block = real(2, 3, 6)
    add("HyperConnectionPostMix", grouped, block, real(2, 3, 4, 6))
    add("HyperConnectionPostMix flat", flat, block, real(2, 3, 4), real(2, 3, 4, 4), num_branches=4)
    gains = [stored(4, 6) for _ in range(3)]
    add("EngramGate", grouped, real(2, 3, 4, 6), block, *gains, outputs="y normed")


def embeddings():
    ids, segments = whole(np.int32, 0, 20, 2, 5), whole(np.int32, 0, 2, 2, 5)
    mask = i32([[1, 1, 1, 0, 0], [1, 0, 1, 2, 1]])
    words, places, kinds, gain, shift = (
        stored(20, 8),
        stored(9, 8),
        stored(2, 8),
        stored(8),
        stored(8),
    )
    name = "EmbedLayerNormalization"
    add(name, ids, segments, words, places, kinds, gain, shift, mask, outputs="y lengths sum")
    inputs = ids, None, words, places, None, gain, shift
    add(f"{name} without segments", *inputs, outputs="y lengths")
    add(f"{name} at positions", *inputs, None, i32([[4, 3, 8, 0, 0]]), mask_index_type=0)
    tables = [Weight(steps(np.uint8, *shape)) for shape in ((20, 8), (9, 8), (2, 8), (8,), (8,))]
    scales = [fixed(0.01 * n) for n in range(1, 6)]
    zero_points = [fixed(120 + n, np.uint8) for n in range(5)]
    inputs = [ids, segments, *tables, mask, *scales, *zero_points]
    add(f"Q{name}", *inputs, outputs="y lengths")
    inputs[1] = inputs[4] = inputs[10] = inputs[15] = None
    add(f"Q{name} without segments", *inputs, outputs="y lengths")


def products():
    x, w, b = real(1, 4, 6, 6), stored(6, 2, 3, 3, gain=0.3), stored(6)
    for activation, values in {
        "Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.2], "Clip": [-0.5, 1.0],
        "HardSigmoid": [0.3, 0.4],
    }.items():  # fmt: skip
        options = {"activation": activation, "activation_params": values}
        add(f"FusedConv {activation}", x, w, b, group=2, **options)
    window = {"group": 2, "strides": [2, 2], "pads": [1] * 4}
    add("FusedConv with a sum", x, w, None, real(1, 6, 3, 3), activation="Relu", **window)
    for activation, values in {
        "Relu": {}, "Softplus": {}, "Softsign": {}, "Elu": {"alpha": 0.5},
        "Selu": {"alpha": 1.5, "gamma": 0.9}, "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
        "ThresholdedRelu": {"alpha": 0.2}, "ScaledTanh": {"alpha": 2.0, "beta": 0.3},
        "ParametricSoftplus": {"alpha": 2.0, "beta": 0.3},
    }.items():  # fmt: skip
        options = {f"activation_{key}": value for key, value in values.items()}
        options |= {"activation": activation, "alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1}
        add(f"FusedGemm {activation}", real(4, 3), stored(5, 4), stored(5), **options)
    add("FusedMatMul", real(2, 3, 4), real(2, 5, 4), alpha=0.3, transB=1)
    add("FusedMatMul of a vector", real(4), real(2, 5, 4), transA=1, transB=1)
    batched = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
    add("FusedMatMul with inner batches", real(3, 2, 6, 4), real(5, 2, 6, 4), **batched)
    add("TransposeMatMul", real(2, 4, 3), stored(4, 5), transA=1)
    inputs = x, stored(4, 2, 3, 3), i64([1, 0, 2, 1]), stored(2)
    add("ConvTransposeWithDynamicPads", *inputs, strides=[2, 2], output_padding=[1, 1])
    for metric in ("sqeuclidean", "euclidean"):
        add(f"CDist {metric}", real(3, 4), real(5, 4), metric=metric)


MASKS = {
    "ends": i32([3, 5]),
    "ends and starts": i32([4, 5, 1, 2]),
    "a mask of keys": i32([[1, 1, 0, 1, -1], [0, 2, 1, 1, 0]]),
    "a mask for each query": (whole(np.int32, 0, 2, 2, 3, 5) | i32([1, 0, 0, 0, 0])),
}


def attentions():
    x, w, b, past = real(2, 3, 8), stored(8, 24, gain=0.4), stored(24), real(2, 2, 2, 2, 4)
    two = {"num_heads": 2}
    add("Attention", x, w, b, **two)
    wide = stored(8, 28, gain=0.4), stored(28)
    add("Attention with wider values", x, *wide, qkv_hidden_sizes=[8, 8, 12], scale=0.3, **two)
    add("Attention with a bias", x, w, b, i32([2, 3]), None, real(1, 2, 3, 3), **two)
    add("Attention with a mild filter", x, w, b, i32([2, 0]), mask_filter_value=-1.0, **two)
    add("Attention with one flag a row", x, w, b, i32([[1], [1]]), **two)
    causal = {"unidirectional": 1, **two}
    add("Attention causal", x, w, b, outputs="y present", **causal)
    left_padded = i32([[0, 0, 1], [1, 1, 1]])
    add("Attention causal, padded in front", x, w, b, left_padded, mask_filter_value=-9.0, **causal)
    add("Attention of one token", real(2, 1, 8), w, b, None, past, outputs="y present", **causal)
    for name, mask in MASKS.items():
        add(f"Attention after a past, {name}", x, w, b, mask, past, outputs="y present", **causal)

    x, bias = steps(np.uint8, 2, 3, 8), stored(24)
    inputs = x, small_weights(np.uint8, 8, 24), bias, fixed(0.02), fixed(0.01), i32([2, 3])
    add("QAttention", *inputs, fixed(120, np.uint8), fixed(60, np.uint8), **two)
    columns = Weight(np.linspace(0.002, 0.01, 24, dtype=np.float32))
    inputs = x, small_weights(np.int8, 8, 24), bias, fixed(0.02), columns, None
    zero_points = fixed(120, np.uint8), Weight(whole(np.int8, -3, 3, 24))
    add("QAttention by column", *inputs, *zero_points, past, outputs="y present", **causal)

    name, q, bias = "MultiHeadAttention", real(2, 3, 8), stored(28)
    k, v = real(2, 5, 8), real(2, 5, 12)
    add(name, q, k, v, **two)
    for kind, mask in MASKS.items():
        if kind != "ends and starts":
            add(f"{name} with {kind}", q, k, v, bias, mask, real(2, 1, 3, 5), scale=0.3, **two)
    add(f"{name} causal across", q, k, v, **causal)
    add(f"{name} causal across, one query", real(2, 1, 8), k, v, **causal)
    cache = real(2, 2, 5, 4), real(2, 2, 5, 4)
    add(f"{name} on a cache", q, *cache, stored(24), **two)
    inputs = q, real(2, 3, 8), real(2, 3, 8), stored(24), MASKS["a mask of keys"], None, *past
    add(f"{name} after a past", *inputs, outputs="y keys values", **causal)
    add(f"{name} with scores", *inputs, outputs="y keys values qk", **two)
    CASES[f"{name} with scores"].model.graph.output[3].type.tensor_type.elem_type = 1
    add(f"{name} filling a cache", q, k, v, bias, outputs="y keys values", **two)


def rotations():
    name, positions = "RotaryEmbedding", i64([[0, 5, 2], [7, 8, 9]])
    flat, by_head = real(2, 3, 24), real(2, 2, 3, 12)
    full, part = [stored(10, 6), stored(10, 6)], [stored(10, 4), stored(10, 4)]
    partly = {"rotary_embedding_dim": 8, "num_heads": 2}
    for interleaved in (0, 1):
        order = {"interleaved": interleaved}
        add(f"{name} {order}", flat, positions, *full, **order)
        add(f"{name} from an offset {order}", by_head, i64([4]), *full, **order)
        add(f"{name} in part {order}", flat, i64([2]), *part, **partly, **order)
    add(f"{name} in part, by head", by_head, positions, *part, **partly)
    three = whole(np.int64, 0, 10, 3, 2, 3)
    add(f"M{name}", flat, three, *full, mrope_section=[1, 2, 3], num_heads=2, scale=0.5)
    add(f"M{name} in turn", by_head, three, *full, mrope_section=[3, 2, 1], mrope_layout=1)
    pasts, tables = [real(2, 1, 3, 16), real(2, 1, 3, 16)], [stored(6, 8), stored(6, 8)]
    operands = real(2, 1, 64), None, None, *pasts, i32([3, 1]), i32(4), *tables
    heads = {"num_heads": 2, "kv_num_heads": 1}
    add("GroupQueryAttention", *operands, outputs="y keys values", do_rotary=1, **heads)


def recurrences():
    w, b = stored(6, 1, 3), stored(6)
    name, both = "CausalConvWithState", {"outputs": "y state"}
    add(name, real(2, 6, 5), w, **both)
    add(
        f"{name} dilated", real(2, 6, 5), w, b, real(2, 6, 4), dilation=2, activation="silu", **both
    )
    add(f"{name} channels last", real(2, 5, 2, 3), w, b, real(2, 2, 2, 3), channels_last=1, **both)
    qkv = real(2, 3, 16), real(2, 3, 8) / 2, real(2, 3, 12)
    both |= {"q_num_heads": 4, "kv_num_heads": 2}
    gates = -abs(real(2, 3, 2)), abs(real(2, 3, 2)) / 3
    add("LinearAttention", *qkv, real(2, 2, 4, 6), *gates, **both)
    add("LinearAttention ungated", *qkv, update_rule="linear", scale=0.3, **both)


def quantized():
    ties = {"ties": 0.02}
    for dtype, zero in ((np.uint8, 120), (np.int8, -7)):
        kind = np.dtype(dtype).name
        x, other = steps(dtype, 2, 4, 6, 6), steps(dtype, 4, 1, 6)
        a, b = scaling(0.031, zero, dtype), scaling(0.017, zero + 5, dtype)
        y, fine = scaling(0.037, zero - 9, dtype), scaling(0.0041, np.iinfo(dtype).min, dtype)
        add(f"QLinearAdd {kind}", x, *a, other, *b, *y, **ties)
        add(f"QLinearMul {kind}", x, *a, other, *b, *y, **ties)
        add(f"QLinearSigmoid {kind}", x, *a, *fine, **ties)
        add(f"QLinearLeakyRelu {kind}", x, *a, *y, alpha=0.2, **ties)
        add(f"QLinearWhere {kind}", real(6) > 0, x, *a, other, *b, *y, **ties)
        add(f"QLinearConcat {kind}", *y, x, *a, steps(dtype, 2, 1, 6, 6), *y, axis=1, **ties)
        for opset in (11, 13):
            name = f"QLinearSoftmax {kind} of opset {opset}"
            add(name, x, *a, *fine, axis=2, **ties)
            CASES[name].model.graph.node[0].attribute.add(name="opset", type="INT", i=opset)
        window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
        for last in (0, 1):
            layout = {"channels_last": last, **ties}
            options = {"count_include_pad": last, **window, **layout}
            add(f"QLinearAveragePool {kind} {last}", x, *a, *y, **options)
            add(f"QLinearGlobalAveragePool {kind} {last}", x, *a, *y, **layout)
        add(f"NhwcMaxPool {kind}", x, ceil_mode=1, **window)
        w = small_weights(np.int8, 5, 6, 2, 2), *scaling(0.003, 0, np.int8)
        bias = Weight(whole(np.int32, -999, 999, 5))
        add(f"QLinearConv {kind}", x, *a, *w, *y, bias, channels_last=1, pads=[1] * 4, **ties)
    x, other = steps(np.uint8, 2, 4, 6, 6), steps(np.uint8, 2, 4, 6, 6)
    add(
        "QLinearSigmoid without zero points", x, *scaling(0.02, None), *scaling(0.004, None), **ties
    )
    # Powers of two put many results on ties, where an odd zero point shows the order of the steps.
    a, b, y = scaling(1 / 16, 128), scaling(1 / 32, 127), scaling(1 / 8, 101)
    add("QLinearAdd on ties", x, *a, other, *b, *y)
    add("QLinearAdd of a scalar, on ties", x, *a, fixed(255, np.uint8), *b, *y)
    add("QLinearMul on ties", x, *a, fixed(159, np.uint8), *b, *y)
    add("QLinearLeakyRelu on ties", x, *a, *y, alpha=0.5)
    add("QLinearConcat on ties", *y, x, *a, other, *b, axis=1)
    add("QLinearWhere on ties", real(6) > 0, x, *a, other, *b, *y)
    add("QLinearAveragePool on ties", x, *y, *y, kernel_shape=[2, 2])
    add("QLinearGlobalAveragePool on ties", steps(np.uint8, 2, 40, 2, 2), *y, *y)
    for dtype in (np.uint8, np.int16):
        kind, rows = np.dtype(dtype).name, (fixed([0.01, 0.02, 0.03]), fixed([3, 9, 100], dtype))
        add(f"QuantizeLinear {kind}", real(3, 5), *scaling(0.01, 100, dtype))
        add(f"QuantizeLinear {kind} by row", real(3, 5), *rows, axis=0)
        add(f"DequantizeLinear {kind} by row", steps(dtype, 3, 5), *rows, axis=0)
    add("DequantizeLinear int32", whole(np.int32, -9999, 9999, 4), fixed(0.01))


def quantized_products():
    a, bias, columns = steps(np.uint8, 2, 3, 8), stored(5), fixed([0.01, 0.02, 0.03, 0.02, 0.01])
    signed, unsigned = small_weights(np.int8, 8, 5), small_weights(np.uint8, 8, 5)
    zero_points, zero = Weight(whole(np.uint8, 50, 70, 5)), fixed(120, np.uint8)
    add("MatMulIntegerToFloat", a, signed, fixed(0.02), fixed(0.01))
    add(
        "MatMulIntegerToFloat by column", a, unsigned, fixed(0.02), columns, zero, zero_points, bias
    )
    add("DynamicQuantizeMatMul", real(2, 3, 8), signed, fixed(0.01))
    add("DynamicQuantizeMatMul by column", real(2, 3, 8), unsigned, columns, zero_points, bias)
    blocks, scales = Weight(steps(np.uint8, 5, 2, 8)), stored(5, 2, gain=0.1)
    sizes = {"K": 32, "N": 5, "block_size": 16}
    add("MatMulNBits", real(2, 3, 32), blocks, scales, **sizes)
    add("MatMulBnb4", real(3, 32), Weight(blocks.array.ravel()), stored(10), quant_type=1, **sizes)
    table = Weight(blocks.array.reshape(5, 16))
    add("GatherBlockQuantized", table, i32([[4, 0]]), scales, block_size=16)
    add("MatMulInteger16", steps(np.int16, 3, 2) // 2, steps(np.int16, 2, 5))
    sums = Weight(whole(np.int32, -999, 999, 5))
    inputs = steps(np.uint8, 8, 30), fixed(0.02), zero, small_weights(np.uint8, 5, 8), columns
    turned = {"transA": 1, "transB": 1, "alpha": 0.5}
    add("QGemm", *inputs, zero_points, sums, *scaling(0.031, 100), ties=0.02, **turned)
    add("QGemm to floats", a[0], fixed(0.02), zero, signed, *scaling(0.01, 0, np.int8))
    # onnxruntime also rounds the input and the state to 8 bits.
    name, options = "DynamicQuantizeLSTM", {"hidden_size": 4, "outputs": "y h c", "atol": 0.02}
    w, r = small_weights(np.int8, 2, 6, 16), small_weights(np.int8, 2, 4, 16)
    inputs = real(5, 2, 6), w, r, stored(2, 32), i32([5, 3]), real(2, 2, 4), real(2, 2, 4), None
    for shape in ((2,), (2, 16)):
        scale = Weight(0.004 + abs(real(*shape)) / 500), Weight(np.zeros(shape, np.int8))
        add(
            f"{name} scaled by {shape}",
            *inputs,
            *scale,
            *scale,
            direction="bidirectional",
            **options,
        )


def tensors():
    x = real(2, 3, 7)
    add("SampleOp", x)
    add("ExpandDims", x, np.array(-2, np.int32))
    add("GatherND", x, i32([[1, 2], [0, 0]]))
    add("Pad", x, fixed([[0, 1, 2, 0, 0, 1]], np.int64), fixed([1.5]))
    add("Pad reflecting", x, i64([0, 1, 2, 0, 0, 1]), mode="reflect")
    add("Range", i32(2), i32(9))
    add("Range of vectors", *(np.float32([value]) for value in (5, 1, -1.5)))
    add("Trilu", x, i64([1]), upper=0)
    add("Unique", np.float32([2, 1, 1, 3, 4, 3]), outputs="y places counts")
    add("UnfoldTensor", x, size=3, step=2)
    add("UnfoldTensor of an inner axis", x, size=2, dim=1)
    ids = i64([[1, 2, 3, 1, 2, 4, 1, 2], [5, 5, 5, 0, 1, 2, 5, 5]])
    for size in (1, 3, 9):
        add(f"NGramRepeatBlock of {size}", ids, real(2, 6), ngram_size=size)
    image = real(2, 3, 5, 6)
    add("GridSample", image, real(2, 3, 4, 2), mode="bicubic", padding_mode="border")
    boxes = np.float32([[0.1, 0.2, 0.8, 0.93], [0, 0, 1, 1], [0.9, -0.3, 0.2, 1.2]])
    inputs = image, boxes, i32([1, 0, 1])
    add("CropAndResize", *inputs, i32([3, 5]), extrapolation_value=7.0)
    add("CropAndResize to one row", *inputs, i32([1, 3]), mode="nearest")


def retired():
    x, old = real(2, 3, 5, 6), {"domain": "", "opset": 8}
    add("Affine", x, alpha=2.0, beta=-1.0, **old)
    add("Scale", x, scale=3.0, **old)
    add("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0], **old)
    add("ScaledTanh", x, alpha=1.7, beta=0.6, **old)
    add("ParametricSoftplus", x * 30, alpha=0.5, beta=2.0, **old)
    add("ThresholdedRelu", x, alpha=0.3, **old)
    add("Crop", x, border=[1, 2, 0, 1], **old)
    add("Crop to a size", x, border=[1, 2, 0, 0], scale=[2, 3], **old)
    add("DynamicSlice", x, i32([1, -2]), i32([9, 3]), **old)
    add("DynamicSlice of chosen axes", x, i64([1]), i64([-1]), i64([3]), **old)
    for across, variance in itertools.product((0, 1), repeat=2):
        options = {"across_channels": across, "normalize_variance": variance}
        add(f"MeanVarianceNormalization {options}", x, **options, **old)
    for name in ("MemcpyFromHost", "MemcpyToHost"):
        add(name, x, **old)


for _family in (
    activations, normalizations, streams, embeddings, products, attentions, rotations, recurrences,
    quantized, quantized_products, tensors, retired,
):  # fmt: skip
    _family()
