"""Random graphs, and their comparison with onnxruntime and ONNX's reference evaluator."""
