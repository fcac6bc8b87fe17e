"""The contracts of operators that move, pool, sample and quantise."""

from functools import partial
from math import prod
from typing import Any

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.contracts.terms import Bounds, Operand, contract, demand, expect, with_rank
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.tensors.desc import normalize_axis
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# The inputs that are lists, such as sizes or axes.
_VECTORS = {
    **{f"Reduce{kind}": [1] for kind in _REDUCTIONS},
    "AffineGrid": [1], "Col2Im": [1, 2], "OneHot": [2], "Reshape": [1],
    "Slice": [1, 2, 3, 4], "Split": [1], "Squeeze": [1], "Tile": [1], "TopK": [1],
}  # fmt: skip


def _vectors(numbers: list[int], /, *operands: Operand | None, **_: Any) -> Bounds:
    for number, operand in enumerate(operands):
        if operand is not None and number in numbers:
            with_rank(f"input {number}", operand, 1)
    return {}


for _op_type, _numbers in _VECTORS.items():
    contract(_op_type)(partial(_vectors, _numbers))


@contract("ConstantOfShape")
def _constant_of_shape(sizes: Operand, **_: Any) -> Bounds:
    demand(len(sizes.shape) > 0, "the shape must be a list, not a single number")
    return {}


@contract("Unsqueeze")
def _unsqueeze(x: Operand, axes: Operand | None = None, /, **_: Any) -> Bounds:
    demand(axes is None or len(axes.shape) < 2, "axes must be a list or a single number")
    return {}


@contract("Pad")
def _pad(
    x: Operand,
    pads: Operand | None = None,
    value: Operand | None = None,
    axes: Operand | None = None,
    /,
    **_: Any,
) -> Bounds:
    demand(pads is None or pads.shape[:-1] in ((), (1,)), "pads must be a list")
    demand(value is None or prod(value.shape) == 1, "constant_value must be a single value")
    return _vectors([3], x, pads, value, axes)


@contract("MaxUnpool")
def _max_unpool(
    x: Operand, indices: Operand, sizes: Operand | None = None, *, kernel_shape: Shape, **_: Any
) -> Bounds:
    kept, axes = with_rank("X", x, 2 + len(kernel_shape))[:2], len(kernel_shape)
    expect("output_shape", sizes, (2 + axes,))
    return {} if sizes is None else {2: ((*kept, *[0] * axes), (*kept, *[MAX_ELEMENTS] * axes))}


@contract(
    "ConvTranspose", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GridSample", "LpPool"
)
def _has_pixels(x: Operand, /, *others: Operand | None, **_: Any) -> Bounds:
    """Whatever came of an image without pixels would be made up."""
    if len(x.shape) < 3 or (0 in x.shape[2:] and 0 not in x.shape[:2]):
        raise InvalidArgumentError(f"an input of shape {list(x.shape)} has no pixels")
    return {}


@contract("DequantizeLinear", "QuantizeLinear")
def _quantized(x: Operand, scale: Operand, zero_point: Operand | None = None, **_: Any) -> Bounds:
    if zero_point is not None and (prod(scale.shape), prod(zero_point.shape)) != (1, 1):
        expect("the zero point", zero_point, scale.shape)
    return {}


@contract("QLinearMatMul")
def _quantized_product(*operands: Operand, **_: Any) -> Bounds:
    for parameter in operands[4:6]:
        demand(parameter.shape[-2:-1] in ((), (1,)), "b's parameters must be the same in every row")
    demand(all(prod(x.shape) == 1 for x in operands[6:]), "y's parameters must be single values")
    return {}


@contract("TreeEnsemble")
def _trees(x: Operand, **_: Any) -> Bounds:
    demand(len(x.shape) <= 2, f"X must be rows of features, not {list(x.shape)}")
    return {}


@contract("ArrayFeatureExtractor")
def _feature_extractor(x: Operand, indices: Operand) -> Bounds:
    return {1: (0, prod(x.shape[-1:]) - 1)}


@contract("CenterCropPad")
def _center_crop_pad(x: Operand, sizes: Operand, *, axes: Shape | None = None, **_: Any) -> Bounds:
    expect("shape", sizes, (len(x.shape if axes is None else axes),))
    return {1: (0, MAX_ELEMENTS)}


@contract("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(size: Operand, **_: Any) -> Bounds:
    expect("size", size, (), (1,))
    return {0: (0, MAX_ELEMENTS)}


@contract("Pack")
def _pack(x: Operand, *, bits: int = 0, radix: int = 0, **_: Any) -> Bounds:
    return {0: (0, (radix or 2**bits) - 1)} if bits != 8 else {}


@contract("Unpack")
def _unpack(
    x: Operand,
    count: Operand,
    *,
    axis: int = -1,
    bits: int = 0,
    radix: int = 0,
    group_size: int = 1,
    **_: Any,
) -> Bounds:
    """The words must be just enough for the count."""
    expect("count", count, ())
    group_bits, word_bits = bits or (radix**group_size - 1).bit_length(), 8 * x.dtype.itemsize
    held = x.shape[normalize_axis(axis, len(x.shape))] * word_bits
    fewest, most = ceil_div(held - word_bits + 1, group_bits), held // group_bits
    return {1: (max((fewest - 1) * group_size + 1, 0), most * group_size)}
