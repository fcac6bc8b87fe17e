"""Finding the layers that a graph repeats, so that all but one are recorded as whole copies."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from webgl_engine.ops.registry import Value
from webgl_engine.runtime.instruction import Instruction
from webgl_engine.runtime.precedents import Case
from webgl_engine.textures.dispatcher import Dispatcher

# Bounds on the search, in nodes. A layer's first node may recur within it, as a MatMul does.
_SMALLEST, _LARGEST, _MAX_RECURRENCES = 4, 1024, 32


class Layer:
    """Consecutive instructions. Layers of one `kind` have alike ones, wired alike."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._instructions = instructions
        self._labels = [each.node.label for each in instructions]
        self._last_reads = {name for each in instructions for name in each.last_reads}
        self._arguments: list[Any] = []
        self._variables: list[tuple[int, str]] = []
        self._outputs: list[str] = []
        numbers = {"": 0}
        wiring = []
        for each in instructions:
            for name, constant in each.operands():
                if name not in numbers:
                    if constant is None:
                        self._variables.append((len(self._arguments), name))
                    self._arguments.append(constant)
                wiring.append(numbers.setdefault(name, len(numbers)))
            for name in filter(None, each.node.outputs):
                numbers[name] = len(numbers)
                if name not in self._last_reads:
                    self._outputs.append(name)
        kinds = tuple(each.kind for each in instructions)
        self.kind: Hashable = kinds, tuple(wiring), tuple(map(numbers.get, self._outputs))

    def record(self, handler: Dispatcher, values: dict[str, Value]) -> Iterator[int]:
        """Yields how many more instructions are done, since any of them may end the recording."""
        arguments = self._arguments.copy()
        for index, name in self._variables:
            arguments[index] = values[name]
        variables = [arguments[index] for index, _ in self._variables]
        case = Case(handler, self.kind, arguments, variables, self._labels)
        if results := case.follow():
            values.update(zip(self._outputs, results, strict=True))
            for name in self._last_reads:
                values.pop(name, None)
            yield len(self._instructions)
            return
        for instruction in self._instructions:
            instruction.run(values)
            yield 1
        case.decide([values[name] for name in self._outputs])


def find_layers(instructions: Sequence[Instruction]) -> dict[int, Layer]:
    """Each layer that has one of its kind, by the position at which it starts."""
    alike: dict[Hashable, dict[int, Layer]] = {}
    for start, size in _repeats([each.kind for each in instructions]):
        layer = Layer(instructions[start : start + size])
        alike.setdefault(layer.kind, {})[start] = layer
    layers: dict[int, Layer] = {}
    for group in alike.values():
        if len(group) > 1:
            # It stands for the description, which is slow to hash.
            kind = object()
            for layer in group.values():
                layer.kind = kind
            layers |= group
    return layers


def _repeats(kinds: list[object]) -> Iterator[tuple[int, int]]:
    """The start and size of stretches that equal their neighbours. None equals nothing."""
    recurs_at, latest = [0] * len(kinds), dict[object, int]()
    for position in reversed(range(len(kinds))):
        if kinds[position] is not None:
            recurs_at[position] = latest.get(kinds[position], 0)
            latest[kinds[position]] = position
    start = 0
    while start < len(kinds):
        size, copies, again = 1, 0, start
        for _ in range(_MAX_RECURRENCES):
            again = recurs_at[again]
            if not 0 < again - start <= _LARGEST:
                break
            period, end = again - start, again
            while end < len(kinds) and kinds[end] is not None and kinds[end] is kinds[end - period]:
                end += 1
            found = (end - again) // period
            if period >= _SMALLEST and found * (period - 1) > copies * size:
                size, copies = period, found
        if copies:
            yield from ((start + copy * size, size) for copy in range(copies + 1))
        start += (copies + 1) * size
