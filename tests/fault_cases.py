"""Small ONNX models, each aimed at one kind of fault seen in GPU inference engines.

The feeds of a case are successive runs of one loaded model. The expected outputs are
those of ONNX Runtime's CPU provider: shapes and dtypes must match, integer and boolean
outputs must be equal, and floats must agree within the tolerances (NaN equals NaN).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from support import node

Feed = dict[str, np.ndarray]

INF, NAN = np.inf, np.nan
FLOAT_MAX = float(np.finfo(np.float32).max)
INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list[Feed]
    rtol: float = 1e-4
    atol: float = 1e-5


CASES: dict[str, Callable[[], Case]] = {}


def case(function: Callable[[], Case]) -> Callable[[], Case]:
    """Register a case under its function's name."""
    CASES[function.__name__] = function
    return function


def build(
    nodes: Sequence[onnx.NodeProto],
    outputs: str,
    feeds: list[Feed],
    weights: Feed | None = None,
    opset: int = 18,
    **tolerances: float,
) -> Case:
    """Make a case; an input dimension is symbolic when it differs between feeds."""
    inputs = []
    for name, first in feeds[0].items():
        sizes = zip(*(feed[name].shape for feed in feeds), strict=True)
        shape = [s[0] if len(set(s)) == 1 else f"{name}_{i}" for i, s in enumerate(sizes)]
        dtype = onnx.helper.np_dtype_to_tensor_dtype(first.dtype)
        inputs.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    initializers = [onnx.numpy_helper.from_array(v, k) for k, v in (weights or {}).items()]
    graph = onnx.helper.make_graph(nodes, "case", inputs, [], initializers)
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    types = {value.name: value for value in inferred.graph.value_info}
    model.graph.output.extend(types[name] for name in outputs.split())
    return Case(model, feeds, **tolerances)


def normal(seed: int) -> Callable[..., np.ndarray]:
    """Return a seeded source of float32 normal arrays, called with the shape."""
    rng = np.random.default_rng(seed)
    return lambda *shape: rng.standard_normal(shape, dtype=np.float32)


def f32(values) -> np.ndarray:
    return np.array(values, np.float32)


def i32(values) -> np.ndarray:
    return np.array(values, np.int32)


def i64(values) -> np.ndarray:
    return np.array(values, np.int64)


# Overflow, special values and float precision


@case
def tanh_large_inputs() -> Case:
    """Overflow: Tanh must saturate where exp(x) or exp(2x) is infinite."""
    x = f32([0, 0.5, 9, 12, 44, 45, 89, 700, 1e30])
    return build([node("Tanh", "x", "y")], "y", [{"x": np.stack([x, -x])}])


@case
def pow_negative_and_zero_base() -> Case:
    """Special values: Pow where the shader built-in is undefined."""
    base = f32([-1500, -3, -1, -0.5, 0, 1, 2.5]).reshape(7, 1)
    nodes = [node("Pow", "base power", "y"), node("Pow", "base two", "square")]
    feed = {"base": base, "power": f32([-3, -2, 0, 0.5, 1, 2, 2.5, 3, 4])}
    return build(nodes, "y square", [feed], {"two": f32(2)})


@case
def softmax_masked_rows() -> Case:
    """Overflow: Softmax on rows that are masked almost entirely or lie far from zero."""
    x = normal(1)(1, 2, 9, 9)
    keep = np.tri(9, dtype=bool)
    variants = [np.where(keep, x, f32(fill)) for fill in (-1e9, -FLOAT_MAX, -INF)]
    variants += [x + 500, x - 500]
    return build([node("Softmax", "x", "y", axis=-1)], "y", [{"x": v} for v in variants])


@case
def nan_propagation() -> Case:
    """Special values: NaN must survive Relu, Max and Min without reaching its neighbours."""
    nodes = [
        node("Relu", "a", "relu"),
        node("Max", "a b", "high"),
        node("Min", "a b", "low"),
        node("IsNaN", "a", "flag"),
    ]
    a = f32([[NAN, 1, -2], [INF, NAN, 0], [-INF, 4, -5]])
    b = f32([[3, NAN, -1], [2, NAN, 7], [6, -8, NAN]])
    return build(nodes, "relu high low flag", [{"a": a, "b": b}])


@case
def div_by_zero() -> Case:
    """Special values: signed infinities, NaN and extreme finite values must be read back."""
    a = f32([5, -5, 5, 0, 3, 3e38, -3e38, 2e-38, 0])
    b = f32([0, 0, -0.0, 0, INF, 1, 1, 1, 7])
    return build([node("Div", "a b", "y")], "y", [{"a": a, "b": b}], atol=0)


@case
def div_exact_then_round() -> Case:
    """Float precision: whole quotients must not move under Ceil or Floor."""
    b = np.arange(1, 64, dtype=np.float32)
    a = np.arange(1, 48, dtype=np.float32).reshape(-1, 1) * b
    nodes = [node("Div", "a b", "q"), node("Ceil", "q", "up"), node("Floor", "q", "down")]
    return build(nodes, "up down", [{"a": a, "b": b}], rtol=0, atol=0)


# Packed layout


@case
def padding_lanes_after_div() -> Case:
    """Packed layout: 0/0 in unused lanes must not reach a Conv, MatMul or reduction."""
    r = normal(3)
    nodes = [
        node("Div", "a b", "q"),
        node("Conv", "q kernel", "conv", pads=[1, 1, 1, 1]),
        node("MatMul", "q matrix", "product"),
        node("ReduceSum", "q axes", "total"),
    ]
    feed = {"a": r(1, 3, 5, 7), "b": np.abs(r(1, 3, 5, 7)) + 1}
    weights = {"kernel": r(2, 3, 3, 3), "matrix": r(7, 3), "axes": i64([2, 3])}
    return build(nodes, "conv product total", [feed], weights)


@case
def div_broadcast_lanes() -> Case:
    """Packed layout: a broadcast divisor must fill all four lanes of a texel."""
    r = normal(5)
    shapes = {"scalar": (), "one": (1,), "row": (5,), "column": (3, 1), "plane": (2, 1, 1)}
    feed = {name: f32(np.abs(r(*shape)) + 1) for name, shape in shapes.items()}
    nodes = [node("Div", f"x {name}", f"by_{name}") for name in shapes]
    outputs = " ".join(f"by_{name}" for name in shapes)
    return build(nodes, outputs, [{"x": r(2, 3, 5), **feed}])


@case
def reshape_between_packed_ops() -> Case:
    """Packed layout: Reshape must move values between texels for odd and even sizes."""
    r = normal(6)
    shapes = [(15, 4), (5, 3, 4), (10, 6), (3, 5, 4, 1), (60,), (2, 2, 15)]
    nodes, weights = [node("MatMul", "x w", "t0")], {"w": r(3, 2)}
    for i, shape in enumerate(shapes):
        nodes.append(node("Reshape", f"t{i} shape{i}", f"r{i}"))
        nodes.append(node("Add", f"r{i} bias{i}", f"t{i + 1}"))
        weights |= {f"shape{i}": i64(shape), f"bias{i}": r(*shape)}
    return build(nodes, f"t{len(shapes)}", [{"x": r(30, 3)}], weights)


@case
def pointwise_conv_odd_width_rerun() -> Case:
    """Packed layout: an odd-sized tensor read by two 1x1 convolutions, run twice."""
    r = normal(7)
    nodes = [node("Conv", "x w1", "first"), node("Conv", "x w2", "second")]
    x = r(1, 3, 5, 7)
    weights = {"w1": r(5, 3, 1, 1), "w2": r(5, 3, 1, 1)}
    return build(nodes, "first second", [{"x": x}, {"x": x}], weights)


# Integer types


@case
def int64_inputs_and_outputs() -> Case:
    """Integer types: int64 as input, index, operand and output."""
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Equal", "ids zero", "blank"),
        node("Where", "blank minus_one ids", "marked"),
    ]
    weights = {"table": normal(10)(11, 5), "zero": i64(0), "minus_one": i64(-1)}
    feed = {"ids": i64([[4, 10, 0], [-1, 0, -11]])}
    return build(nodes, "rows blank marked", [feed], weights)


@case
def int32_above_float_precision() -> Case:
    """Integer types: int32 values above 2**24 must stay exact."""
    a = i32([2**24 + 1, -(2**24) - 3, 123456789, 2**30 - 1, -987654321])
    nodes = [
        node("Add", "a b", "sum"),
        node("Mul", "a two", "double"),
        node("Div", "a b", "quotient"),
        node("Mod", "a b", "remainder"),
        node("Equal", "a sum", "same"),
    ]
    feed = {"a": a, "b": i32([1, 1, 1000, -7, 13])}
    return build(nodes, "sum double quotient remainder same", [feed], {"two": i32(2)})


@case
def int64_above_32_bits() -> Case:
    """Integer types: int64 values must not be cut to their low 32 bits."""
    a = i64([2**31, 2**32 + 5, -(2**40) - 1, 2**53 + 1, 7])
    b = i64([1, 5, -1, 2**53, 2**32 + 7])
    nodes = [node("Sub", "a b", "difference"), node("Equal", "a b", "same")]
    return build(nodes, "difference same", [{"a": a, "b": b}])


# Operator variants


@case
def resize_nearest() -> Case:
    """Operator variant: nearest Resize by whole and fractional factors."""
    style = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    nodes = [
        node("Resize", "x _ whole", "doubled", nearest_mode="floor", **style),
        node("Resize", "x _ fractional", "stretched", nearest_mode="floor", **style),
        node("Resize", "x _ whole", "default"),
    ]
    weights = {"whole": f32([1, 1, 2, 2]), "fractional": f32([1, 1, 1.5, 3])}
    return build(nodes, "doubled stretched default", [{"x": normal(11)(1, 3, 6, 7)}], weights)


@case
def max_pool_ceil_mode() -> Case:
    """Operator variant: MaxPool whose last window overhangs an all-negative input."""
    nodes = [node("MaxPool", "x", "y", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)]
    return build(nodes, "y", [{"x": -np.abs(normal(13)(1, 3, 8, 7)) - 1}])


@case
def slice_with_steps() -> Case:
    """Operator variant: Slice with strides, reversal and open-ended int64 bounds."""
    weights = {
        "starts": i64([1, -1]),
        "ends": i64([INT64_MAX, INT64_MIN]),
        "axes": i64([1, 2]),
        "steps": i64([2, -3]),
    }
    nodes = [node("Slice", "x starts ends axes steps", "y")]
    return build(nodes, "y", [{"x": normal(15)(2, 7, 8)}], weights)


@case
def shape_arithmetic() -> Case:
    """Operator coverage: target shapes computed in the graph from a changing batch size."""
    r = normal(16)
    nodes = [
        node("Shape", "x", "dims"),
        node("Gather", "dims zero", "batch"),
        node("Unsqueeze", "batch first_axis", "head"),
        node("Concat", "head rest", "target", axis=0),
        node("Reshape", "x target", "flat"),
        node("ConstantOfShape", "dims", "filled", value=onnx.numpy_helper.from_array(f32([1.5]))),
        node("Add", "x filled", "shifted"),
    ]
    weights = {"zero": i64(0), "first_axis": i64([0]), "rest": i64([-1])}
    return build(nodes, "flat shifted", [{"x": r(n, 3, 5)} for n in (1, 4)], weights)


@case
def lstm_bidirectional() -> Case:
    """Operator coverage: a recurrent layer with all three outputs."""
    r = normal(17)
    nodes = [node("LSTM", "x w u b", "y h c", hidden_size=3, direction="bidirectional")]
    weights = {"w": r(2, 12, 5), "u": r(2, 12, 3), "b": r(2, 24)}
    return build(nodes, "y h c", [{"x": r(4, 2, 5)}], weights)


# Convolution geometry


@case
def conv_uneven_padding() -> Case:
    """Convolution geometry: strided padding that differs between the two ends of an axis."""
    r = normal(18)
    nodes = [
        node("Conv", "x w", "upper", strides=[2, 2], auto_pad="SAME_UPPER"),
        node("Conv", "x w", "lower", strides=[2, 2], auto_pad="SAME_LOWER"),
        node("Conv", "x w", "explicit", strides=[2, 3], pads=[0, 2, 1, 0]),
    ]
    return build(nodes, "upper lower explicit", [{"x": r(2, 3, 8, 9)}], {"w": r(5, 3, 3, 4)})


@case
def conv_grouped() -> Case:
    """Convolution geometry: groups with several output channels each."""
    r = normal(19)
    nodes = [
        node("Conv", "x w1 b1", "depthwise", group=6, strides=[2, 2], pads=[1, 1, 1, 1]),
        node("Conv", "x w2", "halves", group=2),
    ]
    weights = {"w1": r(18, 1, 3, 3), "b1": r(18), "w2": r(10, 3, 3, 3)}
    return build(nodes, "depthwise halves", [{"x": r(2, 6, 9, 7)}], weights)


@case
def conv_transpose_output_padding() -> Case:
    """Convolution geometry: ConvTranspose output size in one and two dimensions."""
    r = normal(21)
    nodes = [
        node("ConvTranspose", "image w2 b", "y2", strides=[2, 3], pads=[1, 0, 0, 1],
             output_padding=[1, 2]),
        node("ConvTranspose", "signal w1", "y1", strides=[2], pads=[1, 1],
             output_padding=[1], group=3),
    ]  # fmt: skip
    feed = {"image": r(1, 3, 4, 5), "signal": r(1, 3, 7)}
    return build(nodes, "y2 y1", [feed], {"w2": r(3, 2, 3, 3), "b": r(2), "w1": r(3, 1, 3)})


# Rank and broadcasting


@case
def conv_1d_and_3d() -> Case:
    """Rank limit: Conv with one and with three spatial axes."""
    r = normal(22)
    nodes = [
        node("Conv", "signal w1", "y1", strides=[3], pads=[3, 3]),
        node("Conv", "volume w3", "y3", pads=[1, 0, 1, 0, 1, 1]),
    ]
    feed = {"signal": r(2, 3, 41), "volume": r(1, 2, 4, 5, 7)}
    return build(nodes, "y1 y3", [feed], {"w1": r(5, 3, 7), "w3": r(3, 2, 2, 3, 3)})


@case
def batch_norm_low_rank() -> Case:
    """Rank limit: BatchNormalization on inputs with no or one spatial axis."""
    r = normal(23)
    nodes = [node("BatchNormalization", f"x{n} scale bias mean var", f"y{n}") for n in (2, 3)]
    weights = {"scale": r(5), "bias": r(5), "mean": r(5), "var": np.abs(r(5)) + 0.5}
    return build(nodes, "y2 y3", [{"x2": r(3, 5), "x3": r(3, 5, 7)}], weights)


@case
def gather_scalar_index() -> Case:
    """Rank limit: rank-zero indices, intermediates and outputs."""
    nodes = [node("Gather", "x index", "column", axis=1), node("Gather", "column index", "item")]
    return build(nodes, "column item", [{"x": normal(25)(3, 5)}], {"index": i64(2)})


@case
def matmul_batch_broadcast() -> Case:
    """Broadcasting: MatMul operands whose batch axes differ in number and size."""
    r = normal(26)
    shapes = {"stack": (3, 7, 3), "crossed": (2, 1, 7, 3), "matrix": (7, 3), "vector": (7,)}
    nodes = [node("MatMul", f"x {name}", f"by_{name}") for name in shapes]
    feed = {"x": r(2, 3, 5, 7)} | {name: r(*shape) for name, shape in shapes.items()}
    return build(nodes, " ".join(f"by_{name}" for name in shapes), [feed])


# Index arithmetic


@case
def pad_outer_axes() -> Case:
    """Index arithmetic: trailing Pad on the outer and middle axes of a rank-three tensor."""
    nodes = [node("Pad", "x outer", "y0"), node("Pad", "x middle", "y1")]
    weights = {"outer": i64([0, 0, 0, 3, 0, 0]), "middle": i64([0, 0, 0, 0, 5, 0])}
    return build(nodes, "y0 y1", [{"x": normal(28)(5, 6, 3)}], weights)


@case
def argmax_every_position() -> Case:
    """Index arithmetic: ArgMax with the peak at each position in turn, and with ties."""
    x = np.vstack([np.eye(90), np.zeros((1, 90))]).astype(np.float32) - 2
    nodes = [
        node("ArgMax", "x", "first", axis=1, keepdims=0),
        node("ArgMax", "x", "last", axis=1, keepdims=0, select_last_index=1),
    ]
    return build(nodes, "first last", [{"x": x}])


# Shader source


@case
def resize_fractional_and_unit_scale() -> Case:
    """Shader source: Resize scales that are below one or exactly one."""
    nodes = [
        node("Resize", "x _ shrink", "small", mode="linear"),
        node("Resize", "x _ unit", "same", mode="linear"),
    ]
    weights = {"shrink": f32([1, 1, 0.0625, 0.25]), "unit": f32([1, 1, 1, 1])}
    return build(nodes, "small same", [{"x": normal(30)(1, 2, 48, 20)}], weights)


# Device limits


@case
def axis_longer_than_texture() -> Case:
    """Device limit: tensors whose natural width or height exceeds any texture side."""
    r = normal(31)
    nodes = [
        node("Mul", "image image", "squared"),
        node("Reshape", "squared row", "wide"),
        node("Add", "wide offset", "y"),
    ]
    feed = {"image": r(1, 421, 333, 1), "offset": r(421 * 333)}
    return build(nodes, "squared y", [feed], {"row": i64([1, -1])})


@case
def conv_large_patch_matrix() -> Case:
    """Device limit: a small Conv whose unfolded patches exceed 4096 x 4096 values."""
    r = normal(32)
    nodes = [node("Conv", "x w", "y", pads=[4, 4, 4, 4])]
    return build(nodes, "y", [{"x": r(1, 3, 271, 273)}], {"w": r(1, 3, 9, 9) / 16})


@case
def concat_many_inputs() -> Case:
    """Device limit: more Concat inputs than there are texture units."""
    r = normal(33)
    feed = {f"x{i}": r(3, 1 + i % 3) for i in range(70)}
    return build([node("Concat", " ".join(feed), "y", axis=1)], "y", [feed])


@case
def very_long_reduction() -> Case:
    """Device limit: reductions longer than a software renderer lets one loop run."""
    x = np.random.default_rng(34).integers(0, 4, (1, 300_001)).astype(np.float32)
    x[0, -1] = 9
    nodes = [
        node("ReduceSum", "x", "total"),
        node("ArgMax", "x", "peak", axis=1),
        node("Gemm", "x x", "dot", transB=1),
    ]
    return build(nodes, "total peak dot", [{"x": x}], rtol=1e-6)


# Empty tensors


@case
def concat_empty_input() -> Case:
    """Empty tensors: a history that starts with length zero and then grows."""
    r = normal(35)
    feeds = [{"past": r(1, 2, n, 3), "new": r(1, 2, 1, 3)} for n in (0, 1, 2, 0)]
    return build([node("Concat", "past new", "y", axis=2)], "y", feeds)


# State kept between nodes and runs


@case
def input_shape_changes() -> Case:
    """Stale state: batch and image size change, at times with the same element count."""
    r = normal(37)
    nodes = [node("Conv", "x w", "c", pads=[1, 1, 1, 1]), node("Relu", "c", "y")]
    shapes = [(1, 3, 6, 10), (1, 3, 10, 6), (2, 3, 5, 6), (3, 3, 9, 7), (1, 3, 6, 10)]
    return build(nodes, "y", [{"x": r(*shape)} for shape in shapes], {"w": r(4, 3, 3, 3)})


@case
def lookalike_nodes() -> Case:
    """Stale state: nodes of equal shape that differ only in an attribute or a dtype."""
    nodes = [
        node("LeakyRelu", "x", "gentle", alpha=0.1),
        node("LeakyRelu", "x", "steep", alpha=0.7),
        node("Softmax", "x", "down", axis=0),
        node("Softmax", "x", "across", axis=1),
        node("Div", "x three", "real"),
        node("Div", "n int_three", "whole"),
    ]
    feed = {"x": normal(38)(4, 4), "n": i32(np.arange(16).reshape(4, 4))}
    weights = {"three": f32(3), "int_three": i32(3)}
    return build(nodes, "gentle steep down across real whole", [feed], weights)


@case
def weights_survive_runs() -> Case:
    """Stale state: a weight must not be overwritten, nor an earlier input reused."""
    r = normal(39)
    nodes = [node("Mul", "gain x", "scaled"), node("Add", "scaled gain", "y")]
    first, second = r(5, 7), r(5, 7)
    return build(nodes, "y", [{"x": x} for x in (first, first, second, first)], {"gain": r(5, 7)})
