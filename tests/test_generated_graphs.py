"""Generated graphs in every mode. generated/long_run.py runs many more."""

from collections import Counter

import numpy as np
import pytest
from generated.comparison import fault_in, report
from generated.families import generate
from generated.resizing import report_resizing
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_model, node, normal

import webgl_engine as we

graphs = given(seed=st.integers(0, 2**32), steps=st.integers(3, 9))
seeded = settings(derandomize=True, deadline=None, database=None)


@settings(seeded, max_examples=3)
@graphs
def test_generated_graphs(device, seed, steps):
    fault = report(device, generate(seed, steps))
    assert fault is None, fault


@pytest.mark.slow
@settings(seeded, max_examples=60)
@graphs
def test_many_generated_graphs(device, seed, steps):
    fault = report(device, generate(seed, steps))
    assert fault is None, fault


def test_the_comparison_sees_one_wrong_value_in_a_replay(compute_device):
    model, runs = generate(0).case()
    expected = next(array for array in runs[1][1] if array.size)
    expected.flat[-1] = not expected.flat[-1]
    assert "in the second run: 1 of" in fault_in(compute_device, "fused", model, runs)


def test_the_comparison_sees_a_repeat_that_differs_in_one_bit(compute_device, monkeypatch):
    feeds, run, results = {"x": normal(5)}, we.InferenceSession.run, []

    def unsteady(*arguments):
        results.append(run(*arguments))
        results[-1][0].view(np.int32)[0] ^= len(results) > 2
        return results[-1]

    monkeypatch.setattr(we.InferenceSession, "run", unsteady)
    model, runs = make_model(node("Neg", "x"), feeds), [(feeds, [-feeds["x"]])] * 2
    assert fault_in(compute_device, "fused", model, runs) == "the same feeds gave other bits"


@pytest.mark.parametrize(
    "seeds", [range(3), pytest.param(range(3, 43), marks=pytest.mark.slow)], ids=str
)
def test_graphs_with_symbolic_axes(device, seeds):
    counts = Counter()
    for seed in seeds:
        fault = report_resizing(device, generate(seed, symbolic=True), seed, counts)
        assert fault is None, f"seed {seed}: {fault}"
    assert min(counts["replays"], counts["references"]) > counts["runs"] / 4
