"""Run ONNX models on any GPU that has an OpenGL driver."""
