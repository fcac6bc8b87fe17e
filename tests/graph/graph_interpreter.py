"""Runs the engine's graphs on the CPU, as the definition of what the fused nodes mean."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from webgl_engine.graph.evaluate.host import link_node
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import FUSED_DOMAIN
from webgl_engine.graph.load.model import load_model
from webgl_engine.graph.passes.optimize import optimize

ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Tanh", "Exp", "Neg", "Abs", "Reciprocal"),
    *("Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "LeakyRelu", "Gelu", "Sum", "Max"),
    *("Cast", "Where", "Equal", "Greater", "GreaterOrEqual", "Less", "Not", "And", "IsNaN"),
}
GENERATOR = np.random.default_rng(0)


class Shaders:
    """Claims a shader for every operator but those named, and those the interpreter lacks."""

    def __init__(self, *missing):
        self.missing = missing

    def has_shader(self, node, graph):
        return node.op_type not in ("Scan", "SequenceMap", "FlexAttention", *self.missing)

    def is_elementwise(self, node, graph):
        return node.op_type in ELEMENTWISE

    def takes_epilogue(self, node, graph):
        return node.op_type in ("Conv", "MatMul", "Gemm")


def run_chain(chain, values):
    assert len(values) == chain.arity
    for link in chain.links:
        operands = [None if index is None else values[index] for index in link.operands]
        values = [*values, *reference_function(link_node(link))(*operands)]
    return values[-1]


def attention(q, k, v, mask, *factors, scale, zero_masked_rows):
    scores = q @ k * scale
    for factor in factors:
        scores = scores * factor.item()
    if mask is not None:
        scores = scores + mask
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return (np.nan_to_num(weights) if zero_masked_rows else weights) @ v


def unit_length(x, axis, least):
    return x / np.maximum(np.linalg.norm(x, axis=axis, keepdims=True), np.float32(least))


def run_loop(body, trips, condition, *carried, values):
    scanned = []
    while (trips is None or len(scanned) < trips) and (condition is None or condition):
        arguments = [np.array(len(scanned)), np.array(True), *carried]
        condition, *results = interpret(
            body, values | dict(zip(body.inputs, arguments, strict=True))
        )
        carried = results[: len(carried)]
        scanned.append(results[len(carried) :])
    return [*carried, *map(np.stack, zip(*scanned, strict=True))]


def run_node(node, inputs, values):
    if node.domain == FUSED_DOMAIN and node.op_type == "Attention":
        return [attention(*inputs, **node.attributes)]
    if node.domain == FUSED_DOMAIN and node.op_type == "UnitLength":
        return [unit_length(*inputs, **node.attributes)]
    if node.domain == FUSED_DOMAIN:
        return [run_chain(node.attributes["chain"], inputs)]
    if node.op_type == "If":
        return interpret(node.attributes["then_branch" if inputs[0] else "else_branch"], values)
    if node.op_type == "Loop":
        return run_loop(node.attributes["body"], *inputs, values=values)
    captures = [values[name] for graph in node.subgraphs() for name in graph.captures()]
    outputs = reference_function(node)(*inputs, *captures)
    if node.epilogue:
        operands = [values[name] for name in node.epilogue_inputs]
        outputs[0] = run_chain(node.epilogue, [outputs[0], *operands])
    return outputs


def interpret(graph, feeds):
    """Also checks every value against what the graph claims to know of it."""
    values = {**feeds, "": None}
    for name, constant in graph.constants.items():
        values[name] = constant.load()
        assert (values[name].dtype, values[name].shape) == (constant.dtype, constant.shape), name
    for node in graph.nodes:
        outputs = run_node(node, [values[name] for name in node.inputs], values)
        for name, value in zip(node.outputs, outputs, strict=True):
            if name:
                assert name not in values, f"{name} is defined twice"
                values[name] = value
                check_claims(graph, name, value)
    return [values[name] for name in graph.outputs]


def check_claims(graph, name, value):
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        assert graph.dtypes[name] == value.dtype, name
        claimed = graph.shapes.get(name, value.shape)
        assert len(claimed) == value.ndim, name
        assert all(dim in (None, size) for dim, size in zip(claimed, value.shape, strict=True)), (
            name
        )


def parse(text, opset=18, **weights):
    """A model from ONNX's text form, with the keyword arguments as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def normal(*shape):
    return GENERATOR.standard_normal(shape, dtype=np.float32)


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def optimized(model, *feeds, without=(), fuse=True):
    """The optimised graph, having checked that it computes what onnxruntime does."""
    loaded = load_model(model)
    optimize(loaded.graph, Shaders(*without), fuse=fuse)
    assert loaded.graph.outputs == [output.name for output in loaded.outputs]
    for feed in feeds:
        expected = run_onnxruntime(model, feed)
        for got, wanted in zip(interpret(loaded.graph, feed), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
    return loaded.graph


def operators(graph):
    return [node.op_type for node in graph.nodes]


def census(graph):
    return Counter(node.op_type for part in graph.walk() for node in part.nodes)
