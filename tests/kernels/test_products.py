"""MatMul, Gemm and Conv, in every mode and under every tiling."""

import dataclasses
import json

import numpy as np
import pytest
from plans.test_plans import LARGE_GPU
from support import check, make_model, node, normal, relative_error, run_reference, shaders_of

import webgl_engine as we
from webgl_engine.kernels import tuning
from webgl_engine.kernels.tilings import (
    GPU_TILINGS,
    HALF_TILINGS,
    PLAIN,
    SOFTWARE_TILINGS,
    Problem,
    rank,
)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 1), (1, 1)),
        ((13, 5), (5, 3)),
        ((2, 3, 5, 8), (8, 12)),
        ((2, 1, 5, 7), (3, 7, 3)),
        ((3, 5, 13), (3, 13, 5)),
        ((7,), (2, 7, 3)),
        ((3, 7), (7,)),
        ((7,), (7,)),
        ((0, 3), (3, 5)),
    ],
)
def test_matmul_shapes(device, a, b):
    check(device, node("MatMul", "a b"), {"a": normal(*a), "b": normal(*b, seed=1)})


def test_matmul_over_nothing_is_zero(device):
    feeds = {"a": normal(3, 0), "b": normal(0, 5)}
    check(device, node("MatMul", "a b"), feeds, reference=run_reference)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float64, np.float16])
def test_matmul_types(device, dtype):
    rng = np.random.default_rng(0)
    high = {np.int64: 2**29, np.float64: 2**24, np.float16: 8}.get(dtype, 2**13)
    a, b = (rng.integers(0, high, shape).astype(dtype) for shape in [(2, 5, 7), (7, 3)])
    check(
        device, node("MatMul", "a b"), {"a": a}, {"b": b}, reference=run_reference, rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("trans_a", "trans_b", "bias"), [(0, 1, (3,)), (1, 0, (13, 1)), (1, 1, ())]
)
def test_gemm(device, trans_a, trans_b, bias):
    a, b = normal(13, 5), normal(5, 3)
    gemm = node("Gemm", "a b c", alpha=0.5, beta=-2.0, transA=trans_a, transB=trans_b)
    weights = {"b": b.T.copy() if trans_b else b, "c": normal(*bias)}
    check(device, gemm, {"a": a.T.copy() if trans_a else a}, weights)


CONVOLUTIONS = {
    "pointwise": ((2, 5, 3, 13), (3, 5, 1, 1), {}),
    "strided pointwise": ((1, 8, 5, 13), (8, 8, 1, 1), {"strides": [2, 3]}),
    "padded pointwise": ((1, 3, 3, 5), (5, 3, 1, 1), {"pads": [0, 0, 1, 2]}),
    "dilated": ((2, 5, 13, 9), (13, 5, 3, 2), {"dilations": [2, 3], "pads": [1, 0, 2, 3]}),
    "same": ((1, 3, 13, 8), (4, 3, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    "aligned groups": ((2, 6, 5, 5), (16, 3, 3, 3), {"group": 2, "pads": [1] * 4}),
    "ragged groups": ((1, 6, 5, 5), (9, 2, 2, 3), {"group": 3}),
    "depthwise": ((2, 5, 7, 13), (5, 1, 3, 3), {"group": 5, "strides": [2, 1], "pads": [1] * 4}),
    "wide depthwise": ((1, 3, 9, 9), (3, 1, 7, 7), {"group": 3, "pads": [3] * 4}),
    "1-d": ((2, 3, 13), (5, 3, 5), {"pads": [2, 1]}),
    "3-d": ((1, 5, 3, 5, 4), (3, 5, 2, 3, 1), {"pads": [1, 1, 0, 0, 1, 1]}),
}


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_conv(device, x, w, attributes):
    weights = {"w": normal(*w), "b": normal(w[0])}
    check(device, node("Conv", "x w b", **attributes), {"x": normal(*x)}, weights)


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_conv_ignores_the_rest_of_a_texel(device, channels):
    nodes = [
        node("MaxPool", "x", "packed", kernel_shape=[1, 1]),
        node("Slice", "packed start end axis", "some"),
        node("Conv", "some w"),
    ]
    x = normal(1, 8, 7, 5)
    x[:, channels:] = np.nan
    weights = {"w": normal(5, channels, 3, 3), "start": [0], "end": [channels], "axis": [1]}
    check(device, nodes, {"x": x}, weights)


def test_conv_with_fed_weights(device):
    feeds = [{"x": normal(1, 3, 5, 5), "w": normal(5, 3, 3, 3, seed=seed)} for seed in (1, 2)]
    check(device, node("Conv", "x w"), feeds)


def test_conv_in_float64(device):
    x, w = normal(1, 3, 5, 5, dtype=np.float64), normal(5, 3, 3, 3, dtype=np.float64)
    check(device, node("Conv", "x w"), {"x": x}, {"w": w}, reference=run_reference, rtol=1e-12)


@pytest.mark.parametrize(
    ("x", "w"), [((1, 30_000, 4, 3), (2, 30_000, 3, 3)), ((1, 1, 70_003), (1, 1, 70_000))]
)
def test_conv_longer_than_a_loop_may_run(device, x, w):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 3, shape).astype(np.float32) for shape in (x, w))
    check(device, node("Conv", "x w"), {"x": x}, {"w": w}, rtol=0, atol=0)


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 0, 0], [3, 0, 1, 2]], ids=str)
@pytest.mark.parametrize(("channels", "outputs"), [(6, 13), (3, 1), (8, 6)])
def test_3x3_conv_on_awkward_sizes(device, pads, channels, outputs):
    nodes = [node("Conv", "x w b", "c", pads=pads), node("Mul", "c z", "m"), node("Relu", "m")]
    weights = {"w": normal(outputs, channels, 3, 3), "b": normal(outputs)}
    runs = []
    for batch, height, width in [(3, 13, 9), (1, 6, 6), (2, 3, 3), (2, 7, 31)]:
        sides = height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2
        x, z = normal(batch, channels, height, width), normal(batch, outputs, *sides)
        runs.append({"x": x, "z": z})
    check(device, nodes, runs, weights)
    in_blocks = "pixel_blocks/sums" in shaders_of(device, nodes, runs[0], weights)
    assert in_blocks == (device.stage == "fragment")


def residual_block(channels):
    nodes = [
        node("Conv", "x w1 b", "first", pads=[1] * 4),
        node("Relu", "first", "active"),
        node("Conv", "active w2", "second"),
        node("BatchNormalization", "second b b b variance", "normal"),
        node("Add", "normal active", "sum"),
        node("Relu", "sum"),
    ]
    weights = {
        "w1": normal(channels, 5, 3, 3) / 6,
        "w2": normal(channels, channels, 1, 1) / 8,
        "b": normal(channels),
        "variance": np.abs(normal(channels)) + 1,
    }
    return nodes, weights


@pytest.mark.usefixtures("no_inlining")
def test_bias_normalisation_residual_and_activation_fuse(device):
    nodes, weights = residual_block(13)
    stats = device.stats()
    with we.InferenceSession(
        make_model(nodes, {"x": normal(1, 5, 3, 5)}, weights), device=device
    ) as s:
        s.run_tensors(None, {"x": normal(1, 5, 3, 5)})
    # Packing the input, two convolutions of one or two passes, and unpacking the output.
    assert device.stats().dispatches - stats.dispatches == (4 if device.stage == "compute" else 6)
    check(device, nodes, {"x": normal(1, 5, 3, 5)}, weights)


def test_an_epilogue_that_enlarges_the_result_runs_apart(device):
    nodes = [node("MatMul", "a w", "product"), node("Add", "product b")]
    check(device, nodes, {"a": normal(1, 5), "b": normal(2, 3, 3)}, {"w": normal(5, 3)})


@pytest.mark.parametrize(
    ("op_type", "operand", "count"),
    [("Mod", "three", 1), ("Sin", "", 1), ("Div", "three", 8), ("Mish", "", 4), ("Mod", "z", 32)],
)
def test_a_costly_epilogue_compiles_in_pieces(compute_device, op_type, operand, count):
    """Inside its tiles, llvmpipe can take minutes to compile such a chain. A GPU keeps it fused."""
    options = {"fmod": 1} if op_type == "Mod" else {}
    nodes = [node("MatMul", "a w", "v0")]
    nodes += [node(op_type, f"v{i} {operand}", f"v{i + 1}", **options) for i in range(count)]
    feeds = {"a": normal(416, 8) / 4}
    weights = {"w": normal(8, 32) / 2, "three": np.float32(3), "z": 5 + abs(normal(32))}
    check(compute_device, nodes, feeds, weights)
    apart = shaders_of(compute_device, nodes, feeds, weights).count("elementwise/map")
    if compute_device.is_software:
        assert apart >= (count if count == 32 else 1)
    else:
        assert not apart


def test_the_longest_sum_does_not_cut_its_epilogues_loops_short(device):
    """Mod takes a round for every 8 bits between its operands, and llvmpipe counts all rounds."""
    nodes = [node("MatMul", "a b", "p"), node("Mod", "huge p", "q", fmod=1)]
    nodes += [node("Add", "q p", "r"), node("Mod", "huge r", fmod=1)]
    feeds = {"a": np.ones((1, 4 * 65_470), np.float32), "b": np.zeros((4 * 65_470, 4), np.float32)}
    feeds["b"][-1] = [3, 5, 7, 11]
    check(device, nodes, feeds, {"huge": np.float32(3e38)}, rtol=0, atol=0)


def every_tiling():
    for index, tiling in enumerate((PLAIN, *SOFTWARE_TILINGS, *GPU_TILINGS)):
        # Compiling them all takes a software renderer minutes.
        marks = () if index % 12 == 0 else pytest.mark.slow
        yield pytest.param(tiling, id="-".join(map(str, tiling)), marks=marks)


@pytest.mark.parametrize("tiling", list(every_tiling()))
def test_every_tiling_on_awkward_sizes(compute_device, force_tiling, tiling):
    force_tiling(tiling)
    conv = node("Conv", "x w b", pads=[1, 0, 1, 2], group=2)
    weights = {"w": normal(72, 13, 3, 3) / 8, "b": normal(72)}
    check(compute_device, conv, [{"x": normal(2, 26, 9, 15)}, {"x": normal(1, 26, 1, 1)}], weights)
    sizes = [(2, 261, 269, 133), (3, 1, 1, 1)]
    feeds = [{"a": normal(n, m, k) / 8, "b": normal(n, k, c, seed=1)} for n, m, k, c in sizes]
    check(compute_device, node("MatMul", "a b"), feeds)


EPILOGUES = {
    "residual": [node("Add", "c r", "s"), node("Relu", "s")],
    "clip": [node("Clip", "c low high")],
    "silu": [node("Sigmoid", "c", "s"), node("Mul", "c s", "t"), node("Add", "t r")],
    "gelu": [
        node("Div", "c high", "s"),
        node("Erf", "s", "t"),
        node("Add", "t high", "u"),
        node("Mul", "c u", "v"),
        node("Mul", "v low"),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("tiling", GPU_TILINGS, ids=lambda tiling: "-".join(map(str, tiling)))
def test_every_tiling_with_common_epilogues(compute_device, force_tiling, tiling, epilogue, side):
    """Each pair is a program of its own, and a driver's compiler has got a single pair wrong."""
    force_tiling(tiling)
    nodes = [
        node("MaxPool", "z", "r", kernel_shape=[1, 1]),
        node("Conv", "x w b", "c", pads=[side // 2] * 4),
        *EPILOGUES[epilogue],
    ]
    weights = {"w": normal(128, 16, side, side) / 8, "b": normal(128)}
    weights |= {"low": np.float32(-0.5), "high": np.float32(1.5)}
    feeds = {"x": normal(1, 16, 17, 16), "z": normal(1, 128, 17, 16)}
    check(compute_device, nodes, feeds, weights, outputs="y r")


@pytest.fixture(params=HALF_TILINGS, ids=lambda tiling: tiling.name)
def in_halves(request, compute_device, work_groups, monkeypatch):
    """Runs nodes with their products in half floats. A driver without those rounds the operands."""
    limits = dataclasses.replace(compute_device.context.capabilities, half_arithmetic=True)
    monkeypatch.setattr(compute_device.context, "capabilities", limits)
    monkeypatch.setattr(tuning.Chooser, "for_halves", lambda *arguments: request.param)

    def run(nodes, feeds, weights):
        model = make_model(nodes, feeds, weights)
        with we.InferenceSession(model, device=compute_device, precision="float16") as session:
            return session.run(None, feeds)[0], run_reference(model, feeds)[0]

    return run


@pytest.mark.slow
@pytest.mark.desktop_limits
@pytest.mark.parametrize("depth", [3, 1133])
def test_products_in_half_floats(in_halves, depth):
    nodes = [node("MatMul", "a w", "p"), node("Add", "p r")]
    feeds = {"a": normal(150, depth), "r": normal(150, 133)}
    assert 1e-5 < relative_error(*in_halves(nodes, feeds, {"w": normal(depth, 133)})) < 3e-3


@pytest.mark.slow
@pytest.mark.desktop_limits
@pytest.mark.parametrize("channels", [3, 4, 26])
def test_convolutions_in_half_floats(in_halves, channels):
    conv = node("Conv", "x w", pads=[1, 0, 1, 2], strides=[1, 2])
    feeds, weights = {"x": normal(2, channels, 9, 15)}, {"w": normal(70, channels, 3, 3)}
    assert 1e-5 < relative_error(*in_halves(conv, feeds, weights)) < 3e-3


@pytest.mark.slow
@pytest.mark.desktop_limits
def test_values_past_the_range_of_half_floats_are_multiplied_in_float32(in_halves):
    a = normal(150, 200)
    a[3, 7], a[140], a[77] = 1e9, 3e4, np.nan
    actual, expected = in_halves(node("MatMul", "a w"), {"a": a}, {"w": abs(normal(200, 133))})
    assert np.isnan(actual[77]).all()
    errors = [relative_error(actual[row], expected[row]) for row in range(150) if row != 77]
    assert np.max(errors) < 5e-3


@pytest.mark.parametrize(("depth", "in_halves"), [(64, False), (1024, True)])
def test_only_long_sums_are_made_in_half_floats(depth, in_halves):
    chooser = tuning.Chooser(
        we.InferenceHandler(dataclasses.replace(LARGE_GPU, half_arithmetic=True))
    )
    problem = Problem(1, 8192, 256, depth // 4)
    tiling = chooser.for_halves(problem, chooser.choose(problem, None))
    assert (tiling in HALF_TILINGS) == in_halves
    assert set(HALF_TILINGS).isdisjoint(GPU_TILINGS)


def test_small_outputs_split_the_sum_and_large_ones_do_not():
    def best(problem):
        return rank(GPU_TILINGS, problem, 132)[0][1]

    assert best(Problem(1, 49, 128, 1152, 9)).slices > 1
    assert best(Problem(1, 4096, 1024, 1024)).slices == 1


def test_half_precision_halves_the_weights(device):
    nodes, weights = residual_block(256)
    feeds = {"x": normal(1, 5, 3, 5)}
    model, results, sizes = make_model(nodes, feeds, weights), [], []
    for precision in ("float32", "float16"):
        before = device.stats().bytes_uploaded
        with we.InferenceSession(model, device=device, precision=precision) as session:
            results += session.run(None, feeds)
        sizes.append(device.stats().bytes_uploaded - before)
    assert results[1].dtype == np.float32
    assert 0 < relative_error(results[1], results[0]) < 2e-3
    assert sizes[1] < 0.52 * sizes[0]


@pytest.fixture
def cache_file(monkeypatch, tmp_path):
    path = tmp_path / "cache" / "tilings.json"
    monkeypatch.setattr(tuning, "cache_path", lambda driver: path)
    monkeypatch.setattr(tuning, "_WARM_UP_SECONDS", 0.01)
    return path


def tuned_product(device):
    feeds, weights = {"a": normal(13, 20)}, {"w": normal(20, 12)}
    with we.InferenceSession(make_model(node("MatMul", "a w"), feeds, weights), device=device) as s:
        s.tune(feeds)
        assert relative_error(s.run(None, feeds)[0], feeds["a"] @ weights["w"]) < 1e-6
    return feeds, weights


def test_later_sessions_use_the_tuners_winners(compute_device, cache_file, monkeypatch):
    feeds, weights = tuned_product(compute_device)
    assert len(json.loads(cache_file.read_text())["winners"]) == 1
    monkeypatch.delattr(tuning.tilings, "rank")
    check(compute_device, node("MatMul", "a w"), feeds, weights)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: json.dumps(json.loads(text) | {"winners": [[[1, 13, 3, 5, 1], [3, 0, 9]]]}),
        lambda text: json.dumps(json.loads(text) | {"winners": [[[1], [[]]]]}),
    ],
)
def test_a_damaged_tuning_cache_is_ignored(compute_device, cache_file, damage):
    feeds, weights = tuned_product(compute_device)
    cache_file.write_text(damage(cache_file.read_text()))
    check(compute_device, node("MatMul", "a w"), feeds, weights)
