"""Elementwise operators on special values and on every type, alone and fused."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, run_reference

import webgl_engine as we
from webgl_engine.kernels.formulas import FORMULAS

slow = pytest.mark.slow
erf = np.vectorize(math.erf)


def softplus(x):
    return np.logaddexp(x, 0)


def sigmoid(x):
    return np.exp(-softplus(-x))


def unless_negative(x, otherwise):
    return np.where(x < 0, otherwise, x)


# The specification's definitions, which the tests evaluate in float64.
UNARY_FLOAT = {
    **{n: getattr(np, n.lower()) for n in ("Abs", "Sign", "Ceil", "Floor", "Round", "Reciprocal")},
    **{n: getattr(np, n.lower()) for n in ("Sqrt", "Exp", "Expm1", "Log", "Log1p", "IsInf")},
    **{n: getattr(np, n.lower()) for n in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "IsNaN")},
    **{n: getattr(np, n.lower()) for n in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    "Neg": np.negative,
    "Erf": erf,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x: unless_negative(x, np.float32(0.01) * x),
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
    "Elu": lambda x: unless_negative(x, np.expm1(x)),
    "Celu": lambda x: unless_negative(x, np.expm1(x)),
    "Selu": lambda x: (
        np.float32(1.050701) * unless_negative(x, np.float32(1.6732632) * np.expm1(x))
    ),
    "Sigmoid": sigmoid,
    "HardSigmoid": lambda x: np.clip(np.float32(0.2) * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Swish": lambda x: x * sigmoid(x),
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Gelu": lambda x: 0.5 * x * (1 + erf(x / 2**0.5)),
    "Shrink": lambda x: np.where(abs(x) > 0.5, x, 0),
}
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Sum": np.add,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "PRelu": lambda x, slope: unless_negative(x, x * slope),
}
BINARY_FLOAT = BINARY | {"Div": np.divide, "Pow": np.power}
BINARY_INTEGER = BINARY | {
    "Div": lambda x, y: (x - np.fmod(x, y)) // y,
    "Mod": np.mod,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}
UNARY_INTEGER = {"Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal}
INTEGER_TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
# Relative and absolute. The narrow types may be one rounding step off.
TOLERANCES = {
    "float32": (1e-5, 1e-7),
    "float64": (1e-12, 1e-15),
    "float16": (1e-3, 1e-7),
    "bfloat16": (8e-3, 1e-7),
}


def quick_for(quick, names):
    return [name if name in quick else pytest.param(name, marks=slow) for name in names]


def special_values(dtype):
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, high, high - 1, high // 3, 0, 1, 7, -7, 2**24 + 1, 2**32 + 5]
        return np.array([value for value in values if low <= value <= high], dtype)
    sizes = [0, 1e-4, 0.3, 0.5, 0.999, 1, 1.5, 2, 2.5, 3, 9, 50, 1000, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)


def pairs(values):
    return dict(zip("ab", np.array(np.meshgrid(values, values)), strict=True))


def run(device, nodes, feeds, weights=None):
    model = make_model(nodes, feeds, weights, opset=onnx.defs.onnx_opset_version())
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return session.run(None, feeds)[0]


def takes(op_type, dtype):
    """Whether ONNX defines the operator for the type."""
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return f"tensor({name.lower()})" in onnx.defs.get_schema(op_type).inputs[0].types


def check_table(device, table, feeds):
    dtype = feeds["a"].dtype
    is_float = dtype.name in TOLERANCES
    operands = [x.astype(np.float64) if is_float else x for x in feeds.values()]
    for op_type in (name for name in table if takes(name, dtype)):
        with np.errstate(all="ignore"):
            expected = table[op_type](*operands)
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        actual = run(device, node(op_type, " ".join(feeds)), feeds)
        try:
            assert_same(actual, expected, *TOLERANCES.get(dtype.name, ()))
        except AssertionError as error:
            pytest.fail(f"{op_type}: {error}")


def test_every_formula_has_a_test_here():
    tabled = {*UNARY_FLOAT, *BINARY_FLOAT, *BINARY_INTEGER, *UNARY_INTEGER, *LOGIC}
    assert FORMULAS.keys() - tabled == {"Not", "Where", "Clip", "BitShift"}


def test_float32_functions_on_special_values(compute_device):
    check_table(compute_device, UNARY_FLOAT, {"a": special_values("float32")})


@slow
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_functions_on_special_values(device, dtype):
    check_table(device, UNARY_FLOAT, {"a": special_values(dtype)})


@pytest.mark.parametrize("dtype", quick_for(["float32"], TOLERANCES))
def test_float_arithmetic_on_all_pairs_of_special_values(device, dtype):
    check_table(device, BINARY_FLOAT, pairs(special_values(dtype)))


@pytest.mark.parametrize("dtype", quick_for(["int64"], INTEGER_TYPES))
def test_integer_arithmetic_is_exact_and_wraps_at_the_types_width(device, dtype):
    values = special_values(dtype)
    check_table(device, UNARY_INTEGER, {"a": values})
    feeds = pairs(values)
    feeds["b"][feeds["b"] == 0] = 3
    check_table(device, BINARY_INTEGER, feeds)


@pytest.mark.parametrize("dtype", quick_for(["uint8"], INTEGER_TYPES[1::2]))
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts(device, dtype, direction):
    feeds = {"a": special_values(dtype)[:, None], "b": np.arange(np.iinfo(dtype).bits, dtype=dtype)}
    check(device, node("BitShift", "a b", direction=direction), feeds, reference=run_reference)


def test_logic(device):
    check_table(device, LOGIC, pairs(np.array([False, True])))
    check_table(device, {"Not": np.logical_not}, {"a": np.array([False, True])})


@pytest.mark.parametrize("dtype", quick_for(["float32"], [*TOLERANCES, *INTEGER_TYPES]))
def test_where_and_clip_keep_special_values(device, dtype):
    feeds = pairs(special_values(dtype))
    condition = normal(len(feeds["a"])) > 0
    actual = run(device, node("Where", "c a b"), feeds | {"c": condition})
    assert actual.tobytes() == np.where(condition, *feeds.values()).tobytes()
    limits = {"low": np.array(1, dtype), "high": np.array(7, dtype)}
    with np.errstate(invalid="ignore"):
        expected = np.minimum(np.maximum(feeds["a"], limits["low"]), limits["high"])
    assert_same(run(device, node("Clip", "a low high"), feeds, limits), expected, 0, 0)


CASTS = list(itertools.permutations([*TOLERANCES, *INTEGER_TYPES, "bool"], 2))


@slow
@pytest.mark.parametrize(("source", "target"), CASTS)
def test_casts_between_all_types(device, source, target):
    x = np.array([False, True]) if source == "bool" else special_values(source)
    if source in TOLERANCES and target in INTEGER_TYPES:
        # Out of range, the result is undefined.
        wide, limits = x.astype(np.float64), np.iinfo(target)
        x = x[(wide >= limits.min) & (wide <= limits.max)]
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    with np.errstate(all="ignore"):
        expected = x.astype(target)
    assert_same(run(device, node("Cast", "x", to=to), {"x": x}), expected, 0, 0)


def test_a_float_out_of_a_four_bit_range_casts_as_in_the_reference(device):
    x = np.arange(-10, 18, dtype=np.float32)
    actual = run(device, node("Cast", "x", to=onnx.TensorProto.INT4), {"x": x})
    assert_same(actual, np.where((x >= -8) & (x <= 7), x, 0).astype(ml_dtypes.int4))


def test_float64_is_never_computed_in_float32(device):
    nodes = [node("Add", "x tiny", "a"), node("Sub", "a x")]
    assert run(device, nodes, {"x": np.ones(1)}, {"tiny": 2.0**-50}) == 2.0**-50


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fusing_does_not_let_the_compiler_cancel_terms(device, dtype):
    feeds = {"x": np.array([1.3, 2.7, np.inf, np.nan], dtype)}
    rounding = [node("Add", "x huge", "a"), node("Sub", "a huge")]
    check(device, rounding, feeds, {"huge": 1.5 / np.finfo(dtype).eps})
    check(device, node("Sub", "x x"), feeds)
    check(device, [node("Mul", "x x", "a"), node("Sub", "a a")], feeds)


def test_a_narrow_integer_wraps_inside_a_fused_chain(device):
    feeds = {"x": np.int8([100, -100, 3])}
    check(device, [node("Add", "x x", "a"), node("Cast", "a", to=onnx.TensorProto.FLOAT)], feeds)


@pytest.mark.parametrize("count", [3, 20])
def test_the_mean_of_large_halves_does_not_overflow(compute_device, count):
    feeds = {f"x{i}": np.float16([60_000, i]) for i in range(count)}
    actual = run(compute_device, node("Mean", " ".join(feeds)), feeds)
    assert actual.tolist() == [60_000, (count - 1) / 2]


def test_broadcasting_at_awkward_sizes(device):
    shapes = [((3, 1, 5), (1, 13, 1)), ((1, 1, 1), (5, 3, 13)), ((3, 0, 1), (1, 1, 5))]
    feeds = [{"a": normal(*a), "b": normal(*b)} for a, b in shapes]
    check(device, node("Sub", "a b"), feeds, rtol=0, atol=0)
    check(device, node("Sub", "a b"), {"a": normal(), "b": normal(seed=1)}, rtol=0, atol=0)
