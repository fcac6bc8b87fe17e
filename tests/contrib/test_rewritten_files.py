"""Small files as onnxruntime's tools and old converters write them."""

from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from dispatches import assert_no_more_dispatches
from fault_cases import Case, build, f32, i64, normal
from ort_tools import operators_of, optimised, quantized
from support import assert_same, make_model, node, relative_error, run_onnxruntime
from test_exports import FEEDS

import webgl_engine as we

UNSIGNED = {"activation_type": "QUInt8", "weight_type": "QUInt8"}


def small_cnn():
    r = normal(1)
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4), node("Relu", "c1", "r1"),
        node("Conv", "r1 w2 b2", "c2", pads=[1] * 4, group=8), node("Add", "c2 r1", "sum"),
        node("MaxPool", "sum", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", "p", "mean"), node("Flatten", "mean", "flat"),
        node("Gemm", "flat w3 b3", transB=1),
    ]  # fmt: skip
    weights = {"w1": r(8, 3, 3, 3) / 5, "b1": r(8), "w2": r(8, 1, 3, 3) / 3, "b2": r(8)}
    weights |= {"w3": r(5, 8) / 3, "b3": r(5)}
    return build(nodes, "y", [{"x": r(1, 3, 10, 10)} for _ in range(3)], weights, 13)


def detector_block():
    r = normal(8)
    nodes = [
        node("Conv", "x w", "c"), node("Sigmoid", "c", "s"), node("Mul", "c s", "silu"),
        node("LeakyRelu", "c", "leaky", alpha=0.1), node("Concat", "silu leaky", axis=1),
    ]  # fmt: skip
    return build(nodes, "y", [{"x": r(1, 3, 6, 6)}], {"w": r(4, 3, 1, 1)}, 13)


def silu():
    nodes = [node("Sigmoid", "x", "s"), node("Mul", "x s", "a"), node("Neg", "a")]
    return build(nodes, "y", [{"x": normal(14)(1, 3, 5, 5)}], opset=13)


def lstm():
    r = normal(7)
    weights = {"w": r(1, 32, 6) / 3, "u": r(1, 32, 8) / 3, "b": r(1, 64) / 3}
    return build([node("LSTM", "x w u b", hidden_size=8)], "y", [{"x": r(5, 1, 6)}], weights, 14)


def norm(centred):
    r, x = normal(2), "d" if centred else "x"
    centring = [node("ReduceMean", "x", "mu", axes=[-1]), node("Sub", "x mu", "d")]
    nodes = [
        *centring * centred, node("Pow", f"{x} two", "dd"),
        node("ReduceMean", "dd", "var", axes=[-1]), node("Add", "var eps", "ve"),
        node("Sqrt", "ve", "sd"), node("Div", f"{x} sd", "n"), node("Mul", "gain n", "ng"),
        node("Add", "ng bias", "h"), node("MatMul", "h w"),
    ]  # fmt: skip
    weights = {"two": f32(2), "eps": f32(1e-5), "gain": r(32), "bias": r(32), "w": r(32, 32) / 6}
    return build(nodes, "y", [{"x": r(1, 5, 32)}], weights, 14)


def assert_matches(case, device):
    with we.InferenceSession(case.model, device=device, fallback="error") as session:
        for feed in case.feeds:
            expected = run_onnxruntime(case.model, feed)
            assert_same(session.run(None, feed), expected, case.rtol, case.atol)


OPTIMISED = {
    "FusedConv": small_cnn,
    "QuickGelu": silu,
    "SimplifiedLayerNormalization": lambda: norm(centred=False),
    "LayerNormalization": lambda: norm(centred=True),
}


@pytest.mark.parametrize("operator", OPTIMISED)
def test_optimised(operator, device):
    plain = OPTIMISED[operator]()
    model = optimised(plain.model)
    assert operator in operators_of(model)
    assert_matches(replace(plain, model=model), device)


@pytest.mark.parametrize("operator", OPTIMISED)
def test_an_optimised_file_needs_no_more_dispatches(operator):
    plain = OPTIMISED[operator]()
    assert_no_more_dispatches(optimised(plain.model), plain.model, plain.feeds[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "form", "options", "atol", "operators"),
    [
        (lstm, "dynamic", {"reduce_range": True}, 0.02, "DynamicQuantizeLSTM"),
        (small_cnn, "QOperator", UNSIGNED, 0.03, "QGemm QLinearAdd QLinearGlobalAveragePool"),
        (
            detector_block, "QOperator", UNSIGNED, 0.06,
            "QLinearConcat QLinearLeakyRelu QLinearMul QLinearSigmoid",
        ),
        (
            small_cnn, "QDQ",
            {"activation_type": "QInt16", "extra_options": {"UseQDQContribOps": True}}, 0.001,
            "DequantizeLinear QuantizeLinear",
        ),
    ],
)  # fmt: skip
def test_quantized(source, form, options, atol, operators, device):
    plain = source()
    model = quantized(plain.model, form, plain.feeds, **options)
    assert operators_of(model) == set(operators.split())
    assert_matches(Case(model, plain.feeds, rtol=0, atol=atol), device)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", FEEDS)
def test_optimised_exports(name, exporter, device):
    plain = onnx.load(Path(__file__).parents[1] / "exports" / f"{name}_{exporter}.onnx")
    model = optimised(plain)
    assert operators_of(model)
    assert_no_more_dispatches(model, plain, FEEDS[name][-1])
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for feed in FEEDS[name]:
            assert (
                relative_error(session.run(None, feed)[0], run_onnxruntime(model, feed)[0]) < 1e-4
            )


def old(nodes, feed, weights=None, opset=8):
    """IR version 3, where every weight is listed as an input too."""
    model = make_model(nodes, feed | (weights or {}), weights, opset=opset)
    model.ir_version = 3
    return Case(model, [feed])


def test_an_image_scaler_before_a_convolution(device):
    r = normal(18)
    nodes = [
        node("ImageScaler", "x", "s", scale=1 / 255, bias=[-0.1, 0.0, 0.2]),
        node("Conv", "s w", "c", auto_pad="SAME_UPPER", kernel_shape=[3, 3]),
        node("LeakyRelu", "c"),
    ]
    assert_matches(old(nodes, {"x": r(1, 3, 6, 6) * 99}, {"w": r(4, 3, 3, 3)}, 7), device)


def test_a_slice_at_fed_bounds(device):
    feed = {"x": normal(20)(4, 6), "a": i64([1]), "b": i64([4]), "axes": i64([1])}
    assert_matches(old([node("DynamicSlice", "x a b axes")], feed, opset=9), device)


def test_retired_activations(device):
    nodes = [
        node("ScaledTanh", "x", "t", alpha=1.7, beta=0.6),
        node("ParametricSoftplus", "t", "p", alpha=0.5, beta=2.0),
        node("ThresholdedRelu", "p", alpha=0.3),
    ]
    assert_matches(old(nodes, {"x": normal(21)(3, 7)}), device)
