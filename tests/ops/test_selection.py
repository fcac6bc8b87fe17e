import numpy as np
import pytest
from support import check, node, normal, run_reference


def with_ties(*shape, dtype=np.float32):
    return np.round(normal(*shape) * 3).astype(dtype)


@pytest.mark.parametrize(("axis", "largest"), [(1, 1), (-1, 0)])
def test_top_k_breaks_ties_by_index(device, axis, largest):
    runs = [{"x": with_ties(2, 77, 77), "k": np.array([k])} for k in (1, 8, 9, 33, 77, 0)]
    check(device, node("TopK", "x k", "v i", axis=axis, largest=largest), runs)


@pytest.mark.parametrize(("k", "most_dispatches"), [(5, 6), (30_000, 15)])
def test_top_k_of_a_long_axis(compute_device, k, most_dispatches):
    feeds = {"x": normal(1, 30_000)}
    assert check(compute_device, node("TopK", "x k", "v i"), feeds, {"k": [k]}) <= most_dispatches


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64, np.int8, np.float16])
def test_top_k_compares_every_bit(compute_device, dtype):
    steps = np.random.default_rng(0).permutation(20)
    if np.issubdtype(dtype, np.integer):
        ends = [dtype(np.iinfo(dtype).max) - steps.astype(dtype), steps.astype(dtype) - dtype(9)]
    else:
        ends = [sign * (1 + steps * np.finfo(dtype).eps).astype(dtype) for sign in (1, -1)]
    x = np.concatenate(ends)
    order = np.argsort(x, kind="stable")
    top = node("TopK", "x k", "v i", largest=0)
    check(compute_device, top, {"x": x}, {"k": [40]}, reference=lambda *_: [x[order], order])


def test_top_k_takes_nan_as_largest_and_both_zeros_as_equal(device):
    x = np.float32([0, -np.inf, -np.nan, -0.0, np.inf, 1e-45, 0, np.nan])
    order = np.array([2, 7, 4, 5, 0, 3, 6, 1])
    top = node("TopK", "x", "v i", k=8)
    check(device, top, {"x": x}, opset=9, reference=lambda *_: [x[order], order])


def test_non_zero_follows_the_data(device):
    values = [with_ties(3, 5), np.zeros((3, 5)), [[np.nan, -0.0, 1e-45]], np.zeros((0, 2))]
    nodes = [node("NonZero", "x", "at"), node("Neg", "at")]
    check(device, nodes, [{"x": np.float32(x)} for x in values], reference=run_reference)


@pytest.mark.parametrize("attributes", [{}, {"axis": -1}])
def test_compress(device, attributes):
    conditions = [[1, 0, 1, 1], [0, 0, 0, 0], [0, 1]]
    runs = [{"x": normal(3, 5), "keep": np.array(keep, bool)} for keep in conditions]
    check(device, node("Compress", "x keep", **attributes), runs)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 1}, {"axis": 1, "sorted": 0}])
def test_unique(device, attributes):
    runs = [{"x": with_ties(2, n, 2, dtype=np.int64) // 4 * 2**33} for n in (45, 1)]
    check(device, node("Unique", "x", "y first inverse counts", **attributes), runs)


def test_unique_of_nothing(device):
    unique = node("Unique", "x", "y first inverse counts")
    check(device, unique, {"x": normal(0)}, reference=run_reference)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression_over_several_rounds(device, centred):
    rng = np.random.default_rng(0)
    places, sizes = rng.uniform(0, 100, (2, 700, 2)), rng.uniform(1, 25, (2, 700, 2))
    corners = places + sizes * rng.choice([-1, 1], sizes.shape)
    boxes = np.concatenate([places, sizes if centred else corners], 2).astype(np.float32)
    scores = rng.permutation(4200).reshape(2, 3, 700).astype(np.float32) / 4200
    runs = [
        {"boxes": boxes, "scores": scores, "most": np.array([most]), "floor": np.float32([floor])}
        for most, floor in [(2**63 - 1, 0.1), (5, 0.5), (5, 2), (0, 0)]
    ]
    nms = node("NonMaxSuppression", "boxes scores most iou floor", center_point_box=centred)
    check(device, nms, runs, {"iou": np.float32([0.3])})
