"""Planned memory, the pool's bounds, truthful statistics, and no leaks."""

import dataclasses
import gc
import tracemalloc
import weakref

import numpy as np
import onnx
import pytest
from cachetools import LRUCache
from hypothesis import given, settings
from hypothesis import strategies as st
from plans.test_plans import LARGE_GPU, plan_for
from support import assert_same, check, make_model, node, normal, resident_bytes, stop_staging

import webgl_engine as we
from examples.resnet import load_resnet
from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.plans.barriers import Barrier
from webgl_engine.plans.memory import plan_memory

MEGABYTE = 1 << 20


def objects_in_the_driver(device):
    """The bytes of all textures and the number of programs, as OpenGL itself tells them."""
    gpu, total = device.context, 0
    gl, value = gpu.gl, np.zeros(1, np.int32)

    def level_parameter(name):
        gl.GetTexLevelParameteriv(0x0DE1, 0, name, value.ctypes)
        return int(value[0])

    device.stats()
    with gpu:
        newest = gl.generate("Textures")
        gl.delete("Textures", newest)
        for name in range(1, max(newest, 5000)):
            if gl.IsTexture(name) & 1:
                gl.BindTexture(0x0DE1, name)
                # That fails for a buffer texture, which is counted by its buffer.
                if not gl.take_errors():
                    bits = sum(map(level_parameter, range(0x805C, 0x8060)))
                    total += level_parameter(0x1000) * level_parameter(0x1001) * bits // 8
            if gl.IsBuffer(name) & 1:
                gl.BindBuffer(0x8F36, name)
                gl.GetBufferParameteriv(0x8F36, 0x8764, value.ctypes)
                gl.BindBuffer(0x8F36, 0)
                total += int(value[0])
        return total, sum(gl.IsProgram(name) & 1 for name in range(1, 5000))


def collected_resident_bytes():
    gc.collect()
    return resident_bytes()


def layers(count, width):
    nodes = [node("MatMul", f"h{i} w{i}", f"h{i + 1}") for i in range(count)]
    weights = {f"w{i}": normal(width, width, seed=i) / width**0.5 for i in range(count)}
    return make_model(nodes, {"h0": normal(1, width)}, weights)


@pytest.fixture(params=["compute", "fragment"])
def own_device(request, monkeypatch):
    """Its statistics start at nothing, and it transfers without staging buffers."""
    with we.Device(stage=request.param) as opened:
        stop_staging(opened.context, monkeypatch)
        yield opened


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.lists(st.integers(0, 40), max_size=3), st.integers(1, 9)), max_size=30),
    st.sampled_from([0, 200, 1 << 20]),
)
def test_no_two_live_values_share_a_texture(graph, spare):
    steps = [([read % i for read in reads if i], i) for i, (reads, _) in enumerate(graph)]
    formats = TexelFormat("f4"), TexelFormat("u1")
    needs = {i: TextureSpec(formats[size % 2], 512, size) for i, (_, size) in enumerate(graph)}
    textures, places = plan_memory([(reads, [write]) for reads, write in steps], needs, spare)
    holds = {}
    for reads, write in steps:
        holds[places[write]] = write
        assert [holds[places[value]] for value in reads] == reads
        assert textures[places[write]].format == needs[write].format
        assert textures[places[write]].texels >= needs[write].texels


@pytest.mark.parametrize(("width", "most"), [(4, 40), (256, 6)])
def test_a_model_with_weights_to_spare_seldom_waits_to_overwrite(width, most):
    nodes = [node("MatMul", f"h{i} w{i}", f"h{i + 1}") for i in range(40)]
    weights = {f"w{i}": normal(width, width, seed=i) for i in range(40)}
    feeds = {"h0": normal(64, width)}
    plan = plan_for(LARGE_GPU, make_model(nodes, feeds, weights, "h40"), feeds)
    waits = sum(Barrier.IMAGE in command.barrier for command in plan.commands)
    assert most // 3 <= waits <= most


@pytest.mark.usefixtures("no_inlining")
def test_a_long_chain_needs_only_a_few_textures(own_device):
    nodes = []
    for i in range(20):
        nodes += [node("Transpose", f"h{i}", f"t{i}"), node("Neg", f"t{i}", f"n{i}")]
        nodes += [node("Slice", f"n{i} last first axis last", f"h{i + 1}")]
    numbers = {"last": [-1], "first": [-9999], "axis": [0]}
    check(own_device, nodes, {"h0": normal(512, 512)}, numbers)
    assert own_device.stats().dispatches >= 20
    assert own_device.stats().peak_texture_bytes < 5 * MEGABYTE


def test_a_texture_lives_for_as_long_as_a_view_of_it(device):
    nodes = [node("Exp", "x", "e"), node("Transpose", "e", "view"), node("Softmax", "e", "a")]
    nodes += [node("Softmax", "a", "b"), node("Softmax", "b", "c"), node("Add", "c view")]
    check(device, nodes, {"x": normal(13, 13)})


def test_a_weight_lies_on_the_gpu_once_and_not_on_the_host(own_device, tmp_path):
    onnx.save(layers(8, 512), tmp_path / "model.onnx")
    we.InferenceSession(layers(1, 512), device=own_device).run(None, {"h0": normal(1, 512)})
    tracemalloc.start()
    try:
        with we.InferenceSession(tmp_path / "model.onnx", device=own_device) as session:
            for rows in (1, 3):
                session.run(None, {"h0": normal(rows, 512)})
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 2 * MEGABYTE
            assert 8 * MEGABYTE <= own_device.stats().texture_bytes < 9 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_the_idle_pool_holds_no_more_than_the_largest_run_needed(own_device):
    model = make_model(node("Neg", "x"), {"x": normal(1)})
    sizes = [int(10_000 * 1.3**step) for step in range(16)]
    with we.InferenceSession(model, device=own_device) as session:
        session.run(None, {"x": normal(sizes[-1])})
        needed = own_device.stats().texture_bytes
    with we.InferenceSession(model, device=own_device) as session:
        for size in (*sizes, *reversed(sizes)):
            session.run(None, {"x": normal(size)})
            assert own_device.stats().texture_bytes <= needed


def test_shorter_inputs_reuse_the_longest_ones_textures(own_device, monkeypatch):
    with we.InferenceSession(layers(3, 256), device=own_device) as session:
        session.run(None, {"h0": normal(400, 256)})
        monkeypatch.delattr(Pool, "new_texture")
        for rows in (5, 399, 17, 120, 4, 400):
            assert session.run(None, {"h0": normal(rows, 256)})[0].shape == (rows, 256)


def test_small_tensors_that_are_kept_do_not_each_hold_a_large_texture(own_device):
    nodes = [node("Exp", "x", "e"), node("Gather", "e few")]
    feeds = {"x": normal(MEGABYTE // 4)}
    model = make_model(nodes, feeds, {"few": [0, 7]})
    with we.InferenceSession(model, device=own_device) as session:
        kept = [session.run_tensors(None, feeds) for _ in range(40)]
        assert len(kept) * MEGABYTE / 3 > own_device.stats().texture_bytes


def test_a_managers_idle_pool_is_bounded_too(own_device):
    manager = we.TensorManager(own_device)
    for step in range(16):
        tensor_id, size = manager.reserve(), int(100_000 * 1.3**step)
        manager.ensure(tensor_id, "float32", (size,))
        manager.release(tensor_id)
        assert own_device.stats().texture_bytes < 1.25 * 4 * size


def test_the_statistics_agree_with_the_driver(own_device):
    with we.InferenceSession(layers(3, 130), device=own_device) as session:
        kept = [session.run_tensors(None, {"h0": normal(rows, 130)}) for rows in (1, 300, 13)]
        kept.append(we.Tensor(np.ones(70_000, np.uint8)).to(own_device))
        stats = own_device.stats()
        assert objects_in_the_driver(own_device)[0] == stats.texture_bytes
        assert stats.peak_texture_bytes >= stats.texture_bytes > 0
    kept.clear()
    assert objects_in_the_driver(own_device)[0] == own_device.stats().texture_bytes == 0


def test_closing_a_session_frees_its_textures_and_no_others(device):
    feeds = {"h0": normal(3, 13)}
    with we.InferenceSession(layers(2, 13), device=device) as other:
        expected = other.run(None, feeds)
        gc.collect()
        before = device.stats().texture_bytes
        with we.InferenceSession(layers(3, 13), device=device) as session:
            session.run(None, feeds)
            assert device.stats().texture_bytes > before
        assert device.stats().texture_bytes == before
        assert_same(other.run(None, feeds), expected, 0, 0)


def test_textures_are_freed_without_the_garbage_collector(own_device):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "n"), node("Neg", "n")]
    feeds = {"x": normal(500)}
    with we.InferenceSession(make_model(nodes, feeds), device=own_device) as session:
        gc.disable()
        try:
            held = [
                session.run(None, feeds) and own_device.stats().texture_bytes for _ in range(20)
            ]
        finally:
            gc.enable()
    assert held[-1] == held[2]


def test_reading_a_view_again_and_again_leaves_nothing_behind(compute_device):
    view = we.Tensor(normal(3, 5)).to(compute_device).transpose()
    before = compute_device.stats().texture_bytes
    for _ in range(5):
        np.testing.assert_array_equal(view.numpy(), normal(3, 5).T)
    assert compute_device.stats().texture_bytes == before


def test_an_evicted_program_is_deleted_from_the_driver(own_device, monkeypatch):
    monkeypatch.setattr(own_device.context.programs, "_programs", LRUCache(1))
    counts = []
    for op_type in ("Neg", "Abs", "Exp", "Floor", "Ceil"):
        check(own_device, node(op_type, "x"), {"x": normal(5)})
        gc.collect()
        counts.append(objects_in_the_driver(own_device)[1])
    assert counts[-1] == counts[1]


def test_a_dropped_device_closes_though_clean_ups_are_pending():
    device = we.Device()
    we.InferenceSession(layers(1, 5), device=device).run(None, {"h0": normal(1, 5)})
    gpu, dropped = device.context, weakref.ref(device)
    del device
    assert dropped() is None and gpu.closed


def test_sessions_dropped_with_their_devices_need_no_garbage_collector():
    model, sizes = layers(3, 1024), []
    gc.disable()
    try:
        for _ in range(8):
            we.InferenceSession(model, device=we.Device()).run(None, {"h0": normal(1, 1024)})
            sizes.append(resident_bytes())
    finally:
        gc.enable()
    assert sizes[-1] - sizes[2] < 12 * MEGABYTE


def assert_flat(device, step, count):
    """After the first quarter of the steps, nothing grows any more."""
    for number in range(count):
        if number == count // 4:
            resident, (textures, programs) = (
                collected_resident_bytes(),
                objects_in_the_driver(device),
            )
        step(number)
    assert collected_resident_bytes() - resident < 4 * MEGABYTE
    assert objects_in_the_driver(device)[0] <= 1.1 * textures
    assert objects_in_the_driver(device)[1] <= programs


def slowly(count):
    return pytest.param(count, marks=pytest.mark.slow)


@pytest.mark.parametrize("count", [200, slowly(10_000)])
def test_nothing_grows_over_many_runs(own_device, count):
    feeds = {"h0": normal(3, 13)}
    with we.InferenceSession(layers(3, 13), device=own_device) as session:
        assert_flat(own_device, lambda _: session.run(None, feeds), count)


@pytest.mark.parametrize("count", [300, slowly(2000)])
def test_nothing_grows_over_many_shapes(own_device, count):
    """Each length cuts another slice from a weight, which MatMul wants in a layout of its own."""
    nodes = [
        node("Shape", "x", "length"),
        node("Slice", "table start length", "rows"),
        node("MatMul", "x rows"),
    ]
    table = normal(4000, 8)
    model = make_model(nodes, {"x": normal(1)}, {"table": table, "start": [0]})
    lengths = 2000 + np.random.default_rng(0).permutation(2000)
    with we.InferenceSession(model, device=own_device) as session:

        def step(number):
            x = normal(lengths[number])
            assert_same(session.run(None, {"x": x}), [x @ table[: len(x)]], atol=1e-3)

        assert_flat(own_device, step, count)


@pytest.mark.parametrize("count", [20, slowly(200)])
def test_nothing_grows_over_many_sessions_dropped_without_closing(own_device, count):
    model, feeds = layers(2, 256), {"h0": normal(3, 256)}
    assert_flat(
        own_device, lambda _: we.InferenceSession(model, device=own_device).run(None, feeds), count
    )
    assert own_device.stats().texture_bytes == 0
    assert own_device.stats().peak_texture_bytes < 2 * MEGABYTE


@pytest.mark.slow
@pytest.mark.parametrize("is_software", [True, False], ids=["software", "hardware"])
def test_resnet_50_peaks_at_one_and_a_half_times_its_weights(own_device, is_software):
    """The class of device decides the kernels, and so the layouts of the weights."""
    gpu, model = own_device.context, load_resnet("resnet50")
    gpu.capabilities = dataclasses.replace(gpu.capabilities, is_software=is_software)
    weights = sum(onnx.numpy_helper.to_array(x).nbytes for x in model.graph.initializer)
    with we.InferenceSession(model, device=own_device, fallback="error") as session:
        session.run(None, {"image": normal(1, 3, 224, 224)})
    assert 0.99 * weights < own_device.stats().peak_texture_bytes <= 1.5 * weights
    assert own_device.stats().texture_bytes == 0
