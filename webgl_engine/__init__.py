"""Run ONNX models on any GPU that has an OpenGL driver."""

from webgl_engine import compat
from webgl_engine.api.device import Device
from webgl_engine.api.moved import keep_old_modules
from webgl_engine.api.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from webgl_engine.api.session import InferenceSession
from webgl_engine.api.tensor import Tensor
from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access, Program
from webgl_engine.errors import EngineError
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import TensorManager
from webgl_engine.textures.tensor import TextureData

keep_old_modules()

__all__ = [
    "Access",
    "Device",
    "EngineError",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceHandler",
    "InferenceSession",
    "Layout",
    "Program",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "TensorDesc",
    "TensorManager",
    "TextureData",
    "compat",
    "get_available_providers",
]
