"""A pointwise convolution and the depthwise one after it: in one dispatch, and in two."""

import dataclasses

import numpy as np
import pytest
from support import check, make_model, node, normal, relative_error, run_onnxruntime, shaders_of

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels import expanded_tilings

FUSED = "product/expanded_conv"
TILINGS = [
    pytest.param(tiling, id=tiling.name, marks=pytest.mark.desktop_limits)
    for tiling in expanded_tilings.TILINGS
]
# The input, the expanded channels, the depthwise kernel and its attributes.
CASES = {
    "3x3": ((2, 8, 19, 33), 24, (3, 3), {"pads": [1] * 4}),
    "ragged channels": ((1, 7, 9, 8), 13, (3, 3), {"pads": [1] * 4}),
    "strided": ((1, 16, 31, 36), 8, (3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "5x5": ((1, 61, 14, 14), 20, (5, 5), {"strides": [1, 2], "pads": [1, 2, 2, 1]}),
    "larger than the image": ((3, 4, 2, 3), 6, (7, 7), {"pads": [3] * 4}),
    "dilated": ((1, 6, 21, 27), 9, (2, 3), {"dilations": [3, 2], "pads": [0, 4, 1, 7]}),
    "tiles in the padding": ((1, 4, 20, 20), 4, (3, 3), {"pads": [30, 0, 0, 30]}),
    "pixels skipped": ((1, 5, 40, 23), 8, (1, 2), {"strides": [3, 5]}),
    "a row": ((1, 12, 1, 700), 8, (1, 5), {"pads": [0, 2, 0, 2]}),
}


def block(shape, channels, kernel, attributes):
    """Padding must be 0 after the first activation, which here is not 0 for any input."""
    nodes = [node("Conv", "x point point_bias", "p"), node("Sigmoid", "p", "s")]
    nodes += [node("Mul", "s gain", "e"), node("Conv", "e w b", "d", group=channels, **attributes)]
    nodes.append(node("PRelu", "d slope"))
    weights = {"point": normal(channels, shape[1], 1, 1) / 4, "w": normal(channels, 1, *kernel)}
    weights |= {"point_bias": normal(channels), "b": normal(channels, seed=1)}
    weights |= {"gain": normal(channels, 1, 1), "slope": normal(channels, 1, 1, seed=1)}
    return nodes, {"x": normal(*shape)}, weights


@pytest.fixture
def as_gpu(compute_device, work_groups, monkeypatch):
    """One dispatch, wherever it is possible."""
    monkeypatch.setattr(expanded_tilings, "cost", lambda *arguments: 0)
    return compute_device


@pytest.fixture(params=TILINGS)
def tiling(request, monkeypatch):
    monkeypatch.setattr(expanded_tilings, "TILINGS", [request.param])
    return request.param


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_in_one_dispatch(as_gpu, tiling, case):
    check(as_gpu, *block(*case))
    assert FUSED in shaders_of(as_gpu, *block(*case))


@pytest.mark.parametrize("name", ["ragged channels", "strided"])
def test_on_any_device(device, name):
    check(device, *block(*CASES[name]))


def test_within_the_limits_of_any_gpu(as_gpu):
    check(as_gpu, *block(*CASES["3x3"]))


@pytest.mark.parametrize("more", [0, 1])
def test_as_many_channels_as_shared_memory_holds_and_more(as_gpu, tiling, more):
    model = block((1, 4 * tiling.depth + more, 7, 7), 24, (3, 3), {"pads": [1] * 4})
    check(as_gpu, *model)
    assert (FUSED in shaders_of(as_gpu, *model)) == (not more)


def test_further_sizes_share_a_recording(as_gpu, tiling):
    nodes, _, weights = block(*CASES["3x3"])
    sizes = [(2, 6, 13), (1, 17, 24), (2, 19, 15), (3, 2, 41), (1, 30, 30), (1, 60, 3), (4, 7, 8)]
    before = as_gpu.stats().recordings
    check(as_gpu, nodes, [{"x": normal(n, 8, h, w)} for n, h, w in sizes], weights)
    assert as_gpu.stats().recordings - before <= 3
    others = [(1, 9, 9), (2, 10, 11), (1, 1, 1), (0, 5, 5), (1, 90, 70)]
    check(as_gpu, nodes, [{"x": normal(n, 8, h, w)} for n, h, w in others], weights)


def test_an_infinite_pixel_reaches_only_the_windows_that_hold_it(as_gpu, tiling):
    x = normal(1, 5, 18, 19)
    x[0, 0, 0, 0] = x[0, 4, -1, -1] = x[0, 2, 13, 14] = np.inf
    nodes = [node("Conv", "x point", "e"), node("Conv", "e w", group=6, pads=[1] * 4)]
    check(as_gpu, nodes, {"x": x}, {"point": abs(normal(6, 5, 1, 1)), "w": abs(normal(6, 1, 3, 3))})


ACTIVATIONS = {
    "Relu": lambda x, y: [node("Relu", x, y)],
    "Clip": lambda x, y: [node("Clip", f"{x} low high", y)],
    "HardSwish": lambda x, y: [node("HardSwish", x, y)],
    "SiLU": lambda x, y: [node("Sigmoid", x, f"{y}_gate"), node("Mul", f"{x} {y}_gate", y)],
    "GELU": lambda x, y: [node("Gelu", x, y)],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["3x3", "5x5"])
@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_each_tiling_with_each_common_activation(as_gpu, tiling, name, activation):
    (point, _, _, depthwise, _), feeds, weights = block(*CASES[name])
    nodes = [point, *activation("p", "e"), depthwise, *activation("d", "y")]
    weights |= {"low": np.float32(0), "high": np.float32(2)}
    check(as_gpu, nodes, feeds, weights)
    assert FUSED in shaders_of(as_gpu, nodes, feeds, weights)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_windows_and_sizes(as_gpu, tiling, seed):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = rng.integers(1, [[6], [4], [3]], (3, 2)).tolist()
    attributes = {
        "strides": strides,
        "dilations": dilations,
        "pads": rng.integers(0, 5, 4).tolist(),
    }
    depth, channels = rng.integers(2, 40, 2).tolist()
    nodes, _, weights = block((1, depth, 1, 1), channels, kernel, attributes)
    sizes = rng.integers([1, 9, 9], [4, 50, 50], (4, 3)).tolist()
    check(as_gpu, nodes, [{"x": normal(n, depth, h, w)} for n, h, w in sizes], weights)


@pytest.mark.desktop_limits
@pytest.mark.parametrize(
    ("shape", "channels", "fused"),
    [((1, 160, 7, 7), 960, True), ((32, 160, 7, 7), 960, False), ((8, 24, 56, 56), 144, True)],
)
def test_a_large_gpu_joins_them_unless_the_product_is_large(
    compute_device, work_groups, monkeypatch, shape, channels, fused
):
    limits = dataclasses.replace(compute_device.context.capabilities, processors=132)
    monkeypatch.setattr(compute_device.context, "capabilities", limits)
    model = block(shape, channels, (3, 3), {"pads": [1] * 4})
    assert (FUSED in shaders_of(compute_device, *model)) == fused


def test_it_can_be_avoided(as_gpu, monkeypatch):
    limits = dataclasses.replace(as_gpu.context.capabilities, avoided=("expanded-conv",))
    monkeypatch.setattr(as_gpu.context, "capabilities", limits)
    assert FUSED not in shaders_of(as_gpu, *block(*CASES["3x3"]))


def test_more_operands_than_one_shader_can_read(as_gpu):
    nodes, feeds, weights = block(*CASES["3x3"])
    first, second = ([f"{part}{number}" for number in range(7)] for part in ("before", "after"))
    weights |= {name: normal(24, 1, 1, seed=seed) for seed, name in enumerate(first + second)}
    nodes[2] = node("Sum", " ".join(["s", *first]), "e")
    nodes[4] = node("Max", " ".join(["d", *second]))
    check(as_gpu, nodes, feeds, weights)


@pytest.mark.desktop_limits
def test_half_precision(as_gpu):
    nodes, feeds, weights = block(*CASES["3x3"])
    nodes.append(node("Conv", "y project", "z"))
    model = make_model(nodes, feeds, weights | {"project": normal(8, 24, 1, 1)})
    with we.InferenceSession(model, device=as_gpu, precision="float16") as session:
        assert relative_error(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0]) < 2e-3
        assert FUSED in [kernel.shader for kernel in session.profile(feeds).kernels]


APART = {
    "read twice": ([node("Add", "y e", "z")], {}, {}),
    "a residual after": ([node("Add", "y other", "z")], {}, {"other": normal(2, 24, 19, 33)}),
    "a gain for each pixel": ([], {}, {"gain": normal(19, 33)}),
    "strided pointwise": ([], {"strides": [2, 2]}, {}),
    "padded pointwise": ([], {"pads": [1, 0, 0, 1]}, {}),
    "grouped pointwise": ([], {"group": 2}, {"point": normal(24, 4, 1, 1)}),
    "no pointwise": ([], {}, {"point": normal(24, 8, 1, 2)}),
    "too many taps": ([], {}, {"w": normal(24, 1, 5, 11)}),
}


@pytest.mark.parametrize(("more", "attributes", "changed"), APART.values(), ids=APART)
def test_what_one_dispatch_cannot_do(as_gpu, more, attributes, changed):
    (_, *nodes), feeds, weights = block(*CASES["3x3"])
    nodes = [node("Conv", "x point point_bias", "p", **attributes), *nodes, *more]
    check(as_gpu, nodes, feeds, weights | changed)
    assert FUSED not in shaders_of(as_gpu, nodes, feeds, weights | changed)


def test_a_wrong_input_names_both_nodes(as_gpu):
    nodes, feeds, weights = block(*CASES["3x3"])
    nodes[0].name, nodes[3].name = "expand", "depthwise"
    with (
        we.InferenceSession(make_model(nodes, feeds, weights), device=as_gpu) as session,
        pytest.raises(InvalidArgumentError, match=r"expand \+ depthwise.*\[1, 7, 5, 5\]"),
    ):
        session.run(None, {"x": normal(1, 7, 5, 5)})
