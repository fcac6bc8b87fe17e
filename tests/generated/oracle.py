"""What one node should give, and how closely."""

import warnings

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

# By the bytes of a float: one operator's rounding error, and the error allowed in a graph's result.
ROUNDING = {2: 1e-3, 4: 1e-6, 8: 1e-13}
TOLERANCE = {2: 2e-2, 4: 1e-4, 8: 1e-9}


class Unsuitable(Exception):
    """The node is invalid here, or its result is not certain enough to judge the engine by."""


class Sensitive(Unsuitable):
    """Two right ways of computing the node may give different values."""


def scale_of(array):
    """What an error in each value is measured against."""
    sizes = np.where(np.isfinite(array), abs(array), 0).astype(np.float64)
    # An infinite scale would excuse any error.
    sizes = np.minimum(sizes, np.finfo(np.float64).max / 2)
    return sizes + 0.1 * max(sizes.max(initial=0), 1)


def difference(actual, expected, share=1.0):
    """How the arrays differ by more than a share of the tolerance; None if they do not."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    wrong = actual != expected
    if expected.dtype.kind == "f":
        allowed = share * TOLERANCE[expected.itemsize] * scale_of(expected)
        with np.errstate(invalid="ignore", over="ignore"):
            close = abs(actual.astype(np.float64) - expected) <= allowed
        wrong = wrong & ~close & ~(np.isnan(actual) & np.isnan(expected))
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} values, at {at} {actual[at]} for {expected[at]}"


def _reference_is_wrong(node):
    """It computes Erf in float32, takes PRelu's 0 as negative, and gives all groups one bias."""
    groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
    biased_groups = node.op_type == "ConvTranspose" and groups > 1 and len(node.input) > 2
    return biased_groups or node.op_type in ("Erf", "Gelu", "PRelu")


class Oracle:
    """onnxruntime and the reference evaluator. Where both can run a model, they must agree."""

    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._model = model
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except NoKernel as error:
            if any(map(_reference_is_wrong, model.graph.node)):
                raise Unsuitable(error) from error
            self._session = None
        except Exception as error:
            raise Unsuitable(error) from error

    def run(self, feeds):
        try:
            return self._session.run(None, feeds) if self._session else self._reference(feeds)
        except Exception as error:
            raise Unsuitable(error) from error

    def run_twice(self, feeds):
        results = self.run(feeds)
        try:
            seconds = self._reference(feeds) if self._session else results
        except Exception:
            return results
        if any(difference(a, b, 0.25) for a, b in zip(seconds, results, strict=True)):
            raise Unsuitable("the references disagree")
        return results

    def _reference(self, feeds):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(self._model).run(None, feeds)))
