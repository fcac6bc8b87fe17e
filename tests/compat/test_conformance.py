"""ONNX's own test suite, through webgl_engine.backend and with ONNX's own tolerances.

Each case runs with fallback="error". Only one that is refused runs again with the fallback, since
the two do the same for any other. The outcome must be the one that known_failures.toml gives.
"""

import copy
import functools
import random
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated.resizing import fault_in_sequence, resized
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
    # ONNX takes ten seconds to build its cases, which the quick tests should not wait for.
    names = [] if metafunc.config.getoption("markexpr") == "not slow" else sorted(cases())
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", names)
    if "resizable" in metafunc.fixturenames:
        metafunc.parametrize("resizable", [name for name in names if is_resizable(name)])


def is_resizable(name):
    """One node that runs in shaders, and takes and gives tensors alone."""
    if name in LISTED or "expanded" in name or (model := cases()[name].model) is None:
        return False
    if model.graph.node[0].op_type == "CausalConvWithState":
        return False  # ONNX builds its function body from the declared sizes.
    ends = [*model.graph.input, *model.graph.output]
    return bool(model.graph.input) and all(end.type.HasField("tensor_type") for end in ends)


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


def test_case_at_other_sizes(resizable, stage_device):
    """Each size of the data becomes a symbol. Replays must equal fresh sessions, errors too."""
    model, ((inputs, _), *_) = copy.deepcopy(model_and_data(cases()[resizable]))
    for end in (*model.graph.input, *model.graph.output):
        for axis in end.type.tensor_type.shape.dim:
            axis.Clear()
    feeds = {end.name: as_value(x) for end, x in zip(model.graph.input, inputs, strict=True)}
    # Integer vectors are axes, pads and the like, whose length follows a rank.
    data = {k: x for k, x in feeds.items() if x.ndim > 1 or x.dtype != np.int64}
    sizes, pick = sorted({size for x in data.values() for size in x.shape}), random.Random(0)
    changes = [{size: size * factor for size in sizes} for factor in (1, 2, 3)]
    changes += [{size: size + step} for size in sizes[:4] for step in (1, 6)]
    changes += [{size: pick.choice([0, 1, size, size + 3]) for size in sizes} for _ in range(2)]
    runs = [feeds | run for change in changes if (run := resized(data, change, False)) is not None]
    assert fault_in_sequence(stage_device, model, [*runs, feeds], Counter()) is None


def test_every_listed_case_exists_once():
    assert len(LISTED) == sum(len(group["tests"]) for group in GROUPS)
    assert LISTED.keys() <= cases().keys()
