"""What a recording may assume of the values that it starts from.

Their kinds (types, ranks, layouts, and which share a storage) must be the same in every run. Their
numbers (sizes, strides, and the contents of shape tensors) may differ, under the guards.
"""

import itertools
import operator
from collections.abc import Hashable, Sequence
from math import prod

from webgl_engine.graph.attributes import array_key
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.desc import TensorDesc, row_major_strides
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div, is_symbolic
from webgl_engine.tensors.words import has_words, to_words
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS, Tape, needs_results
from webgl_engine.textures.tensor import Origin, Storage, TextureData, View


class RunSignature:
    """`key` is equal for values that are alike in everything. `storages` differ between runs."""

    def __init__(self, values: dict[str, Value]) -> None:
        self.values = values
        self._places: dict[Storage, int] = {}
        self.key = tuple([(name, self._exactly(value)) for name, value in values.items()])
        self.storages = list(self._places)

    def _exactly(self, value: Value) -> Hashable:
        if not isinstance(value, View):
            return value if value is None else tuple([self._exactly(item) for item in value])
        storage, desc = value.storage, value.desc
        numbers = storage.shape, desc.dtype, desc.shape, desc.strides, desc.offset
        if storage.origin is Origin.SHAPES:
            return array_key(storage.array()), numbers
        return self.kind_of(storage), numbers

    def kind_of(self, storage: Storage) -> Hashable:
        if storage.origin is Origin.MODEL:
            return storage.id
        if storage.origin is Origin.SHAPES:
            return (
                (storage.dtype, storage.shape) if _is_short(storage) else array_key(storage.array())
            )
        home = storage.home
        place = self._places.setdefault(storage, len(self._places))
        held = home and (home.layout, home.spec[:2], storage.extremes is None)
        return place, storage.dtype, len(storage.shape), held


class Numbers:
    """A signature taken apart, into the values' `kinds` and a flat list of their numbers."""

    def __init__(self, signature: RunSignature) -> None:
        self.signature = signature
        self.numbers: list[int] = []
        # For each group of numbers: the value's name, what they are, and how many.
        self._groups: list[tuple[str, str, int]] = []
        self.kinds = tuple([(name, self._take(name, x)) for name, x in signature.values.items()])

    def meanings(self) -> list[tuple[str, str, int]]:
        return [(name, part, i) for name, part, count in self._groups for i in range(count)]

    def stand_ins(self, sizes: Sequence[int], tape: Tape) -> tuple[dict[str, Value], list[Storage]]:
        """The values with `sizes` for their numbers, and on storages without data.

        So nothing that is recorded depends on this run's data.
        """
        remaining = iter(sizes)
        groups = iter([tuple(itertools.islice(remaining, n)) for _, _, n in self._groups])
        copies: dict[Storage, Storage] = {}

        def stand_in(tensor: View) -> View:
            storage = tensor.storage
            if storage.origin is Origin.RUN:
                copy = _without_data(storage, next(groups))
                storage = copies.setdefault(storage, copy)
            elif _is_short(storage) and is_symbolic(*(words := next(groups))):
                storage = Storage.of_words(storage.dtype, storage.shape, words)
            if _is_plain(tensor):
                return storage.view().read_as(tensor.dtype)
            shape, digits, steps = next(groups), next(groups), row_major_strides(storage.shape)
            *strides, offset = _from_digits(digits, steps or (1,))
            return storage.view(TensorDesc(tensor.dtype, shape, strides, offset))

        values = {name: map_tensors(stand_in, x) for name, x in self.signature.values.items()}
        tape.fed = {copy: old for old, copy in copies.items() if copy.load}
        return values, [copies[storage] for storage in self.signature.storages]

    def _take(self, name: str, value: Value) -> Hashable:
        if not isinstance(value, View):
            items = enumerate(value or ())
            return (
                value if value is None else tuple([self._take(f"{name}[{i}]", x) for i, x in items])
            )
        storage, desc, is_plain = value.storage, value.desc, _is_plain(value)
        groups: list[tuple[str, Sequence[int]]] = []
        if storage.origin is Origin.RUN:
            groups += [("shape" if is_plain else "stored_shape", storage.shape)]
        elif _is_short(storage):
            groups += [("values", to_words(storage.array()))]
        if not is_plain:
            steps = row_major_strides(storage.shape) or (1,)
            groups += [
                ("shape", desc.shape),
                ("steps", _digits((*desc.strides, desc.offset), steps)),
            ]
        for part, numbers in groups:
            self._groups.append((name, part, len(numbers)))
            self.numbers += numbers
        return self.signature.kind_of(storage), is_plain, desc.dtype, desc.rank


def _is_short(storage: Storage) -> bool:
    """Whether it is a shape tensor, or the like."""
    is_small = storage.origin is Origin.SHAPES and prod(storage.shape) <= MAX_STEERING_ELEMENTS
    return is_small and has_words(storage.dtype)


def _is_plain(tensor: View) -> bool:
    shape, desc = tensor.storage.shape, tensor.desc
    return (desc.shape, desc.strides, desc.offset) == (shape, row_major_strides(shape), 0)


def _digits(distances: Sequence[int], steps: Shape) -> list[int]:
    """Each distance as so many steps along each stored axis. Those seldom change with its size."""
    digits = []
    for distance in distances:
        rest = abs(distance)
        for step in steps:
            digit, rest = divmod(rest, step)
            digits.append(digit if distance > 0 else -digit)
    return digits


def _from_digits(digits: Sequence[int], steps: Shape) -> list[int]:
    starts = range(0, len(digits), len(steps))
    return [sum(map(operator.mul, digits[start:], steps)) for start in starts]


def _without_data(storage: Storage, shape: Shape) -> Storage:
    if (home := storage.home) is None:
        return Storage(storage.dtype, shape, load=needs_results, name=storage.name)
    texels = ceil_div(prod(home.layout.stored_shape(shape)), home.layout.lanes(home.dtype))
    data = TextureData(home.dtype, shape, home.layout, home.spec._replace(texels=texels))
    copy = Storage(storage.dtype, shape, home=data, name=storage.name)
    copy.extremes = storage.extremes
    return copy
