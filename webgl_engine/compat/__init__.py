"""Other projects' interfaces: onnxruntime's and ONNX's."""

from webgl_engine.compat.stand_in import install

__all__ = ["install"]
