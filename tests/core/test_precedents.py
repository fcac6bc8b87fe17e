"""A repeated layer is recorded once and copied, and only where the copy is right."""

import numpy as np
import pytest
from support import check, make_model, node, normal

import webgl_engine as we
from webgl_engine.textures import dispatcher


def repeated_layers(count):
    nodes, weights = [], {}
    for i in range(count):
        nodes += [node("MatMul", f"x{i} w{i}", f"p{i}"), node("Add", f"p{i} x{i}", f"x{i + 1}")]
        weights[f"w{i}"] = normal(12, 12, seed=i) / 4
    return nodes, weights


def test_copies_use_their_own_weights(device):
    nodes, weights = repeated_layers(4)
    check(device, nodes, [{"x0": normal(rows, 12)} for rows in (3, 13, 1, 5)], weights)


def test_a_new_shape_builds_each_kind_of_layer_once(compute_device, monkeypatch):
    nodes, weights = repeated_layers(8)
    model = make_model(nodes, {"x0": normal(3, 12)}, weights)
    with we.InferenceSession(model, device=compute_device) as session:
        session.run(None, {"x0": normal(3, 12)})
        built, build = [], dispatcher.build_step
        monkeypatch.setattr(dispatcher, "build_step", lambda *a: built.append(a) or build(*a))
        session.run(None, {"x0": normal(5, 12)})
    # The first layer reads a feed, and the other seven what a layer wrote.
    assert len(built) == 2


def test_nodes_that_differ_in_a_scalar_or_in_sharing_an_input(device):
    nodes = [
        node("Neg", "x", "a"),
        node("Abs", "x", "b"),
        node("Mul", "a a", "square"),
        node("Mul", "a b", "mixed"),
        node("Mul", "a two", "double"),
        node("Mul", "b three", "triple"),
    ]
    weights = {"two": np.float32(2), "three": np.float32(3)}
    feeds = [{"x": normal(size)} for size in (5, 13)]
    check(device, nodes, feeds, weights, outputs="a b square mixed double triple")


def test_each_of_two_alike_nodes_checks_its_own_indices(device):
    nodes = [node("Neg", "x", "a"), node("Gather", "a near", "y"), node("Gather", "a far", "z")]
    weights = {"near": np.zeros(2000, np.int64), "far": np.full(2000, 9, np.int64)}
    model = make_model(nodes, {"x": normal(10)}, weights, outputs="y z")
    with we.InferenceSession(model, device=device) as session:
        session.run(None, {"x": normal(10)})
        for _ in range(2):
            with pytest.raises(we.EngineError, match="far"):
                session.run(None, {"x": normal(5)})
