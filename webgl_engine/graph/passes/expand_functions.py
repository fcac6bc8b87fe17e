"""Replacing an operator that has no shader by its ONNX function body, if that has shaders."""

from collections.abc import Callable
from dataclasses import replace

import onnx

from webgl_engine.errors import ModelError
from webgl_engine.graph.exporting import node_proto
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.load.importing import Importer
from webgl_engine.graph.passes.check_operands import with_check
from webgl_engine.graph.passes.editor import Editor, Support
from webgl_engine.graph.passes.symbolic_shapes import SymbolicShapes
from webgl_engine.graph.schemas import find_signature, newest_opset
from webgl_engine.graph.value_types import to_proto, type_of


def expand_function(
    editor: Editor, node: Node, shapes: SymbolicShapes, simplify: Callable[[Editor], None]
) -> list[Node] | None:
    """`simplify` folds the body and expands it further before it is judged."""
    signature = find_signature(node.op_type, node.domain, node.opset)
    if signature is None:
        return None
    schema = signature.schema
    if not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return None
    if editor.has_shader(node):
        return None
    call = node_proto(node)
    function = _function_body(schema, call, node, editor.graph)
    if function is None:
        return None
    *checks, node = with_check(editor, node, shapes)
    arguments = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.type}
    arguments |= {attribute.name: attribute for attribute in call.attribute}
    body = editor.blank_graph()
    body.outputs = [name for name in node.outputs if name]
    body.constants = {
        name: editor.constants[name] for name in node.inputs if name in editor.constants
    }
    # What a graph attribute captures is spliced into the body under its own name.
    captures = list(dict.fromkeys(name for graph in node.subgraphs() for name in graph.captures()))
    if {*function.input, *(name for item in function.node for name in item.output)} & {*captures}:
        return None
    omitted = [""] * (len(function.input) - len(node.inputs))
    function.input.extend(captures)
    try:
        widened = replace(node, inputs=[*node.inputs, *omitted, *captures])
        Importer(editor.names).inline(function, widened, arguments, body)
        editor.inference.graph(body, editor.constants)
    except ModelError:
        # Some bodies are not valid for every type that their operator takes.
        return None
    simplify(Editor(body, editor.support, editor))
    if not _runs_in_shaders(body, editor.support):
        return None
    for name, constant in body.constants.items():
        if name not in editor.constants:
            editor.define(name, constant)
    return [*checks, *body.nodes]


def _function_body(
    schema: onnx.defs.OpSchema, call: onnx.NodeProto, node: Node, graph: Graph
) -> onnx.FunctionProto | None:
    fixed: list[int] = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = fixed or schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    types = [type_of(graph, name) for name in node.inputs]
    if not all(value.known for name, value in zip(node.inputs, types, strict=True) if name):
        return None
    try:
        if fixed:
            data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, call.SerializeToString(), [to_proto(t).SerializeToString() for t in types]
            )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
        return None
    function = onnx.FunctionProto.FromString(data)
    if all(opset.domain for opset in function.opset_import):
        # A graph attribute's nodes become part of the body, so its opset must be theirs.
        spliced = (n.opset for part in node.subgraphs() for n in part.nodes if not n.domain)
        standard = next(spliced, newest_opset("")) if node.domain else version
        function.opset_import.add(domain="", version=standard)
    return function if function.node else None


def _runs_in_shaders(body: Graph, support: Support) -> bool:
    return all(
        node.op_type == "Identity" or support.has_shader(node, part)
        for part in body.walk()
        for node in part.nodes
    )
