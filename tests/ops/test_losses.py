"""NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss through it."""

import numpy as np
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError

NLL = "NegativeLogLikelihoodLoss"


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("inputs", "ignored"), [("x t", None), ("x t w", -100), ("x t", 2)])
def test_weights_ignored_labels_and_reductions(device, reduction, inputs, ignored):
    labels = np.random.default_rng(0).integers(0, 5, (3, 7))
    labels[1, ::2] = ignored or 0
    loss = node(NLL, inputs, reduction=reduction, ignore_index=ignored)
    feeds = {"x": normal(3, 5, 7), "t": labels}
    check(device, loss, feeds, {"w": abs(normal(5))}, reference=run_reference)


def test_an_ignored_row_may_hold_anything(device):
    feeds = {"x": np.float32([[-np.inf, np.nan], [-1, -2]]), "t": np.int32([-1, 1])}
    model = make_model(node(NLL, "x t", ignore_index=-1), feeds)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        assert session.run(None, feeds)[0] == 2


@pytest.mark.parametrize("op_type", [NLL, "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("ignored", [None, -100])
def test_a_fed_label_out_of_range_is_refused(compute_device, op_type, ignored):
    feeds = {"x": normal(3, 5), "t": np.array([1, ignored or 0, 4])}
    model = make_model(node(op_type, "x t", ignore_index=ignored), feeds)
    with we.InferenceSession(model, device=compute_device) as session:
        for _ in ("recording", "replay"):
            with pytest.raises(InvalidArgumentError, match="index 5 in 't'"):
                session.run(None, feeds | {"t": np.array([1, 5, 4])})
            assert_same(session.run(None, feeds), run_onnxruntime(model, feeds))
