"""Merging the MatMuls that project one input, such as attention's Q, K and V, into a wider one."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from webgl_engine.graph.constants import held
from webgl_engine.graph.ir import Node
from webgl_engine.graph.packed import joined, joining_key
from webgl_engine.graph.passes.editor import Editor, either_order


class _Projection(NamedTuple):
    product: Node
    last: Node
    bias: str
    width: int


def merge_projections(editor: Editor) -> None:
    graph = editor.graph
    readers: defaultdict[str, list[Node | None]] = defaultdict(list)
    for name in graph.outputs:
        readers[name].append(None)
    for node in graph.nodes:
        for name in node.reads():
            readers[name].append(node)

    siblings: defaultdict[tuple[str, Hashable], list[_Projection]] = defaultdict(list)
    for node in graph.nodes:
        weights = editor.matches(node, "MatMul") and editor.constants.get(node.inputs[1])
        if weights and len(weights.shape) == 2 and all(weights.shape):
            found = _projection(editor, node, weights.shape[1], readers[node.outputs[0]])
            followers = readers[found.last.outputs[0]]
            # An activation is better off as the MatMul's epilogue than behind a Split.
            if not any(n and editor.support.is_elementwise(n, graph) for n in followers):
                siblings[node.inputs[0], joining_key(weights)].append(found)

    replacements: dict[Node, list[Node]] = {}
    for group in siblings.values():
        if len(group) > 1 and (merged := _merge(editor, group)):
            replacements |= {node: [] for item in group for node in (item.product, item.last)}
            replacements[group[0].product] = merged
    graph.nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _projection(editor: Editor, node: Node, width: int, readers: list[Node | None]) -> _Projection:
    if len(readers) == 1 and (adder := readers[0]) and editor.matches(adder, "Add"):
        for _, bias in either_order(adder):
            if bias in editor.constants and editor.constants[bias].shape == (width,):
                return _Projection(node, adder, bias, width)
    return _Projection(node, node, "", width)


def _merge(editor: Editor, group: list[_Projection]) -> list[Node] | None:
    first = group[0]
    hint = f"{first.product.outputs[0]}/merged"
    widths = [item.width for item in group]
    dtype = editor.constants[first.product.inputs[1]].dtype
    narrow = editor.graph.shapes.get(first.product.outputs[0])
    shape = (*narrow[:-1], sum(widths)) if narrow else None

    wide = editor.new_value(hint, dtype, shape)
    weights = editor.name_of(joined([editor.constants[item.product.inputs[1]] for item in group]))
    nodes = [replace(first.product, inputs=[first.product.inputs[0], weights], outputs=[wide])]
    if biased := next((item for item in group if item.bias), None):
        # Adding -0 changes no value, not even the sign of a zero.
        biases = [
            editor.constants[item.bias] if item.bias else held(np.full(item.width, -0.0, dtype))
            for item in group
        ]
        inputs = [wide, editor.name_of(joined(biases))]
        wide = editor.new_value(hint, dtype, shape)
        nodes.append(replace(biased.last, inputs=inputs, outputs=[wide]))
    sizes = editor.new_integers(f"{hint}/sizes", widths)
    outputs = [item.last.outputs[0] for item in group]
    split = Node("Split", [wide, sizes], outputs, {"axis": -1}, opset=editor.OPSET)
    return [*nodes, split] if editor.has_shader(split) else None
