"""Running connected elementwise nodes as one expression, inside their producer where it can."""

import heapq
from collections import defaultdict
from dataclasses import replace
from math import prod

from webgl_engine.graph.evaluate.host import FIRST_OPSET, host_function
from webgl_engine.graph.ir import FUSED_DOMAIN, Chain, Link, Node
from webgl_engine.graph.passes.editor import Editor

# With the producer's own operands, this stays within the 16 samplers that every driver has.
MAX_INPUTS = 8
# Fixed scalars are uniforms, and take no sampler. Two quantisations in a row need these more.
_EXTRA_SCALARS = 2
MAX_LINKS = 32


def fuse_elementwise(editor: Editor) -> None:
    """Grow groups from their last node backwards; each takes that node's place."""
    groups = _Groups(editor)
    absorbed: set[Node] = set()
    fused = []
    for node in reversed(editor.graph.nodes):
        if node in absorbed:
            continue
        group = groups.ending_at(node)
        host = groups.host_of(group) if group else None
        absorbed.update(group)
        if host is not None:
            absorbed.add(host)
            inputs = list(dict.fromkeys([host.outputs[0], *_inputs(group)]))
            chain = _chain(group, inputs)
            node = replace(host, outputs=node.outputs, epilogue=chain, epilogue_inputs=inputs[1:])
        elif len(group) > 1:
            inputs = _inputs(group)
            attributes = {"chain": _chain(group, inputs)}
            node = Node("Elementwise", inputs, node.outputs, attributes, FUSED_DOMAIN, 1, node.name)
        fused.append(node)
    editor.graph.nodes = fused[::-1]


class _Groups:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._nodes = editor.graph.nodes
        self._places: dict[str, int] = {}
        self._outputs = set(editor.graph.outputs)
        self._readers: defaultdict[str, set[Node]] = defaultdict(set)
        self._from_shapes: set[str] = set()
        for place, node in enumerate(self._nodes):
            if len(node.outputs) == 1:
                self._places[node.outputs[0]] = place
            for name in node.reads():
                self._readers[name].add(node)
            if self._is_shape_arithmetic(node):
                self._from_shapes.update(node.outputs)

    def ending_at(self, last: Node) -> list[Node]:
        """The group in running order; empty if the node is not elementwise."""
        if not self._is_elementwise(last) or not self._has_room([last]):
            return []
        on_host = last.outputs[0] in self._from_shapes
        group = [last]
        # Latest first, so that all the readers of a candidate have been decided.
        candidates = [-self._places[name] for name in last.inputs if name in self._places]
        heapq.heapify(candidates)
        while candidates and len(group) < MAX_LINKS:
            node = self._nodes[-heapq.heappop(candidates)]
            if (
                node is not group[0]
                and self._is_private(node.outputs[0], group)
                and self._is_elementwise(node)
                and (node.outputs[0] in self._from_shapes) == on_host
                and self._has_room([node, *group])
            ):
                group.insert(0, node)
                for name in filter(self._places.__contains__, node.inputs):
                    heapq.heappush(candidates, -self._places[name])
        return group

    def host_of(self, group: list[Node]) -> Node | None:
        """The latest producer that can apply the group to its own result."""
        editor = self._editor
        places = [self._places[name] for name in _inputs(group) if name in self._places]
        for place in sorted(places, reverse=True):
            node = self._nodes[place]
            if (
                node.epilogue is None
                and self._is_private(node.outputs[0], group)
                and editor.has_shader(node)
                and editor.support.takes_epilogue(node, editor.graph)
                and not self._is_broadcast(node.outputs[0], group[-1].outputs[0])
            ):
                return node
        return None

    def _has_room(self, group: list[Node]) -> bool:
        inputs, constants = _inputs(group), self._editor.constants
        scalars = sum(name in constants and prod(constants[name].shape) == 1 for name in inputs)
        return len(inputs) - min(scalars, _EXTRA_SCALARS) <= MAX_INPUTS

    def _is_private(self, name: str, group: list[Node]) -> bool:
        readers = self._readers[name]
        return name not in self._outputs and len(readers) <= len(group) and readers.issubset(group)

    def _is_elementwise(self, node: Node) -> bool:
        editor = self._editor
        return (
            not node.domain
            and node.opset >= FIRST_OPSET
            and len(node.outputs) == 1
            and all(isinstance(v, int | float | str | tuple) for v in node.attributes.values())
            and editor.has_shader(node)
            and editor.support.is_elementwise(node, editor.graph)
        )

    def _is_shape_arithmetic(self, node: Node) -> bool:
        """The host computes these once per shape, which beats a shader doing so per element."""
        if node.op_type in ("Shape", "Size"):
            return True
        known = (n in self._from_shapes or n in self._editor.constants for n in node.inputs if n)
        return all(known) and host_function(node) is not None

    def _is_broadcast(self, source: str, result: str) -> bool:
        """Whether the source is seen to be spread over a larger result, as a channel gate is."""
        before, after = map(self._editor.graph.shapes.get, (source, result))
        if before is None or after is None:
            return False
        return len(before) != len(after) or any(
            a == 1 and b != 1 for a, b in zip(before, after, strict=True)
        )


def _inputs(group: list[Node]) -> list[str]:
    inner = {"", *(node.outputs[0] for node in group)}
    return list(dict.fromkeys(name for node in group for name in node.inputs if name not in inner))


def _chain(group: list[Node], inputs: list[str]) -> Chain:
    values = [*inputs, *(node.outputs[0] for node in group)]
    numbers = {name: number for number, name in enumerate(values)}
    links = tuple(
        Link(n.op_type, tuple(map(numbers.get, n.inputs)), tuple(sorted(n.attributes.items())))
        for n in group
    )
    return Chain(len(inputs), links)
