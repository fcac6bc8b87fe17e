"""What skl2onnx and onnxmltools write gives onnxruntime's results, with the CPU fallback."""

import pickle
from pathlib import Path

import pytest
from environments import interpreters
from installed import run
from support import assert_same, run_onnxruntime

import webgl_engine as we

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:these nodes have no shader")]


def test_fitted_estimators(compute_device, tmp_path, subtests):
    run(interpreters()[0], Path(__file__).with_name("convert_estimators.py"), tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) > 100
    for path in paths:
        model, feed = pickle.loads(path.read_bytes())
        with subtests.test(path.stem), we.InferenceSession(model, device=compute_device) as session:
            for got, wanted in zip(
                session.run(None, feed), run_onnxruntime(model, feed), strict=True
            ):
                if isinstance(wanted, list):
                    assert got == [pytest.approx(table, 1e-4, 1e-5) for table in wanted]
                else:
                    assert_same(got, wanted)
