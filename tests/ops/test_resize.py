import itertools

import numpy as np
import pytest
from support import check, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
EXACT = {"rtol": 0, "atol": 0}


def floats(*values):
    return np.array(values, np.float32)


def with_known_count(model, feeds):
    """onnxruntime wants to know how many `sizes` there are."""
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = len(feeds["sizes"])
    return run_onnxruntime(model, feeds)


def after_conv(*nodes):
    """A convolution first, which leaves its channels packed."""
    return [node("Conv", "x w", "packed"), *nodes]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_picks_the_pixels_that_onnxruntime_picks(device, transform):
    style = {"coordinate_transformation_mode": transform}
    nodes = [node("Resize", "x _ _ sizes", name, nearest_mode=name, **style) for name in ROUNDINGS]
    feeds = [
        {"x": normal(1, 1, old, old + 7), "sizes": np.array([1, 1, new, 3 * new + 1])}
        for old, new in itertools.product((1, 2, 6, 14, 20, 26), (1, 3, 6, 9, 21, 41))
    ]
    check(device, nodes, feeds, outputs=" ".join(ROUNDINGS), reference=with_known_count, **EXACT)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("antialias", [0, 1])
def test_blending(device, mode, antialias):
    style = {"mode": mode, "antialias": antialias, "exclude_outside": antialias}
    nodes = [
        node("Resize", "x _ scales", name, coordinate_transformation_mode=name, **style)
        for name in TRANSFORMS
    ]
    feeds = [
        {"x": normal(2, 3, 13, 10), "scales": floats(1, 1, *scales)}
        for scales in [(2, 3), (0.3, 0.6), (1.7, 0.45), (1, 0.11)]
    ]
    check(device, nodes, feeds, outputs=" ".join(TRANSFORMS), reference=run_reference)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.usefixtures("no_inlining")
def test_packed_images_take_one_dispatch_and_new_sizes_compile_nothing(device, mode):
    weights = {"w": normal(6, 3, 1, 1), "shift": normal(6, 1, 1)}
    nodes = after_conv(
        node("Resize", "packed _ _ sizes", "big", mode=mode, axes=[2, 3]), node("Add", "big shift")
    )
    feeds = [
        {"x": normal(2, 3, height, width), "sizes": np.array(sizes)}
        for height, width, sizes in [(5, 7, (9, 11)), (6, 9, (6, 4)), (7, 5, (13, 3))]
    ]
    alone = check(device, after_conv(), [{"x": feed["x"]} for feed in feeds], weights)
    assert check(device, nodes, feeds[0], weights, reference=with_known_count) == alone + 1
    compiled = device.stats().programs_compiled
    check(device, nodes, feeds, weights, reference=with_known_count)
    assert device.stats().programs_compiled == compiled


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_cropping_extrapolates(device, mode):
    style = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    resize = node("Resize", "packed roi _ sizes", mode=mode, axes=[3, 2], **style)
    weights = {"w": normal(5, 2, 1, 1), "roi": floats(-0.2, 0.3, 0.9, 1.4), "sizes": [6, 7]}
    check(device, after_conv(resize), {"x": normal(1, 2, 9, 8)}, weights, reference=run_reference)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio_policy(device, policy):
    resize = node("Resize", "x _ _ sizes", axes=[1, 2], keep_aspect_ratio_policy=policy)
    check(device, resize, {"x": normal(2, 5, 13, 3)}, {"sizes": [8, 9]}, **EXACT)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_nearest_moves_every_type_along_every_axis(device, dtype):
    x = (normal(3, 2, 5).clip(0) * 50).astype(dtype)
    weights, expected = {"scales": floats(2, 3, 0.5)}, x.repeat(2, 0).repeat(3, 1)[..., :4:2]
    check(
        device,
        node("Resize", "x _ scales"),
        {"x": x},
        weights,
        reference=lambda *_: [expected],
        **EXACT,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("uint8", 0), ("int32", 0), ("float16", 1e-3), ("float64", 1e-12)]
)
def test_blending_other_types(device, dtype, tolerance):
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 4, 5)).astype(dtype)
    # The reference works out cubic weights in float32.
    mode = "linear" if dtype == "float64" else "cubic"
    resize, weights = node("Resize", "x _ _ sizes", mode=mode), {"sizes": [1, 2, 7, 9]}
    check(device, resize, {"x": x}, weights, reference=run_reference, rtol=tolerance, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_forms(device, mode):
    feeds, up = {"x": normal(1, 2, 5, 10)}, floats(1, 1, 2.5, 3)
    check(device, node("Upsample", "x", scales=up.tolist(), mode=mode), feeds, opset=7)
    check(device, node("Upsample", "x s", mode=mode), feeds, {"s": up}, opset=9)
    check(device, node("Resize", "x s", mode=mode), feeds, {"s": floats(1, 1, 1.5, 0.7)}, opset=10)
    weights = {"none": floats(), "sizes": [1, 2, 3, 17]}
    check(device, node("Resize", "x none none sizes", mode=mode), feeds, weights, opset=11)


def test_scales_that_leave_the_shape_leave_the_values(device):
    resize, weights = node("Resize", "x _ scales", mode="linear"), {"scales": floats(1.1, 1.1)}
    check(device, resize, {"x": normal(9, 9)}, weights, **EXACT)


def test_empty_batch(device):
    weights = {"scales": floats(1, 1, 2, 2)}
    check(device, node("Resize", "x _ scales"), {"x": normal(0, 2, 3, 3)}, weights)


@pytest.mark.parametrize("scales", [(1, 0), (1, np.nan), (2,)])
def test_bad_scales_are_refused(compute_device, scales):
    feeds = {"x": normal(2, 3), "scales": floats(*scales)}
    model = make_model(node("Resize", "x _ scales"), feeds)
    with pytest.raises(we.EngineError, match="2 positive numbers"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
