"""The table of contracts, and the terms in which they are written."""

from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import DType, Shape


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


# The lowest and highest value allowed, by the number of the input. A tuple has one for each item.
Bounds: TypeAlias = dict[int, tuple[int | Shape, int | Shape]]
Contract: TypeAlias = Callable[..., Bounds]
Function = TypeVar("Function", bound=Contract)

CONTRACTS: dict[str, Contract] = {}


def contract(*op_types: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONTRACTS.update(dict.fromkeys(op_types, function))
        return function

    return register


def demand(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidArgumentError(problem)


def with_rank(name: str, operand: Operand, rank: int) -> Shape:
    if len(operand.shape) != rank:
        raise InvalidArgumentError(f"{name} must have {rank} axes, not {list(operand.shape)}")
    return operand.shape


def expect(name: str, operand: Operand | None, *shapes: Shape) -> None:
    if operand is not None and operand.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise InvalidArgumentError(f"{name} must have shape {wanted}, not {list(operand.shape)}")


def expect_broadcast(name: str, operand: Operand, shape: Shape) -> None:
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    if len(operand.shape) > len(shape) or any(size not in (full, 1) for size, full in pairs):
        raise InvalidArgumentError(f"{name} {list(operand.shape)} does not fit {list(shape)}")
