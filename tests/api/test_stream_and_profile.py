import gc
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, make_model, node, normal, stop_staging

import webgl_engine as we
from webgl_engine.errors import ClosedError, InvalidArgumentError

X = normal(3, 5)
MODEL = make_model([node("Identity", "x", "same"), node("Neg", "x")], {"x": X}, outputs="y same")


@pytest.fixture
def session(compute_device):
    with we.InferenceSession(MODEL, device=compute_device) as opened:
        yield opened


@pytest.mark.parametrize("depth", [1, 2, 5])
@pytest.mark.parametrize("rows", [3, 10_000])
def test_a_producer_may_reuse_its_array(device, depth, rows):
    def frames():
        buffer = np.empty((rows, 5), np.float32)
        for number in range(7):
            buffer[...] = normal(rows, 5, seed=number)
            yield {"x": buffer}

    results = list(we.InferenceSession(MODEL, device=device).stream(None, frames(), depth=depth))
    expected = [normal(rows, 5, seed=number) for number in range(7)]
    assert_same(results, [[-x, x] for x in expected], 0, 0)


def test_shapes_may_change_along_a_stream(session):
    arrays = [normal(rows, 2) for rows in (1, 4, 0, 4, 9)]
    assert_same(list(session.stream(["y"], ({"x": x} for x in arrays))), [[-x] for x in arrays])
    assert list(session.stream(None, [])) == []


def test_an_endless_stream_runs_just_ahead_in_bounded_memory(session):
    counter, held = itertools.count(), []
    results = session.stream(["y"], ({"x": X + number} for number in counter), depth=3)
    for _ in itertools.islice(results, 60):
        held.append(session.device.stats().texture_bytes)
    assert next(counter) == 62
    assert max(held[30:]) <= max(held[:30])


def test_the_device_is_free_for_the_producer_and_the_consumer(session):
    def run_on_another_thread():
        assert_same(pool.submit(session.run, ["y"], {"x": X}).result(timeout=20), [-X])

    def frames():
        for _ in range(3):
            run_on_another_thread()
            yield {"x": X + 1}

    with ThreadPoolExecutor(1) as pool:
        for results in session.stream(["y"], frames()):
            run_on_another_thread()
            assert_same(results, [-X - 1])


@pytest.mark.parametrize(("bad", "error"), [(dict, InvalidArgumentError), ({}.popitem, KeyError)])
def test_an_error_comes_after_the_earlier_results(session, bad, error):
    feeds = (bad() if number == 3 else {"x": X + number} for number in range(5))
    results = []
    with pytest.raises(error):
        results.extend(session.stream(["y"], feeds, depth=3))
    assert_same(results, [[-X - number] for number in range(3)])


@pytest.mark.parametrize("staged", [False, True])
def test_an_abandoned_stream_leaves_nothing_behind(compute_device, monkeypatch, staged):
    monkeypatch.setattr(compute_device.context, "maps_buffers", True)
    if not staged:
        stop_staging(compute_device.context, monkeypatch)
    gc.collect()
    before = compute_device.stats().texture_bytes
    with we.InferenceSession(MODEL, device=compute_device) as session:
        results = session.stream(None, itertools.repeat({"x": X}))
        next(results)
    with pytest.raises(ClosedError):
        next(results)
    del results
    gc.collect()
    assert compute_device.stats().texture_bytes == before


def test_bad_streams(session):
    with pytest.raises(InvalidArgumentError, match="depth"):
        next(session.stream(None, [], depth=0))
    with pytest.raises(InvalidArgumentError, match="single dict"):
        next(session.stream(None, {"x": X}))


@pytest.fixture
def product(device):
    nodes = [node("MatMul", "x w", "product"), node("Softmax", "product")]
    feeds = {"x": normal(32, 64)}
    model = make_model(nodes, feeds, {"w": normal(64, 16)})
    with we.InferenceSession(model, device=device, fallback="error") as session:
        yield session, feeds


def test_a_profile_covers_each_kernel_of_one_run(product, tmp_path):
    session, feeds = product
    profile = session.profile(feeds)
    flops = sum(kernel.flops for kernel in profile.kernels if "MatMul" in kernel.label)
    assert flops == 2 * 32 * 64 * 16
    assert all(kernel.seconds > 0 and kernel.byte_count > 0 for kernel in profile.kernels)
    table = str(profile).splitlines()
    assert len(table) == len(profile.kernels) + 2
    assert any("Softmax 'y'" in line for line in table)
    assert len(profile.table(1).splitlines()) == 3

    profile.write_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [kernel.label for kernel in profile.kernels]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_tuning_keeps_the_results(product, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    session, feeds = product
    expected = session.run(None, feeds)
    session.tune(feeds)
    assert_same(session.run(None, feeds), expected)


@pytest.mark.parametrize(("feeds", "depth"), [(5, 2), (None, 2), ([], "2"), ([], None)])
def test_a_stream_of_no_feeds_is_an_engine_error(session, feeds, depth):
    with pytest.raises(InvalidArgumentError):
        list(session.stream(None, feeds, depth=depth))
