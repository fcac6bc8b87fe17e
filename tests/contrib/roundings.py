"""Comparing a quantised model with onnxruntime one rounding at a time.

End to end, a value that rounds the other way moves all that follows by whole steps, which says
nothing of who is right. So the model is cut at each rounding, and fed onnxruntime's values there.
"""

import copy

import numpy as np
import onnx
from support import relative_error, run_onnxruntime

# The share of an 8-bit tensor that may lie one step off.
MAX_TIES = 0.005


def cut_at_roundings(model, feed):
    """A model that takes and returns each rounded value, and its feed."""
    cuts = {}
    for node in model.graph.node:
        if node.op_type.startswith("DynamicQuantize"):
            cuts[node.input[0]] = None
        elif node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm")):
            cuts[node.output[0]] = None
    outputs = {value.name for value in model.graph.output}
    names = [name for name in cuts if name not in feed and name not in outputs]
    model = copy.deepcopy(model)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = dict(zip(names, run_onnxruntime(model, feed)[len(outputs) :], strict=True))
    for node in model.graph.node:
        node.input[:] = [f"{name}/fed" if name in values else name for name in node.input]
    for name, value in values.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        declared = onnx.helper.make_tensor_value_info(f"{name}/fed", element, value.shape)
        model.graph.input.append(declared)
    return model, feed | {f"{name}/fed": value for name, value in values.items()}


def disagreements(model, results, expected):
    """The outputs that differ by more than rounding explains, with their errors."""
    found = {}
    for output, actual, wanted in zip(model.graph.output, results, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), output.name
        if np.array_equal(actual, wanted):
            continue
        if wanted.dtype.kind == "f":
            if not (error := relative_error(actual, wanted)) < 1e-4:
                found[output.name] = error
        elif (off := abs(actual.astype(int) - wanted)).max() > 1 or off.mean() > MAX_TIES:
            found[output.name] = off.max(), off.mean()
    return found
