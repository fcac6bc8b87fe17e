"""Symbolic sizes against plain integers: wherever the guards hold, they give the same."""

import contextlib
import itertools
import operator
import random

import numpy as np
import pytest

from webgl_engine import TensorDesc
from webgl_engine.tensors import sizes
from webgl_engine.tensors.resizing import Resizer
from webgl_engine.tensors.symbols import Guard, Trace

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
ARITHMETIC += [sizes.maximum, sizes.minimum, sizes.ceil_div]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def recorded(function, numbers):
    """The function's result for any numbers, by way of symbols; or else a `Guard`."""
    with contextlib.closing(Trace(lambda: "the test")) as trace:
        symbols = [trace.unknown(f"numbers[{i}]", number, 1) for i, number in enumerate(numbers)]
        with sizes.symbols_in_use(True):
            return Resizer(trace, [function(*symbols)])


def random_program(seed):
    def program(*inputs):
        pick, values = random.Random(seed), list(inputs)
        for _ in range(10):
            a, b = pick.choice(values), pick.choice([*values, 1, 2, 4, 6, -3])
            a, b = pick.sample([a, b], 2)
            if pick.random() < 0.25:
                values.append(a if pick.choice(COMPARISONS)(a, b) else -b)
            else:
                values.append(pick.choice(ARITHMETIC)(a, b))
        return values

    return program


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_random_arithmetic_is_right_wherever_its_guards_hold(count):
    served = 0
    for seed in range(count):
        program, first = random_program(seed), random.Random(seed).choices(range(1, 9), k=3)
        try:
            resizer = recorded(program, first)
        except ZeroDivisionError:
            continue
        assert resizer(first) == [program(*first)]
        for numbers in itertools.product((1, 2, 3, 4, 7, 12), repeat=3):
            if not isinstance(result := resizer(numbers), Guard):
                served += 1
                assert result == [program(*numbers)], (seed, numbers)
    assert served > 40 * count


@pytest.mark.parametrize(
    "use",
    [
        lambda n: len(range(n)),
        lambda n: np.zeros((n, 2)).size,
        lambda n: np.array([n, 3]).tolist(),
        lambda n: np.asarray((n, 3), np.int64).tolist(),
        lambda n: (np.arange(9) < n).tolist(),
        lambda n: np.maximum(np.arange(9), n).tolist(),
        lambda n: float(n * np.float32(0.7)),
        lambda n: [0] * n,
        lambda n: "abcdefghij"[n],
        lambda n: n in {5, 6},
        lambda n: f"{n} {n:03d} {n!r}",
        lambda n: (1 / n, n / 2, n**2, 2**n, n >> 1, 1 << n, n & 3, float(n), n.bit_length()),
    ],
)
def test_what_knows_nothing_of_symbols_pins_them(use):
    resizer = recorded(use, [5])
    assert resizer([5]) == [use(5)]
    assert isinstance(resizer([7]), Guard)


def test_reshaping_and_slicing_need_no_narrow_guard():
    def heads(batch, length):
        rows = TensorDesc("float32", (batch * length, 3 * 64)).reshape((batch, length, 3 * 64))
        split = rows.slice(2, 64, 128).reshape((batch, length, 4, 16)).transpose((0, 2, 1, 3))
        assert sizes.same(split.size // (batch * length), 64)
        assert all(sizes.divides(4, stride) for stride in split.strides[:-1])
        return split

    resizer = recorded(heads, [3, 3])
    for numbers in [(1, 1), (1, 50), (8, 2), (7, 7)]:
        (actual,), expected = resizer(numbers), heads(*numbers)
        storage = np.arange(numbers[0] * numbers[1] * 192, dtype=np.float32)
        np.testing.assert_array_equal(actual.view_of(storage), expected.view_of(storage))


def test_a_symbol_that_outlives_its_recording_is_an_error_unless_it_was_pinned():
    kept = []
    recorded(lambda a, b: kept.extend([a, b, b + 1]) or int(b), [3, 5])
    assert (kept[1] * 2, kept[2] * 2) == (10, 12)
    with pytest.raises(RuntimeError, match="outlived"):
        kept[0] + 1
