"""Light steps are computed inside the step that reads them."""

import dataclasses

import numpy as np
import onnx
import pytest
from plans.test_plans import LARGE_GPU, plan_for
from support import check, make_model, node, normal

import webgl_engine as we
from webgl_engine.codegen.namespaces import prefixed
from webgl_engine.plans import inlining

# Each turns the image `c`, of 8 channels, into `p`.
PRODUCERS = {
    "gate": [node("GlobalMaxPool", "c", "g"), node("Mul", "c g", "p")],
    "concat": [node("Concat", "c c", "j", axis=2), node("Slice", "j start end two", "p")],
    "pad": [node("Pad", "c pads", "p", mode="reflect")],
    "resize": [node("Resize", "c _ scales", "p")],
    "depthwise": [node("Conv", "c deep", "d", group=8, pads=[1] * 4), node("Relu", "d", "p")],
    "pad of a gate": [node("Mul", "c c", "s"), node("Pad", "s pads", "p", mode="edge")],
}
READERS = {
    "pointwise": [node("Conv", "p point")],
    "conv": [node("Conv", "p wide", strides=[2, 2], pads=[1] * 4)],
    "pool": [node("MaxPool", "p", kernel_shape=[2, 2])],
    "concat": [node("Concat", "p more", axis=0)],
    "chain": [node("Transpose", "p", "t", perm=[0, 1, 3, 2]), node("Tanh", "t")],
}
WEIGHTS = {
    "start": [1],
    "end": [-2],
    "two": [2],
    "pads": [0, 0, 1, 2, 0, 0, 2, 0],
    "scales": np.float32([1, 1, 2, 3]),
    "deep": normal(8, 1, 3, 3),
    "point": normal(13, 8, 1, 1),
    "wide": normal(5, 8, 3, 3) / 8,
}


def avoiding(device, monkeypatch, *names):
    limits = dataclasses.replace(device.context.capabilities, avoided=names)
    monkeypatch.setattr(device.context, "capabilities", limits)


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(inlining, "_pays", lambda step, *_: step.weight > 0)


def kernels(device, nodes, feeds, weights, **options):
    """How many a run takes, whose results are checked."""
    check(device, nodes, feeds, weights, **options)
    model = make_model(nodes, feeds, weights, options.get("outputs"))
    with we.InferenceSession(model, device=device) as session:
        return len(session.profile(feeds).kernels)


def pairs():
    for row, producer in enumerate(PRODUCERS):
        for column, reader in enumerate(READERS):
            marks = () if row % len(READERS) == column else pytest.mark.slow
            yield pytest.param(producer, reader, marks=marks)


@pytest.mark.parametrize(("producer", "reader"), list(pairs()))
def test_a_producer_inside_its_reader(device, monkeypatch, at_any_cost, producer, reader):
    nodes = [node("MaxPool", "x", "c", kernel_shape=[1, 1]), *PRODUCERS[producer]]
    if reader == "concat":
        nodes += [node("Shape", "p", "shape"), node("ConstantOfShape", "shape", "more")]
    nodes += READERS[reader]
    read = {name for each in nodes for name in each.input}
    weights = {name: x for name, x in WEIGHTS.items() if name in read}
    runs = [{"x": normal(*shape)} for shape in [(2, 8, 5, 7), (1, 8, 9, 4), (3, 8, 6, 6)]]
    avoiding(device, monkeypatch, "strips")
    merged = check(device, nodes, runs, weights, outputs="y c")
    avoiding(device, monkeypatch, "inlining", "strips")
    assert merged < check(device, nodes, runs, weights, outputs="y c")


def through_a_view(first, second):
    """Two chains, which the graph's passes cannot join."""
    return [first, node("Reshape", "a flat", "b"), second]


def test_no_algebra_reaches_into_the_producer(device):
    nodes = through_a_view(node("Add", "x large", "a"), node("Sub", "b large"))
    weights = {"flat": [-1], "large": np.float32(1e8)}
    assert kernels(device, nodes, {"x": normal(4, 8)}, weights, rtol=0, atol=0) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.int64, bool])
def test_the_producers_type_still_rounds_and_wraps(device, at_any_cost, dtype):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = through_a_view(node("Cast", "x", "a", to=to), node("Cast", "b", to=6))
    feeds = {"x": np.arange(-9000, 9000, 333, dtype=np.int32).reshape(5, 11)}

    def reference(*_):
        return [feeds["x"].astype(dtype).astype(np.int32).ravel()]

    assert kernels(device, nodes, feeds, {"flat": [-1]}, reference=reference) == 1


def test_a_result_with_another_reader_is_computed_once(device):
    nodes = through_a_view(node("Exp", "x", "a"), node("Neg", "b"))
    assert kernels(device, nodes, {"x": normal(4, 8)}, {"flat": [-1]}, outputs="y a") == 2


def test_the_samplers_of_both_must_fit(device, at_any_cost):
    names = [f"x{n}" for n in range(20)]
    nodes = through_a_view(
        node("Sum", " ".join(names[:10]), "a"), node("Sum", "b " + " ".join(names[10:]))
    )
    feeds = {name: normal(8, seed=seed) for seed, name in enumerate(names)}
    assert kernels(device, nodes, feeds, {"flat": [1, 8]}) == 2


def test_without_optimisation_every_node_has_its_dispatch(device):
    nodes = through_a_view(node("Exp", "x", "a"), node("Neg", "b"))
    feeds, options = {"x": normal(4, 8)}, we.SessionOptions()
    options.graph_optimization_level = we.GraphOptimizationLevel.ORT_DISABLE_ALL
    with we.InferenceSession(make_model(nodes, feeds, {"flat": [-1]}), options, device=device) as s:
        assert len(s.profile(feeds).kernels) == 2


@pytest.mark.parametrize(("batch", "is_inlined"), [(1, True), (64, False)])
def test_work_is_repeated_only_where_a_dispatch_costs_more(batch, is_inlined):
    nodes = [node("MaxPool", "x", "c", kernel_shape=[1, 1])]
    nodes += [node("Conv", "c deep", "d", group=192, pads=[1] * 4), node("Conv", "d point")]
    feeds = {"x": np.zeros((batch, 192, 14, 14), np.float32)}
    weights = {"deep": normal(192, 1, 3, 3), "point": normal(64, 192, 1, 1)}
    limits = dataclasses.replace(LARGE_GPU, avoided=("strips",))
    costs = plan_for(limits, make_model(nodes, feeds, weights), feeds).costs
    assert ("product/depthwise" not in [cost.shader for cost in costs]) == is_inlined


def test_final_shaders_compile_during_the_recording_and_none_in_vain(monkeypatch):
    nodes = through_a_view(node("Exp", "s", "a"), node("Neg", "b"))
    feeds, link, early = {"x": normal(4, 8)}, we.InferenceHandler.link, []
    with we.Device(stage="compute") as device:
        stats = device.context.stats
        before = stats.programs_compiled

        def noting(handler, plan):
            early.append(stats.programs_compiled - before)
            return link(handler, plan)

        monkeypatch.setattr(we.InferenceHandler, "link", noting)
        count = check(device, [node("Softmax", "x", "s"), *nodes], feeds, {"flat": [-1]})
        assert 0 < early[0] < stats.programs_compiled - before == count


def test_only_what_a_source_declares_gets_the_prefix():
    wanted = """#define @V vec4
        uniform usampler2D @image;
        const float @LOW = -INFINITY, @HIGH = max(1e5, PI);
        struct @Pair { @V first; int @size; };
        int @size[2];
        @V @read(@Pair pair) { float own = @LOW; return pair.first.xxxx * own * pair.@size; }"""
    assert prefixed(wanted.replace("@", ""), "p_") == wanted.replace("@", "p_")
