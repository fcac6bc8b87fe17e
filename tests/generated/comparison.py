"""Running a generated graph on the engine."""

import contextlib

import numpy as np
import onnx
import onnxruntime

import webgl_engine as we
from generated.oracle import difference

LEVELS = {
    "fused": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "unfused": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
}


def bad_feeds(feeds):
    """Feeds that must be refused: one missing, of another type, or of another rank."""
    for name, array in list(feeds.items())[:1]:
        yield {other: value for other, value in feeds.items() if other != name}
        yield feeds | {name: np.zeros(array.shape, np.complex64)}
        # As in onnxruntime, a declared scalar takes any shape.
        if array.ndim:
            yield feeds | {name: array[None]}


def resized_feeds(feeds):
    """Feeds that may or may not suit the graph: they give a result or an EngineError."""
    for name, array in [item for item in feeds.items() if item[1].ndim > 1][:1]:
        yield feeds | {name: np.concatenate([array, array[..., :1]], -1)}


def open_session(device, model, options=None):
    """Nothing may fall back, unless the device lacks the doubles that some graphs have."""
    fallback = "error" if device.context.capabilities.doubles else "cpu"
    return we.InferenceSession(model, options, device=device, fallback=fallback)


def fault_in(device, level, model, runs):
    """What goes wrong in a first run, a replay on other values, bad feeds and a repeat; or None."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    feeds = runs[0][0]
    try:
        with open_session(device, model, options) as session:
            results = [session.run(None, feed) for feed, _ in runs]
            for name, actual, (_, expected) in zip(("first", "second"), results, runs, strict=True):
                for output, got, wanted in zip(model.graph.output, actual, expected, strict=True):
                    if problem := difference(got, wanted):
                        return f"{output.name} in the {name} run: {problem}"
            for bad in bad_feeds(feeds):
                with contextlib.suppress(we.EngineError):
                    session.run(None, bad)
                    return "a bad feed was accepted"
            for resized in resized_feeds(feeds):
                with contextlib.suppress(we.EngineError):
                    session.run(None, resized)
            repeated = session.run(None, feeds)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if any(a.tobytes() != b.tobytes() for a, b in zip(repeated, results[0], strict=True)):
        return "the same feeds gave other bits"
    return None


def report(device, graph):
    """The first fault in a graph, with the smallest part of the graph that has one; or None."""
    whole = graph.case()
    for level in LEVELS:
        if fault_of_whole := fault_in(device, level, *whole):
            parts = (graph.case(values) for _, values in graph.nodes)
            faults = ((fault_in(device, level, *part), part) for part in parts)
            fault, (model, runs) = next((f for f in faults if f[0]), (fault_of_whole, whole))
            return f"{level}: {fault}\n{describe(model, runs[0][0])}"
    return None


def describe(model, feeds):
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    lines = [f"opset {model.opset_import[0].version}"]
    for kind, arrays in (("feed", feeds), ("weight", weights)):
        for name, x in arrays.items():
            values = x.tolist() if x.size <= 8 else ""
            lines.append(f"{kind} {name} {x.dtype}{list(x.shape)} {values}")
    lines += [onnx.printer.to_text(node).strip() for node in model.graph.node]
    return "\n".join(f"    {line}" for line in lines)
