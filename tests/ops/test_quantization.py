import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, run_reference

import webgl_engine as we
from webgl_engine.tensors.gguf import FORMATS

EXACT = {"rtol": 0, "atol": 0}
SIGNS = [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")]


def integers(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    values = np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape)
    return values.astype(dtype)


def scales(*shape, seed=0):
    return np.asarray(np.abs(normal(*shape, seed=seed)) / 50 + 0.01, np.float32)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16"])
def test_quantize_rounds_as_onnxruntime_does_around_ties(device, dtype):
    scale = scales(5)
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * scale[:, None]
    x = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), ties * 1e30])
    weights = {"scale": scale, "zero": integers(dtype, 5)}
    check(device, node("QuantizeLinear", "x scale zero"), {"x": x}, weights)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint4", "int2", "float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize("length", [12, 13])
def test_blocked_round_trip(device, dtype, length):
    shape, blocked = (3, -(-length // 4), 5), {"axis": 1, "block_size": 4}
    zero = np.zeros(shape, dtype) if "float" in dtype else integers(dtype, *shape)
    nodes = [
        node("QuantizeLinear", "x scale zero", "q", **blocked),
        node("DequantizeLinear", "q scale zero", **blocked),
    ]
    feeds = {"x": normal(3, length, 5) / 8, "scale": scales(*shape), "zero": zero}
    check(device, nodes, feeds, outputs="q y", opset=25, reference=run_reference, **EXACT)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_dequantize_per_axis(device, dtype):
    feeds = {"x": integers(dtype, 3, 5, 2), "scale": scales(3)}
    check(device, node("DequantizeLinear", "x scale", axis=-3), feeds, **EXACT)


def test_dynamic_quantization(device):
    x = normal(3, 5, 131)
    feeds = [{"x": values} for values in (x, np.abs(x), -np.abs(x), x * 0, x[:1, :1, :1])]
    check(device, node("DynamicQuantizeLinear", "x", "y scale zero"), feeds, **EXACT)


def exact_product(model, feeds):
    """Without VNNI, onnxruntime's own uint8 by int8 products saturate."""
    return run_reference(model, feeds)


@pytest.mark.slow
@pytest.mark.parametrize(("a_type", "b_type"), SIGNS)
@pytest.mark.parametrize("zeros", [(), (5,)])
def test_matmul_integer_is_exact_past_float32(device, a_type, b_type, zeros):
    a, b = integers(a_type, 2, 3, 1301), integers(b_type, 1301, 5)
    a[0], b[:, 0] = np.iinfo(a_type).max, np.iinfo(b_type).max
    weights = {"b": b, "b_zero": integers(b_type, *zeros, seed=1)}
    feeds = {"a": a, "a_zero": np.array(np.iinfo(a_type).min + 1, a_type)}
    check(
        device, node("MatMulInteger", "a b a_zero b_zero"), feeds, weights, reference=exact_product
    )


def test_matmul_integer_with_a_zero_point_for_each_row(device):
    feeds = {"a": integers("uint8", 3, 3), "b": integers("int8", 3, 5), "z": integers("uint8", 3)}
    expected = (feeds["a"].astype(np.int32) - feeds["z"][:, None]) @ feeds["b"]
    check(device, node("MatMulInteger", "a b z"), feeds, reference=lambda *_: [expected])


def test_qlinear_matmul(device):
    weights = {
        "a_scale": scales(),
        "a_zero": np.uint8(120),
        "b": integers("uint8", 13, 37),
        "b_scale": scales(37),
        "b_zero": integers("uint8", 37),
        "y_scale": np.float32(0.3),
        "y_zero": np.uint8(131),
    }
    product = node("QLinearMatMul", "a " + " ".join(weights))
    check(device, product, {"a": integers("uint8", 2, 51, 13)}, weights)


@pytest.mark.slow
@pytest.mark.parametrize(("x_type", "w_type"), SIGNS)
def test_conv_integer_pads_with_the_zero_point(device, x_type, w_type):
    weights = {"w": integers(w_type, 5, 3, 3, 2), "xz": integers(x_type), "wz": integers(w_type, 5)}
    convolution = node("ConvInteger", "x w xz wz", pads=[1, 2, 0, 1], strides=[2, 1])
    check(
        device, convolution, {"x": integers(x_type, 2, 3, 7, 5)}, weights, reference=exact_product
    )


@pytest.mark.parametrize("group", [1, 2, 6])
def test_qlinear_conv(device, group):
    weights = {
        "x_scale": scales(),
        "x_zero": np.uint8(120),
        "w": integers("uint8", 6, 6 // group, 3, 3),
        "w_scale": scales(6),
        "w_zero": np.uint8(127),
        "y_scale": np.float32(0.3),
        "y_zero": np.uint8(131),
        "b": integers("int16", 6).astype(np.int32),
    }
    convolution = node("QLinearConv", "x " + " ".join(weights), group=group, pads=[1] * 4)
    check(device, convolution, {"x": integers("uint8", 2, 6, 13, 11)}, weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(device, name):
    block = FORMATS[name]
    unpack = node("DequantizePacked", "x", format=f"gguf:{name}", shape=[9, 2 * block.values])
    feeds = {"x": integers("uint8", 18 * block.bytes)}
    model = make_model(unpack, feeds, opset=29)
    model.ir_version = onnx.IR_VERSION
    with we.InferenceSession(model, device=device, fallback="error") as session:
        assert_same(session.run(None, feeds), run_reference(model, feeds), **EXACT)


def test_scales_that_do_not_fit_are_refused(compute_device):
    feeds = {"x": normal(2, 3), "scale": scales(2)}
    model = make_model(node("QuantizeLinear", "x scale"), feeds)
    with pytest.raises(we.EngineError, match=r"must have shape \[3\]"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)


def test_an_empty_zero_point_is_not_taken_for_zeros(compute_device):
    feeds = {"a": np.ones((2, 3), np.uint8), "b": np.ones((3, 2), np.uint8)}
    model = make_model(node("MatMulInteger", "a b zero"), feeds, {"zero": np.uint8([])})
    with pytest.raises(we.EngineError, match="broadcast"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_nan_is_quantized_as_onnxruntime_does(compute_device, dtype):
    weights = {"scale": scales(), "zero": np.array(3, dtype)}
    feeds = {"x": np.float32([np.nan, 1, -np.inf, np.inf, -np.nan])}
    check(compute_device, node("QuantizeLinear", "x scale zero"), feeds, weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
def test_rounding_after_a_kernel_takes_no_dispatch(compute_device, dtype):
    nodes = [
        node("MaxPool", "x", "p", kernel_shape=[1]),
        node("QuantizeLinear", "p scale zero", "q"),
        node("DequantizeLinear", "q scale zero"),
    ]
    x = np.float32([[[-1e9, -0.75, -0.25, -0.1, 0.25, 0.75, 3.3, 1e9, np.inf]]])
    weights = {"scale": np.float32(0.5), "zero": dtype(3)}
    alone = check(compute_device, nodes[0], {"x": x})
    assert check(compute_device, nodes, {"x": x}, weights, rtol=0, atol=0) == alone


@pytest.mark.parametrize("zero", [np.uint8(131), np.uint8(0), np.int8(3), np.int8(100)], ids=repr)
@pytest.mark.parametrize("scale", [0.037, 0.05])
def test_quantising_again_with_the_same_scale_or_another(device, zero, scale):
    nodes = [node("DequantizeLinear", "x s z", "real"), node("QuantizeLinear", "real scale zero")]
    weights = {"s": np.float32(0.037), "z": np.int8(3), "scale": np.float32(scale), "zero": zero}
    check(device, nodes, {"x": np.arange(-128, 128, dtype=np.int8)}, weights, rtol=0, atol=0)


@pytest.mark.parametrize("w_zero", [np.uint8(120), np.uint8([120, 0, 131, 7])], ids=["one", "each"])
@pytest.mark.usefixtures("no_inlining")
def test_a_chain_of_quantised_convolutions_takes_a_dispatch_each(compute_device, w_zero):
    nodes = [
        node("QuantizeLinear", "x s z", "a"),
        node("QLinearConv", "a s z w ws wz s z", "b", pads=[1] * 4),
        node("QLinearConv", "b s z w ws wz s z", "c", pads=[1] * 4),
        node("DequantizeLinear", "c s z"),
    ]
    w = np.random.default_rng(0).integers(100, 140, (4, 4, 3, 3), np.uint8)
    weights = {"s": np.float32(0.03), "z": np.uint8(100), "w": w, "wz": w_zero}
    weights["ws"] = np.full(w_zero.shape, 0.0037, np.float32)
    # The others quantise the feed, pack it, and unpack the result.
    assert check(compute_device, nodes, {"x": normal(1, 4, 5, 6)}, weights, rtol=0, atol=0) == 5
