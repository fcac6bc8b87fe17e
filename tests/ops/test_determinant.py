import numpy as np
import pytest
from support import check, node, normal


def by_numpy(model, feeds):
    return [np.asarray(np.linalg.det(feeds["x"].astype(np.float64)), feeds["x"].dtype)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-3), ("float32", 1e-4), ("float64", 1e-12)]
)
def test_batches_of_any_size(device, dtype, tolerance):
    shapes = [(2, 3, 1, 1), (1, 5, 3, 3), (2, 1, 13, 13), (0, 2, 2, 2), (1, 2, 0, 0)]
    feeds = [{"x": normal(*shape, dtype=dtype)} for shape in shapes]
    check(device, node("Det", "x"), feeds, reference=by_numpy, rtol=tolerance, atol=0)


def test_zero_pivots(device):
    swapped, singular = np.eye(4)[[1, 2, 3, 0]], np.ones((4, 4))
    feeds = [{"x": matrix.astype(np.float32)} for matrix in (swapped, singular)]
    check(device, node("Det", "x"), feeds, reference=by_numpy, rtol=0, atol=0)
