"""Computing at load what the model fixes."""

from functools import partial
from math import prod

from webgl_engine.errors import EngineError
from webgl_engine.graph.constants import derived, is_small
from webgl_engine.graph.evaluate.host import HostFunction, host_function, may_refuse_valid_inputs
from webgl_engine.graph.ir import Constant, Node
from webgl_engine.graph.passes.editor import Editor, forward
from webgl_engine.limits import MAX_FOLDED_BYTES
from webgl_engine.tensors.dtypes import Array, DType, Shape


def fold_constants(editor: Editor, node: Node) -> list[Node] | None:
    if not all(name in editor.constants for name in node.inputs if name):
        return None
    if node.op_type == "If" and not node.domain:
        return _take_branch(editor, node)
    function = host_function(node)
    if function is None:
        return None
    try:
        folded = _fold(editor, node, function)
    except EngineError:
        # The node may be in a branch that is never taken. If not, running it reports the fault.
        return None
    if folded is None:
        return None
    for name, constant in folded.items():
        editor.define(name, constant)
    return []


def _fold(editor: Editor, node: Node, function: HostFunction) -> dict[str, Constant] | None:
    inputs = [editor.constants.get(name) for name in node.inputs]
    given = [constant for constant in inputs if constant is not None]
    budget = max(MAX_FOLDED_BYTES, sum(_bytes(item.dtype, item.shape) for item in given))
    outputs = {index: name for index, name in enumerate(node.outputs) if name}
    if not outputs or not all(name in editor.graph.dtypes for name in outputs.values()):
        return None
    dtypes = {index: editor.graph.dtypes[name] for index, name in outputs.items()}
    shapes = {index: _fixed_shape(editor, name) for index, name in outputs.items()}

    # Weights are not touched just to learn what inference has told already.
    arrays = None
    if None in shapes.values() or all(map(is_small, given)) or may_refuse_valid_inputs(node):
        limit = budget // max(dtype.itemsize for dtype in dtypes.values())
        arrays = function(*[item.load() if item else None for item in inputs], max_elements=limit)
        if arrays is None:
            return None
    folded = {}
    for index, name in outputs.items():
        shape = shapes[index] if arrays is None else arrays[index].shape
        if shape is None or _bytes(dtypes[index], shape) > budget:
            return None
        folded[name] = derived(partial(_output, function, index), inputs, dtypes[index], shape)
    return folded


def _output(function: HostFunction, index: int, *inputs: Array | None) -> Array:
    outputs = function(*inputs)
    assert outputs is not None, "the size was checked when the node was folded"
    return outputs[index]


def _fixed_shape(editor: Editor, name: str) -> Shape | None:
    shape = editor.graph.shapes.get(name)
    if shape is None or None in shape:
        return None
    return tuple(dim for dim in shape if dim is not None)


def _bytes(dtype: DType, shape: Shape) -> int:
    return prod(shape) * dtype.itemsize


def _take_branch(editor: Editor, node: Node) -> list[Node] | None:
    condition = editor.small_array(node.inputs[0])
    if condition is None or condition.size != 1:
        return None
    branch = node.attributes["then_branch" if condition.item() else "else_branch"]
    editor.graph.constants.update(branch.constants)
    return [*branch.nodes, *forward(node, *branch.outputs)]
