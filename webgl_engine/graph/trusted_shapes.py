"""How far onnx's shape inference is believed.

Inferred sizes get folded into constants, so a wrong one would be a silent wrong answer.
"""

from collections.abc import Sequence

from webgl_engine.graph.ir import Node
from webgl_engine.graph.value_types import Dims, ValueType
from webgl_engine.tensors.dtypes import Array

# onnx and runtimes may round these operators' sizes differently. So many leading axes are sure.
_SURE_AXES = {"ConvTranspose": 2, "MaxUnpool": 2, "Resize": 0, "Upsample": 0, "STFT": 1, "DFT": 0}

# The operators whose inference copes with unknown sizes. Some others take them for 0.
_COPE_WITH_UNKNOWNS = {
    "Add", "And", "ArgMax", "ArgMin", "AveragePool", "Concat", "ConstantOfShape", "Conv",
    "ConvInteger", "ConvTranspose", "Div", "DynamicQuantizeLinear", "Equal", "Expand", "Flatten",
    "Gather", "GatherElements", "GatherND", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "MatMul", "MatMulInteger", "Max", "MaxPool", "Min",
    "Mul", "NonZero", "Or", "Pad", "Pow", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceProd", "ReduceSum", "Reshape", "Shape", "Slice", "Split", "Squeeze", "Sub", "Sum",
    "Tile", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip


def trusted_dims(
    node: Node, inputs: Sequence[ValueType], data: Sequence[Array | None], inferred: Dims
) -> Dims:
    """The inferred shape of an output, with None for each size that is in doubt.

    `data` holds the values of the inputs that are short integer constants.
    """
    sure = _SURE_AXES.get(node.op_type, len(inferred))
    if node.attributes.get("ceil_mode") or node.attributes.get("auto_pad", "").startswith("SAME"):
        sure = 2
    # Runtimes read the largest end as "open" when going backwards too; onnx does not.
    if node.op_type == "Slice" and any(s is not None and (s < 0).any() for s in data[4:]):
        sure = 0
    if node.op_type not in _COPE_WITH_UNKNOWNS:
        shapes = [value.shape for value in inputs if value.known]
        fixed = all(s is not None and all(isinstance(dim, int) for dim in s) for s in shapes)
        if not fixed and inferred != shapes[0]:
            sure = 0
    return *inferred[:sure], *[None] * len(inferred[sure:])
