"""Shape arithmetic on small arrays that hold symbolic sizes."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.evaluate.host import HostFunction
from webgl_engine.graph.evaluate.operators import MOVERS
from webgl_engine.graph.ir import FUSED_DOMAIN, Link, Node
from webgl_engine.tensors.dtypes import BOOL, Array, DType, as_dtype
from webgl_engine.tensors.sizes import derive, estimate, is_symbolic, maximum, minimum
from webgl_engine.tensors.words import from_words, has_words, objects, to_words

# Shape arithmetic is small. Anything larger is the GPU's work, even if shapes alone decide it.
MAX_HOST_ELEMENTS = 1024

# The first input that decides the shape of the result, as do all after it.
_FIRST_STEERING = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Expand", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"), 1),
}


class Words(NamedTuple):
    """An array of `dtype`, as objects: see tensors/words.py."""

    dtype: DType
    array: Array

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*self.array.flat)

    def present(self) -> Array:
        return from_words(self.dtype, self.array.shape, *map(estimate, self.array.flat))


def evaluate_symbols(
    node: Node, function: HostFunction, inputs: Sequence[Words | None]
) -> list[Words] | None:
    """The node's results, or None if it is not the host's work because their shapes would vary."""
    steering = inputs[_FIRST_STEERING.get(node.op_type, len(inputs)) :]
    if any(x and x.is_symbolic for x in steering):
        return None
    results = function(*[x and x.present() for x in inputs], max_elements=MAX_HOST_ELEMENTS)
    if results is None or not all(has_words(result.dtype) for result in results):
        return None
    moved = len(inputs) if node.op_type == "Concat" else 1
    if node.op_type in MOVERS and not any(x and x.is_symbolic for x in inputs[moved:]):
        arrays = [x and (x.array if i < moved else x.present()) for i, x in enumerate(inputs)]
        output = MOVERS[node.op_type](MAX_HOST_ELEMENTS, *arrays, **node.attributes)
        words = list(output.flat) if isinstance(output, np.ndarray) else [output]
    else:
        words = _by_algebra(node, inputs) or _by_calling(function, inputs, results)
    remaining = iter(words)
    return [
        Words(x.dtype, objects(list(itertools.islice(remaining, x.size)), x.shape)) for x in results
    ]


def _truncated_quotient(a: int, b: int) -> int:
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


# Comparisons become guards.
_ALGEBRA: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Cast": lambda x: x,
    "Div": _truncated_quotient,
    "Max": maximum,
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "And": lambda a, b: bool(a and b),
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Not": operator.not_,
    "Or": lambda a, b: bool(a or b),
}


def _by_algebra(node: Node, inputs: Sequence[Words | None]) -> list[int] | None:
    """Expressions of the inputs' own symbols, so that equal sizes are still seen to be equal."""
    values = [x for x in inputs if x and x.dtype.kind != "f"]
    if len(values) < len(inputs):
        return None
    first = values[0].array
    if node.op_type == "ReduceProd" and first.ndim == 1:
        keeps_all = node.attributes.get("noop_with_empty_axes")
        return None if keeps_all else _within(values[0].dtype, [prod(first)])
    single = Link(node.op_type, tuple(range(len(values))), tuple(node.attributes.items()))
    for link in node.attributes["chain"].links if node.domain == FUSED_DOMAIN else [single]:
        operands, attributes = (
            [values[i] for i in link.operands if i is not None],
            dict(link.attributes),
        )
        function = _ALGEBRA.get(link.op_type) or _LOGIC.get(link.op_type)
        if function is None or attributes.get("fmod"):
            return None
        dtype = (
            BOOL if link.op_type in _LOGIC else as_dtype(attributes.get("to", operands[-1].dtype))
        )
        arrays = np.broadcast_arrays(*[operand.array for operand in operands])
        words = _within(dtype, list(map(function, *[array.flat for array in arrays])))
        if words is None:
            return None
        values.append(Words(dtype, objects(words, arrays[0].shape)))
    return list(values[-1].array.flat)


def _within(dtype: DType, values: list[Any]) -> list[int] | None:
    """The values' words, unless the type would have to round or wrap them."""
    if dtype == BOOL:
        return [int(bool(value)) for value in values]
    if dtype.kind not in "iu" or not has_words(dtype):
        return None
    limits = np.iinfo(dtype)
    return values if all(limits.min <= value <= limits.max for value in values) else None


def _by_calling(
    function: HostFunction, inputs: Sequence[Words | None], results: list[Array]
) -> list[int]:
    """New symbols, for which each run evaluates the node again."""
    kinds = [x and (x.dtype, x.array.shape) for x in inputs]
    shapes = [result.shape for result in results]

    def evaluate(*words: int) -> list[int]:
        remaining = iter(words)
        arrays = [
            kind and from_words(*kind, *itertools.islice(remaining, prod(kind[1])))
            for kind in kinds
        ]
        outputs = function(*arrays, max_elements=MAX_HOST_ELEMENTS) or []
        if [output.shape for output in outputs] != shapes:
            raise InvalidArgumentError("the results have other shapes")
        return [word for output in outputs for word in to_words(output)]

    return list(derive(evaluate, *[word for x in inputs if x for word in x.array.flat]))
