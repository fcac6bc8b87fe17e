"""A chain of elementwise operators as GLSL statements."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.codegen.linker import Bulk, inlined
from webgl_engine.codegen.program import Glsl
from webgl_engine.codegen.render import glsl_type
from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels.formulas import FORMULAS
from webgl_engine.tensors.dtypes import (
    BOOL,
    DType,
    as_dtype,
    element_type,
    float_info,
    integer_info,
    kind_of,
)

CAST_DEFAULTS = {"to": None, "saturate": 1, "round_mode": "up"}

_CONVERTERS = {"ivec2": "to_int64", "uvec2": "to_uint64"}


class Expression(NamedTuple):
    """The body of a function of `value0`, `value1`, ... that returns its last statement's value."""

    parameter_types: tuple[Glsl, ...]
    statements: tuple[Glsl, ...]
    result_type: Glsl
    dtype: DType
    bulk: Bulk


@functools.lru_cache(maxsize=4096)
def compile_chain(chain: Chain, input_dtypes: tuple[DType, ...]) -> Expression:
    dtypes, statements, bulk = list(input_dtypes), [], Bulk()
    used = [index for link in chain.links for index in link.operands if index is not None]
    # Terms can cancel only if some value occurs twice.
    guarded = len(set(used)) < len(used)
    for link in chain.links:
        places = range(len(link.operands))
        names = [_operand(link, place, dtypes, chain.arity, guarded) for place in places]
        operands = [None if index is None else dtypes[index] for index in link.operands]
        code, dtype = (_cast if link.op_type == "Cast" else _formula)(link, names, operands)
        statements.append(Glsl(f"{glsl_type(dtype)} value{len(dtypes)} = {code};"))
        bulk = bulk.plus(inlined(code, glsl_type(dtype)))
        dtypes.append(dtype)
    statements.append(Glsl(f"return value{len(dtypes) - 1};"))
    parameters = tuple(map(glsl_type, input_dtypes))
    return Expression(parameters, tuple(statements), glsl_type(dtypes[-1]), dtypes[-1], bulk)


def _operand(
    link: Link, place: int, dtypes: Sequence[DType], arity: int, guarded: bool
) -> str | None:
    """Compilers take floats for real numbers: to them `x - x` is 0 and `(x + c) - c` is `x`.

    If `guarded`, they are not told that a float is an earlier result, or another operand again.
    """
    index = link.operands[place]
    if index is None:
        return None
    code = f"value{index}"
    if guarded and kind_of(dtypes[index]) == "float":
        for _ in range((index >= arity) + link.operands[:place].count(index)):
            code = f"opaque({code})"
    return code


def _formula(link: Link, names: Sequence[Any], dtypes: Sequence[Any]) -> tuple[str, DType]:
    formula = FORMULAS[link.op_type]
    dtype = dtypes[formula.typed]
    if dtype not in formula.types:
        raise UnsupportedError(f"no shader computes {link.op_type} of {dtype}")
    alike = dtypes[formula.typed :] if link.op_type != "Pow" else []
    if any(other is not None and other != dtype for other in alike):
        raise InvalidArgumentError(f"{link.op_type} got mixed types: {', '.join(map(str, alike))}")
    if any(condition != BOOL for condition in dtypes[: formula.typed]):
        raise InvalidArgumentError(f"{link.op_type} needs a condition of type bool")
    attributes = formula.defaults | dict(link.attributes)
    pattern = formula.glsl
    if callable(pattern):
        pattern = pattern(*dtypes, **attributes)
    scalar = glsl_type(dtype)
    numbers = {
        name: f"{scalar}({_literal(float(value))})"
        for name, value in attributes.items()
        if isinstance(value, float | int | np.number)
    }
    code = pattern.format(*names, T=scalar, to=converter(dtype), **numbers)
    result = dtype if formula.result is None else formula.result
    return _wrapped(code, result), result


def _cast(link: Link, names: Sequence[Any], dtypes: Sequence[Any]) -> tuple[str, DType]:
    attributes: dict[str, Any] = CAST_DEFAULTS | dict(link.attributes)
    dtype = as_dtype(attributes["to"])
    target, code = element_type(dtype), f"{converter(dtype)}({names[0]})"
    if target.kind != "float" and target.bits < 8 and kind_of(dtypes[0]) == "float":
        # The specification leaves a value out of range undefined. ONNX's own tests expect 0.
        whole, limits = f"to_int({names[0]})", integer_info(dtype)
        fits = f"{whole} >= {limits.min} && {whole} <= {limits.max}"
        return f"{glsl_type(dtype)}({fits} ? {whole} : 0)", dtype
    if target.kind != "float" or target.bits >= 32:
        return _wrapped(code, dtype), dtype
    if target.name == "float8_e8m0fnu":
        modes = ("down", "nearest", "up")
        if attributes["round_mode"] not in modes:
            raise InvalidArgumentError(f"round_mode cannot be {attributes['round_mode']!r}")
        saturate = "true" if attributes["saturate"] else "false"
        code = f"round_to_power_of_two({code}, {modes.index(attributes['round_mode'])}, {saturate})"
    elif target.bits == 8 and attributes["saturate"]:
        largest = _literal(float(float_info(dtype).max))
        code = f"minimum(maximum({code}, -{largest}), {largest})"
    return f"decode_{target.name}(encode_{target.name}({code}))", dtype


def converter(dtype: DType) -> Glsl:
    """The library's function that converts any value to this type."""
    scalar = glsl_type(dtype)
    return Glsl(_CONVERTERS.get(scalar, f"to_{scalar}"))


def _wrapped(code: str, dtype: DType) -> str:
    """A narrow integer is computed in 32 bits, but overflows at its own width."""
    element = element_type(dtype)
    spare = 32 - element.bits
    if element.kind not in ("int", "uint") or spare <= 0:
        return code
    return f"{glsl_type(dtype)}(uint({code}) << {spare}) >> {spare}"


def _literal(value: float) -> str:
    single = np.float32(value)
    if np.isfinite(single):
        return f"({float(single)!r})"
    return f"uintBitsToFloat({int(single.view(np.uint32))}u)"
