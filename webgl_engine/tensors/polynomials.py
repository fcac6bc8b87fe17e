"""Polynomials with integer coefficients, in one form so that equal ones compare so."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd, prod
from typing import TypeAlias

# The numbers of the unknowns that are multiplied, in order. () stands for 1.
Monomial: TypeAlias = tuple[int, ...]
# Monomials with their coefficients, the highest first. () is 0.
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]


def collect(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def scaled(a: Polynomial, factor: int) -> Polynomial:
    return tuple([(monomial, c * factor) for monomial, c in a]) if factor else ()


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    return collect([(tuple(sorted(m + n)), c * d) for m, c in a for n, d in b])


def divide(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder, of which no term is a multiple of b's highest."""
    (lead, factor), quotient, remainder = b[0], [], []
    while a:
        monomial, coefficient = a[0]
        rest = Counter(monomial) - Counter(lead)
        if coefficient % factor or rest.total() != len(monomial) - len(lead):
            remainder.append(a[0])
            a = a[1:]
            continue
        quotient.append((tuple(rest.elements()), coefficient // factor))
        a = collect(a + scaled(product((quotient[-1],), b), -1))
    return collect(quotient), tuple(remainder)


def solved(a: Polynomial) -> tuple[int, Polynomial] | None:
    """An unknown and what it equals where `a` is 0, if one can be told. Later ones come first."""
    common = gcd(*(coefficient for _, coefficient in a))
    for monomial, coefficient in a:
        others = [(m, -c // coefficient) for m, c in a if m != monomial]
        is_alone = len(monomial) == 1 and not any(monomial[0] in m for m, _ in others)
        if is_alone and abs(coefficient) == common:
            return monomial[0], tuple(others)
    return None


def least(a: Polynomial, lows: Sequence[int]) -> int | None:
    """A lower bound, from those of the unknowns. A negative one among those stands for none."""
    total = 0
    for monomial, coefficient in a:
        bounds = [lows[unknown] for unknown in monomial]
        if bounds and (coefficient < 0 or min(bounds) < 0):
            return None
        total += coefficient * prod(bounds)
    return total


def code(a: Polynomial) -> str:
    """A Python expression of `v0`, `v1` and so on."""
    terms = [[str(c)] * (c != 1 or not m) + [f"v{unknown}" for unknown in m] for m, c in a]
    return " + ".join(map(" * ".join, terms)).replace("+ -", "- ") or "0"
