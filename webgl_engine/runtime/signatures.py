"""What a recording may assume of the values that it starts from.

Their kinds (types, ranks, layouts, and which share a storage) must be the same in every run. Their
numbers (sizes, strides, and the contents of shape tensors) may differ, under the guards.
"""

import itertools
import operator
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, cast

from webgl_engine.graph.attributes import array_key
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.desc import TensorDesc, row_major_strides
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div, is_symbolic
from webgl_engine.tensors.words import has_words, to_words
from webgl_engine.textures.room import Room
from webgl_engine.textures.tape import MAX_STEERING_ELEMENTS, Tape, needs_results
from webgl_engine.textures.tensor import Origin, Storage, TextureData, View


class RunSignature:
    """The values that a stretch starts from. Their `storages` differ between runs."""

    def __init__(self, values: dict[str, Value]) -> None:
        self.values = values
        self._places: dict[Storage, int] = {}
        # A model has dozens of caches, so only the first of a kind brings its numbers. The others
        # are its twins: each one's name, the first one's, and the place of its storage.
        self.twins: list[tuple[str, str, int]] = []
        self.distinct: dict[str, Value] = {}
        places, firsts, last, first = self._places, dict[Hashable, str](), None, ""
        for name, value in values.items():
            if isinstance(value, View) and (home := value.storage.home) and home.room:
                # Comparing is quicker than hashing, since twins mostly share these objects.
                if (kind := (value.desc, home.spec, home.shape)) != last:
                    last, first = kind, firsts.setdefault(kind, name)
                if first is not name:
                    self.twins.append((name, first, places.setdefault(value.storage, len(places))))
                    continue
            self.distinct[name] = value
            map_tensors(self._place, value)
        self.storages = list(places)

    def key(self) -> Hashable:
        """It is equal for values that are alike in everything."""
        return *self.twins, *[(name, self._exactly(x)) for name, x in self.distinct.items()]

    def _place(self, tensor: View) -> None:
        if tensor.storage.origin is Origin.RUN:
            self._places.setdefault(tensor.storage, len(self._places))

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
        held = home and (home.layout, home.spec[:2], storage.extremes is None, not home.room)
        return self._places[storage], storage.dtype, len(storage.shape), held


class Numbers:
    """A signature taken apart, into the values' `kinds` and a flat list of their numbers."""

    def __init__(self, signature: RunSignature) -> None:
        self.signature = signature
        self.numbers: list[int] = []
        # For each group of numbers: the value's name, what they are, and how many.
        self._groups: list[tuple[str, str, int]] = []
        distinct = [(name, self._take(name, x)) for name, x in signature.distinct.items()]
        self.kinds = distinct, signature.twins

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
            if (axis := _token_axis(tensor)) is not None:
                stored = TensorDesc(tensor.dtype, next(groups)).move_axis(axis, 0).shape
                storage = copies.setdefault(storage, _without_data(storage, stored))
                return storage.view(TensorDesc(tensor.dtype, stored).move_axis(0, axis))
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

        def twin(tensor: View, first: View) -> View:
            copy = _without_data(tensor.storage, first.storage.shape)
            return copies.setdefault(tensor.storage, copy).view(first.desc)

        values: dict[str, Any] = {}
        firsts = {name: first for name, first, _ in self.signature.twins}
        for name, x in self.signature.values.items():
            first = firsts.get(name)
            values[name] = twin(cast(View, x), values[first]) if first else map_tensors(stand_in, x)
        tape.fed = {copy: old for old, copy in copies.items() if copy.load}
        return values, [copies[storage] for storage in self.signature.storages]

    def _take(self, name: str, value: Value) -> Hashable:
        if not isinstance(value, View):
            items = enumerate(value or ())
            return (
                value if value is None else tuple([self._take(f"{name}[{i}]", x) for i, x in items])
            )
        storage, desc, axis = value.storage, value.desc, _token_axis(value)
        is_plain = axis is not None or _is_plain(value)
        groups: list[tuple[str, Sequence[int]]] = []
        if axis is not None:
            groups += [("shape", desc.shape)]
        elif storage.origin is Origin.RUN:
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
        return self.signature.kind_of(storage), is_plain, desc.dtype, desc.rank, axis


def _is_short(storage: Storage) -> bool:
    """Whether it is a shape tensor, or the like."""
    is_small = storage.origin is Origin.SHAPES and prod(storage.shape) <= MAX_STEERING_ELEMENTS
    return is_small and has_words(storage.dtype)


def _is_plain(tensor: View) -> bool:
    shape, desc = tensor.storage.shape, tensor.desc
    return (desc.shape, desc.strides, desc.offset) == (shape, row_major_strides(shape), 0)


def _token_axis(tensor: View) -> int | None:
    """The axis that a cache stores first. With it, its shape says all about it."""
    storage, desc = tensor.storage, tensor.desc
    shape = storage.shape
    if storage.home and storage.home.room and len(desc.shape) == len(shape) and not desc.offset:
        strides = row_major_strides(shape)
        for axis in reversed(range(len(shape))):
            if desc.shape == _moved(shape, axis) and desc.strides == _moved(strides, axis):
                return axis
    return None


def _moved(numbers: Shape, axis: int) -> Shape:
    """With the first one at `axis`."""
    return numbers[1 : axis + 1] + numbers[:1] + numbers[axis + 1 :]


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
    data.room = home.room and Room()
    copy = Storage(storage.dtype, shape, home=data, name=storage.name)
    copy.extremes = storage.extremes
    return copy
