"""Looking operators up in ONNX's schemas, and checking nodes against them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import onnx

from webgl_engine.errors import ModelError
from webgl_engine.graph.ir import Node

_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single
_ELEMENT_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


@dataclass(frozen=True)
class Signature:
    """A schema, with the parts that are slow to read from it."""

    schema: onnx.defs.OpSchema
    attribute_types: dict[str, int]
    required_attributes: tuple[str, ...]
    required_inputs: tuple[tuple[int, str], ...]


@lru_cache(maxsize=4096)
def find_signature(op_type: str, domain: str, opset: int) -> Signature | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    return Signature(
        schema,
        {name: item.type.value for name, item in schema.attributes.items()},  # type: ignore[attr-defined]
        tuple(name for name, attribute in schema.attributes.items() if attribute.required),
        tuple((i, item.name) for i, item in enumerate(schema.inputs) if item.option == _REQUIRED),
    )


@lru_cache(maxsize=64)
def newest_opset(domain: str) -> int | None:
    versions = onnx.defs.C.schema_version_map().get(domain)
    return versions[1] if versions else None


def is_standard(node: Node) -> bool:
    """Whether the node's opset has its operator."""
    return find_signature(node.op_type, node.domain, node.opset) is not None


def signature_of(node: Node) -> Signature:
    newest = newest_opset(node.domain)
    domain = node.domain or "ai.onnx"
    if newest is not None and not 1 <= node.opset <= newest:
        raise ModelError(
            f"{node.label} uses opset {node.opset} of {domain}; "
            f"the installed onnx knows opsets 1 to {newest}"
            + ": try `pip install --upgrade onnx`"
            * (node.opset > newest)
        )
    signature = find_signature(node.op_type, node.domain, node.opset)
    if signature is None:
        raise not_in_opset(node)
    return signature


def not_in_opset(node: Node) -> ModelError:
    domain = node.domain or "ai.onnx"
    return ModelError(
        f"unknown operator in {node.label}: opset {node.opset} of {domain!r} does not have it"
    )


def check_node(node: Node, attributes: Mapping[str, onnx.AttributeProto]) -> None:
    """Refuse a node whose operands or attributes break its schema."""
    signature = signature_of(node)
    schema = signature.schema
    for what, count, least, most in (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            raise ModelError(f"{node.label} has {count} {what}, but takes {bound}")
    for index, name in signature.required_inputs:
        if not node.inputs[index]:
            raise ModelError(f"{node.label} lacks its required input {name!r}")
    for name in signature.required_attributes:
        if name not in attributes:
            raise ModelError(f"{node.label} lacks its required attribute {name!r}")
    for name, attribute in attributes.items():
        given, expected = attribute.type, signature.attribute_types.get(name)
        if expected is None:
            raise ModelError(f"{node.label} has the unknown attribute {name!r}")
        if given != expected:
            spell = onnx.AttributeProto.AttributeType.Name
            raise ModelError(
                f"attribute {name!r} of {node.label} is {spell(given)}, not {spell(expected)}"
            )
        if (
            name in _ELEMENT_TYPE_ATTRIBUTES
            and attribute.i not in onnx.TensorProto.DataType.values()
        ):
            raise ModelError(f"{node.label} asks for the unknown element type {attribute.i}")
