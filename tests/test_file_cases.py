"""Files and scripts of the kinds that users of onnxruntime bring."""

import types

import numpy as np
import onnxruntime
import pytest
from file_cases import CASES, HALF_STORAGE, NEEDS_FALLBACK, SCRIPTS
from support import assert_same

import webgl_engine as we
from webgl_engine.compat import interface

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:these nodes have no shader")]

STAND_IN = types.SimpleNamespace(**interface.modules()["onnxruntime"])


def opener(name, device):
    options = {"fallback": "cpu" if name in NEEDS_FALLBACK else "error"}
    options["precision"] = "float16" if name in HALF_STORAGE else "float32"
    return lambda *arguments: we.InferenceSession(*arguments, device=device, **options)


def assert_alike(actual, expected, *tolerances):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair, *tolerances)
    else:
        assert_same(np.asarray(actual), np.asarray(expected), *tolerances)


@pytest.mark.parametrize("name", CASES)
def test_file(name, device):
    case = CASES[name]()
    source = case.model.SerializeToString()
    ours, theirs = opener(name, device)(source), onnxruntime.InferenceSession(source)
    for feed in case.feeds:
        assert_alike(ours.run(None, feed), theirs.run(None, feed), case.rtol, case.atol)


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, device, tmp_path_factory):
    script, folder = SCRIPTS[name], tmp_path_factory.mktemp
    expected = script(onnxruntime.InferenceSession, onnxruntime, folder("theirs"))
    assert_alike(script(opener(name, device), STAND_IN, folder("ours")), expected)
