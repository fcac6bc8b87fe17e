import numpy as np
import pytest
from support import check, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we
from webgl_engine.kernels import recurrence

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES = 3


def layer(op_type, steps=4, batch=3, lengths=None, dtype=np.float32, units=5, **attributes):
    """A node with every optional input, its feed and its weights."""
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, is_lstm = GATES[op_type] * units, op_type == "LSTM"
    feed = {"x": normal(steps, batch, FEATURES), "h0": normal(ways, batch, units)}
    weights = {
        "w": normal(ways, rows, FEATURES),
        "r": normal(ways, rows, units) / units**0.5,
        "b": normal(ways, 2 * rows),
    }
    if is_lstm:
        feed["c0"], weights["p"] = normal(ways, batch, units, seed=1), normal(ways, 3 * units)
    if attributes.get("layout"):
        feed = {name: array.swapaxes(0, 1) for name, array in feed.items()}
    feed, weights = ({k: v.astype(dtype) for k, v in group.items()} for group in (feed, weights))
    if lengths:
        feed["lengths"] = np.array(lengths, np.int32)
    inputs = f"x w r b {'lengths' if lengths else '_'} h0" + " c0 p" * is_lstm
    outputs = "y h" + " c" * is_lstm
    return node(op_type, inputs, outputs, hidden_size=units, **attributes), feed, weights


@pytest.fixture(params=["step by step", "whole", "in blocks"])
def way(request, monkeypatch):
    """Each way of running the steps. On the fragment stage all are the first."""
    if request.param == "step by step":
        monkeypatch.setattr(recurrence, "in_work_groups", lambda *_: None)
    else:
        request.getfixturevalue("work_groups")
        monkeypatch.setattr(recurrence, "_runs_whole", lambda *_: request.param == "whole")


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize("op_type", GATES)
def test_entries_of_different_lengths(op_type, direction, device, way):
    check(device, *layer(op_type, lengths=[4, 0, 2], direction=direction))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
        ("RNN", {"activations": ["Relu"], "clip": 2.0}),
        ("GRU", {"activations": ["Softsign", "Elu"], "activation_alpha": [0.5]}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": [
                    "HardSigmoid",
                    "Tanh",
                    "Affine",
                    "Sigmoid",
                    "LeakyRelu",
                    "ScaledTanh",
                ],
                "activation_alpha": [0.3, 0.5, 0.1, 1.5],
                "activation_beta": [0.4, -0.2, 0.6],
            },
        ),
    ],
)
def test_attributes(op_type, attributes, device):
    check(device, *layer(op_type, **attributes))


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_in_float64(op_type, device):
    parts = layer(op_type, dtype=np.float64, layout=1)
    time_first = layer(op_type, dtype=np.float64)

    def reference(*_):
        y, *states = run_reference(make_model(*time_first), time_first[1])
        return [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]

    check(device, *parts, reference=reference, rtol=1e-11, atol=1e-12)


def test_float16_with_fed_weights(device):
    lstm, feed, weights = layer("LSTM", dtype=np.float16)
    wide = {name: array.astype(np.float32) for name, array in (feed | weights).items()}
    expected = [y.astype(np.float16) for y in run_onnxruntime(make_model(lstm, wide), wide)]
    check(device, lstm, feed | weights, reference=lambda *_: expected, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("op_type", "units"), [("LSTM", 70), ("GRU", 133), ("RNN", 300)])
def test_wide_layers(op_type, units, compute_device, way):
    options = {"linear_before_reset": 1} if op_type == "GRU" else {}
    parts = layer(op_type, lengths=[4, 1, 3], units=units, direction="bidirectional", **options)
    check(compute_device, *parts)


@pytest.mark.parametrize(("units", "added"), [(32, 0), (400, 10)])
@pytest.mark.usefixtures("no_inlining")
def test_only_wide_layers_take_a_dispatch_for_a_step(compute_device, work_groups, units, added):
    short, long = (
        check(compute_device, *layer("LSTM", steps, 1, units=units, direction="bidirectional"))
        for steps in (4, 14)
    )
    assert long - short == added


def test_a_long_sequence_is_cut_into_launches(compute_device, work_groups, monkeypatch):
    whole = check(compute_device, *layer("GRU", steps=11, direction="bidirectional"))
    monkeypatch.setattr(recurrence, "_MAX_LAUNCH_FETCHES", 4 * 5 * 5)
    assert check(compute_device, *layer("GRU", steps=11, direction="bidirectional")) == whole + 2


@pytest.mark.parametrize("op_type", GATES)
def test_one_recording_serves_every_length(op_type, compute_device, work_groups):
    rnn, _, weights = layer(op_type, direction="bidirectional")
    feeds = [layer(op_type, n, direction="bidirectional")[1] for n in (9, 12, 7, 20, 10, 15)]
    before = compute_device.stats().recordings
    check(compute_device, rnn, feeds, weights)
    assert compute_device.stats().recordings - before == 2


def test_a_length_past_the_input_is_an_error(compute_device):
    rnn, feed, weights = layer("RNN", lengths=[4, 1, 2])
    with we.InferenceSession(make_model(rnn, feed, weights), device=compute_device) as session:
        session.run(None, feed)
        feed["lengths"][1] = 5
        with pytest.raises(we.EngineError, match=r"sequence length .* out of the range \[0, 4\]"):
            session.run(None, feed)
