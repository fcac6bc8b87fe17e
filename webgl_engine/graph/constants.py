"""Making constants: small ones hold their array, large ones only a way to compute it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from weakref import WeakValueDictionary

import numpy as np

from webgl_engine.graph.ir import Constant
from webgl_engine.tensors.dtypes import Array, DType, Shape

SMALL_ELEMENTS = 1024
# A derivation recomputes its inputs recursively, so a longer one stops and keeps its result.
_MAX_DERIVATION_STEPS = 64

_shared = WeakValueDictionary[Hashable, Constant]()


@dataclass(frozen=True)
class _Derivation:
    function: Callable[..., Array]
    inputs: tuple[Constant | None, ...]
    dtype: DType
    steps: int

    def __call__(self) -> Array:
        arrays = [None if item is None else item.load() for item in self.inputs]
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*arrays), self.dtype)


def is_small(constant: Constant) -> bool:
    return prod(constant.shape) <= SMALL_ELEMENTS


def held(array: Array) -> Constant:
    """A constant that keeps its own copy: a view would keep its base alive."""
    kept = np.array(array, order="C")
    kept.flags.writeable = False
    return Constant(kept.dtype, kept.shape, lambda: kept)


def derived(
    function: Callable[..., Array], inputs: Sequence[Constant | None], dtype: DType, shape: Shape
) -> Constant:
    """The constant `function(*inputs)`, which is computed when it is loaded unless it is small."""
    loaders = [item.load for item in inputs if item is not None]
    steps = 1 + sum(loader.steps for loader in loaders if isinstance(loader, _Derivation))
    constant = Constant(dtype, shape, _Derivation(function, tuple(inputs), dtype, steps))
    return (
        held(constant.load()) if is_small(constant) or steps > _MAX_DERIVATION_STEPS else constant
    )


def shared(
    function: Callable[..., Array],
    inputs: Sequence[Constant],
    dtype: DType,
    shape: Shape,
    *settings: Hashable,
) -> Constant:
    """The constant `function(*inputs, *settings)`, as one object for all who derive it.

    So tied weights, and those that both branches of an If read, need only one texture.
    """
    constant = derived(lambda *arrays: function(*arrays, *settings), inputs, dtype, shape)
    return _shared.setdefault((function, *inputs, dtype, *settings), constant)
