"""Every elementwise operator, as a GLSL expression of one value.

In an expression, {0}, {1}, ... are the operands, {T} is the first one's type, {to} converts to it,
and {alpha} and the like are attributes. The functions come from shaders/library/.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import (
    BOOL,
    FLOAT64,
    FLOATS,
    INTEGERS,
    NUMBERS,
    DType,
    kind_of,
)

REALS = FLOATS | {FLOAT64}
LOGICAL = frozenset({BOOL})
ANY = NUMBERS | LOGICAL


class Formula(NamedTuple):
    """`glsl` is the expression, or makes it from the operands' types and the attributes.

    `types` are those of operand number `typed`, which is also the result's unless `result` is set.
    """

    glsl: str | Callable[..., str]
    types: frozenset[DType] = REALS
    defaults: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    result: DType | None = None
    typed: int = 0
    needs_doubles: Callable[..., bool] | None = None


def _fold(function: str) -> Callable[..., str]:
    def expression(*dtypes: DType) -> str:
        operands = [f"{{{index}}}" for index in range(len(dtypes))]
        return functools.reduce(lambda left, right: f"{function}({left}, {right})", operands)

    return expression


def _by(attribute: str, variants: dict[Any, str]) -> Callable[..., str]:
    def expression(*dtypes: DType, **attributes: Any) -> str:
        if attributes[attribute] not in variants:
            raise InvalidArgumentError(f"{attribute} cannot be {attributes[attribute]!r}")
        return variants[attributes[attribute]]

    return expression


def _clip(
    x: DType, low: DType | None = None, high: DType | None = None, **limits: float | None
) -> str:
    """The limits are operands, or before opset 11 attributes."""
    value = "{0}"
    for function, operand, dtype, name in (("maximum", 1, low, "min"), ("minimum", 2, high, "max")):
        if dtype is not None:
            value = f"{function}({value}, {{{operand}}})"
        elif limits[name] is not None:
            value = f"{function}({value}, {{{name}}})"
    return value


def _power(base: DType, exponent: DType) -> str:
    if kind_of(base) == "float":
        return "power({0}, {to}({1}))"
    if kind_of(exponent) == "float":
        return "{to}(power(to_double({0}), to_double({1})))"
    return "{to}(power(to_int64({0}), to_int64({1})))"


def _is_inf(x: DType, detect_negative: int, detect_positive: int) -> str:
    signs = ["{0} < {T}(0)"] * bool(detect_negative) + ["{0} > {T}(0)"] * bool(detect_positive)
    return f"is_inf({{0}}) && ({' || '.join(signs) or 'false'})"


_ZERO = "{to}(0)"
_HARD_SIGMOID = "minimum(maximum({0} * %s + %s, {T}(0)), {T}(1))"
_GELU = "{T}(0.5) * {0} * ({T}(1) + %s)"

# fmt: off
FORMULAS = {
    "Add": Formula("add({0}, {1})", NUMBERS),
    "Sub": Formula("subtract({0}, {1})", NUMBERS),
    "Mul": Formula("multiply({0}, {1})", NUMBERS),
    "Div": Formula("divide({0}, {1})", NUMBERS),
    "Mod": Formula(_by("fmod", {0: "floor_mod({0}, {1})", 1: "truncated_mod({0}, {1})"}), NUMBERS,
                   {"fmod": 0}),
    "Pow": Formula(_power, NUMBERS, needs_doubles=lambda x, y: x in INTEGERS and y in REALS),
    "Neg": Formula("negate({0})", NUMBERS),
    "Abs": Formula("absolute({0})", NUMBERS),
    "Sign": Formula("sign_of({0})", NUMBERS),
    "Reciprocal": Formula("divide({T}(1), {0})"),
    "Sum": Formula(_fold("add"), NUMBERS),
    "Max": Formula(_fold("maximum"), ANY),
    "Min": Formula(_fold("minimum"), ANY),
    "Clip": Formula(_clip, NUMBERS, {"min": None, "max": None}),
    "Ceil": Formula("ceil_of({0})"),
    "Floor": Formula("floor_of({0})"),
    "Round": Formula("round_even({0})"),

    "Sqrt": Formula("sqrt_of({0})"),
    "Exp": Formula("exp_of({0})"),
    "Expm1": Formula("expm1_of({0})"),
    "Log": Formula("log_of({0})"),
    "Log1p": Formula("log1p_of({0})"),
    "Erf": Formula("erf_of({0})"),
    **{name: Formula(name.lower() + "_of({0})") for name in (
        "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh",
        "Atanh",
    )},

    "Relu": Formula("maximum({0}, " + _ZERO + ")", NUMBERS),
    "LeakyRelu": Formula("{0} < {T}(0) ? {alpha} * {0} : {0}", defaults={"alpha": 0.01}),
    "PRelu": Formula("is_less({0}, " + _ZERO + ") ? multiply({0}, {1}) : {0}", NUMBERS),
    "ThresholdedRelu": Formula("{0} > {alpha} ? {0} : {T}(0)", defaults={"alpha": 1.0}),
    "Elu": Formula("{0} < {T}(0) ? {alpha} * expm1_of({0}) : {0}", defaults={"alpha": 1.0}),
    "Celu": Formula("{0} < {T}(0) ? {alpha} * expm1_of(divide({0}, {alpha})) : {0}",
                    defaults={"alpha": 1.0}),
    "Selu": Formula("{gamma} * ({0} < {T}(0) ? {alpha} * expm1_of({0}) : {0})",
                    defaults={"alpha": 1.67326319217681884765625, "gamma": 1.0507010221481323}),
    "Sigmoid": Formula("sigmoid_of({0})"),
    "HardSigmoid": Formula(_HARD_SIGMOID % ("{alpha}", "{beta}"),
                           defaults={"alpha": 0.2, "beta": 0.5}),
    "HardSwish": Formula("{0} * " + _HARD_SIGMOID % ("({T}(1) / {T}(6))", "{T}(0.5)")),
    "Swish": Formula("{0} * sigmoid_of({alpha} * {0})", defaults={"alpha": 1.0}),
    "Softplus": Formula("softplus_of({0})"),
    "Softsign": Formula("divide({0}, {T}(1) + absolute({0}))"),
    "Mish": Formula("{0} * tanh_of(softplus_of({0}))"),
    # float64 takes the function body, whose constants have its precision.
    "Gelu": Formula(_by("approximate", {
        "none": _GELU % "erf_of({0} * 0.70710678)",
        "tanh": _GELU % "tanh_of(0.79788456 * ({0} + 0.044715 * {0} * {0} * {0}))",
    }), FLOATS, {"approximate": "none"}),
    "Shrink": Formula("{0} < -{lambd} ? {0} + {bias} : {0} > {lambd} ? {0} - {bias} : {T}(0)",
                      defaults={"lambd": 0.5, "bias": 0.0}),

    "Equal": Formula("is_equal({0}, {1})", ANY, result=BOOL),
    "Less": Formula("is_less({0}, {1})", NUMBERS, result=BOOL),
    "LessOrEqual": Formula("is_less_equal({0}, {1})", NUMBERS, result=BOOL),
    "Greater": Formula("is_less({1}, {0})", NUMBERS, result=BOOL),
    "GreaterOrEqual": Formula("is_less_equal({1}, {0})", NUMBERS, result=BOOL),
    "IsNaN": Formula("is_nan({0})", result=BOOL),
    "IsInf": Formula(_is_inf, REALS, {"detect_negative": 1, "detect_positive": 1}, BOOL),
    "Where": Formula("{0} ? {1} : {2}", ANY, typed=1),

    "Not": Formula("!{0}", LOGICAL),
    "And": Formula("{0} && {1}", LOGICAL),
    "Or": Formula("{0} || {1}", LOGICAL),
    "Xor": Formula("{0} != {1}", LOGICAL),
    "BitwiseNot": Formula("bit_not({0})", INTEGERS),
    "BitwiseAnd": Formula("bit_and({0}, {1})", INTEGERS),
    "BitwiseOr": Formula("bit_or({0}, {1})", INTEGERS),
    "BitwiseXor": Formula("bit_xor({0}, {1})", INTEGERS),
    "BitShift": Formula(_by("direction", {"LEFT": "shift_left({0}, {1})",
                                          "RIGHT": "shift_right({0}, {1})"}),
                        INTEGERS, {"direction": None}),
}
# fmt: on
