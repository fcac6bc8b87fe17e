"""Fixing a model's sizes and outputs before it is loaded."""

from collections.abc import Iterator, Mapping, Sequence

import onnx

from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.graph.value_types import declared_shape


def keep_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> None:
    """Make any values the outputs, and drop the nodes and inputs that they do not need."""
    declared = {value.name: value for value in graph.output}
    known = declared.keys() | {name for node in graph.node for name in node.output if name}
    if unknown := [name for name in names if name not in known]:
        raise InvalidArgumentError(
            f"the model computes no value {unknown}; its outputs are {list(declared)}"
        )
    producers = {name: number for number, node in enumerate(graph.node) for name in node.output}
    needed, pending = {""}, list(names)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += _reads(graph.node[producers[name]]) if name in producers else ()
    needed.remove("")
    for number in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[number].output):
            del graph.node[number]
    for number in reversed(range(len(graph.input))):
        if graph.input[number].name not in needed:
            del graph.input[number]
    outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in dict.fromkeys(names)]
    del graph.output[:]
    graph.output.extend(outputs)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def fix_shapes(
    graph: onnx.GraphProto, shapes: Mapping[str, Sequence[int]], axes: Mapping[str, int]
) -> None:
    """Give whole shapes to inputs, and sizes to named axes. No axis may be left open."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type for value in graph.input if value.name not in stored}
    if others := [name for name, kind in inputs.items() if not kind.HasField("tensor_type")]:
        raise UnsupportedError(f"only tensors can be exported, and the inputs {others} are not")
    if unknown := [name for name in shapes if name not in inputs]:
        raise InvalidArgumentError(f"--shape names {unknown}, but the inputs are {list(inputs)}")
    declared = {name: declared_shape(kind) for name, kind in inputs.items()}
    named = {axis for shape in declared.values() for axis in shape or () if isinstance(axis, str)}
    if unknown := [name for name in axes if name not in named]:
        raise InvalidArgumentError(f"--axis names {unknown}, but the axes are {sorted(named)}")

    sizes: dict[object, int] = {**axes}  # type: ignore[dict-item]
    for name, given in shapes.items():
        pairs = list(zip(declared[name] or (), given, strict=False))
        is_ranked = declared[name] is None or len(declared[name] or ()) == len(given)
        if not is_ranked or any(type(axis) is int and axis != size for axis, size in pairs):
            raise InvalidArgumentError(
                f"input {name!r} has shape {list(declared[name] or ())}, not {list(given)}"
            )
        # What one input says of a named axis holds for the others.
        sizes = {axis: size for axis, size in pairs if axis in named} | sizes
    left_open = []
    for name, kind in inputs.items():
        shape = shapes.get(name, declared[name])
        fixed = [sizes.get(axis, axis) for axis in shape or ()]
        numbers = [size for size in fixed if isinstance(size, int)]
        if shape is None or numbers != fixed:
            left_open.append(f"{name!r} {'has no shape' if shape is None else f'is {fixed}'}")
        else:
            kind.CopyFrom(onnx.helper.make_tensor_type_proto(kind.tensor_type.elem_type, numbers))
    if left_open:
        raise UnsupportedError(
            f"an export has fixed sizes, but input {', and '.join(left_open)}: "
            "give them with --shape NAME=N,N,... or --axis NAME=N"
        )
