"""ONNX's own test suite, through webgl_engine.backend and with ONNX's own tolerances.

Each case runs with fallback="error". Only one that is refused runs again with the fallback, since
the two do the same for any other. The outcome must be the one that known_failures.toml gives.
"""

import functools
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import webgl_engine as we
from webgl_engine import backend
from webgl_engine.errors import UnsupportedError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:these nodes have no shader")]

GROUPS = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["group"]
LISTED = {f"test_{name}": group for group in GROUPS for name in group["tests"]}


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {c.name: c for kind in ("node", "simple") for c in load_model_tests(kind=kind)}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        # ONNX takes ten seconds to build its cases, which the quick tests should not wait for.
        quick = metafunc.config.getoption("markexpr") == "not slow"
        metafunc.parametrize("name", [] if quick else sorted(cases()))


@pytest.fixture(scope="module", params=["compute", "fragment"])
def stage_device(request):
    with we.Device(stage=request.param) as opened:
        yield opened


def as_value(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def model_and_data(case):
    if case.model is not None:
        return case.model, case.data_sets
    folder = Path(case.model_dir)

    def stored(data_set, kind):
        return [onnx.load_tensor(path) for path in sorted(data_set.glob(f"{kind}_*.pb"))]

    data = [(stored(d, "input"), stored(d, "output")) for d in folder.glob("test_data_set_*")]
    return onnx.load(folder / "model.onnx"), data


def run_case(case, device, fallback):
    model, data_sets = model_and_data(case)
    prepared = backend.prepare(model, gl_device=device, fallback=fallback)
    assert data_sets
    with prepared.session:
        for inputs, expected in data_sets:
            outputs = prepared.run(list(map(as_value, inputs)))
            compare(list(map(as_value, expected)), list(outputs), case)


def compare(expected, actual, case):
    """ONNX's own walk over a sequence misses absent items, and trips over scalars."""
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for pair in zip(expected, actual, strict=True):
            compare(*pair, case)
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


def outcome(case, device):
    """What becomes of the case, in the words of known_failures.toml, and the error behind that."""
    try:
        try:
            run_case(case, device, "error")
        except UnsupportedError as refusal:
            run_case(case, device, "cpu")
            return "cpu", refusal
    except we.EngineError as error:
        return "refused", error
    except AssertionError as error:
        return "differs", error
    return "passes", None


def test_case(name, stage_device):
    group = LISTED.get(name, {"outcome": "passes"})
    found, error = outcome(cases()[name], stage_device)
    if found == "passes" and group.get("random"):
        found = "differs"
    if found != group["outcome"]:
        raise AssertionError(f"the outcome is {found!r}, not {group['outcome']!r}") from error
    if found in ("refused", "differs"):
        pytest.xfail(group["reason"])


def test_every_listed_case_exists_once():
    assert len(LISTED) == sum(len(group["tests"]) for group in GROUPS)
    assert LISTED.keys() <= cases().keys()
