"""Compiling a trace into the one function that fits a recording to other sizes."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from webgl_engine.errors import EngineError
from webgl_engine.tensors.symbols import Guard, Size, Trace, code_of, now


@dataclass(frozen=True, slots=True)
class Variable:
    """In plain data, a number that each run fills in from its place in a list."""

    place: int


class Variables:
    """Takes the symbols out of plain data. `sizes` is what each variable stands for."""

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self._known: dict[Hashable, Variable] = {}

    def replace(self, item: Any) -> Any:
        """The same tuples, with a variable or a number for each size."""
        if isinstance(item, tuple):
            parts = [part if type(part) is int else self.replace(part) for part in item]
            return tuple.__new__(type(item), parts)
        if type(size := now(item)) is not Size:
            return size
        if size.terms not in self._known:
            self._known[size.terms] = Variable(len(self.sizes))
            self.sizes.append(size)
        return self._known[size.terms]


def filled(item: Any, values: Sequence[int]) -> Any:
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [filled(part, values) for part in item])
    return values[item.place] if type(item) is Variable else item


class Resizer:
    """Builds `result` again for the inputs' numbers of another run, if that meets the guards.

    The sizes in `result` may lie in tuples, lists and dataclasses.
    """

    def __init__(self, trace: Trace, result: Any) -> None:
        self._meanings, self._guards = trace.meanings, list[Guard]()
        lines = ["def resize(numbers):"]
        for line in trace.lines:
            if isinstance(line, Guard):
                lines.append(f"if not {line.condition}: return {len(self._guards)}")
                self._guards.append(line)
            else:
                lines.append(line)
        built: dict[int, str | None] = {}
        name = _name(result, trace, lines, built)
        lines.append(f"return {name or trace.constant(result)}")
        scope = {"constants": trace.constants, "new": tuple.__new__}
        exec("\n    ".join(lines), scope)
        self._function: Any = scope.pop("resize")

    def __call__(self, numbers: Sequence[int]) -> Any:
        """The result, or the `Guard` that fails."""
        try:
            result = self._function(numbers)
        except (ArithmeticError, EngineError) as error:
            return Guard(f"no error ({error})", "shape arithmetic")
        return self._guards[result] if type(result) is int else result

    def describe(self, guard: Guard, numbers: Sequence[str]) -> str:
        """The guard in terms of the inputs, whose `numbers` have these meanings."""

        def spell(text: str, depth: int) -> str:
            def meaning(match: re.Match[str]) -> str:
                if match[2]:
                    return numbers[int(match[2])]
                return spell(self._meanings[int(match[1])], depth - 1) if depth else "..."

            return re.sub(r"\bv(\d+)|numbers\[(\d+)\]", meaning, text)

        return f"{guard.node} needs {spell(guard.condition, 8)}"


def _name(item: Any, trace: Trace, lines: list[str], built: dict[int, str | None]) -> str | None:
    """Add the line that builds an object, once. None for what has no size in it."""
    if id(item) not in built:
        code = _code(item, trace, lambda part: _name(part, trace, lines, built))
        built[id(item)] = code and f"item{len(lines)}"
        if code:
            lines.append(f"{built[id(item)]} = {code}")
    return built[id(item)]


def _code(item: Any, trace: Trace, name: Callable[[Any], str | None]) -> str | None:
    if type(item) is Size:
        return code_of(item)
    if is_dataclass := dataclasses.is_dataclass(item) and not isinstance(item, type):
        parts = [getattr(item, field.name) for field in dataclasses.fields(item)]
    elif isinstance(item, tuple | list):
        parts = [*item]
    else:
        return None
    codes = list(map(name, parts))
    if not any(codes):
        return None
    listed = "".join(f"{code or trace.constant(x)}, " for code, x in zip(codes, parts, strict=True))
    if is_dataclass:
        return f"{trace.constant(type(item))}({listed})"
    if type(item) in (tuple, list):
        return f"({listed})" if type(item) is tuple else f"[{listed}]"
    return f"new({trace.constant(type(item))}, ({listed}))"
