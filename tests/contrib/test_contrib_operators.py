"""Each operator outside the standard gives onnxruntime's results, in shaders alone."""

import numpy as np
import pytest
from contrib_cases import CASES
from support import assert_same, run_onnxruntime

import webgl_engine as we


def assert_holds(case, model, device):
    with we.InferenceSession(model, device=device, fallback="error") as session:
        results = session.run(None, case.feeds)
    for actual, expected in zip(results, run_onnxruntime(case.model, case.feeds), strict=True):
        if case.ties and actual.shape == expected.shape:
            one_off = abs(actual.astype(int) - expected) == 1
            assert one_off.mean() <= case.ties
            actual = np.where(one_off, expected, actual).astype(actual.dtype)
        assert_same(actual, expected, atol=case.atol)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, device):
    assert_holds(CASES[name], CASES[name].model, device)
