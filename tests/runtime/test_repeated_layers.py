"""Layers that look alike keep their own weights, feeds and checks when the shapes change."""

import numpy as np
import pytest
from support import check, make_model, node, normal

import webgl_engine as we


def repeated_layers(count):
    nodes, weights = [], {}
    for i in range(count):
        nodes += [node("MatMul", f"x{i} w{i}", f"p{i}"), node("Add", f"p{i} x{i}", f"x{i + 1}")]
        weights[f"w{i}"] = normal(12, 12, seed=i) / 4
    return nodes, weights


def test_layers_use_their_own_weights(device):
    nodes, weights = repeated_layers(4)
    check(device, nodes, [{"x0": normal(rows, 12)} for rows in (3, 13, 1, 5)], weights)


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


def blocks(count, tail=lambda i: []):
    """Each reads a cache of its own, as a decoder's layers do, and leaves an output."""
    nodes, weights = [], {}
    for i in range(count):
        nodes += [
            node("MatMul", f"x{i} w{i}", f"p{i}"),
            node("Concat", f"past{i} p{i}", f"present{i}", axis=0),
            node("Transpose", f"present{i}", f"t{i}"),
            node("MatMul", f"p{i} t{i}", f"s{i}"),
            node("Softmax", f"s{i}", f"a{i}"),
            *(tail(i) or [node("MatMul", f"a{i} present{i}", f"x{i + 1}")]),
        ]
        weights[f"w{i}"] = normal(12, 12, seed=i) / 4
    return nodes, weights, " ".join([f"x{count}", *(f"present{i}" for i in range(count))])


def block_feeds(count, past):
    return {"x0": normal(3, 12)} | {f"past{i}": normal(past, 12, seed=i) for i in range(count)}


def test_whole_layers_keep_their_own_weights_and_feeds(device):
    nodes, weights, outputs = blocks(6)
    runs = [block_feeds(6, past) for past in (2, 5, 0, 9)]
    runs[-1]["past4"] = normal(1, 12)
    check(device, nodes, runs, weights, outputs=outputs)


def test_layers_of_alike_nodes_that_are_wired_otherwise(device):
    def tail(i):
        operands = f"y{i} p{i}" if i % 3 else f"p{i} y{i}"
        return [
            node("MatMul", f"a{i} present{i}", f"y{i}"),
            node("Concat", operands, f"both{i}", axis=0),
            node("Slice", f"both{i} one four", f"x{i + 1}"),
        ]

    nodes, weights, outputs = blocks(7, tail)
    runs = [block_feeds(7, past) for past in (2, 5)]
    check(device, nodes, runs, weights | {"one": [1], "four": [4]}, outputs=outputs)


def test_layers_that_their_own_feeds_steer(device):
    def tail(i):
        product = node("MatMul", f"a{i} present{i}", f"y{i}")
        return [product, node("Slice", f"y{i} start{i} end", f"x{i + 1}")]

    nodes, weights, outputs = blocks(5, tail)
    runs = [
        block_feeds(5, 2) | {f"start{i}": np.int64([i == cut]) for i in range(5)}
        for cut in (9, 3, 4)
    ]
    check(device, nodes, runs, weights | {"end": [9]}, outputs=outputs)


def test_layers_that_look_up_their_own_tables_on_the_host(device):
    def tail(i):
        return [
            node("Shape", f"present{i}", f"length{i}", end=1),
            node("Gather", f"table{i} length{i}", f"factor{i}"),
            node("MatMul", f"a{i} present{i}", f"y{i}"),
            node("Mul", f"y{i} factor{i}", f"x{i + 1}"),
        ]

    nodes, weights, outputs = blocks(5, tail)
    weights |= {f"table{i}": normal(100, seed=i) for i in range(5)}
    check(device, nodes, [block_feeds(5, past) for past in (2, 5)], weights, outputs=outputs)
