"""Standing in for onnxruntime, so that programs written for it run here unchanged."""

import logging
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from webgl_engine import errors
from webgl_engine.api import options
from webgl_engine.api.io_binding import IOBinding, OrtValue
from webgl_engine.api.node_arg import NodeArg
from webgl_engine.api.session import InferenceSession
from webgl_engine.graph.load.model import ModelMetadata

# The release whose interface is followed. Libraries compare it with the oldest that they support.
_ONNXRUNTIME_VERSION = "1.32.0"
_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)

# onnxruntime divides its errors otherwise, so each name catches what it would there, and more.
_ERRORS = {
    "DeviceReset": errors.DeviceError,
    "EPFail": errors.DeviceError,
    "EngineError": errors.EngineError,
    "Fail": errors.EngineError,
    "InvalidArgument": errors.InvalidArgumentError,
    "InvalidGraph": errors.ModelError,
    "InvalidProtobuf": errors.ModelError,
    "ModelLoaded": errors.ModelError,
    "NoModel": errors.ModelError,
    "NoSuchFile": errors.ModelError,
    "NotFound": errors.ModelError,
    "NotImplemented": errors.UnsupportedError,
    "RuntimeException": errors.EngineError,
}


def install() -> None:
    """Make `import onnxruntime` give this engine, whether or not the real one is installed.

    It lasts for this process, and raises EngineError if the real one has been imported already.
    """
    present = sys.modules.get("onnxruntime")
    if getattr(present, "InferenceSession", None) is InferenceSession:
        return
    if present is not None:
        raise errors.EngineError(
            "it is too late to stand in for onnxruntime, which has already been imported: "
            "call webgl_engine.compat.install() before importing it or a library that uses it"
        )
    interface = _interface()
    _add_module("onnxruntime", interface)
    _add_module("onnxruntime.capi", {})
    _add_module("onnxruntime.capi.onnxruntime_inference_collection", interface)
    _add_module("onnxruntime.capi.onnxruntime_pybind11_state", interface | _ERRORS)
    _add_module("onnxruntime.capi._pybind_state", interface | _ERRORS)


def _add_module(name: str, contents: dict[str, Any]) -> None:
    # With a spec, `importlib.util.find_spec` reports it as installed.
    module = module_from_spec(ModuleSpec(name, None, origin=__file__, is_package=True))
    vars(module).update(contents, __file__=__file__)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _interface() -> dict[str, Any]:
    return {
        "__version__": _ONNXRUNTIME_VERSION,
        "ExecutionMode": options.ExecutionMode,
        "ExecutionOrder": options.ExecutionOrder,
        "GraphOptimizationLevel": options.GraphOptimizationLevel,
        "IOBinding": IOBinding,
        "InferenceSession": InferenceSession,
        "ModelMetadata": ModelMetadata,
        "NodeArg": NodeArg,
        "OrtValue": OrtValue,
        "RunOptions": options.RunOptions,
        "SessionOptions": options.SessionOptions,
        "disable_telemetry_events": _do_nothing,
        "enable_telemetry_events": _do_nothing,
        "get_all_providers": options.get_available_providers,
        "get_available_providers": options.get_available_providers,
        "get_device": _get_device,
        "get_version_string": lambda: _ONNXRUNTIME_VERSION,
        "preload_dlls": _do_nothing,
        "set_default_logger_severity": _set_default_logger_severity,
        "set_default_logger_verbosity": _do_nothing,
    }


def _get_device() -> str:
    """Libraries take "GPU" to mean CUDA, and go on to ask for it."""
    return "CPU"


def _set_default_logger_severity(severity: int) -> None:
    if severity not in range(len(_LOG_LEVELS)):
        raise errors.InvalidArgumentError(f"a severity is 0 to 4, not {severity!r}")
    logging.getLogger("webgl_engine").setLevel(_LOG_LEVELS[severity])


def _do_nothing(*arguments: object, **keywords: object) -> None:
    pass
