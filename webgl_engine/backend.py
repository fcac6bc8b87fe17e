"""ONNX's Backend interface, as the module of functions that ONNX's tools expect."""

from webgl_engine.compat.backend import Backend, PreparedModel

__all__ = ["Backend", "PreparedModel"]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
