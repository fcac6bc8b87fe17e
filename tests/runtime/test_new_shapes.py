"""A new input shape costs no more than a known one. Costs are counted, not timed."""

import cProfile
import dataclasses
import logging
from collections import Counter

import numpy as np
import onnx.parser
import pytest
from generated.resizing import fault_in_sequence
from support import assert_same, check, make_model, node, normal, run_onnxruntime, stop_staging

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.ops import registry


def parsed(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    arrays = (onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    model.graph.initializer.extend(arrays)
    return model


ENCODER = parsed(
    """encoder (int64[b, s] ids, float[b, s] mask) => (float[b, s, 16] y) {
        sizes = Shape(ids)  length = Gather(sizes, one)  positions = Range(zero, length, one)
        words = Gather(vocabulary, ids)  places = Gather(table, positions)  x = Add(words, places)
        p = MatMul(x, w)  target = Concat<axis = 0>(sizes, heads)  split = Reshape(p, target)
        q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)  bias = Unsqueeze(mask, middle)  masked = Add(scores, bias)
        weights = Softmax(masked)  mixed = MatMul(weights, q)
        turned = Transpose<perm = [0, 2, 1, 3]>(mixed)  whole = Shape(x)
        joined = Reshape(turned, whole)  y = LayerNormalization(joined, gain)
    }""",
    vocabulary=normal(50, 16),
    table=normal(100, 16),
    w=normal(16, 16) / 8,
    gain=normal(16),
    zero=0,
    one=1,
    heads=[2, 8],
    middle=[1, 2],
)
DETECTOR = parsed(
    """detector (float[n, 3, h, w] x) => (float[n, 8, h, w] y) {
        full = Conv<pads = [1, 1, 1, 1]>(x, first)
        half = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(full)
        mean = GlobalAveragePool(half)  gated = Mul(half, mean)  sizes = Shape(full)
        doubled = Resize<mode = "linear">(gated, "", "", sizes)  y = Add(full, doubled)
    }""",
    first=normal(8, 3, 3, 3) / 4,
)


def text(batch, length):
    ids = np.arange(batch * length).reshape(batch, length) % 50
    return {"ids": ids, "mask": np.zeros(ids.shape, np.float32)}


def texts(count):
    return [
        text(*sizes) for sizes in np.random.default_rng(0).integers((1, 8), (9, 65), (count, 2))
    ]


def pictures(count):
    sizes = np.random.default_rng(0).integers((1, 20, 20), (4, 41, 41), (count, 3))
    return [{"x": normal(batch, 3, height, width)} for batch, height, width in sizes]


STREAMS = pytest.mark.parametrize(
    ("model", "stream"), [(ENCODER, texts), (DETECTOR, pictures)], ids=["text", "pictures"]
)


@pytest.fixture(params=["software", "hardware", "fragment"])
def own_device(request, monkeypatch):
    """The class of device decides the kernels, and so the guards."""
    with we.Device(stage="fragment" if request.param == "fragment" else "compute") as device:
        context, is_software = device.context, request.param != "hardware"
        context.capabilities = dataclasses.replace(context.capabilities, is_software=is_software)
        stop_staging(context, monkeypatch)
        yield device


def python_calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
@STREAMS
def test_new_shapes_are_not_recorded_and_take_at_most_twice_the_calls(own_device, model, stream):
    feeds, ratios = stream(50), []
    with we.InferenceSession(model, device=own_device, fallback="error") as session:
        for feed in feeds[:20]:
            session.run(None, feed)
        before = own_device.stats()
        for feed in feeds[20:]:
            new, known = (python_calls(session.run, None, feed) for _ in range(2))
            ratios.append(new / known)
            assert_same(session.run(None, feed), run_onnxruntime(model, feed), atol=1e-4)
    after = own_device.stats()
    assert before.recordings <= 5
    assert after.recordings - before.recordings <= 1
    assert after.programs_compiled - before.programs_compiled <= 1
    assert np.quantile(ratios, 0.9) <= 2


@pytest.mark.slow
@STREAMS
@pytest.mark.parametrize("count", [60, 1000])
def test_memory_follows_the_largest_shape_and_then_stands_still(
    own_device, model, stream, count, caplog
):
    feeds = stream(count)
    with we.InferenceSession(model, device=own_device) as session:
        session.run(None, max(feeds, key=lambda feed: next(iter(feed.values())).size))
        largest_alone = own_device.stats().texture_bytes
    with we.InferenceSession(model, device=own_device) as session:
        for feed in feeds:
            session.run(None, feed)
        before = own_device.stats()
        assert before.texture_bytes <= 1.5 * largest_alone
        with caplog.at_level(logging.DEBUG, "webgl_engine"):
            for feed in feeds[::-1][:100]:
                session.run(None, feed)
        after = own_device.stats()
    assert "reusing" in caplog.text and "created" not in caplog.text
    assert (after.recordings, after.programs_compiled) == (
        before.recordings,
        before.programs_compiled,
    )


def test_the_log_says_which_guard_caused_a_recording(compute_device, caplog):
    with we.InferenceSession(ENCODER, device=compute_device) as session:
        for sizes in [(2, 5), (3, 4)]:
            session.run(None, text(*sizes))
        with caplog.at_level(logging.DEBUG, "webgl_engine.runtime"):
            session.run(None, text(8, 30))
    assert "MatMul 'p' needs 48 >= ids.shape[0] * ids.shape[1]" in caplog.text


def test_invalid_shapes_get_a_first_runs_error(device):
    runs = [text(*sizes) for sizes in [(2, 60), (3, 70), (2, 101), (2, 100), (1, 150), (3, 65)]]
    runs.insert(3, text(2, 64) | {"mask": np.zeros((2, 63), np.float32)})
    counts = Counter()
    assert fault_in_sequence(device, ENCODER, runs, counts) is None
    assert counts["refusals"] == 3


def test_a_reshape_that_no_longer_divides_and_a_limit_that_is_passed():
    model = parsed(
        "g (float[n] x) => (float[m, 3] y) { r = Reshape(x, rows)  y = Neg(r) }", rows=[-1, 3]
    )
    with we.Device(max_texture_size=16) as device:
        session = we.InferenceSession(model, device=device)
        for size in (6, 9, 12):
            session.run(None, {"x": normal(size)})
        with pytest.raises(InvalidArgumentError, match=r"cannot reshape \[10\] to \[-1, 3\]"):
            session.run(None, {"x": normal(10)})
        with pytest.raises(LimitError, match="largest texture"):
            session.run(None, {"x": normal(1026)})
        assert_same(session.run(None, {"x": normal(15)}), [-normal(15).reshape(5, 3)])
        assert device.stats().recordings == 2


def test_an_operator_that_knows_nothing_of_symbols_pins_them(device, monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("", "Neg"), [])
    registry.operator("Neg")(lambda ctx, x: ctx.constant(np.arange(x.shape[0]), x.dtype))
    runs, before = (
        [{"x": normal(*shape)} for shape in [(3, 2), (4, 3), (5, 4), (5, 9)]],
        device.stats(),
    )
    check(
        device, node("Neg", "x"), runs, reference=lambda _, f: [np.arange(len(f["x"]), dtype="f")]
    )
    assert device.stats().recordings - before.recordings == 3


def test_the_stretch_after_a_selection_serves_any_count(device):
    nodes = [
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "found"),
        node("Transpose", "found", "places"),
        node("GatherND", "boxes places", "picked"),
        node("Shape", "x", "length"),
        node("Cast", "length", "scale", to=1),
        node("Div", "picked scale"),
    ]
    sizes = [20, 31, 25, 40, 33, 27, 38, 22, 35]
    runs, before = [{"x": normal(n), "boxes": normal(n, 4)} for n in sizes], device.stats()
    check(device, nodes, runs)
    assert device.stats().recordings - before.recordings <= 5


def test_the_body_of_a_loop_serves_a_state_that_grows(device):
    model = parsed(
        """g (float[n, 4] x) => (float[m, 4] y) {
            y = Loop(trips, "", x) <body = body (int64 i, bool c, float[k, 4] state) => (d, next) {
                d = Identity(c)  mean = ReduceMean(state, axes)  row = Tanh(mean)
                next = Concat<axis = 0>(state, row)
            }>
        }""",
        trips=60,
        axes=[0],
    )
    feeds, before = {"x": normal(2, 4)}, device.stats()
    with we.InferenceSession(model, device=device, fallback="error") as session:
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds))
    assert device.stats().recordings - before.recordings <= 5


def test_tensors_on_the_gpu_may_change_their_sizes_in_any_view(device):
    model, before = make_model(node("Neg", "x"), {"x": normal(1, 1)}), device.stats()
    with we.InferenceSession(model, device=device) as session:
        for shape in [(5, 6), (7, 9), (8, 4), (3, 13), (6, 6)]:
            whole = we.Tensor(normal(*shape)).to(device)
            view = whole.view(whole.desc.slice(0, None, None, -1).slice(1, 1, None)).transpose()
            assert_same(session.run(None, {"x": view}), [-normal(*shape)[::-1, 1:].T])
    assert device.stats().recordings - before.recordings == 2


def test_a_profile_has_the_figures_of_its_own_shape(compute_device):
    model = make_model(node("MatMul", "x w"), {"x": normal(1, 1)}, {"w": normal(8, 8)})
    with we.InferenceSession(model, device=compute_device) as session:
        for rows in (4, 6, 9):
            (kernel,) = session.profile({"x": normal(rows, 8)}).kernels
            assert (kernel.flops, kernel.byte_count) == (2 * rows * 64, 4 * (2 * rows * 8 + 64))


def test_rows_that_start_at_multiples_of_four_but_end_between_them(device):
    """Four neighbours are one fetch only if no row ends among them."""
    nodes = [node("Slice", "x start end axis", "rows"), node("Neg", "rows")]
    runs = [{"x": normal(rows, size)} for rows, size in [(3, 8), (5, 12), (4, 16), (6, 9), (2, 8)]]
    for end in (-2, -4):
        check(device, nodes, runs, {"start": [0], "end": [end], "axis": [1]})
