"""An index or a divisor that a shader has computed is refused like one that was fed."""

import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError

TABLE = normal(6, 4)
# Each reads or writes at `i`, with the shape of `i` and its largest right value.
OPERATORS = {
    "Gather": (node("Gather", "table i", name="n"), (3, 2), 5),
    "GatherElements": (node("GatherElements", "table i", name="n", axis=1), (6, 2), 3),
    "GatherND": (node("GatherND", "table i", name="n"), (3, 2), 3),
    "ScatterElements": (node("ScatterElements", "table i table", name="n", axis=1), (6, 4), 3),
    "ScatterND": (node("ScatterND", "table i table", name="n"), (6, 1), 5),
    "Loss": (node("NegativeLogLikelihoodLoss", "table i", name="n", ignore_index=-9), (6,), 3),
    "ReverseSequence": (node("ReverseSequence", "table i", name="n"), (4,), 6),
}


def session_for(device, last, shape=(1,)):
    feeds = {"negated": np.zeros(shape, np.int64)}
    model = make_model([node("Neg", "negated", "i"), last], feeds, {"table": TABLE})
    return we.InferenceSession(model, device=device, fallback="error")


@pytest.mark.parametrize("name", OPERATORS)
def test_a_computed_index_gets_the_error_of_a_fed_one(device, name):
    last, shape, largest = OPERATORS[name]
    right = np.ones(shape, np.int64)
    right.flat[-1] = largest
    fed = we.InferenceSession(make_model(last, {"i": right}, {"table": TABLE}), device=device)
    with fed, session_for(device, last, shape) as computed:
        for value in (largest + 1, -8, 2**32 + 1, -(2**40)):
            wrong = right.copy()
            wrong.flat[-1] = value
            with pytest.raises(InvalidArgumentError, match=f"'n': the index {value} ") as expected:
                fed.run(None, {"i": wrong})
            with pytest.raises(InvalidArgumentError) as actual:
                computed.run(None, {"negated": -wrong})
            assert str(actual.value) == str(expected.value).replace(" in 'i'", "")
            assert_same(computed.run(None, {"negated": -right}), fed.run(None, {"i": right}))


def test_a_later_node_that_waits_for_results_is_not_blamed(device):
    feeds = {"negated": np.array([-6])}
    nodes = [
        node("Neg", "negated", "i"),
        node("Gather", "table i", "rows"),
        node("NonZero", "rows"),
    ]
    session = we.InferenceSession(make_model(nodes, feeds, {"table": TABLE}), device=device)
    with session, pytest.raises(InvalidArgumentError, match=r"^Gather 'rows': the index 6 "):
        session.run(None, feeds)


def test_the_first_wrong_one_among_many_is_named(device):
    with session_for(device, node("Gather", "table i")) as session:
        for count in (1, 64, 65, 4096, 4097, 300_000, 70):
            indices = np.zeros(count, np.int64)
            session.run(None, {"negated": indices})
            indices[-1], indices[count * 3 // 4] = -8, -7
            with pytest.raises(InvalidArgumentError, match="index 7 "):
                session.run(None, {"negated": indices})


def test_positions_past_their_table(device):
    """As RoBERTa, MPNet and OPT count them."""
    nodes = [
        node("Cast", "keep", "mask", to=7),
        node("CumSum", "mask one", "position"),
        node("Gather", "table position"),
    ]
    feeds = {"keep": np.ones((1, 5), bool)}
    model = make_model(nodes, feeds, {"one": 1, "table": TABLE})
    with we.InferenceSession(model, device=device) as session:
        with pytest.raises(InvalidArgumentError, match=r"Gather .* 6 is out of the range"):
            session.run(None, {"keep": np.ones((1, 9), bool)})
        assert_same(session.run(None, feeds), [TABLE[None, 1:]])


def test_the_error_follows_a_tensor_that_stays_on_the_gpu(device):
    later = we.InferenceSession(make_model(node("Neg", "x"), {"x": TABLE}), device=device)
    with later, session_for(device, node("Gather", "table i")) as session:
        (wrong,) = session.run_tensors(None, {"negated": np.int64([-6])})
        (passed_on,) = later.run_tensors(None, {"x": wrong.transpose()})
        (right,) = session.run_tensors(None, {"negated": np.int64([-5])})
        session.close()
        for read in (passed_on.numpy, wrong.numpy, lambda: later.run(None, {"x": wrong})):
            with pytest.raises(InvalidArgumentError, match="index 6"):
                read()
        assert_same(later.run(None, {"x": right}), [-TABLE[5:]])


def test_a_fed_tensor_is_checked_and_not_spoilt(device):
    feeds = {"i": np.int64([9])}
    model = make_model(node("Gather", "table i"), feeds, {"table": TABLE}, outputs="y i")
    with we.InferenceSession(model, device=device) as session:
        indices = we.Tensor(feeds["i"]).to(device)
        with pytest.raises(InvalidArgumentError, match="index 9"):
            session.run_tensors(None, {"i": indices})[0].numpy()
    assert indices.numpy().tolist() == [9]


def test_a_stream_gives_the_results_before_the_wrong_feed(device):
    with session_for(device, node("Gather", "table i")) as session:
        results = session.stream(None, ({"negated": np.int64([-i])} for i in range(4, 9)), depth=3)
        assert_same([next(results), next(results)], [[TABLE[4:5]], [TABLE[5:]]])
        with pytest.raises(InvalidArgumentError, match="index 6"):
            next(results)


def test_state_that_is_fed_back_gathers_no_verdicts_without_end(compute_device):
    nodes, feeds = [node("Gather", "next state")], {"state": np.int64([0])}
    model = make_model(nodes, feeds, {"next": np.int64([1, 2, 0])})
    with we.InferenceSession(model, device=compute_device) as session:
        state = feeds["state"]
        for _ in range(100):
            (state,) = session.run_tensors(None, {"state": state})
        assert len(state.storage.verdicts) <= 8
        assert state.numpy().tolist() == [1]


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64])
@pytest.mark.parametrize("source", ["fed", "computed", "constant", "shape"])
def test_an_integer_divisor_of_zero(device, op_type, dtype, source):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = {
        "fed": [node("Identity", "d", "divisor")],
        "computed": [node("Mul", "d d", "divisor")],
        "constant": [node("Identity", "zeros", "divisor")],
        "shape": [node("Shape", "rows", "n", end=1), node("Cast", "n", "divisor", to=number)],
    }[source] + [node(op_type, "x divisor", "q", name="n"), node("Add", "q x")]
    weights = {"zeros": dtype([3, 0])}
    right = {"x": dtype([7, 9]), "d": dtype([2, 3]), "rows": normal(2, 1)}
    if source != "constant":
        check(device, nodes, right, weights)
    session = we.InferenceSession(make_model(nodes, right, weights), device=device)
    with session, pytest.raises(InvalidArgumentError, match=f"{op_type} 'n': a divisor.* is zero"):
        session.run(None, right | {"d": dtype([2, 0]), "rows": normal(0, 1)})


def test_uploaded_indices_need_no_shader_to_check_them(device):
    model = make_model(node("Gather", "table i"), {"i": np.int64([0, 0])}, {"table": TABLE})
    with we.InferenceSession(model, device=device) as session:
        right, wrong = (we.Tensor(np.int64(i)).to(device) for i in ([5, -6], [5, -7]))
        before = device.stats().dispatches
        assert_same(session.run(None, {"i": right}), [TABLE[[5, 0]]])
        assert device.stats().dispatches - before <= 2
        with pytest.raises(InvalidArgumentError, match="index -7"):
            session.run(None, {"i": wrong})
        first = wrong.view(wrong.desc.slice(0, 0, 1))
        assert_same(session.run(None, {"i": first}), [TABLE[5:]])


def test_indices_that_follow_from_a_shape_need_none_either(compute_device):
    """As transformers' attention masks look up each token."""
    nodes = [
        node("Shape", "x", "shape"),
        node("Expand", "places shape", "spread"),
        node("GatherElements", "x spread", axis=1),
    ]
    weights = {"places": np.arange(100)[::-1].copy()}
    for rows in (2, 40):
        assert check(compute_device, nodes, {"x": normal(rows, 100)}, weights) == 1
