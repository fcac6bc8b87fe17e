"""Following sizes that are not known until the model runs, through shapes and shape arithmetic.

Every unknown size gets a symbol of its own; the names in the model are never trusted. A symbol is
a set, and stands for the broadcast of its members: adding tensors of `{a}` and `{b}` rows gives
`{a, b}` rows. So where `s` is a subset of `t`, `s` being 0 means that `t` is 0.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from math import prod

import numpy as np

from webgl_engine.errors import EngineError
from webgl_engine.graph.evaluate.host import FIRST_OPSET, host_function
from webgl_engine.graph.evaluate.operators import ELEMENTWISE, MOVERS
from webgl_engine.graph.ir import Dims, Node
from webgl_engine.graph.passes.editor import Editor
from webgl_engine.graph.value_types import ValueType, merge_dims, record_type, type_of
from webgl_engine.limits import MAX_RANK
from webgl_engine.tensors.dtypes import BOOL, INT64, Array

_MAX_VALUES = 2 * MAX_RANK
# Past this many members a symbol is replaced by a new one, which keeps the work linear.
_MAX_MEMBERS = 16


class SymbolicShapes:
    """What is known of each value. As a rule of a sweep it only observes."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._dims: dict[str, Dims] = {}
        self._contents: dict[str, Array] = {}

    def dims(self, name: str) -> Dims | None:
        """The shape, of ints and symbols."""
        if name in self._dims and name not in self._editor.constants:
            return self._dims[name]
        shape = self._editor.graph.shapes.get(name)
        return None if shape is None else _with_symbols(name, shape)

    def contents(self, name: str) -> Array | None:
        """The elements of a short int64 or bool tensor, as an array of objects.

        An element is an int, a symbol, or a `str` that names an integer of unknown sign.
        """
        graph = self._editor.graph
        shape = graph.shapes.get(name)
        if shape is None or None in shape or graph.dtypes.get(name) not in (INT64, BOOL):
            return None
        sizes = [dim for dim in shape if dim is not None]
        if prod(sizes) > _MAX_VALUES:
            return None
        if (array := self._editor.small_array(name)) is not None:
            return array.astype(object)
        if name in self._contents:
            return self._contents[name]
        return _objects([f"{name}[{index}]" for index in range(prod(sizes))]).reshape(sizes)

    def is_tracked(self, name: str) -> bool:
        return name in self._contents

    def observe(self, editor: Editor, node: Node) -> None:
        keeps_shape = node.op_type in ("CheckOperands", "RoundTo8Bits")
        if keeps_shape and (dims := self.dims(node.inputs[0])) is not None:
            self._dims[node.outputs[0]] = dims
        if node.subgraphs() or node.domain or node.epilogue is not None:
            return
        graph = editor.graph
        inputs = [type_of(graph, name)._replace(shape=self.dims(name)) for name in node.inputs]
        outputs = editor.inference.node(node, inputs, editor.constants)
        if node.opset >= FIRST_OPSET and (better := self._output_dims(node)) is not None:
            outputs[0] = outputs[0]._replace(shape=merge_dims(better, outputs[0].shape))
        for name, value in zip(node.outputs, outputs, strict=True):
            shape = merge_dims(value.shape, graph.shapes.get(name))
            if name:
                record_type(graph, name, ValueType(value.dtype, shape, value.container))
            if name and shape is not None:
                self._dims[name] = _with_symbols(name, shape)
        if node.opset >= FIRST_OPSET and (contents := self._output_contents(node)) is not None:
            self._contents[node.outputs[0]] = contents
            record_type(graph, node.outputs[0], ValueType(shape=contents.shape))
            self._dims[node.outputs[0]] = contents.shape

    def vector(self, name: str) -> Dims | None:
        contents = self.contents(name)
        return None if contents is None or contents.ndim != 1 else tuple(contents)

    def _output_dims(self, node: Node) -> Dims | None:
        """The first output's shape, where more can be proved than onnx's inference does."""
        shapes = [self.dims(name) for name in node.inputs]
        known = [shape for shape in shapes if shape is not None]
        match node.op_type:
            case op_type if op_type in ELEMENTWISE and len(known) == len(shapes):
                return broadcast_dims(known)
            case "MatMul" if len(known) == 2 and min(map(len, known)) >= 2:
                a, b = known
                return *broadcast_dims([a[:-2], b[:-2]]), a[-2], b[-1]
            case "Reshape" if (target := self.vector(node.inputs[1])) is not None:
                return _reshaped(shapes[0], target, node.attributes.get("allowzero", 0))
            case "Expand" if (target := self.vector(node.inputs[1])) is not None:
                return None if shapes[0] is None else broadcast_dims([shapes[0], _sizes(target)])
            case "ConstantOfShape" if (target := self.vector(node.inputs[0])) is not None:
                return _sizes(target)
            case "Range":
                operands = [self.contents(name) for name in node.inputs]
                values = [item.item() for item in operands if item is not None and item.size == 1]
                if len(values) == 3 and values[0] == 0 and values[2] == 1:
                    return _sizes(values[1:2])
        return None

    def _output_contents(self, node: Node) -> Array | None:
        if node.op_type in ("Shape", "Size"):
            dims = self.dims(node.inputs[0])
            if dims is None:
                return None
            if node.op_type == "Shape":
                return _objects(dims[node.attributes.get("start") : node.attributes.get("end")])
            sizes = [dim for dim in dims if isinstance(dim, int)]
            fits = len(sizes) == len(dims) and prod(sizes) < 2**63
            return np.array(prod(sizes), object) if fits else None
        if node.op_type not in (*MOVERS, "Equal", "Where"):
            return None
        # Operands that say where the data goes must be constants.
        data = {"Concat": slice(None), "Equal": slice(None), "Where": slice(1, 3)}
        moved = range(len(node.inputs))[data.get(node.op_type, slice(1))]
        arrays = [
            self.contents(name) if index in moved else self._editor.small_array(name)
            for index, name in enumerate(node.inputs)
        ]
        if any(name and array is None for name, array in zip(node.inputs, arrays, strict=True)):
            return None
        if node.op_type == "Equal":
            return _equal(*[array for array in arrays if array is not None])
        function = host_function(node)
        try:
            outputs = function and function(*arrays, max_elements=_MAX_VALUES)
        except EngineError:
            return None
        return outputs[0].astype(object) if outputs else None


def _objects(items: Sequence[Hashable]) -> Array:
    return np.fromiter(items, object, len(items))


def _with_symbols(name: str, shape: Dims) -> Dims:
    return tuple(frozenset([(name, i)]) if dim is None else dim for i, dim in enumerate(shape))


def _sizes(elements: Sequence[Hashable]) -> Dims:
    """The elements that are certainly sizes; None for the rest."""
    return tuple(
        item if isinstance(item, frozenset) or (isinstance(item, int) and item >= 0) else None
        for item in elements
    )


def broadcast_dims(shapes: Sequence[Dims]) -> Dims:
    result: list[Hashable] = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = {dim for dim in column if isinstance(dim, int) and dim != 1}
        members = frozenset().union(*[dim for dim in column if isinstance(dim, frozenset)])
        if fixed:
            result.append(fixed.pop() if len(fixed) == 1 else None)
        elif None in column or len(members) > _MAX_MEMBERS:
            result.append(None)
        else:
            result.append(members or 1)
    return tuple(result[::-1])


def _reshaped(source: Dims | None, target: Dims, allowzero: int) -> Dims:
    result = list(_sizes(target))
    for axis, dim in enumerate(result):
        # Unless `allowzero` is set, a size that is or turns out to be 0 copies the source's.
        copied = source[axis] if source is not None and axis < len(source) else None
        if allowzero or (source is not None and axis >= len(source)):
            continue
        if dim == 0:
            result[axis] = copied
        elif isinstance(dim, frozenset) and not (isinstance(copied, frozenset) and dim <= copied):
            result[axis] = None
    if source is not None and -1 in target and result.count(None) == 1:
        result[target.index(-1)] = _quotient(source, [dim for dim in result if dim is not None])
    return tuple(result)


def _quotient(dividend: Dims, divisor: Sequence[Hashable]) -> Hashable:
    """One product of sizes over another, if that is a number or a single symbol."""
    above, below = (prod(d for d in dims if isinstance(d, int)) for dims in (dividend, divisor))
    symbols = Counter(dim for dim in dividend if not isinstance(dim, int))
    symbols.subtract(dim for dim in divisor if not isinstance(dim, int))
    if below == 0 or above % below or min(symbols.values(), default=0) < 0:
        return None
    left = list(symbols.elements())
    if not left:
        return above // below
    return left[0] if len(left) == 1 and above == below else None


def _equal(first: Array, second: Array) -> Array | None:
    """Exporters compare shapes with -1, which no size is."""
    if first.shape != second.shape and first.ndim and second.ndim:
        return None
    pairs = np.broadcast(first, second)
    answers = []
    for a, b in pairs:
        numbers = [item for item in (a, b) if isinstance(item, int)]
        has_size = isinstance(a, frozenset) or isinstance(b, frozenset)
        if not (a == b or len(numbers) == 2 or (has_size and numbers and numbers[0] < 0)):
            return None
        answers.append(a == b)
    return _objects(answers).reshape(pairs.shape)
