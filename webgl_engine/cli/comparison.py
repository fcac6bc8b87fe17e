"""Comparing the engine with onnxruntime, and finding the node at which they part."""

import argparse
import math
import os
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

from webgl_engine.api.session import InferenceSession
from webgl_engine.cli.common import open_session
from webgl_engine.errors import InvalidArgumentError, UnsupportedError


def compare(
    session: InferenceSession, feeds: dict[str, Any], args: argparse.Namespace
) -> dict[str, Any]:
    with tqdm(desc="comparing", total=2, leave=False, disable=None) as bar:
        errors = _errors(session, str(args.model), feeds)
        matches = all(error <= args.tolerance for error in errors.values())
        bar.update()
        first = None if matches else _first_divergence(session, feeds, args)
    return {
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "tolerance": args.tolerance,
        "errors": errors,
        "matches": matches,
        "first_divergence": first,
    }


def relative_error(actual: Any, expected: Any) -> float:
    """The norm of the difference over that of the result; infinite if they cannot be compared."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return relative_error([actual[key] for key in expected], list(expected.values()))
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return math.inf
        return max(map(relative_error, actual, expected), default=0.0)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    error = float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))
    return math.inf if math.isnan(error) else error


def _errors(
    session: InferenceSession, model: str | bytes, feeds: dict[str, Any]
) -> dict[str, float]:
    names = [info.name for info in session.get_outputs()]
    expected = _run_onnxruntime(model, names, feeds)
    return dict(zip(names, map(relative_error, session.run(names, feeds), expected), strict=True))


def _run_onnxruntime(model: str | bytes, names: list[str], feeds: dict[str, Any]) -> list[Any]:
    # Otherwise it reports its use over the network.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise InvalidArgumentError("comparing needs `pip install onnxruntime`") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its own rewrites change results too, those of quantised models above all.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return list(session.run(names, feeds))
    except Exception as error:  # Its errors have no base of their own.
        raise UnsupportedError(f"onnxruntime cannot run this: {error}") from error


def _first_divergence(
    session: InferenceSession, feeds: dict[str, Any], args: argparse.Namespace
) -> dict[str, Any] | None:
    """Make every value an output, and look for a node with right inputs and a wrong result."""
    model = onnx.load_model_from_string(args.model.read_bytes())
    onnx.load_external_data_for_model(model, str(args.model.parent))
    graph = model.graph
    declared = {value.name for value in graph.output}
    nodes = [node for node in graph.node if node.op_type != "Constant"]
    inner = [name for node in nodes for name in node.output if name and name not in declared]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    content = model.SerializeToString()
    with open_session(content, session.device, args) as exposed:
        errors = _errors(exposed, content, feeds)
    wrong = {name for name, error in errors.items() if error > args.tolerance}
    for node in nodes:
        if wrong.isdisjoint(node.input) and (names := [n for n in node.output if n in wrong]):
            label = f"{node.op_type} {node.name or names[0]!r}"
            return {"node": label, "value": names[0], "error": errors[names[0]]}
    return None
