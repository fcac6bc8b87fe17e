"""Depthwise convolutions: in strips, as a GPU makes them, and a texel at a time."""

import dataclasses

import numpy as np
import pytest
from support import check, make_model, node, normal

import webgl_engine as we
from webgl_engine.kernels import depthwise

CASES = {
    "3x3": ((2, 5, 6, 13), (3, 3), {"pads": [1] * 4}),
    "strided": ((1, 8, 9, 16), (5, 5), {"strides": [2, 2], "pads": [1, 2, 2, 1]}),
    "7x7": ((1, 3, 9, 9), (7, 7), {"pads": [3] * 4}),
    "larger than the image": ((1, 4, 2, 3), (7, 7), {"pads": [3] * 4}),
    "dilated": ((1, 6, 11, 17), (2, 3), {"dilations": [3, 5], "pads": [0, 4, 1, 7]}),
    "a column": ((1, 4, 13, 3), (11, 1), {"pads": [5, 0, 5, 0]}),
    "1-d": ((2, 6, 50), (31,), {"pads": [30, 0]}),
    "too wide for strips": ((1, 4, 70), (41,), {"pads": [20, 20]}),
    "3-d": ((1, 5, 4, 5, 9), (3, 3, 2), {"strides": [1, 2, 3], "pads": [1, 1, 0, 1, 0, 1]}),
}


@pytest.fixture(params=["sliced", "whole"])
def as_gpu(request, compute_device, work_groups, monkeypatch):
    most = {"sliced": 1 << 30, "whole": 0}[request.param]
    monkeypatch.setattr(depthwise, "_MAX_SLICED_TEXELS", most)
    return compute_device


def with_residual(shape, kernel, attributes):
    channels = shape[1]
    nodes = [node("Conv", "x w b", "c", group=channels, **attributes)]
    nodes += [node("Conv", "x other", "r", group=channels, **attributes), node("Add", "c r")]
    weights = {"w": normal(channels, 1, *kernel), "b": normal(channels)}
    return nodes, {"x": normal(*shape)}, weights | {"other": normal(channels, 1, *kernel, seed=1)}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_on_any_device(device, case):
    check(device, *with_residual(*case))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_in_work_groups(as_gpu, case):
    check(as_gpu, *with_residual(*case))


def test_further_sizes(as_gpu):
    nodes, _, weights = with_residual(*CASES["3x3"])
    sizes = [(2, 6, 13), (1, 7, 14), (2, 9, 15), (3, 5, 8), (1, 1, 1), (2, 8, 29)]
    check(as_gpu, nodes, [{"x": normal(n, 5, h, w)} for n, h, w in sizes], weights)


def test_an_infinite_pixel_reaches_only_the_windows_that_hold_it(as_gpu):
    x = normal(1, 4, 6, 9)
    x[0, 0, 0, 0] = x[0, 1, -1, -1] = x[0, 2, 3, 4] = np.inf
    conv = node("Conv", "x w", group=4, pads=[2] * 4, dilations=[2, 2])
    check(as_gpu, conv, {"x": x}, {"w": abs(normal(4, 1, 3, 3))})


@pytest.mark.parametrize(
    ("avoided", "shader"), [((), "product/depthwise_strips"), (("strips",), "product/depthwise")]
)
def test_strips_can_be_avoided(compute_device, monkeypatch, avoided, shader):
    limits = dataclasses.replace(compute_device.context.capabilities, avoided=avoided)
    monkeypatch.setattr(compute_device.context, "capabilities", limits)
    nodes, feeds, weights = with_residual(*CASES["7x7"])
    with we.InferenceSession(make_model(nodes, feeds, weights), device=compute_device) as session:
        assert shader in [row["shader"] for row in session.profile(feeds).rows()]
