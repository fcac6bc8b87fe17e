import numpy as np
import pytest
from support import check, make_model, node, normal, run_onnxruntime

import webgl_engine as we

# (input, weights, attributes)
CASES = {
    "vocoder": ((1, 8, 13), (8, 4, 16), {"strides": [8], "pads": [4, 4]}),
    "one channel out": ((2, 5, 3, 7), (5, 1, 2, 2), {"strides": [2, 2]}),
    "gaps": ((1, 3, 4, 3), (3, 5, 2, 1), {"strides": [3, 2], "output_padding": [2, 1]}),
    "dilated": ((1, 3, 5, 4), (3, 2, 3, 2), {"strides": [2, 4], "dilations": [2, 3]}),
    "groups": ((2, 6, 3, 5), (6, 3, 3, 3), {"strides": [2, 1], "group": 2, "pads": [1, 0, 2, 1]}),
    "depthwise": ((1, 5, 3, 3), (5, 1, 4, 4), {"strides": [2, 2], "group": 5, "pads": [1] * 4}),
    "unstrided": ((1, 6, 5, 4), (6, 4, 3, 2), {"group": 2, "dilations": [1, 2]}),
    "unstrided crop": ((1, 3, 9), (3, 2, 2), {"pads": [3, 2]}),
    "volume": ((1, 3, 2, 3, 4), (3, 5, 3, 2, 3), {"strides": [2, 2, 1]}),
    "same upper": ((1, 2, 5), (2, 3, 5), {"strides": [2], "auto_pad": "SAME_UPPER"}),
    "same lower": ((1, 2, 5), (2, 3, 5), {"strides": [2], "auto_pad": "SAME_LOWER"}),
    "output shape": ((1, 2, 3, 4), (2, 3, 3, 3), {"strides": [3, 2], "output_shape": [10, 6]}),
}
QUICK = ["vocoder", "one channel out", "groups", "unstrided"]


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in CASES]
)
def test_geometry_with_bias_and_activation(device, case):
    x, w, attributes = CASES[case]
    weights = {"w": normal(*w), "b": normal(w[1] * attributes.get("group", 1))}
    nodes = [node("ConvTranspose", "x w b", "sums", **attributes), node("LeakyRelu", "sums")]
    check(device, nodes, {"x": normal(*x)}, weights)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["groups", "unstrided"])
def test_fed_weights(device, case):
    x, w, attributes = CASES[case]
    feeds = [{"x": normal(*x), "w": normal(*w, seed=seed)} for seed in range(2)]
    check(device, node("ConvTranspose", "x w", **attributes), feeds)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float64", 1e-6)])
def test_other_types(device, dtype, tolerance):
    transposed = node("ConvTranspose", "x w", strides=[2])
    feeds = {"x": normal(1, 5, 7, dtype=dtype), "w": normal(5, 3, 4, dtype=dtype)}
    singles = {name: array.astype(np.float32) for name, array in feeds.items()}
    expected = run_onnxruntime(make_model(transposed, singles), singles)[0].astype(dtype)
    check(device, transposed, feeds, reference=lambda *_: [expected], rtol=tolerance)


def test_weights_that_do_not_fit_are_refused(compute_device):
    feeds = {"x": normal(1, 3, 4), "w": normal(2, 3, 2)}
    model = make_model(node("ConvTranspose", "x w"), feeds)
    with pytest.raises(we.EngineError, match="do not fit"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
