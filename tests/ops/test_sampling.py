import numpy as np
import pytest
from support import check, make_model, node, normal, run_reference

import webgl_engine as we

PADDINGS = ["zeros", "border", "reflection"]
BOXES = np.array(
    [[0, 0, 25, 19], [3.3, 2.5, 11, 17.8], [-9, -7, 60, 8], [5, 5, 5, 5], [40, 40, 50, 44]],
    np.float32,
)
BATCHES = np.array([0, 1, 1, 0, 1])


def every_padding(**attributes):
    return [node("GridSample", "x grid", p, padding_mode=p, **attributes) for p in PADDINGS]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(device, mode, align_corners):
    nodes, x = every_padding(mode=mode, align_corners=align_corners), normal(2, 5, 4, 7)
    grids = [normal(2, 9, 3, 2) * 2, np.round(normal(2, 3, 13, 2) * 8) / 8]
    check(device, nodes, [{"x": x, "grid": grid} for grid in grids], outputs=" ".join(PADDINGS))


@pytest.mark.slow
def test_grid_sample_of_a_float64_volume(device):
    feeds = {"x": normal(1, 2, 3, 1, 5, dtype=float), "grid": normal(1, 2, 3, 4, 3, dtype=float)}
    check(device, every_padding(), feeds, outputs=" ".join(PADDINGS), rtol=1e-12, atol=1e-12)


def test_affine_grid_feeds_grid_sample(device):
    nodes = [node("AffineGrid", "theta size", "grid"), node("GridSample", "x grid")]
    feeds = {"theta": normal(2, 2, 3), "x": normal(2, 1, 5, 7)}
    check(device, nodes, feeds, {"size": [2, 1, 3, 13]})


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "offset_group"), [(6, 1), (6, 2), (8, 2)])
def test_deform_conv(device, channels, offset_group):
    geometry = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2], "group": 2}
    feeds = {
        "x": normal(2, channels, 5, 4),
        "offsets": normal(2, 12 * offset_group, 3, 3) * 2,
        "mask": normal(2, 6 * offset_group, 3, 3),
    }
    weights = {"w": normal(4, channels // 2, 3, 2), "b": normal(4)}
    deform = node("DeformConv", "x w offsets b mask", offset_group=offset_group, **geometry)
    check(device, deform, feeds, weights, opset=22)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(device, mode, opset, ratio):
    style = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    x = normal(2, 5, 10, 13)
    feeds = [{"x": x, "boxes": BOXES[:count], "batches": BATCHES[:count]} for count in (5, 0)]
    check(device, node("RoiAlign", "x boxes batches", mode=mode, **style), feeds, opset=opset)


@pytest.mark.slow
def test_roi_align_in_float64(device):
    feeds = {"x": normal(2, 3, 9, 7, dtype=float), "boxes": BOXES.astype(float), "i": BATCHES}
    align = node("RoiAlign", "x boxes i", output_height=2)
    check(device, align, feeds, reference=run_reference, rtol=1e-12, atol=1e-12)


def test_roi_align_with_samples_on_the_edge_of_the_image(device):
    """Whole corners put samples at exactly -1 and at the size, where an ulp drops them."""
    corners = np.random.default_rng(0).integers(0, 40, (60, 4)) * [-1, -1, 1, 1]
    feeds = {"x": normal(1, 2, 9, 7), "boxes": corners.astype(np.float32), "i": np.zeros(60, int)}
    check(device, node("RoiAlign", "x boxes i", output_height=3), feeds)


def test_max_roi_pool(device):
    boxes = np.concatenate([BATCHES[:, None], BOXES], axis=1, dtype=np.float32)
    pool = node("MaxRoiPool", "x boxes", pooled_shape=[3, 7], spatial_scale=0.5)
    check(device, pool, {"x": normal(2, 5, 10, 13), "boxes": boxes}, rtol=0, atol=0)


def test_a_box_in_no_image_is_refused(compute_device):
    feeds = {"x": normal(1, 2, 4, 4), "boxes": BOXES, "batches": BATCHES}
    model = make_model(node("RoiAlign", "x boxes batches"), feeds)
    with pytest.raises(we.EngineError, match="batch index"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
