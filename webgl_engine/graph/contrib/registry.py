"""The table of rewrites, and the decorator that adds to it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.builder import Builder, Value, refuse
from webgl_engine.graph.ir import Node

MICROSOFT = "com.microsoft"

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

# The attributes that place a convolution's or a pool's window.
WINDOW = {"auto_pad": str, **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), Ints)}


@dataclass(frozen=True)
class Rewrite:
    function: Callable[..., Any]
    # By name, whether each is required.
    inputs: Mapping[str, bool]
    variadic: bool
    attribute_types: Mapping[str, Any]
    required_attributes: Collection[str]

    def apply(self, g: Builder, node: Node) -> list[Value]:
        """The node's outputs. Nothing that the function does not declare is ignored."""
        self._check_attributes(node.attributes)
        inputs = [Value(g, name) if name else None for name in node.inputs]
        inputs += [None] * (len(self.inputs) - len(inputs))
        for (name, required), value in zip(self.inputs.items(), inputs, strict=False):
            if required and value is None:
                raise ModelError(f"it lacks its required input {name!r}")
        if not self.variadic:
            extra = enumerate(inputs[len(self.inputs) :], len(self.inputs))
            refuse(**{f"input {index}": value for index, value in extra})
            del inputs[len(self.inputs) :]
        results = self.function(g, *inputs, **node.attributes)
        outputs = [results] if isinstance(results, Value) else list(results)
        refuse(**{f"output {i}": g.wants(i) for i in range(len(outputs), len(node.outputs))})
        return outputs

    def _check_attributes(self, attributes: Mapping[str, Any]) -> None:
        refuse(**{f"the attribute {k!r}": k not in self.attribute_types for k in attributes})
        for name in self.required_attributes:
            if name not in attributes:
                raise ModelError(f"it lacks its required attribute {name!r}")
        for name, value in attributes.items():
            if not _is_instance(value, self.attribute_types[name]):
                raise ModelError(f"its attribute {name!r} cannot be {value!r}")


REWRITES: dict[tuple[str, str], Rewrite] = {}


def rewrite(
    *op_types: str, domain: str = MICROSOFT, attributes: Mapping[str, Any] | None = None
) -> Callable[[Function], Function]:
    """Register `function(g, *inputs, **attributes)`, which returns an output or several.

    Its annotations are the operator's schema: an input that may be None is optional, and a keyword
    without a default is a required attribute. It returns every output; unused ones are pruned.
    In ONNX's own domains it serves only the opsets that lack the operator.

    attributes: the types of those that it takes through `**keywords`.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        entry = Rewrite(
            function,
            {p.name: NoneType not in get_args(p.annotation) for p in inputs},
            any(p.kind is p.VAR_POSITIONAL for p in parameters),
            {**{p.name: p.annotation for p in keywords}, **(attributes or {})},
            [p.name for p in keywords if p.default is p.empty],
        )
        REWRITES.update({(domain, op_type): entry for op_type in op_types})
        return function

    return register


def _is_instance(value: Any, annotation: Any) -> bool:
    first = next(iter(get_args(annotation)), None)
    if get_origin(annotation) is UnionType:
        return _is_instance(value, first)
    if get_origin(annotation) is tuple:
        return isinstance(value, tuple) and all(_is_instance(item, first) for item in value)
    return isinstance(value, annotation)
