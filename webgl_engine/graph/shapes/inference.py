"""Inferring types and shapes, a node at a time, so that onnx never has to see a weight."""

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod

import onnx

from webgl_engine.errors import ModelError
from webgl_engine.graph.attributes import array_key, operator_key
from webgl_engine.graph.exporting import node_proto
from webgl_engine.graph.ir import Constant, Graph, Node
from webgl_engine.graph.schemas import is_standard, signature_of
from webgl_engine.graph.shapes.trust import trusted_dims
from webgl_engine.graph.shapes.validation import validate
from webgl_engine.graph.value_types import (
    ValueType,
    from_proto,
    merge_dims,
    record_type,
    to_proto,
    type_of,
)
from webgl_engine.limits import MAX_RANK
from webgl_engine.tensors.dtypes import BOOL, INT32, INT64, Array

_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
    IndexError,
)
# onnx gives these the shape of their first input, but a larger operand enlarges the result.
_BROADCASTING = ("Clip", "GeGLU", "PRelu", "SwiGLU")
# In these opsets onnx overlooks broadcasting or negative axes, or slices nothing off an axis of
# unknown size. The next one means the same, and is inferred rightly.
_FAULTY_OPSETS = {
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), range(6, 8)),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), range(1, 11)),
    "Slice": range(10, 11),
}


class Inference:
    """Asks onnx for output types. Models repeat their layers, so answers are remembered."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, list[ValueType]] = {}

    def graph(self, graph: Graph, outer: Mapping[str, Constant]) -> None:
        """Fill in the tables of a graph whose inputs and captures are already there."""
        constants = ChainMap(graph.constants, outer)  # type: ignore[arg-type]
        for name, constant in graph.constants.items():
            record_type(graph, name, ValueType(constant.dtype, constant.shape))
        graph.nodes = [new for node in graph.nodes for new in self.visit(node, graph, constants)]

    def visit(self, node: Node, graph: Graph, constants: Mapping[str, Constant]) -> list[Node]:
        """Record the types of the node's outputs. A subclass may return others in its place."""
        validate(node, graph)
        inputs = [type_of(graph, name) for name in node.inputs]
        if node.subgraphs():
            outputs = self._control_flow(node, inputs, constants)
        else:
            outputs = self.node(node, inputs, constants)
        for name, output in zip(node.outputs, outputs, strict=False):
            if name:
                record_type(graph, name, output)
        return [node]

    def node(
        self, node: Node, inputs: Sequence[ValueType], constants: Mapping[str, Constant]
    ) -> list[ValueType]:
        """The types of the outputs, with the inputs' symbols wherever their sizes carry over."""
        if any(name and not value.known for name, value in zip(node.inputs, inputs, strict=True)):
            return [ValueType()] * len(node.outputs)
        labels: dict[Hashable, str] = {}

        def label(dim: Hashable) -> Hashable:
            fixed = dim is None or isinstance(dim, int)
            return dim if fixed else labels.setdefault(dim, f"s{len(labels)}")

        inputs = [v._replace(shape=v.shape and tuple(map(label, v.shape))) for v in inputs]
        data = [_sizes(constants.get(name)) for name in node.inputs]
        key = operator_key(node), *inputs, *(a if a is None else array_key(a) for a in data)
        if key not in self._answers:
            self._answers[key] = _infer(node, inputs, data)
        symbols: dict[Hashable, Hashable] = {text: symbol for symbol, text in labels.items()}

        def restore(dim: Hashable) -> Hashable:
            return dim if isinstance(dim, int) else symbols.get(dim)

        answers = self._answers[key]
        return [v._replace(shape=v.shape and tuple(map(restore, v.shape))) for v in answers]

    def _control_flow(
        self, node: Node, inputs: list[ValueType], constants: Mapping[str, Constant]
    ) -> list[ValueType]:
        passed = [value._replace(shape=None) for value in inputs]
        if node.op_type == "Loop":
            passed = [ValueType(INT64), ValueType(BOOL), *passed[2:]]
        elif node.op_type == "SequenceMap":
            passed = [ValueType(value.dtype) for value in passed]
        elif node.op_type == "Scan" and node.opset < 9:
            passed = passed[1:]
        elif node.op_type == "If":
            passed = []
        results = []
        for body in node.subgraphs():
            for name, value in zip(body.inputs, passed, strict=False):
                if not type_of(body, name).known:
                    record_type(body, name, value)
                _check_type(node, name, type_of(body, name), value)
            self.graph(body, constants)
            results.append([type_of(body, name)._replace(shape=None) for name in body.outputs])
            if node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
                _check_body(node, body, len(passed))
            if node.op_type in ("Loop", "Scan"):
                self._complete_claims(body, constants)
        match node.op_type:
            case "If":
                return _either(node, *results)
            case "Loop":
                return _either(node, results[0][1:], passed[2:])
            case "Scan":
                return _either(node, results[0], passed[: -node.attributes["num_scan_inputs"]])
            case "SequenceMap":
                sequence = onnx.helper.make_sequence_type_proto
                return [from_proto(sequence(to_proto(v))) if v.known else v for v in results[0]]
        return passed[:1]

    def _complete_claims(self, body: Graph, outer: Mapping[str, Constant]) -> None:
        """Add to what the outputs claim what follows from the inputs' claims."""
        constants = ChainMap(body.constants, outer)  # type: ignore[arg-type]
        claims = dict(zip(body.inputs, body.claimed_inputs, strict=True))

        def claimed(name: str) -> ValueType:
            known = type_of(body, name)
            return known._replace(shape=merge_dims(known.shape, claims.get(name)))

        for node in body.nodes:
            if is_standard(node) and not node.subgraphs():
                outputs = self.node(node, list(map(claimed, node.inputs)), constants)
                claims |= {n: v.shape for n, v in zip(node.outputs, outputs, strict=True) if n}
        pairs = zip(body.claimed_outputs, body.outputs, strict=True)
        body.claimed_outputs = [merge_dims(shape, claimed(name).shape) for shape, name in pairs]


def _check_body(node: Node, body: Graph, inputs: int) -> None:
    outputs = len(node.outputs) + (node.op_type == "Loop")
    if len(body.inputs) != inputs or len(body.outputs) != outputs:
        raise ModelError(
            f"{node.label} needs a subgraph of {inputs} inputs and {outputs} outputs, "
            f"but has one of {len(body.inputs)} and {len(body.outputs)}"
        )


def _check_type(node: Node, name: str, first: ValueType, second: ValueType) -> None:
    if first.dtype is not None and second.dtype is not None and first.dtype != second.dtype:
        raise ModelError(f"in {node.label}, {name!r} is both {first.dtype} and {second.dtype}")


def _either(node: Node, first: list[ValueType], second: list[ValueType]) -> list[ValueType]:
    """The types of outputs that come from one of two places. `second` may be shorter."""
    pairs = list(zip(first, [*second, *[ValueType()] * len(first)], strict=False))
    for name, pair in zip(node.outputs, pairs, strict=False):
        _check_type(node, name, *pair)
    return [a if a.known else b for a, b in pairs]


def _sizes(constant: Constant | None) -> Array | None:
    """The values of a constant that might be a shape, axes or padding."""
    if constant is None or constant.dtype not in (INT64, INT32):
        return None
    return constant.load() if prod(constant.shape) <= 2 * MAX_RANK else None


def _infer(node: Node, inputs: Sequence[ValueType], data: list[Array | None]) -> list[ValueType]:
    if signature_of(node).schema.deprecated:
        # onnx refuses these, yet exporters wrote them: GroupNormalization of opset 18, for one.
        return _types_by_constraint(node, inputs)
    label = node.label
    if node.op_type in _BROADCASTING:
        inputs, data = [value for value in inputs if value.known], []
        node = Node("Max", [name for name in node.inputs if name], node.outputs, opset=13)
    elif node.opset in _FAULTY_OPSETS.get(node.op_type, ()):
        node = replace(node, opset=_FAULTY_OPSETS[node.op_type].stop)
    try:
        outputs = _ask_onnx(node, inputs, data)
    except _INFERENCE_ERRORS:
        # Shapes that do not fit are no fault until the node runs: it may be in an untaken branch.
        try:
            outputs = _ask_onnx(node, [value._replace(shape=None) for value in inputs], [])
        except onnx.checker.ValidationError as error:
            raise ModelError(f"{label} is invalid: {str(error).splitlines()[0]}") from None
        except _INFERENCE_ERRORS:
            return _types_by_constraint(node, inputs)
        return [value._replace(shape=None) for value in outputs]
    return [v._replace(shape=trusted_dims(node, inputs, data, v.shape)) for v in outputs]


def _ask_onnx(node: Node, inputs: Sequence[ValueType], data: list[Array | None]) -> list[ValueType]:
    names = [name and f"in{index}" for index, name in enumerate(node.inputs)]
    results = [name and f"out{index}" for index, name in enumerate(node.outputs)]
    outputs = onnx.shape_inference.infer_node_outputs(
        signature_of(node).schema,
        node_proto(replace(node, inputs=names, outputs=results)),
        {name: to_proto(value) for name, value in zip(names, inputs, strict=True) if name},
        {
            name: onnx.numpy_helper.from_array(array)
            for name, array in zip(names, data, strict=False)
            if array is not None
        },
        opset_imports=[onnx.helper.make_opsetid(node.domain, node.opset)],
    )
    return [from_proto(outputs[name]) if name in outputs else ValueType() for name in results]


def _types_by_constraint(node: Node, inputs: Sequence[ValueType]) -> list[ValueType]:
    """Give each output the type of the input that the schema declares it equal to."""
    schema = signature_of(node).schema
    bound = {
        formal.type_str: value._replace(shape=None)
        for formal, value in zip(schema.inputs, inputs, strict=False)
        if value.known
    }
    formals = [schema.outputs[min(i, len(schema.outputs) - 1)] for i in range(len(node.outputs))]
    return [bound.get(formal.type_str, ValueType()) for formal in formals]
