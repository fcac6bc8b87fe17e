"""What follows from the weights alone is computed once, and nothing else is."""

import numpy as np
import pytest
from plans.test_plans import LARGE_GPU, plan_for
from support import assert_same, check, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError

# As a windowed transformer makes its position bias.
BIAS = [
    node("MatMul", "places hidden", "features"),
    node("Softmax", "features", "shares"),
    node("MatMul", "shares heads", "bias"),
]
WEIGHTS = {"places": normal(9, 2), "hidden": normal(2, 40), "heads": normal(40, 6)}
READER = [node("MatMul", "x bias")]


def feeds_of(*lengths):
    return [{"x": normal(length, 9, seed=seed)} for seed, length in enumerate(lengths)]


@pytest.mark.parametrize("lengths", [(5, 5, 5), (5, 7, 6, 9)])
def test_later_runs_cost_what_they_would_with_a_weight(device, lengths):
    runs = feeds_of(*lengths)
    given = check(device, READER, runs, {"bias": normal(9, 6)})
    assert check(device, BIAS + READER, runs, WEIGHTS) == given


def test_a_fixed_output_belongs_to_the_caller(device):
    (feeds,) = feeds_of(5)
    model = make_model(BIAS + READER, feeds, WEIGHTS, outputs="y shares bias")
    with we.InferenceSession(model, device=device) as session:
        kept = [session.run_tensors(None, feeds) for _ in range(2)]
    for outputs in kept:
        assert_same([np.asarray(x) for x in outputs], run_onnxruntime(model, feeds))


def test_a_fed_operand_is_read_in_every_run(device):
    weights = {name: WEIGHTS[name] for name in ("places", "hidden")}
    runs = [{"x": normal(5, 9), "heads": normal(40, 6, seed=seed)} for seed in range(3)]
    check(device, BIAS + READER, runs, weights)


def test_what_follows_from_a_changing_size_is_computed_in_every_run(device):
    nodes = [
        node("Shape", "x", "length", end=1),
        node("Cast", "length", "scale", to=1),
        node("Div", "small scale", "places"),
        *BIAS,
        *READER,
    ]
    weights = {"small": normal(9, 200), "hidden": normal(200, 40), "heads": WEIGHTS["heads"]}
    check(device, nodes, feeds_of(5, 7, 6, 9, 5, 8), weights)


def test_random_values_are_drawn_in_every_run(device):
    nodes = [node("RandomNormal", "", "places", shape=[9, 2]), *BIAS, *READER]
    (feeds,) = feeds_of(5)
    weights = {name: WEIGHTS[name] for name in ("hidden", "heads")}
    with we.InferenceSession(make_model(nodes, feeds, weights), device=device) as session:
        results = {session.run(None, feeds)[0].tobytes() for _ in range(3)}
    assert len(results) == 3


def test_a_wrong_index_among_the_weights_fails_every_run(device):
    nodes = [
        *BIAS,
        node("Add", "bias far", "moved"),
        node("Cast", "moved", "indices", to=7),
        node("Gather", "table indices", "picked"),
        node("MatMul", "x picked"),
    ]
    (feeds,) = feeds_of(5)
    weights = WEIGHTS | {"far": np.float32(50), "table": normal(10)}
    with we.InferenceSession(make_model(nodes, feeds, weights), device=device) as session:
        for _ in range(2):
            with pytest.raises(InvalidArgumentError, match="Gather"):
                session.run(None, feeds)


@pytest.mark.parametrize(("side", "products"), [(256, 1), (4096, 2)])
def test_a_result_far_larger_than_the_weights_is_not_kept(side, products):
    nodes = [node("MatMul", "down up", "w"), node("MatMul", "x w")]
    feeds = {"x": normal(64, side)}
    model = make_model(nodes, feeds, {"down": normal(side, 8), "up": normal(8, side)})
    costs = plan_for(LARGE_GPU, model, feeds).costs
    assert sum(cost.shader == "product/matmul" for cost in costs) == products


def test_closing_the_session_frees_the_results():
    with we.Device() as device:
        check(device, BIAS + READER, feeds_of(5, 7), WEIGHTS)
        assert device.stats().texture_bytes == 0
