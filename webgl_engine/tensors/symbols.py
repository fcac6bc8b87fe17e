"""Sizes as symbols, so that one recording serves many shapes.

A `Size` stands in for an `int`. It has its value in the present run, and an expression over the
inputs' axes. Arithmetic builds the expression. A comparison gives the present answer and notes a
guard: a condition that a later run must meet to use the recording. Any other use pins the size,
which is a guard too. So code that knows nothing of symbols stays right, and merely records again.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from math import gcd, prod
from typing import Any, NamedTuple, cast

import numpy as np

from webgl_engine.tensors import polynomials
from webgl_engine.tensors.polynomials import Polynomial

_NO_BOUND = -1


def now(size: Any) -> Any:
    """A size in its simplest form: an `int` once guards have fixed it. Anything else as it is."""
    while type(size) is Size and size.epoch != size.trace.epoch:
        size = size.trace.simplified(size)
    return size


def _operation(
    plain: Callable[[Any, Any], Any], symbolic: str | None = None, *, reflected: bool = False
) -> Callable[["Size", Any], Any]:
    """A method of `Size`, by the `symbolic` method of `Trace`. Without one, it pins."""

    def method(self: "Size", other: Any) -> Any:
        if type(other) is not int and type(other) is not Size:
            if isinstance(other, int | np.integer):
                other = int(other)
            elif not isinstance(other, float | complex | np.generic | np.ndarray):
                return NotImplemented
        a, b = (now(other), now(self)) if reflected else (now(self), now(other))
        kinds = type(a), type(b)
        if symbolic is None or kinds not in _SYMBOLIC_PAIRS:
            return plain(int(a) if kinds[0] is Size else a, int(b) if kinds[1] is Size else b)
        trace = a.trace if kinds[0] is Size else b.trace
        key = symbolic, a.terms if kinds[0] is Size else a, b.terms if kinds[1] is Size else b
        if key not in trace.results:
            trace.results[key] = getattr(trace, symbolic)(a, b)
        return now(trace.results[key])

    return method


class Size:
    """It must not subclass `int`, or `range` and numpy would take its value without a guard."""

    __slots__ = ("epoch", "equals", "terms", "trace", "value")
    # numpy's operators leave the work to ours.
    __array_priority__ = 100

    def __init__(self, trace: "Trace", terms: Polynomial, value: int) -> None:
        self.trace, self.terms, self.value, self.epoch = trace, terms, value, -1
        # The simpler size or the number that guards have shown it to be.
        self.equals: Size | int | None = None

    __add__ = __radd__ = _operation(operator.add, "add")
    __mul__ = __rmul__ = _operation(operator.mul, "multiply")
    __sub__ = _operation(operator.sub, "subtract")
    __rsub__ = _operation(operator.sub, "subtract", reflected=True)
    __floordiv__ = _operation(operator.floordiv, "divide")
    __rfloordiv__ = _operation(operator.floordiv, "divide", reflected=True)
    __mod__ = _operation(operator.mod, "modulo")
    __rmod__ = _operation(operator.mod, "modulo", reflected=True)
    __divmod__ = _operation(divmod, "divide_with_remainder")
    __rdivmod__ = _operation(divmod, "divide_with_remainder", reflected=True)
    __eq__ = _operation(operator.eq, "is_equal")
    __ne__ = _operation(operator.ne, "is_unequal")
    __lt__ = _operation(operator.lt, "is_less")
    __gt__ = _operation(operator.lt, "is_less", reflected=True)
    __ge__ = _operation(operator.ge, "is_at_least")
    __le__ = _operation(operator.ge, "is_at_least", reflected=True)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        size = now(self)
        if type(size) is Size:
            size.trace.pin(size)
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(int(self), name)


for _name in ("truediv", "pow", "lshift", "rshift", "and", "or", "xor"):
    _plain = getattr(operator, f"__{_name}__")
    setattr(Size, f"__{_name}__", _operation(_plain))
    setattr(Size, f"__r{_name}__", _operation(_plain, reflected=True))
_SYMBOLIC_PAIRS = ((Size, int), (Size, Size), (int, Size))


class Guard(NamedTuple):
    """A condition in Python, and the node that needed it."""

    condition: str
    node: str


class Trace:
    """The sizes of one recording, and the lines of Python that compute them and test the guards.

    Every size is a polynomial of unknowns. An unknown is an input's number, or the result of
    something that polynomials cannot say, such as rounding. The lines hold only numbers and names
    of the trace's own making.
    """

    def __init__(self, current_node: Callable[[], str]) -> None:
        self.lines: list[str | Guard] = []
        # What each unknown means, for messages.
        self.meanings: list[str] = []
        # The lines call them `constants[0]` and so on.
        self.constants: list[Any] = []
        self.results: dict[Hashable, Any] = {}
        # It moves on whenever some size has become simpler.
        self.epoch = 0
        self._current_node: Callable[[], str] | None = current_node
        self._unknowns: list[Size] = []
        self._lows: list[int] = []
        self._sizes: dict[Polynomial, Size] = {}
        self._by_code: dict[str, Any] = {}

    def unknown(self, code: str, value: int, low: int | None) -> Any:
        """The size that a Python expression gives. It is known to be `low` at least."""
        if code not in self._by_code:
            number = len(self._unknowns)
            self.lines.append(f"v{number} = {code}")
            self.meanings.append(code if code.startswith("numbers") else f"({code})")
            self._lows.append(_NO_BOUND if low is None else low)
            terms = (((number,), 1),)
            self._by_code[code] = self._sizes[terms] = Size(self, terms, value)
            self._unknowns.append(self._sizes[terms])
        return now(self._by_code[code])

    def require(self, condition: str) -> None:
        if condition not in self._by_code:
            assert self._current_node is not None
            self._by_code[condition] = None
            self.lines.append(Guard(condition, self._current_node()))

    def derive(self, function: Callable[..., Sequence[int]], sizes: Sequence[Any]) -> list[Any]:
        """The numbers that a function makes of sizes. Each run calls it again."""
        values = function(*map(value_of, sizes))
        name = f"derived{len(self.constants)}"
        self.lines.append(f"{name} = {self.constant(function)}({', '.join(map(code_of, sizes))})")
        self.require(f"len({name}) == {len(values)}")
        return [self.unknown(f"{name}[{i}]", value, None) for i, value in enumerate(values)]

    def constant(self, item: Any) -> str:
        self.constants.append(item)
        return f"constants[{len(self.constants) - 1}]"

    def close(self) -> None:
        """From now on, a size that was not pinned is an error wherever it turns up."""
        for size in list(self._sizes.values()):
            now(size)
        self.epoch, self._current_node = self.epoch + 1, None
        self.results, self._sizes, self._by_code, self._unknowns = {}, {}, {}, []

    def simplified(self, size: Size) -> Size | int:
        if size.equals is not None:
            return size.equals
        if self._current_node is None:
            raise RuntimeError("a symbolic size has outlived its recording")
        factors = [[self._unknowns[number] for number in monomial] for monomial, _ in size.terms]
        if all(factor.equals is None for each in factors for factor in each):
            size.epoch = self.epoch
            return size
        terms = zip(factors, size.terms, strict=True)
        size.equals = sum(prod(cast(Any, each), start=c) for each, (_, c) in terms)
        return size.equals

    def pin(self, size: Size) -> None:
        self.is_equal(size, size.value)
        size.equals, self.epoch = size.value, self.epoch + 1

    # Arithmetic. One operand at least is a `Size` in its simplest form.

    def add(self, a: Any, b: Any) -> Any:
        return self._size(polynomials.collect(_terms(a) + _terms(b)))

    def subtract(self, a: Any, b: Any) -> Any:
        return self._size(_difference(a, b))

    def multiply(self, a: Any, b: Any) -> Any:
        return self._size(polynomials.product(_terms(a), _terms(b)))

    def divide(self, a: Any, b: Any) -> Any:
        if b == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        if b < 0:
            return -a // -b
        quotient, remainder = polynomials.divide(_terms(a), _terms(b))
        whole, rest = self._size(quotient), self._size(remainder)
        if type(b) is Size:
            # Strides are split this way. An unknown for their quotient would hide their factors.
            if 0 <= value_of(rest) < b.value and 0 <= rest < b:
                return whole
            return self.unknown(f"({code_of(a)}) // ({code_of(b)})", value_of(a) // b.value, None)
        carry, number = divmod(dict(remainder).get((), 0), b)
        varying = [term for term in remainder if term[0]]
        if not varying:
            return whole + carry
        common = gcd(b, *(coefficient for _, coefficient in varying))
        terms = polynomials.collect(
            [*((m, c // common) for m, c in varying), ((), number // common)]
        )
        low, divisor = polynomials.least(terms, self._lows), b // common
        code, value = f"({polynomials.code(terms)}) // {divisor}", self._value(terms) // divisor
        return whole + carry + self.unknown(code, value, low and low // divisor)

    def modulo(self, a: Any, b: Any) -> Any:
        return a - a // b * b

    def divide_with_remainder(self, a: Any, b: Any) -> Any:
        return a // b, a % b

    def larger(self, a: Any, b: Any) -> Any:
        for first, second in ((a, b), (b, a)):
            if self._is_surely_at_least(_difference(first, second), 0):
                return first
        lows = [polynomials.least(_terms(size), self._lows) for size in (a, b)]
        x, y = code_of(a), code_of(b)
        value, low = max(value_of(a), value_of(b)), max(low or _NO_BOUND for low in lows)
        return self.unknown(f"{x} if {x} > {y} else {y}", value, low)

    # Comparisons. They need no guard if the bounds of the unknowns settle them.

    def is_at_least(self, a: Any, b: Any) -> bool:
        answer: bool = value_of(a) >= value_of(b)
        difference = _difference(a, b) if answer else _difference(b, a)
        if not self._is_surely_at_least(difference, not answer):
            self.require(f"{code_of(a)} {'>=' if answer else '<'} {code_of(b)}")
        return answer

    def is_less(self, a: Any, b: Any) -> bool:
        return not a >= b

    def is_equal(self, a: Any, b: Any) -> bool:
        difference = _difference(a, b)
        if (gap := value_of(a) - value_of(b)) != 0:
            if not self._is_surely_at_least(
                polynomials.scaled(difference, 1 if gap > 0 else -1), 1
            ):
                self.require(f"{code_of(a)} != {code_of(b)}")
            return False
        if difference:
            self.require(f"{code_of(a)} == {code_of(b)}")
            if solution := polynomials.solved(difference):
                self._unknowns[solution[0]].equals = self._size(solution[1])
                self.epoch += 1
        return True

    def is_unequal(self, a: Any, b: Any) -> bool:
        return not a == b  # noqa: SIM201 (that is this method)

    def _is_surely_at_least(self, terms: Polynomial, bound: int) -> bool:
        least = polynomials.least(terms, self._lows)
        return least is not None and least >= bound

    def _value(self, terms: Polynomial) -> int:
        return sum(prod([self._unknowns[n].value for n in m], start=c) for m, c in terms)

    def _size(self, terms: Polynomial) -> Any:
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        if terms not in self._sizes:
            self._sizes[terms] = Size(self, terms, self._value(terms))
        return now(self._sizes[terms])


def value_of(size: Any) -> int:
    """The present value, without a guard."""
    return size.value if type(size) is Size else cast(int, size)


def code_of(size: Any) -> str:
    return polynomials.code(_terms(now(size)))


def _terms(size: Any) -> Polynomial:
    return size.terms if type(size) is Size else polynomials.constant(operator.index(size))


def _difference(a: Any, b: Any) -> Polynomial:
    return polynomials.collect(_terms(a) + polynomials.scaled(_terms(b), -1))
