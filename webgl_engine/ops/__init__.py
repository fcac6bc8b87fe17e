"""One function per ONNX operator, one family per file."""
