"""Loading, validating and rewriting ONNX graphs. No OpenGL here."""
