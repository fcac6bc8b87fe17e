"""The smallest case of each kind of fault that generated graphs have found."""

import numpy as np
import onnx
import pytest
from support import check, make_model, node, normal

import webgl_engine as we


def test_a_small_constant_node_that_the_reference_evaluator_lacks(device):
    weights = {"q": np.int8([1, -2]), "scale": np.float32(0.5), "zero": np.int8(3)}
    nodes = [node("DequantizeLinear", "q scale zero", "w"), node("Add", "x w")]
    check(device, nodes, {"x": np.float32([1, 2])}, weights, opset=13)


def test_an_integer_gemm_with_a_fraction_is_refused_at_load(device):
    feeds = {"a": np.int32([[1, 2]]), "b": np.int32([[3], [4]])}
    model = make_model(node("Gemm", "a b", alpha=0.5), feeds)
    with pytest.raises(we.EngineError, match="no shader runs these nodes: Gemm"):
        we.InferenceSession(model, device=device, fallback="error")


def test_the_shape_of_a_prelu_that_its_slope_enlarges(device):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        graph (float[1, 3, 1] x, float[2, 3, 5] slope) => (y, size) {
            y = PRelu(x, slope)
            size = Shape(y)
        }"""
    )
    feeds = {"x": normal(1, 3, 1), "slope": normal(2, 3, 5)}
    y, size = we.InferenceSession(model, device=device).run(None, feeds)
    assert y.shape == tuple(size) == (2, 3, 5)
