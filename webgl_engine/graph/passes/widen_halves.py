"""Computing a float16 graph in float32 from node to node, as onnxruntime's CPU provider does.

Published models count on it: their residual streams, spelled-out norms and pooled sums pass
65,504. Weights, and what enters or leaves a graph, stay half floats. A `ReadAs` node lets a shader
read either type as the other, at no cost.

A Cast to float16 that feeds arithmetic is where a converter entered half precision, and does not
round. One whose result is cast again, compared or given out is meant, and does.
"""

from dataclasses import replace
from math import prod

from webgl_engine.graph.constants import SMALL_ELEMENTS, held, is_small
from webgl_engine.graph.evaluate.host import FIRST_OPSET
from webgl_engine.graph.ir import FUSED_DOMAIN, MOVING_OPERATORS, Node
from webgl_engine.graph.passes.editor import Editor, forward
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, DType, element_type

_CAST_OPSET = 21
_CASTS = ("Cast", "CastLike")
_MEASURING = ("Shape", "Size")
# For these the type is part of what they mean.
_EXACT = {
    "Bernoulli", "BitCast", "DequantizeLinear", "EyeLike", "QLinearMatMul", "QuantizeLinear",
    "RandomNormalLike", "RandomUniformLike",
}  # fmt: skip
# A cache that these extend is fed back, and is best left in half floats throughout.
_APPENDING = ("Concat", "TensorScatter")
# These keep all in float32 up to the one store of their result, so they can do the rounding.
_ROUNDING_LAST = {
    "GlobalAveragePool", "GlobalMaxPool", "LogSoftmax", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceSum", "Softmax",
}  # fmt: skip
# These would round between their own steps.
_STEPWISE = ("Attention", "Einsum", "Gemm", "GroupQueryAttention", "RegroupedAttention")


def widen_halves(editor: Editor) -> bool:
    """Returns whether the graph has any half floats."""
    if FLOAT16 not in editor.graph.dtypes.values():
        return False
    editor.graph.nodes = _Widening(editor).rewritten()
    return True


def folds_once_widened(editor: Editor, node: Node) -> bool:
    """Whether folding the node now would round a result. A transformed weight does stay half."""
    dtypes = editor.graph.dtypes
    if not any(dtypes.get(name) == FLOAT16 for name in node.outputs):
        return False
    if node.op_type in (*MOVING_OPERATORS, *_CASTS) or _needs_true_halves(editor, node):
        return False
    sizes = [prod(editor.constants[n].shape) for n in node.inputs if n in editor.constants]
    shapes = [editor.graph.shapes.get(name, ()) for name in node.outputs]
    size = max(prod(dim or 0 for dim in shape) for shape in shapes)
    is_weight = size > SMALL_ELEMENTS and size in sizes
    return not is_weight and any(dtypes.get(name) == FLOAT16 for name in node.inputs)


def _needs_true_halves(editor: Editor, node: Node) -> bool:
    graph, names = editor.graph, [name for name in (*node.inputs, *node.outputs) if name]
    return (
        node.op_type in _EXACT
        or (not node.domain and node.opset < FIRST_OPSET and node.op_type in _CASTS)
        or bool(node.subgraphs())
        or any(name in graph.containers or name not in graph.dtypes for name in names)
    )


class _Widening:
    """A half float keeps its name and type. Its float32 twin gets a new name."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._graph = editor, editor.graph
        self._nodes: list[Node] = []
        self._twins: dict[str, str] = {}
        # Computed in float32, so that the twin knows more than the half float.
        self._widened: set[str] = set()
        # The results of Casts, also after they have been moved.
        self._cast: set[str] = set()
        self._wanted_wide: set[str] = set()
        self._wanted_rounded: set[str] = set()
        for node in reversed(self._graph.nodes):
            if _needs_true_halves(editor, node):
                self._wanted_rounded.update(node.reads())
            elif self._moves_halves(node):
                if self._wanted_rounded.intersection(node.outputs):
                    self._wanted_rounded.update(node.inputs)
            elif node.op_type not in _MEASURING:
                self._wanted_wide.update(self._halves(node.inputs))

    def rewritten(self) -> list[Node]:
        for node in self._graph.nodes:
            if node.op_type in _MEASURING:
                self._measure(node)
            elif _needs_true_halves(self._editor, node):
                self._nodes.append(node)
            elif not self._halves(node.outputs):
                self._leave_halves(node)
            elif node.op_type in _CASTS:
                self._enter_halves(node)
            elif self._stays_half(node):
                self._keep(node)
            else:
                self._widen(node)
        return self._nodes

    def _halves(self, names: list[str]) -> list[str]:
        return [name for name in names if self._graph.dtypes.get(name) == FLOAT16]

    def _moves_halves(self, node: Node) -> bool:
        """Whether the node only moves values that are rounded afterwards anyway."""
        if node.op_type in _APPENDING and node.outputs[0] in self._graph.outputs:
            return True
        return node.op_type in MOVING_OPERATORS and self._wanted_wide.isdisjoint(node.outputs)

    def _stays_half(self, node: Node) -> bool:
        if not self._halves(node.inputs) or self._moves_halves(node):
            return True
        exact_inputs = self._widened.isdisjoint(node.inputs)
        if node.op_type in MOVING_OPERATORS:
            return exact_inputs
        if node.op_type in _STEPWISE or not self._wanted_wide.isdisjoint(node.outputs):
            return False
        return exact_inputs or (node.op_type in _ROUNDING_LAST and self._editor.has_shader(node))

    def _measure(self, node: Node) -> None:
        """It reads the version that others need too."""
        (name,) = node.inputs
        wide = name in self._widened and name in self._wanted_wide
        self._nodes.append(replace(node, inputs=[self._twins[name]]) if wide else node)

    def _leave_halves(self, node: Node) -> None:
        """A Cast or a comparison sees what the model has cast to half floats as rounded."""
        if self._widened.intersection(node.inputs) - self._cast:
            inputs = [
                self._converted(name, FLOAT32) if name in self._cast else self._twin(name)
                for name in node.inputs
            ]
            node = replace(node, inputs=inputs)
            if node.op_type in _CASTS and self._graph.dtypes[node.outputs[0]] == FLOAT32:
                self._nodes += forward(node, inputs[0])
                return
        self._nodes.append(node)

    def _enter_halves(self, node: Node) -> None:
        source, result = node.inputs[0], node.outputs[0]
        if self._halves([source]):
            self._nodes += forward(node, source)
            self._twins[result] = self._twin(source)
            for kind in (self._widened, self._cast):
                kind.update([result] if source in kind else [])
            return
        self._nodes.append(_cast(source, result, FLOAT16, node.name))
        self._twins[result] = source
        if self._graph.dtypes[source] != FLOAT32:
            self._twins[result] = self._new_value(result, FLOAT32)
            self._nodes.append(_cast(source, self._twins[result], FLOAT32, node.name))
        self._widened.add(result)
        self._cast.add(result)

    def _keep(self, node: Node) -> None:
        if node.op_type in _ROUNDING_LAST and node.inputs[0] in self._widened:
            unrounded = self._converted(self._twins[node.inputs[0]], FLOAT16)
            node = replace(node, inputs=[unrounded, *node.inputs[1:]])
        self._nodes.append(node)

    def _widen(self, node: Node) -> None:
        inputs, results = list(map(self._twin, node.inputs)), self._halves(node.outputs)
        self._twins |= {name: self._new_value(name, FLOAT32) for name in results}
        self._widened.update(results)
        if node.op_type in MOVING_OPERATORS and self._cast.issuperset(self._halves(node.inputs)):
            self._cast.update(results)
        outputs = [self._twins[name] if name in results else name for name in node.outputs]
        wide = replace(node, inputs=inputs, outputs=outputs, name=node.name or results[0])
        self._nodes.append(wide)
        support = self._editor.support
        fuses = support.is_elementwise(wide, self._graph) or support.takes_epilogue(
            wide, self._graph
        )
        for name in results:
            # Rounding is free in the node's own dispatch, if nothing needs the twin.
            free = fuses and name not in self._wanted_wide
            rounds = free or name in self._wanted_rounded or name in self._cast
            self._nodes.append((_cast if rounds else _read_as)(self._twins[name], name, FLOAT16))

    def _twin(self, name: str) -> str:
        if not self._halves([name]):
            return name
        if name not in self._twins:
            self._twins[name] = self._converted(name, FLOAT32)
        return self._twins[name]

    def _converted(self, name: str, dtype: DType) -> str:
        editor, constant = self._editor, self._editor.constants.get(name)
        if constant is not None and is_small(constant) and dtype == FLOAT32:
            return editor.new_constant(f"{name}/{dtype}", held(constant.load().astype(dtype)))
        result = self._new_value(name, dtype)
        self._nodes.append(_read_as(name, result, dtype))
        return result

    def _new_value(self, like: str, dtype: DType) -> str:
        return self._editor.new_value(f"{like}/{dtype}", dtype, self._graph.shapes.get(like))


def _cast(source: str, result: str, dtype: DType, name: str = "") -> Node:
    attributes = {"to": element_type(dtype).number}
    return Node("Cast", [source], [result], attributes, "", _CAST_OPSET, name)


def _read_as(source: str, result: str, dtype: DType) -> Node:
    return Node("ReadAs", [source], [result], {"to": element_type(dtype).number}, FUSED_DOMAIN)
