"""Arithmetic on sizes, and ways to ask about them that keep a recording's guards few and wide.

A size is annotated as an `int`, but while a run is recorded it may be a symbol: see symbols.py.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar, cast

from webgl_engine.tensors.symbols import Size, now, value_of

Function = TypeVar("Function", bound=Callable[..., Any])

# The size of the present run, without a guard. It is for choices between ways that are all right.
estimate = value_of


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def is_symbolic(*sizes: int) -> bool:
    return Size in map(type, sizes) and Size in map(type, map(now, sizes))


# The next four add no guard when they say no, so what follows from a no must always be right.


def same(a: int, b: int) -> bool:
    """Whether they are equal in every run."""
    if type(a) is int is type(b):
        return a == b
    a, b = now(a), now(b)
    return a is b if is_symbolic(a, b) else bool(a == b)


def same_sizes(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def divides(divisor: int, size: int) -> bool:
    """Whether the size is a multiple in every run."""
    known = now(size)
    if type(known) is Size:
        return all(coefficient % divisor == 0 for _, coefficient in known.terms)
    return bool(known % divisor == 0)


def fits(size: int, limit: int) -> bool:
    """`size <= limit`."""
    return estimate(size) <= estimate(limit) and size <= limit


def parts_for(size: int, most: int) -> int:
    """A number of parts of at most `most` that hold the size: the fewest, in the present run."""
    count = max(ceil_div(estimate(size), most), 1)
    require_at_most(size, count * most)
    return count


def require_at_most(size: int, limit: int) -> None:
    """Guard what holds in the present run."""
    holds = size <= limit
    assert holds


def several(size: int) -> bool:
    """Whether the size is more than 1 in some run."""
    return is_symbolic(size) or size > 1


def maximum(*sizes: int) -> int:
    """Unlike `max`, it leaves open which is the largest."""
    largest, *others = {size_key(size): now(size) for size in sizes}.values()
    for size in others:
        symbol = next((x for x in (largest, size) if type(x) is Size), None)
        largest = max(largest, size) if symbol is None else symbol.trace.larger(largest, size)
    return cast(int, largest)


def minimum(a: int, b: int) -> int:
    return a + b - maximum(a, b) if is_symbolic(a, b) else min(a, b)


def exceeds(size: int, limit: int) -> int:
    """`size > limit` as 1 or 0, left open."""
    return maximum(size, limit) + 1 - maximum(size, limit + 1)


def derive(function: Callable[..., Sequence[int]], *sizes: int) -> Sequence[int]:
    """`function(*sizes)`, for what the operators of a symbol cannot say."""
    symbol = next((size for size in map(now, sizes) if type(size) is Size), None)
    return function(*map(int, sizes)) if symbol is None else symbol.trace.derive(function, sizes)


def size_key(size: int) -> Hashable:
    """A key that pins nothing. Sizes with equal keys are the `same`."""
    known = now(size)
    return known.terms if type(known) is Size else cast(int, known)


class _Thread(threading.local):
    has_symbols = False


_thread = _Thread()


@contextlib.contextmanager
def symbols_in_use(in_use: bool) -> Iterator[None]:
    before, _thread.has_symbols = _thread.has_symbols, in_use
    try:
        yield
    finally:
        _thread.has_symbols = before


def cached_for_numbers(function: Function) -> Function:
    """Remember a function of sizes, unless symbols are in use: a look-up would pin them."""
    remembered = functools.lru_cache(maxsize=4096)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (function if _thread.has_symbols else remembered)(*arguments)

    return cast(Function, call)
