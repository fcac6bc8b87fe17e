"""Winograd's convolution, in each of its forms."""

import numpy as np
import pytest
from support import check, make_model, node, normal, shaders_of

import webgl_engine as we
from webgl_engine.kernels import winograd
from webgl_engine.kernels.winograd_tilings import TILINGS

FUSED = [pytest.param(t, id=t.name, marks=pytest.mark.desktop_limits) for t in TILINGS]


@pytest.fixture(params=["passes", *FUSED])
def last_shader(request, monkeypatch):
    """The form is taken however small the layer is."""
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_FEWEST_TILES", 1)
    monkeypatch.setattr(winograd, "_choose", lambda *arguments: request.param)
    return "winograd/outputs" if request.param == "passes" else "winograd/fused"


def whole(*shape):
    """With these, every step of the transforms is exact."""
    return (4 * normal(*shape)).round()


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 0, 0], [3, 0, 1, 2]], ids=str)
def test_winograd_on_awkward_sizes(compute_device, last_shader, pads):
    nodes = [node("Conv", "x w b", "c", pads=pads), node("Mul", "c z", "m"), node("Relu", "m")]
    weights = {"w": whole(37, 10, 3, 3), "b": whole(37)}
    runs = []
    for batch, height, width in [(3, 13, 8), (1, 6, 5), (2, 3, 17), (5, 12, 3)]:
        sides = height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2
        runs.append({"x": whole(batch, 10, height, width), "z": whole(batch, 37, *sides)})
    check(compute_device, nodes, runs, weights, rtol=0, atol=0)
    assert last_shader in shaders_of(compute_device, nodes, runs[0], weights)


@pytest.mark.parametrize("outlier", [1e30, np.nan, np.inf])
def test_3x3_conv_keeps_an_outlier_to_its_own_windows(device, last_shader, outlier):
    conv, weights = node("Conv", "x w", pads=[1] * 4), {"w": normal(4, 4, 3, 3)}
    x = normal(1, 4, 9, 9)
    with we.InferenceSession(make_model(conv, {"x": x}, weights), device=device) as session:
        (clean,) = session.run(None, {"x": x})
        x[0, 1, 4, 5] = outlier
        (spoilt,) = session.run(None, {"x": x})
    inside = np.zeros(clean.shape, bool)
    inside[..., 3:6, 4:7] = True
    np.testing.assert_array_equal(spoilt[~inside], clean[~inside])
    assert not (abs(spoilt[inside]) < 1e20).any()


def test_winograd_leaves_a_costly_epilogue_apart(compute_device, last_shader):
    nodes = [node("Conv", "x w", "v0"), *(node("Div", f"v{i} z", f"v{i + 1}") for i in range(8))]
    feeds, weights = {"x": normal(1, 4, 6, 6)}, {"w": normal(4, 4, 3, 3), "z": np.float32(1.1)}
    check(compute_device, nodes, feeds, weights)
    after = shaders_of(compute_device, nodes, feeds, weights)[-2]
    assert after == ("elementwise/map" if compute_device.is_software else last_shader)


def test_only_wide_and_large_convolutions_use_winograd(compute_device):
    def uses_it(channels, side):
        conv, feeds = node("Conv", "x w"), {"x": normal(1, channels, side, side)}
        weights = {"w": normal(channels, channels, 3, 3) / 40}
        check(compute_device, conv, feeds, weights)
        return any("winograd" in name for name in shaders_of(compute_device, conv, feeds, weights))

    assert uses_it(192, 50)
    assert not uses_it(192, 6) and not uses_it(16, 50)
