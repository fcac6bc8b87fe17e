import numpy as np
import pytest
from support import check, node, normal, run_reference

REDUCTIONS = ["none", "add", "mul", "max", "min", "mean"]


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape, dtype)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatter_nd_with_repeated_indices(device, reduction):
    runs = [
        {"x": normal(3, 5, 3), "i": integers(-3, 3, n, 5, 2), "u": normal(n, 5, 3, seed=1)}
        for n in (9, 0)
    ]
    scatter = node("ScatterND", "x i u", reduction=reduction)
    check(device, scatter, runs, opset=29, reference=run_reference)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("fixed", [False, True])
def test_scatter_elements_lets_the_last_update_win(device, axis, fixed):
    values, where = {"x": normal(5, 3, 5), "u": normal(4, 2, 4)}, {"i": integers(-3, 3, 4, 2, 4)}
    scatter = node("ScatterElements", "x i u", axis=axis)
    check(device, scatter, values if fixed else values | where, where if fixed else None)


def test_fixed_indices_need_no_sort(compute_device):
    feeds = {"x": normal(50, 40, 3), "u": normal(2000, 3)}
    weights = {"i": integers(-40, 40, 2000, 2)}
    assert check(compute_device, node("ScatterND", "x i u"), feeds, weights) == 1


def test_scatter_of_opset_9(device):
    feeds = {"x": normal(1, 5), "i": np.array([[1, 3]], np.int32), "u": normal(1, 2)}
    check(device, node("Scatter", "x i u", axis=1), feeds, opset=9)


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [(np.int64, "add"), (np.int64, "mean"), (np.int8, "mean"), (np.uint64, "max")],
)
def test_integer_reductions_are_exact(compute_device, dtype, reduction):
    limits = np.iinfo(dtype)
    x, u = (integers(limits.min, limits.max, n, dtype=dtype) for n in (7, 23))
    scatter = node("ScatterElements", "x i u", reduction=reduction)
    feeds = {"x": x, "i": integers(0, 6, 23), "u": u}
    check(compute_device, scatter, feeds, opset=29, reference=run_reference)


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_boolean_reductions(compute_device, reduction):
    feeds = {"x": normal(20) > 0, "i": integers(0, 20, 30, 1), "u": normal(30) > 0}
    check(compute_device, node("ScatterND", "x i u", reduction=reduction), feeds)


def test_half_floats_are_summed_in_float32(compute_device):
    feeds = {"x": np.zeros(1, np.float16), "i": np.zeros(4096, int), "u": np.ones(4096, np.float16)}
    scatter = node("ScatterElements", "x i u", reduction="add")
    check(compute_device, scatter, feeds, reference=lambda *_: [np.float16([4096])])


def test_more_updates_to_one_place_than_a_loop_may_visit(device):
    where = np.concatenate([integers(0, 200_000, 10_000), np.full(70_000, 7)])
    x, u = integers(0, 9, 200_000, dtype=np.int32), integers(0, 9, 80_000, dtype=np.int32)
    check(device, node("ScatterElements", "x i u", reduction="add"), {"x": x, "i": where, "u": u})


def test_max_unpool(device):
    where = np.random.default_rng(0).permutation(2 * 3 * 4 * 7)[:36].reshape(2, 3, 2, 3)
    unpool = node("MaxUnpool", "x i", kernel_shape=[2, 3], strides=[2, 2])
    check(device, unpool, {"x": normal(2, 3, 2, 3), "i": where})


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 13])])
def test_tensor_scatter(device, mode, starts):
    feeds = {"cache": normal(2, 3, 5, 3), "new": normal(2, 3, 2, 3), "at": np.array(starts)}
    scatter = node("TensorScatter", "cache new at", mode=mode)
    check(device, scatter, feeds, opset=24, reference=run_reference)
