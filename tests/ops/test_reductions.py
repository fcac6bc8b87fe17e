import ml_dtypes
import numpy as np
import pytest
from reducing_forms import device, exactly, packed_image, work_group_device  # noqa: F401
from support import check, make_model, node, normal, run_reference

import webgl_engine as we

# ruff: noqa: F811
NAN, INF = np.nan, np.inf
KINDS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


def check_reductions(device, kinds, x, axes, before=(), keepdims=1, **options):
    source = before[-1].output[0] if before else "x"
    nodes = [node(f"Reduce{kind}", f"{source} axes", kind, keepdims=keepdims) for kind in kinds]
    feeds = [{"x": each} for each in (x if isinstance(x, list) else [x])]
    weights = {"axes": np.array(axes, np.int64)}
    return check(device, [*before, *nodes], feeds, weights, outputs=" ".join(kinds), **options)


class TestEveryForm:
    def test_kinds(self, device):
        check_reductions(device, KINDS, np.abs(normal(3, 13, 5)) + 0.5, [1], keepdims=0)

    @pytest.mark.parametrize("axes", [[], [0], [-1], [0, 2], [1, 2]])
    def test_axes(self, device, axes):
        shapes = [(3, 5, 13), (5, 3, 44), (1, 1, 37)]
        check_reductions(device, ["Sum"], [normal(*shape) for shape in shapes], axes)

    @pytest.mark.parametrize("axes", [[2, 3], [1], [3], [1, 2, 3]])
    def test_packed_images(self, device, axes):
        images = [normal(2, 6, 5, 7) - 9, normal(1, 6, 19, 23) - 9]
        check_reductions(device, ["Max"], images, axes, [packed_image()])

    def test_unused_lanes_stay_out(self, device):
        nodes = [packed_image(), node("Div", "image image", "ones")]
        check_reductions(device, ["Sum"], np.abs(normal(1, 5, 3, 3)) + 1, [1], nodes)

    def test_long_lines_are_summed_accurately(self, device):
        x = np.abs(normal(1, 300_001)) + 1000
        reference = exactly(lambda x: x.mean(1, keepdims=True))
        check_reductions(device, ["Mean"], x, [1], reference=reference, rtol=2e-6)

    def test_long_lines_keep_their_own_centres(self, device):
        x = normal(17_000, 5) + np.float32([0, 300, -300, 900, 5])
        reference = exactly(lambda x: np.logaddexp.reduce(x, 0, keepdims=True))
        check_reductions(device, ["LogSumExp"], x, [0], reference=reference, rtol=1e-6)

    def test_special_values(self, device):
        x = np.float32([[1, NAN, 2], [NAN, 1, 2], [-INF, -INF, -INF], [INF, 1, -INF]]).repeat(5, 1)
        reference = exactly(
            lambda x: x.max(1), lambda x: x.min(1), lambda x: np.log(np.exp(x).sum(1))
        )
        kinds = ["Max", "Min", "LogSumExp"]
        check_reductions(device, kinds, x, [1], keepdims=0, reference=reference)

    def test_empty_and_scalar(self, device):
        empty = [np.zeros(shape, np.float32) for shape in [(2, 0), (0, 3)]]
        check_reductions(device, ["Sum", "Prod", "Max"], empty, [1])
        check_reductions(device, ["L1"], np.array(-3, np.float32), [])

    @pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64, np.float64])
    def test_wide_types_are_exact(self, device, dtype):
        big = 2**21 if dtype == np.int32 else 2**40
        x = (np.random.default_rng(0).integers(0, 99, (3, 301)) + big).astype(dtype)
        reference = exactly(lambda x: x.sum(1), lambda x: x.mean(1), lambda x: x.min(1))
        options = {"keepdims": 0, "reference": reference, "rtol": 1e-15}
        check_reductions(device, ["Sum", "Mean", "Min"], x, [1], **options)

    @pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
    def test_narrow_floats_are_summed_in_float32(self, device, dtype):
        x = np.full((2, 3001), 100, dtype)
        check_reductions(device, ["Mean"], x, [1], keepdims=0, reference=exactly(lambda x: x[:, 0]))

    @pytest.mark.parametrize("dtype", [np.int8, np.bool_])
    def test_small_types(self, device, dtype):
        x = np.array([[0] * 13, [-128] * 13, [0] * 12 + [127]]).astype(dtype)
        check_reductions(device, ["Max", "Min"], x, [1])


class TestPortablePasses:
    @pytest.mark.parametrize("last", [0, 1])
    def test_extremes_with_ties_and_nan(self, device, last):
        lines = []
        for length in (1, 13, 65, 4200):
            x = np.random.default_rng(length).integers(0, 9, (3, length, 2)).astype(np.float32)
            x[0, 0, 0] = x[1, 64:130] = x[2, 1::2] = NAN
            lines.append({"x": x})
        nodes = [
            node("ArgMax", "x", "high", axis=1, select_last_index=last),
            node("ArgMin", "x", "low", axis=-2, select_last_index=last, keepdims=0),
        ]
        check(device, nodes, lines, outputs="high low")

    def test_extremes_of_int64(self, device):
        x = np.array([[2**53, 2**53 + 1, -1], [-(2**40), 5, 2**32]])
        check(device, node("ArgMax", "x", axis=1), {"x": x})

    @pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1)])
    def test_running_sums(self, device, exclusive, reverse):
        rng = np.random.default_rng(0)
        feeds = [{"x": rng.integers(-(2**40), 2**40, (2, n, 3))} for n in (1, 32, 33, 1100, 0)]
        total = node("CumSum", "x axis", exclusive=exclusive, reverse=reverse)
        check(device, total, feeds, {"axis": np.array(-2)})

    def test_running_products_and_logarithms(self, device):
        x = 1 + normal(3, 70) / 10
        x[1, :40], x[2, 35], x[2, 50] = -INF, INF, NAN
        nodes = [node("CumProd", "x axis", "product"), node("LogCumSumExp", "x", axis=1)]
        reference = exactly(lambda x: x.cumprod(1), lambda x: np.logaddexp.accumulate(x, 1))
        options = {"outputs": "product y", "opset": 29, "reference": reference}
        check(device, nodes, {"x": x}, {"axis": np.array(1)}, **options)

    @pytest.mark.doubles
    def test_integer_norms_and_means_do_not_overflow(self, device):
        x = np.int32([[3, 4], [-9, 2], [3 * 2**28, 4 * 2**28], [2**30 + 1, 2**30 + 3]])
        reference = exactly(lambda x: np.hypot(*x.T), lambda x: x.mean(1))
        check_reductions(device, ["L2", "Mean"], x, [1], keepdims=0, reference=reference)

    def test_no_axes_may_still_transform(self, device):
        square = node("ReduceSumSquare", "x", noop_with_empty_axes=1)
        check(device, square, {"x": normal(3, 5)}, reference=run_reference)


class TestWorkGroups:
    @pytest.mark.parametrize("shape", [(1, 2048, 7, 7), (1, 32, 112, 112), (3, 24, 14, 14)])
    def test_a_global_pool_is_one_dispatch(self, work_group_device, shape):
        nodes = [packed_image(), node("GlobalAveragePool", "image")]
        assert check(work_group_device, nodes, {"x": normal(*shape)}) == 2


def test_an_empty_axis_has_no_extreme(compute_device):
    feeds = {"x": np.zeros((2, 0), np.float32)}
    model = make_model(node("ArgMax", "x", axis=1), feeds)
    with pytest.raises(we.EngineError, match="empty"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
