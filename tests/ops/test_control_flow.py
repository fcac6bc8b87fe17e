import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import LimitError
from webgl_engine.ops import control_flow
from webgl_engine.runtime.runner import GraphRunner

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
TRUE = np.array(True)


def body(nodes, inputs, outputs):
    """A subgraph. A Loop's trip number is "i" and its condition "go"; ONNX infers other types."""
    scalars = {"i": INT64, "go": BOOL}

    def declare(name):
        if name in scalars:
            return onnx.helper.make_tensor_value_info(name, scalars[name], [])
        return onnx.ValueInfoProto(name=name)

    declared = (list(map(declare, names.split())) for names in (inputs, outputs))
    return onnx.helper.make_graph(nodes, "body", *declared)


def counted_loop():
    """x = x / 2 + i, with every x gathered and a counter carried beside it."""
    nodes = [
        node("Identity", "go", "again"),
        node("Cast", "i", "number", to=FLOAT),
        node("Mul", "value half", "halved"),
        node("Add", "halved number", "next"),
        node("Add", "count one", "counted"),
        node("Neg", "next", "seen"),
    ]
    graph = body(nodes, "i go value count", "again next counted seen")
    weights = {"half": np.float32(0.5), "zero": np.int64(0), "one": np.int64(1), "true": TRUE}
    return node("Loop", "trips true x zero", "last total all", body=graph), weights


def doubling_loop():
    nodes = [
        node("Add", "value value", "next"),
        node("ReduceMax", "next", "peak", keepdims=0),
        node("Less", "peak limit", "again"),
    ]
    return node("Loop", "_ start x", body=body(nodes, "i go value", "again next"))


def running_sum(*, inputs="state x", **attributes):
    nodes = [node("Add", "total item", "next"), node("Mul", "next item", "seen")]
    graph = body(nodes, "total item", "next seen")
    return node("Scan", inputs, "last all", body=graph, num_scan_inputs=1, **attributes)


@pytest.fixture
def recordings(monkeypatch):
    """Gains an entry for every recording that is made."""
    made, record = [], GraphRunner.record
    monkeypatch.setattr(GraphRunner, "record", lambda *args: made.append(1) or record(*args))
    return made


@pytest.mark.parametrize("computed", [False, True])
def test_if_follows_its_condition_from_run_to_run(computed, device):
    branches = {
        "then_branch": body([node("Mul", "x w", "a")], "", "a"),
        "else_branch": body([node("Concat", "x w", "b", axis=0)], "", "b"),
    }
    nodes = [
        node("Not", "flag", "negated"),
        node("If", "negated" if computed else "flag", **branches),
    ]
    flags = enumerate([True, False, False, True])
    feeds = [{"x": normal(3, 5, seed=seed), "flag": np.array(flag)} for seed, flag in flags]
    check(device, nodes, feeds, {"w": normal(1, 5)})


def test_counted_loops_unrolled_and_replayed(device):
    loop, weights = counted_loop()
    feeds = [{"x": normal(3, 5, seed=n), "trips": np.array(n)} for n in (1, 3, 70, 3, 33)]
    check(device, loop, feeds, weights)


def test_a_loop_of_no_trips_gathers_nothing(device):
    loop, weights = counted_loop()
    feed = {"x": normal(3), "trips": np.array(0)}
    with we.InferenceSession(make_model(loop, feed, weights), device=device) as session:
        last, total, gathered = session.run(None, feed)
    assert_same([last, total], [feed["x"], np.array(0)])
    assert (len(gathered), gathered.dtype) == (0, np.float32)


@pytest.mark.parametrize("trips", [0, 2, 40])
@pytest.mark.parametrize(
    ("number", "go", "carried", "seen"),
    [([], [], None, [2]), ([], [], [2], None), ([1], [], ["n"], ["n"]), ([], [1], [2], [2])],
)
def test_a_loop_heeds_the_shapes_that_its_body_declares(number, go, carried, seen, trips, device):
    calls = [("Identity", "go again"), ("Neg", "v w"), ("Abs", "v seen"), ("Neg", "i j")]
    nodes = [node(op_type, *names.split()) for op_type, names in [*calls, ("Not", "go stop")]]
    graph = body(nodes, "i go v", "again w seen j stop")
    declared = [(INT64, number), (BOOL, go), (FLOAT, carried), (FLOAT, seen)]
    for value, kind in zip([*graph.input, graph.output[2]], declared, strict=True):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(*kind))
    loop = node("Loop", "trips true x", "last all numbers stops", body=graph)
    check(device, loop, {"x": normal(2), "trips": np.array(trips)}, {"true": np.full(go, True)})


@pytest.mark.parametrize(
    ("opset", "keywords", "state", "x", "gathered"),
    [
        (21, {"scan_output_axes": [1]}, (2,), (0, 2), (2, 0)),
        (8, {"inputs": "_ state x"}, (0, 2), (0, 3, 2), (0, 3, 2)),
    ],
)
def test_an_empty_scan_keeps_the_declared_axes(opset, keywords, state, x, gathered, device):
    """onnxruntime refuses to scan nothing."""
    scan = running_sum(**keywords)
    graph = onnx.helper.get_node_attr_value(scan, "body")
    graph.output[1].type.CopyFrom(onnx.helper.make_tensor_type_proto(FLOAT, [2]))
    feed = {"state": normal(*state), "x": normal(*x)}
    expected = [feed["state"], normal(*gathered)]
    check(device, scan, feed, opset=opset, reference=lambda *_: expected)


def test_a_computed_condition_ends_the_loop(device):
    runs = [(True, 100), (True, 1e15), (False, 100), (True, 0)]
    feeds = [
        {"x": abs(normal(5)), "start": np.array(start), "limit": np.array(limit, np.float32)}
        for start, limit in runs
    ]
    check(device, doubling_loop(), feeds)


def test_long_loops_replay_their_bodies(compute_device, recordings):
    loop, weights = counted_loop()
    check(compute_device, loop, {"x": normal(3), "trips": np.array(200)}, weights)
    check(compute_device, running_sum(), {"state": normal(3), "x": normal(200, 3)}, atol=1e-4)
    assert len(recordings) <= 10


@pytest.mark.parametrize("trips", [3, 100])
def test_a_loop_that_appends_to_a_sequence(trips, compute_device, recordings):
    nodes = [
        node("Identity", "go", "again"),
        node("Cast", "i", "number", to=FLOAT),
        node("Add", "x number", "item"),
        node("SequenceInsert", "items item", "longer"),
    ]
    graph = body(nodes, "i go items", "again longer")
    nodes = [
        node("SequenceConstruct", "x", "first"),
        node("Loop", "trips _ first", "all", body=graph),
        node("ConcatFromSequence", "all", axis=0),
    ]
    check(compute_device, nodes, {"x": normal(3), "trips": np.array(trips)})
    assert len(recordings) <= 5


def test_nested_loops_see_outer_values(device):
    inner = body([node("Identity", "on", "still"), node("Add", "b a", "c")], "j on b", "still c")
    inner.input[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(INT64, []))
    inner.input[1].type.CopyFrom(onnx.helper.make_tensor_type_proto(BOOL, []))
    nodes = [node("Identity", "go", "again"), node("Loop", "i go x", "d", body=inner)]
    loop = node("Loop", "trips true x", body=body(nodes, "i go a", "again d"))
    check(device, loop, {"x": normal(3), "trips": np.array(5)}, {"true": TRUE})


def test_a_condition_that_cannot_change_is_refused_after_one_trip(compute_device):
    graph = body([node("Identity", "go", "again"), node("Neg", "a", "b")], "i go a", "again b")
    feed = {"x": normal(3), "start": TRUE}
    model = make_model(node("Loop", "_ start x", body=graph), feed)
    with we.InferenceSession(model, device=compute_device) as session:
        before = compute_device.stats().dispatches
        with pytest.raises(LimitError, match="does not end"):
            session.run(None, feed)
        assert compute_device.stats().dispatches - before == 1


def test_an_endless_loop_stops_at_the_limit_and_the_session_lives(compute_device, monkeypatch):
    monkeypatch.setattr(control_flow, "MAX_LOOP_TRIPS", 50)
    monkeypatch.setattr(control_flow, "MAX_OPEN_LOOP_TRIPS", 50)
    feed = {"x": np.zeros(3, np.float32), "start": TRUE, "limit": np.array(9, np.float32)}
    model = make_model(doubling_loop(), feed)
    with we.InferenceSession(model, device=compute_device) as session:
        with pytest.raises(LimitError, match="50 trips"):
            session.run(None, feed)
        feed["x"] += 1
        assert_same(session.run(None, feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize("length", [1, 5, 37])
def test_scan_along_other_axes_and_backwards(length, device):
    scan = running_sum(
        scan_input_axes=[-1],
        scan_input_directions=[1],
        scan_output_axes=[1],
        scan_output_directions=[1],
    )
    check(device, scan, {"state": normal(3, 2), "x": normal(3, 2, length)})


def test_scan_of_opset_8_with_lengths(device):
    feed = {"lengths": np.array([4, 2]), "state": normal(2, 3), "x": normal(2, 4, 3)}
    check(device, running_sum(inputs="lengths state x", directions=[1]), feed, opset=8)
