"""How far onnx's shape inference is believed.

Inferred sizes get folded into constants, so a wrong one would be a silent wrong answer.
"""

from collections.abc import Hashable, Sequence

from webgl_engine.graph.ir import Dims, Node
from webgl_engine.graph.value_types import ValueType
from webgl_engine.tensors.dtypes import Array

# onnx rounds or broadcasts these operators' sizes unlike runtimes. So many leading axes are sure.
_SURE_AXES = {
    "CausalConvWithState": 1, "ConvTranspose": 2, "DFT": 0, "Einsum": 0, "MaxUnpool": 2,
    "Resize": 0, "STFT": 1, "Upsample": 0,
}  # fmt: skip

# The operators whose inference copes with unknown sizes. Some others take them for 0.
_COPE_WITH_UNKNOWNS = {
    "Add", "And", "ArgMax", "ArgMin", "AveragePool", "Concat", "ConstantOfShape", "Conv",
    "ConvInteger", "ConvTranspose", "Div", "DynamicQuantizeLinear", "Equal", "Expand", "Flatten",
    "Gather", "GatherElements", "GatherND", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "MatMul", "MatMulInteger", "Max", "MaxPool", "Min",
    "Mul", "NonZero", "Or", "Pad", "Pow", "QLinearConv", "ReduceL2", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze",
    "Sub", "Sum", "Tile", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip


def trusted_dims(
    node: Node, inputs: Sequence[ValueType], data: Sequence[Array | None], inferred: Dims | None
) -> Dims | None:
    """The inferred shape of an output, with None for each size that is in doubt.

    `data` holds the values of the inputs that are short integer constants.
    """
    shapes = [value.shape for value in inputs if value.known]
    if inferred is None or _rank_in_doubt(node, shapes, data, inferred):
        return None
    if node.op_type == "Concat":
        return _joined([shape or () for shape in shapes], node.attributes.get("axis", 1), inferred)
    if max(node.attributes.get("strides", ()), default=1) > 1:
        # onnx rounds toward zero, and so counts one window where none fits.
        inferred = *inferred[:2], *[None if dim == 1 else dim for dim in inferred[2:]]
    sure = _sure_axes(node, shapes, data, inferred)
    return *inferred[:sure], *[None] * len(inferred[sure:])


def _rank_in_doubt(
    node: Node, shapes: Sequence[Dims | None], data: Sequence[Array | None], inferred: Dims
) -> bool:
    if node.op_type == "Squeeze":
        # To runtimes an empty list means every axis of size 1; to onnx, none.
        return node.attributes.get("axes") == () or any(a is not None and not a.size for a in data)
    if node.op_type == "ConvTranspose":
        return len(inferred) != len(shapes[0] or ())
    return None in shapes and node.op_type not in _COPE_WITH_UNKNOWNS and inferred != shapes[0]


def _sure_axes(
    node: Node, shapes: Sequence[Dims | None], data: Sequence[Array | None], inferred: Dims
) -> int:
    attributes = node.attributes
    fixed = all(s is not None and all(isinstance(dim, int) for dim in s) for s in shapes)
    if not fixed and node.op_type not in _COPE_WITH_UNKNOWNS and inferred != shapes[0]:
        return 0
    # onnx overlooks axes and steps of unknown rank, and has no open end going backwards.
    if node.op_type == "Slice" and (
        None in shapes or any(steps is not None and (steps < 0).any() for steps in data[4:])
    ):
        return 0
    # Of an uneven split, onnx may give the parts more than there is.
    if node.op_type == "Split" and "num_outputs" in attributes and shapes[0]:
        extent = shapes[0][attributes.get("axis", 0)]
        if isinstance(extent, int) and extent % len(node.outputs):
            return 0
    padding = attributes.get("auto_pad", "")
    overruled = padding.startswith("SAME") or (padding == "VALID" and "pads" in attributes)
    if overruled or attributes.get("ceil_mode"):
        return 2
    return _SURE_AXES.get(node.op_type, len(inferred))


def _joined(shapes: Sequence[Dims], axis: int, inferred: Dims) -> Dims:
    """An input of Concat that adds nothing to the axis need not match in the others."""
    axis %= len(inferred)
    adding = [shape for shape in shapes if isinstance(shape[axis], int) and shape[axis]]

    def size(index: int) -> Hashable:
        sizes = [shape[index] for shape in adding or shapes]
        if index == axis or (adding and inferred[index] in sizes):
            return inferred[index]
        return sizes[0] if adding or len(set(sizes)) == 1 else None

    return tuple(map(size, range(len(inferred))))
