"""Standing in for onnxruntime."""

import importlib.metadata
import importlib.util
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as real
import pytest
from packaging.version import Version
from support import assert_same, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import UnsupportedError


@pytest.fixture
def stand_in(monkeypatch):
    """`import onnxruntime` as a program sees it that has not imported the real one."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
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


def test_it_offers_the_names_that_onnxruntime_has(stand_in):
    assert {name for name in vars(stand_in) if name[0] != "_"} <= set(vars(real))
    # A newer release may have more.
    if real.__version__ == stand_in.__version__:
        offered = {name for name, item in vars(real).items() if name[0] != "_" and callable(item)}
        assert offered <= set(vars(stand_in))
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


def test_tools_can_be_imported_and_fail_by_name_when_used(stand_in):
    import onnxruntime.tools.symbolic_shape_infer
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic
    from onnxruntime.transformers.onnx_model import OnnxModel

    class Reader(CalibrationDataReader):
        def __init__(self, kind: QuantType | None = QuantType.QInt8):
            self.kind = kind

    class Model(OnnxModel):
        pass

    assert Reader().kind == QuantType.QInt8 != QuantType.QUInt8
    assert not hasattr(Reader, "get_next")
    inference = onnxruntime.tools.symbolic_shape_infer.SymbolicShapeInference
    uses = {
        "quantization.quantize_dynamic": lambda: quantize_dynamic("a.onnx", "b.onnx"),
        "quantization.QuantType": lambda: list(QuantType),
        "transformers.onnx_model.OnnxModel": lambda: Model(None),
        "tools.symbolic_shape_infer.SymbolicShapeInference.infer_shapes": inference.infer_shapes,
        "SparseTensor.sparse_coo_from_numpy": onnxruntime.SparseTensor.sparse_coo_from_numpy,
    }
    for name, use in uses.items():
        with pytest.raises(UnsupportedError, match=f"^onnxruntime.{name} needs the real"):
            use()


def test_what_onnxruntime_lacks_is_missing_too(stand_in):
    assert importlib.util.find_spec("onnxruntime.training") is None
    assert not hasattr(stand_in, "TrainingSession")


def test_the_backend_module(stand_in):
    from onnxruntime import backend

    x = normal(2)
    assert_same(list(backend.run(make_model(node("Neg", "x"), {"x": x}), [x])), [-x])


def test_the_type_helper_names_numpy_and_onnx_types(stand_in):
    from onnxruntime.transformers.io_binding_helper import TypeHelper

    model = make_model(node("IsNaN", "x"), {"x": normal(2)})
    session = stand_in.InferenceSession(model)
    assert TypeHelper.get_io_numpy_type_map(session) == {"x": np.float32, "y": np.bool_}
    assert TypeHelper.get_io_onnx_type_map(session) == {"x": 1, "y": 9}


def test_the_private_attributes_that_libraries_read(stand_in, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(make_model(node("Neg", "x"), {"x": normal(2)}).SerializeToString())
    for source in (path, path.read_bytes()):
        ours, theirs = stand_in.InferenceSession(source), real.InferenceSession(source)
        assert ours._model_path == theirs._model_path
        assert (ours.end_profiling(), ours.get_profiling_start_time_ns()) == ("", 0)
        assert ours._providers == list(ours._provider_options) == ours.get_providers()
        assert ours._sess_options is ours.get_session_options()


def test_the_package_metadata_is_the_stand_ins(stand_in):
    package = importlib.metadata.distribution("onnxruntime")
    assert package.version == stand_in.__version__
    assert "webgl-engine" in package.metadata["Summary"]


def test_exec_gives_the_metadata_before_any_import():
    script = "import importlib.metadata as m; print(m.distribution('onnxruntime').locate_file(''))"
    command = [sys.executable, "-m", "webgl_engine", "exec", "/dev/stdin"]
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
    assert Path(done.stdout.strip()).is_relative_to(Path(we.__file__).parent)
