"""A folder for PYTHONPATH, where it hides onnxruntime from a program and from its children."""
