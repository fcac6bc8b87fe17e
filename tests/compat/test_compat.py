"""Standing in for onnxruntime."""

import importlib.util
import logging
import sys

import onnxruntime as real
import pytest
from packaging.version import Version
from support import make_model, node, normal

import webgl_engine as we


@pytest.fixture
def stand_in(monkeypatch):
    """`import onnxruntime` as a program sees it that has not imported the real one."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        monkeypatch.delitem(sys.modules, name)
    we.compat.install()
    yield importlib.import_module("onnxruntime")
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]


def test_too_late_says_so():
    with pytest.raises(we.EngineError, match="too late"):
        we.compat.install()
    assert sys.modules["onnxruntime"] is real


def test_installing_twice_is_harmless(stand_in):
    we.compat.install()
    assert sys.modules["onnxruntime"] is stand_in
    assert stand_in.InferenceSession is we.InferenceSession
    assert importlib.util.find_spec("onnxruntime") is not None


def test_it_offers_only_names_that_onnxruntime_has(stand_in):
    assert {name for name in vars(stand_in) if name[0] != "_"} <= set(vars(real))
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        for name, member in getattr(stand_in, kind).__members__.items():
            assert member == int(getattr(getattr(real, kind), name))


def test_what_libraries_ask(stand_in):
    assert stand_in.get_available_providers() == ["OpenGLExecutionProvider", "CPUExecutionProvider"]
    assert stand_in.get_device() == "CPU"
    assert Version(stand_in.__version__) >= Version("1.20")
    stand_in.disable_telemetry_events()
    logger = logging.getLogger("webgl_engine")
    stand_in.set_default_logger_severity(3)
    level = logger.level
    logger.setLevel(logging.NOTSET)
    assert level == logging.ERROR


def test_errors_are_caught_by_their_onnxruntime_names(stand_in, tmp_path):
    from onnxruntime.capi.onnxruntime_pybind11_state import (
        Fail,
        InvalidArgument,
        InvalidProtobuf,
        NoSuchFile,
    )

    with pytest.raises(NoSuchFile):
        stand_in.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(InvalidProtobuf):
        stand_in.InferenceSession(b"not a model")
    session = stand_in.InferenceSession(make_model(node("Neg", "x"), {"x": normal(2)}))
    for kind in (InvalidArgument, Fail):
        with pytest.raises(kind):
            session.run(None, {"x": normal(2, 2)})
