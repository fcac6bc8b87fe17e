"""Nodes that no shader runs."""

import numpy as np
import onnx
import pytest
from support import assert_same, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import UnsupportedError


def mixed_model():
    """Shaders before, between and after two nodes of ai.onnx.ml."""
    nodes = [
        node("Neg", "x", "a"),
        node("Scaler", "a", "b", domain="ai.onnx.ml", name="scale", offset=[1.0], scale=[2.0]),
        node("Sin", "b", "c"),
        node("Binarizer", "c", "d", domain="ai.onnx.ml", name="cut", threshold=0.25),
        node("Add", "d a"),
    ]
    model = make_model(nodes, {"x": normal(2, 3)})
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def test_one_warning_lists_the_nodes_and_every_run_is_computed_afresh(device):
    model = mixed_model()
    with pytest.warns(UserWarning, match="Scaler 'scale', Binarizer 'cut'") as caught:
        session = we.InferenceSession(model, device=device)
        for x in (normal(2, 3), normal(2, 3, seed=1), normal(5, 3)):
            assert_same(session.run(None, {"x": x}), run_onnxruntime(model, {"x": x}))
    assert len(caught) == 1
    assert [item.place for item in session.placement()] == ["gpu", "cpu", "gpu", "cpu", "gpu"]


def test_error_names_every_node_at_load(compute_device):
    with pytest.raises(UnsupportedError, match="Scaler 'scale', Binarizer 'cut'"):
        we.InferenceSession(mixed_model(), device=compute_device, fallback="error")


def test_strings_stay_on_the_host(device):
    nodes = [
        node("Gather", "words index", "picked"),
        node("Equal", "picked yes", "agrees"),
        node("Where", "agrees x zero", "kept"),
    ]
    feed = {
        "words": np.array(["yes", "no", "ja"], object),
        "index": np.array([2, 0]),
        "x": normal(2),
    }
    weights = {"yes": np.array("yes", object), "zero": np.float32(0)}
    model = make_model(nodes, feed, weights, "picked kept")
    with pytest.warns(UserWarning, match=r"Gather 'picked', Equal 'agrees'$"):
        session = we.InferenceSession(model, device=device)
    assert_same(session.run(None, feed), run_onnxruntime(model, feed))


def test_a_node_inside_a_branch_falls_back_alone(compute_device):
    def branch(only):
        return onnx.helper.make_graph(
            [only], "branch", [], [onnx.ValueInfoProto(name=only.output[0])]
        )

    cut = node("Binarizer", "x", "a", domain="ai.onnx.ml", name="cut")
    choice = node("If", "flag", then_branch=branch(cut), else_branch=branch(node("Neg", "x", "b")))
    feeds = [{"x": normal(5), "flag": np.array(flag)} for flag in (True, False, True)]
    model = make_model(choice, feeds[0])
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    with pytest.raises(UnsupportedError, match=r"nodes: Binarizer 'cut'$"):
        we.InferenceSession(model, device=compute_device, fallback="error")
    with pytest.warns(UserWarning, match=r"CPU: Binarizer 'cut'$"):
        session = we.InferenceSession(model, device=compute_device)
    for feed in feeds:
        assert_same(session.run(None, feed), run_onnxruntime(model, feed))


def test_shape_arithmetic_is_reported_as_the_hosts(compute_device):
    nodes = [node("Shape", "x", "dims"), node("Mul", "dims dims", "squares"), node("Neg", "x", "z")]
    model = make_model(nodes, {"x": normal(2, 3)}, outputs="squares z")
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        places = {item.op_type: item.place for item in session.placement()}
    assert places == {"Shape": "host", "Mul": "host", "Neg": "gpu"}
