"""Einsum's equations."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from webgl_engine.errors import InvalidArgumentError

# A letter, or an axis of the ellipsis, counted from its end: -1, -2, ...
Label: TypeAlias = str | int

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""

    def labels(term: str, rank: int | None, spread: int = 0) -> list[Label]:
        match = _TERM.fullmatch(term)
        if match is None:
            raise InvalidArgumentError(f"{term!r} in {equation!r} is not a list of axes")
        before, dots, after = match.groups()
        spread = spread if rank is None else rank - len(before + after)
        found: list[Label] = [*before, *(range(-spread, 0) if dots else ()), *after]
        if rank not in (None, len(found)):
            raise InvalidArgumentError(f"{term!r} in {equation!r} does not name {rank} axes")
        return found

    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise InvalidArgumentError(f"{equation!r} does not name {len(ranks)} operands")
    subscripts = list(map(labels, left.split(","), ranks))
    counts = Counter(label for own in subscripts for label in own)
    if not arrow:
        right = "..." + "".join(
            sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
        )
    result = labels(right, None, sum(isinstance(label, int) for label in counts))
    if len(set(result)) != len(result) or not counts.keys() >= set(result):
        raise InvalidArgumentError(f"the result of {equation!r} has a repeated or unknown axis")
    return subscripts, result
