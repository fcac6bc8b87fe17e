"""Making `Linear` and `Lookup` nodes, which read a matrix of weights as it is stored.

A `Linear` is a product with its inputs (a, gain, codes, scales, zeros, groups). Floats are codes
without a format. With a gain, `a` is RMS-normalised first. An omitted input of its epilogue stands
for the second half of the columns, and its result has only the first.
"""

from dataclasses import replace
from typing import Any

from webgl_engine.graph.ir import FUSED_DOMAIN, Constant, Node
from webgl_engine.graph.packed import joined, joining_key, rows_along, transposed
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, element_type

# Every driver sums this much in one pass.
_MAX_DEPTH = 1 << 17


def split_gemm(editor: Editor, node: Node) -> list[Node] | None:
    """A Gemm of quantised weights as a MatMul, with what comes before and after it."""
    if not editor.matches(node, "Gemm") or editor.rank(node.inputs[0]) != 2:
        return None
    (a, b, c), attributes = (*node.inputs, "")[:3], node.attributes
    matrix = rows_along(editor.constants.get(b), 0 if attributes.get("transB") else 1)
    if matrix is None or attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        return None
    nodes: list[Node] = []

    def add(op_type: str, *inputs: str) -> str:
        name = editor.new_value(node.outputs[0], editor.constants[b].dtype, (None, None))
        nodes.append(Node(op_type, [*inputs], [name], opset=node.opset, name=node.name))
        return name

    left = add("Transpose", a) if attributes.get("transA") else a
    product = add("MatMul", left, add("Transpose", b) if attributes.get("transB") else b)
    if c:
        add("Add", product, c)
    nodes[-1].outputs = node.outputs
    return nodes


def fuse_linear(editor: Editor, *, neighbours: bool) -> None:
    """With `neighbours`, a product takes in the norm before it, and a product that gates it."""
    fuser = _Fuser(editor)
    fused = [fuser.lookup(n) or fuser.linear(n, neighbours) or n for n in editor.graph.nodes]
    editor.graph.nodes = fused


class _Fuser:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._graph = editor, editor.graph
        nodes = editor.graph.nodes
        self._producers = {name: node for node in nodes for name in node.outputs}
        self._uses = editor.graph.uses()
        self._factors = set(filter(None, map(self._weights, nodes)))
        self._turned_factors = {transposed(factor): factor for factor in self._factors}

    def lookup(self, node: Node) -> Node | None:
        table = self._constant(node.inputs[0]) if self._editor.matches(node, "Gather") else None
        axis = node.attributes.get("axis", 0)
        if table is None or len(table.shape) != 2 or axis not in range(-2, 2):
            return None
        columns = table if axis % 2 else self._turned_factors.get(table) or transposed(table)
        # A table of floats that is tied to a product is read from the product's texture.
        if not rows_along(columns, 1) and columns not in self._factors:
            return None
        parts, attributes = self._stored(columns)
        to = element_type(self._graph.dtypes[node.inputs[0]]).number
        attributes |= {"axis": axis % 2, "to": to}
        inputs = [node.inputs[1], *parts]
        return Node("Lookup", inputs, node.outputs, attributes, FUSED_DOMAIN, 1, node.name)

    def linear(self, node: Node, neighbours: bool) -> Node | None:
        weights, gate, norm = self._weights(node), "", None
        if weights is None:
            return None
        if neighbours:
            for name in node.epilogue_inputs:
                if not gate and (twin := self._twin(node, weights, name)):
                    weights, gate = joined([weights, twin]), name
            if self._uses[node.inputs[0]] == 1 + bool(gate):
                norm = self._norm(node.inputs[0], weights)
        if not (rows_along(weights, 1) or gate or norm):
            return None
        parts, attributes = self._stored(weights)
        if norm:
            attributes["epsilon"] = norm.attributes.get("epsilon", 1e-5)
        return replace(
            node,
            op_type="Linear",
            domain=FUSED_DOMAIN,
            opset=1,
            inputs=[*(norm.inputs if norm else [node.inputs[0], ""]), *parts],
            attributes=attributes,
            epilogue_inputs=["" if name == gate else name for name in node.epilogue_inputs],
        )

    def _constant(self, name: str) -> Constant | None:
        reader = self._producers.get(name)
        is_widened = reader is not None and reader.op_type == "ReadAs"
        return self._editor.constants.get(reader.inputs[0] if reader and is_widened else name)

    def _weights(self, node: Node) -> Constant | None:
        """The right operand of a MatMul, if it is a fixed matrix of floats."""
        if node.op_type != "MatMul" or not self._editor.matches(
            replace(node, epilogue=None), "MatMul"
        ):
            return None
        weights = self._constant(node.inputs[1])
        if weights is None or len(weights.shape) != 2 or not all(weights.shape):
            return None
        is_float = weights.dtype in (FLOAT16, FLOAT32) or rows_along(weights, 1)
        return weights if is_float and weights.shape[0] <= _MAX_DEPTH else None

    def _twin(self, node: Node, weights: Constant, name: str) -> Constant | None:
        """The weights of a like product of the same input, whose result only the node reads."""
        other = self._producers.get(name)
        if other is None or other.epilogue or self._uses[name] > 1 or weights.shape[1] % 4:
            return None
        twin = self._weights(other)
        if twin is None or other.inputs[0] != node.inputs[0] or twin.shape != weights.shape:
            return None
        return twin if joining_key(twin) == joining_key(weights) else None

    def _norm(self, name: str, weights: Constant) -> Node | None:
        norm, graph = self._producers.get(name), self._graph
        if norm is None or not self._editor.matches(norm, "RMSNormalization"):
            return None
        x, gain = norm.inputs
        last = norm.attributes.get("axis", -1) in (-1, (self._editor.rank(x) or 0) - 1)
        fits = graph.shapes.get(gain) == weights.shape[:1]
        return norm if last and fits and graph.dtypes.get(x) == graph.dtypes.get(name) else None

    def _stored(self, weights: Constant) -> tuple[list[str], dict[str, Any]]:
        """The inputs and attributes through which a node reads the columns of the weights."""
        matrix = rows_along(weights, 1)
        if matrix is None:
            return [self._editor.name_of(weights)], {}
        parts = [self._editor.name_of(part) if part else "" for part in matrix.parts]
        return parts, {"format": matrix.format, "depth": matrix.depth}
