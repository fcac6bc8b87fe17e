"""Record and replay: what a recording may assume, and where it ends."""

import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.ops import registry
from webgl_engine.runtime.instruction import Instruction
from webgl_engine.runtime.stretches import MAX_RECORDINGS


@pytest.fixture
def visits(monkeypatch):
    """The operators that Python has had to work through, in order."""
    seen, run = [], Instruction.run

    def noting(instruction, values):
        seen.append(instruction.node.op_type)
        run(instruction, values)

    monkeypatch.setattr(Instruction, "run", noting)
    return seen


def dense(device, **options):
    nodes = [node("MatMul", "x w", "m"), node("Softmax", "m")]
    model = make_model(nodes, {"x": normal(3, 13)}, {"w": normal(13, 5)})
    return model, we.InferenceSession(model, device=device, **options)


def test_a_replay_uploads_only_the_feed_and_visits_no_node(device, visits):
    model, session = dense(device)
    session.run(None, {"x": normal(3, 13)})
    assert visits == ["MatMul", "Softmax"]
    feeds, before = {"x": normal(3, 13, seed=1)}, device.stats()
    assert_same(session.run(None, feeds), run_onnxruntime(model, feeds))
    after = device.stats()
    assert len(visits) == 2 and after.programs_compiled == before.programs_compiled
    assert after.bytes_uploaded - before.bytes_uploaded == 3 * 13 * 4
    assert after.bytes_downloaded - before.bytes_downloaded == 3 * 5 * 4


def test_the_recording_unused_for_longest_is_evicted(device, visits):
    model = make_model(
        node("Slice", "x start end"), {"x": normal(99), "start": np.array([0])}, {"end": [99]}
    )
    with we.InferenceSession(model, device=device) as session:

        def run(start):
            feeds = {"x": normal(99), "start": np.array([start])}
            assert_same(session.run(None, feeds), [feeds["x"][start:]])

        for start in [*range(1, MAX_RECORDINGS + 1), 1, MAX_RECORDINGS + 1, 1, 3]:
            run(start)
        assert len(visits) == MAX_RECORDINGS + 1
        run(2)
        assert len(visits) == MAX_RECORDINGS + 2


def test_a_fed_reshape_target_is_guarded(device, visits):
    targets = [[2, 6], [3, 4], [2, 6], [3, 4]]
    feeds = [{"x": normal(12, seed=i), "s": np.array(s)} for i, s in enumerate(targets)]
    check(device, [node("Reshape", "x s", "r"), node("Transpose", "r")], feeds)
    assert visits.count("Reshape") == 2


def test_a_guard_sees_an_array_changed_in_place(device):
    feeds = {"x": normal(13), "start": np.array([1])}
    model = make_model(node("Slice", "x start end"), feeds, {"end": [99]})
    with we.InferenceSession(model, device=device) as session:
        for start in (1, 5, 1):
            feeds["start"][0] = feeds["x"][-1] = start
            assert_same(session.run(None, feeds), [feeds["x"][start:]])


def test_a_fed_condition_is_guarded(device, visits):
    def branch(op_type):
        result = onnx.ValueInfoProto(name=op_type)
        return onnx.helper.make_graph([node(op_type, "x", op_type)], op_type, [], [result])

    choice = node("If", "c", then_branch=branch("Neg"), else_branch=branch("Abs"))
    check(device, choice, [{"x": normal(5, seed=i), "c": np.array(i % 2 == 0)} for i in range(4)])
    assert visits == ["If", "Neg", "If", "Abs"]


def test_a_computed_value_that_steers_ends_a_segment(device, visits):
    nodes = [
        node("Exp", "x", "e"),
        node("Abs", "s", "target"),
        node("Reshape", "e target", "r"),
        node("Softmax", "r"),
    ]
    targets = [[2, -6], [-3, 4], [2, -6], [3, 4]]
    check(
        device, nodes, [{"x": normal(12, seed=i), "s": np.array(s)} for i, s in enumerate(targets)]
    )
    assert (visits.count("Exp"), visits.count("Softmax")) == (1, 2)


def test_sizes_that_depend_on_the_data_reach_later_segments(device):
    nodes = [
        node("Relu", "x", "r"),
        node("NonZero", "r", "n"),
        node("Shape", "n", "s"),
        node("ReduceSum", "n", "t", keepdims=0),
        node("Add", "s t"),
    ]
    arrays = [normal(13), normal(13, seed=1), -np.ones(13, np.float32), normal(13)]
    check(device, nodes, [{"x": x} for x in arrays], outputs="y r")


def test_shape_arithmetic_stays_on_the_host(device):
    nodes = [node("Shape", "x", "s"), node("Mul", "s s", "m"), node("Gather", "m order")]
    assert check(device, nodes, [{"x": normal(3, 5)}, {"x": normal(13, 1)}], {"order": [1, 0]}) == 0


def test_fed_indices_are_checked_in_every_replay(device):
    model = make_model(node("Gather", "table i"), {"i": np.array([0])}, {"table": normal(5)})
    with we.InferenceSession(model, device=device) as session:
        session.run(None, {"i": np.array([4])})
        with pytest.raises(InvalidArgumentError, match="index 5"):
            session.run(None, {"i": np.array([5])})
        assert_same(session.run(None, {"i": np.array([-1])}), [normal(5)[-1:]])


def test_inputs_that_were_one_tensor_may_be_two_in_the_next_run(device):
    a, b = (we.Tensor(normal(5, seed=seed)).to(device) for seed in range(2))
    model = make_model(node("Sub", "a b"), {"a": normal(5), "b": normal(5)})
    with we.InferenceSession(model, device=device) as session:
        for x, y in [(a, a), (a, b), (b, a.numpy()), (b, a)]:
            assert_same(session.run(None, {"a": x, "b": y}), [np.subtract(x, y)])


def test_a_replay_leaves_earlier_outputs_alone(device):
    model, session = dense(device)
    feeds = [{"x": normal(3, 13, seed=seed)} for seed in range(3)]
    outputs = [session.run_tensors(None, feed)[0] for feed in feeds]
    session.close()
    for output, feed in zip(outputs, feeds, strict=True):
        assert_same([output.numpy()], run_onnxruntime(model, feed))


def test_feeds_and_weights_may_be_outputs_themselves(device):
    feeds = [{"x": normal(3, 5, seed=seed)} for seed in range(2)]
    check(device, node("Transpose", "x"), feeds, {"w": normal(13)}, outputs="y x w")


def test_an_operator_that_looks_at_a_feed_is_never_replayed_on_old_values(device, monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("", "Neg"), [])
    registry.operator("Neg")(lambda ctx, x: ctx.constant(-x.on_host()))
    check(device, node("Neg", "x"), [{"x": normal(5, seed=seed)} for seed in range(2)])


def test_a_failed_recording_leaves_the_session_usable(device):
    model, session = dense(device)
    with pytest.raises(InvalidArgumentError, match="MatMul"):
        session.run(None, {"x": normal(3, 12)})
    feeds = {"x": normal(3, 13)}
    assert_same(session.run(None, feeds), run_onnxruntime(model, feeds))


def test_weights_in_an_external_file(device, tmp_path):
    model, _ = dense(device)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert (tmp_path / "weights.bin").stat().st_size == 13 * 5 * 4
    with we.InferenceSession(path, device=device, fallback="error") as session:
        for feeds in ({"x": normal(3, 13)}, {"x": normal(1, 13)}):
            assert_same(session.run(None, feeds), run_onnxruntime(path, feeds))


def test_a_packed_result_that_lies_in_order_is_downloaded_without_a_copy(compute_device):
    conv, weights = node("Conv", "x w", "c"), {"w": normal(8, 4, 1, 1)}
    feeds = {"x": normal(1, 4, 3, 5)}
    channels_last = [conv, node("Transpose", "c", perm=[0, 2, 3, 1])]
    dispatches = check(compute_device, channels_last, feeds, weights)
    assert dispatches == check(compute_device, conv, feeds, weights) - 1
