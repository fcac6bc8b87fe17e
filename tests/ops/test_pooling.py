import numpy as np
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime

import webgl_engine as we

WINDOWS = {
    "line": ((2, 3, 13), {"kernel_shape": [4], "strides": [3], "auto_pad": "SAME_LOWER"}),
    "overhanging": (
        (1, 5, 8, 7),
        {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1},
    ),
    "dilated volume": (
        (2, 1, 5, 7, 6),
        {"kernel_shape": [2, 3, 3], "dilations": [2, 2, 1], "pads": [1, 1, 0, 0, 2, 1]},
    ),
    "an axis at a time": (
        (1, 3, 14, 13),
        {"kernel_shape": [9, 11], "strides": [2, 1], "pads": [4, 5, 3, 2]},
    ),
    "whole image": ((2, 6, 7, 7), {"kernel_shape": [7, 7]}),
    "wider than the image": (
        (2, 6, 7, 5),
        {"kernel_shape": [40, 40], "strides": [40, 40], "ceil_mode": 1},
    ),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_windows(device, window):
    shape, attributes = WINDOWS[window]
    nodes = [
        node("MaxPool", "x", "high", **attributes),
        node("AveragePool", "x", "mean", **attributes),
        node("AveragePool", "x", "padded", count_include_pad=1, **attributes),
        node("LpPool", "x", "norm", p=3 if window == "line" else 2, **attributes),
    ]
    check(device, nodes, {"x": normal(*shape) - 4}, outputs="high mean padded norm")


@pytest.mark.parametrize(("dtype", "order"), [(np.int8, 0), (np.uint8, 1), (np.float64, 1)])
def test_maxima_and_their_first_indices(device, dtype, order):
    x = np.random.default_rng(0).integers(-127, -123, (2, 3, 5, 7)).astype(dtype)
    attributes = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "storage_order": order}
    check(device, node("MaxPool", "x", "y indices", **attributes), {"x": x})


def test_global_pools(device):
    kinds = ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    feeds = [{"x": normal(*shape)} for shape in [(2, 5, 3, 7), (1, 3, 1, 1)]]
    check(device, [node(kind, "x", kind) for kind in kinds], feeds, outputs=" ".join(kinds))


def test_a_window_longer_than_a_loop_may_run(device):
    x = np.abs(normal(1, 1, 300, 301))
    check(device, node("MaxPool", "x", kernel_shape=[299, 299]), {"x": x})


def test_new_image_sizes_compile_nothing(device):
    def run(*shapes):
        pool = node("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
        check(device, pool, [{"x": normal(*shape)} for shape in shapes])
        return device.stats().programs_compiled

    assert run((2, 3, 9, 8)) == run((3, 3, 6, 11), (2, 3, 20, 21))


def test_half_precision(device):
    feeds = {"x": normal(1, 5, 6, 7)}
    model = make_model(node("AveragePool", "x", kernel_shape=[2, 2]), feeds)
    with we.InferenceSession(model, device=device, precision="float16") as session:
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), rtol=1e-3, atol=1e-3)
