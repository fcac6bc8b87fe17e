import pytest
from fault_cases import CASES
from support import assert_same, run_onnxruntime

import webgl_engine as we


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, device):
    case = CASES[name]()
    with we.InferenceSession(case.model, device=device, fallback="error") as session:
        for feed in case.feeds:
            expected = run_onnxruntime(case.model, feed)
            assert_same(session.run(None, feed), expected, case.rtol, case.atol)
