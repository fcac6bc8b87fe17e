"""What the modules of the stand-in for onnxruntime hold."""

import logging
from typing import Any

from webgl_engine import errors
from webgl_engine.api import options
from webgl_engine.api.io_binding import IOBinding
from webgl_engine.api.node_arg import NodeArg
from webgl_engine.api.ort_value import OrtValue
from webgl_engine.api.session import InferenceSession
from webgl_engine.compat.backend import Backend
from webgl_engine.compat.placeholders import placeholder
from webgl_engine.compat.type_helper import TypeHelper
from webgl_engine.graph.load.model import ModelMetadata

# The release whose interface is followed. Libraries compare it with the oldest that they support.
VERSION = "1.32.0"
# The packages of tools, in which every name that `modules` does not give is a placeholder.
TOOL_PACKAGES = ("datasets", "quantization", "tools", "transformers")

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
    "ModelLoadCanceled": errors.ModelError,
    "ModelLoaded": errors.ModelError,
    "ModelRequiresCompilation": errors.ModelError,
    "NoModel": errors.ModelError,
    "NoSuchFile": errors.ModelError,
    "NotFound": errors.ModelError,
    "NotImplemented": errors.UnsupportedError,
    "RuntimeException": errors.EngineError,
}

# These tune what this engine does not have, and change no result.
_WITHOUT_EFFECT = (
    "disable_telemetry_events", "enable_telemetry_events", "preload_dlls",
    "set_default_logger_verbosity", "set_global_thread_pool_sizes",
)  # fmt: skip

_PLACEHOLDERS = (
    "AdapterFormat", "LoraAdapter", "ModelCompiler", "ModelPackage", "ModelPackageComponentContext",
    "ModelPackageContext", "ModelPackageOptions", "ModelPackageWriteMode", "OrtAllocatorType",
    "OrtArenaCfg", "OrtCompileApiFlags", "OrtDevice", "OrtDeviceMemoryType", "OrtDeviceVendorId",
    "OrtEpAssignedNode", "OrtEpAssignedSubgraph", "OrtEpContextData", "OrtEpContextDataBuffer",
    "OrtEpDevice", "OrtExecutionProviderDevicePolicy", "OrtExternalInitializerInfo",
    "OrtHardwareDevice", "OrtHardwareDeviceType", "OrtMemType", "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType", "OrtSparseFormat", "OrtSyncStream", "SessionIOBinding",
    "SparseTensor", "copy_tensors", "create_and_register_allocator",
    "create_and_register_allocator_v2", "print_debug_info", "register_execution_provider_library",
    "set_default_logger_callback", "set_seed", "unregister_execution_provider_library",
)  # fmt: skip


def modules() -> dict[str, dict[str, Any]]:
    """The contents of each module, by its full name."""
    top = _top_level()
    return {
        "onnxruntime": top,
        "onnxruntime.backend": {
            "is_compatible": Backend.is_compatible,
            "prepare": Backend.prepare,
            "run": Backend.run_model,
            "supports_device": Backend.supports_device,
        },
        "onnxruntime.capi": {},
        "onnxruntime.capi._pybind_state": top | _ERRORS,
        "onnxruntime.capi.onnxruntime_inference_collection": top | {"Session": InferenceSession},
        "onnxruntime.capi.onnxruntime_pybind11_state": top | _ERRORS,
        # The operators that can be quantised here, which optimum lists when it is imported.
        "onnxruntime.quantization.registry": {
            "IntegerOpsRegistry": {},
            "QDQRegistry": {},
            "QLinearOpsRegistry": {},
        },
        "onnxruntime.transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    }


def _top_level() -> dict[str, Any]:
    return {
        "__version__": VERSION,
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
        "cuda_version": "",
        "get_all_providers": options.get_available_providers,
        "get_available_providers": options.get_available_providers,
        "get_build_info": lambda: f"webgl-engine, standing in for onnxruntime {VERSION}",
        "get_device": _get_device,
        "get_ep_devices": lambda: [],
        "get_version_string": lambda: VERSION,
        "has_collective_ops": lambda: False,
        "package_name": "onnxruntime",
        "set_default_logger_severity": _set_default_logger_severity,
        "version": VERSION,
        **dict.fromkeys(_WITHOUT_EFFECT, _do_nothing),
        **{name: placeholder(f"onnxruntime.{name}") for name in _PLACEHOLDERS},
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
