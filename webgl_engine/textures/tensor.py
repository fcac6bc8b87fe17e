"""Tensors as the engine sees them: views of a storage that lies on the host or in a texture."""

import copy
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Self, cast

import numpy as np

from webgl_engine.codegen.layouts import Layout
from webgl_engine.errors import ClosedError
from webgl_engine.gl.objects.texture import Texture
from webgl_engine.gl.objects.transfers import Download
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType, Shape
from webgl_engine.tensors.sizes import derive, is_symbolic, same
from webgl_engine.tensors.words import from_words, objects, to_words
from webgl_engine.textures.manager import Lease, new_tensor_id
from webgl_engine.textures.room import Ends, Room, copy_start
from webgl_engine.textures.verdicts import Verdict


class Origin(enum.Enum):
    """Where values come from, which says when they can change."""

    MODEL = "a weight or another constant"
    SHAPES = "worked out on the host from shapes and constants"
    RUN = "fed or computed, so different in every run"


@dataclass(frozen=True, eq=False)
class Table:
    """Values on the host that follow from symbolic sizes: `function(*sizes)`."""

    function: Callable[..., Array]
    sizes: Sequence[int]

    def __call__(self) -> Array:
        """It pins the sizes."""
        return self.function(*map(int, self.sizes))


@dataclass(eq=False, slots=True, weakref_slot=True, repr=False)
class TextureData(Slot):
    """A tensor as it lies in one texture. In a recording that has not run, it has none yet."""

    lease: Lease | None = None
    # For a cache: its texture's room, and the texel from which on its own values are zeros.
    room: Room | None = None
    filled: Ends = (0,)
    awaits_upload: bool = False
    # What a handler hands out keeps its tensor alive, and what it caches does not.
    held: "View | None" = None
    cached_for: "tuple[Callable[[], Any], TensorDesc] | None" = None

    @property
    def tensor(self) -> Any:
        if self.cached_for is None:
            return self.held
        storage, desc = self.cached_for
        return storage().view(desc)

    @property
    def texture(self) -> Any:
        """A moderngl.Texture, unless the handler uses buffer textures."""
        return self._texture().handle

    @property
    def name(self) -> int:
        """OpenGL's name for the texture."""
        return self._texture().name

    @property
    def live_id(self) -> int:
        """The id under which the manager holds the texture."""
        if self.lease is None or self.lease.id not in self.lease.device.manager:
            raise ClosedError("the tensor's texture was freed with its handler or session")
        if self.room and self.room.filled != self.filled and min(self.filled) < self.spec.texels:
            self._move_out(self.lease)
        return self.lease.id

    def start_download(self, shape: Shape, dtype: DType) -> Download:
        """Start to read the texture's first values. The context must be current."""
        tensor_id = self.live_id
        assert self.lease is not None
        manager = self.lease.device.manager
        return manager.start_download(tensor_id, manager.host_array(tensor_id, shape, dtype))

    def _move_out(self, shared: Lease) -> None:
        """A longer cache has been written over this one's zeros, so it needs its own texture."""
        device = shared.device
        with device.context:
            number = device.manager.allocate(Lease, self, None, pooled=False, brief=False)
            own = Lease(device, number)
            copy_start(shared, self.filled, own, self)
            texture = device.manager.texture(number)
            self.lease, self.room = own, Room(texture.name, texture.capacity, self.filled)

    def _texture(self) -> Texture:
        tensor_id = self.live_id
        assert self.lease is not None
        return self.lease.device.manager.texture(tensor_id)

    @classmethod
    def like(cls, slot: Slot, lease: Lease | None = None) -> "TextureData":
        """Room for the same kind of tensor."""
        return cls(slot.dtype, slot.shape, slot.layout, slot.spec, lease)

    def of(self, tensor: "View", layout: Layout) -> "TextureData":
        """The same texture, as that of a tensor which it holds from its start."""
        cache = self.lease, self.room, self.filled
        return TextureData(self.dtype, tensor.shape, layout, self.spec, *cache, held=tensor)

    def __repr__(self) -> str:
        return f"<TextureData {self.dtype}{list(self.shape)} in {self.layout}>"


class Storage:
    """The values that a tensor and its views share.

    On the host, `load` gives them in row-major order. On a GPU, they lie in their `home`.
    """

    __slots__ = (
        "__weakref__", "dtype", "extremes", "home", "id", "load", "name", "origin", "shape",
        "verdicts", "version", "words",
    )  # fmt: skip

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        origin: Origin = Origin.RUN,
        load: Callable[[], Array] | None = None,
        home: TextureData | None = None,
        name: str = "",
    ) -> None:
        self.id = home.lease.id if home and home.lease else new_tensor_id()
        self.dtype, self.shape, self.origin = dtype, shape, origin
        self.load, self.home, self.name = load, home, name
        # For a `Table` of a few values that are symbols themselves: their words, as objects.
        self.words: Array | None = None
        # Of the checks that shaders made while they computed the values.
        self.verdicts: Sequence[Verdict] = ()
        # The least and the greatest of integers that were uploaded: checks then need no shader.
        self.extremes: Array | None = None
        # How often a program has overwritten the values, which outdates every cached copy.
        self.version = 0

    @classmethod
    def holding(cls, array: Array, origin: Origin = Origin.RUN, name: str = "") -> "Storage":
        return cls(array.dtype, array.shape, origin, lambda: array, name=name)

    @classmethod
    def of_words(cls, dtype: DType, shape: Shape, words: Sequence[int]) -> "Storage":
        """Values that follow from shapes, some of which may be symbols."""
        table = Table(functools.partial(from_words, dtype, shape), words)
        if not is_symbolic(*words):
            return cls.holding(table(), Origin.SHAPES)
        storage = cls(dtype, shape, Origin.SHAPES, table)
        storage.words = objects(words, shape)
        return storage

    @property
    def varies(self) -> bool:
        """Whether each run of a recording has values of its own."""
        return self.origin is Origin.RUN or type(self.load) is Table

    @classmethod
    def lying_in(cls, home: TextureData) -> "Storage":
        return cls(home.dtype, home.shape, home=home)

    def enforce_verdicts(self) -> None:
        for verdict in self.verdicts:
            verdict.enforce()

    def array(self) -> Array:
        assert self.load is not None
        return np.asarray(self.load(), order="C")

    def bits(self) -> tuple[int, ...]:
        """A single value on the host, as two uniform words."""
        if self.words is not None:
            return tuple(derive(_halves, self.words.flat[0]))
        return tuple(np.frombuffer(self.array().tobytes().ljust(8, b"\0"), np.int32).tolist())

    def view(self, desc: TensorDesc | None = None) -> "View":
        """The whole storage, or what `desc` picks from it."""
        view = object.__new__(View.public_type)
        view.storage, view.desc = self, desc or TensorDesc(self.dtype, self.shape)
        return view


class View:
    """A description over a storage: all that the engine knows of a tensor."""

    __slots__ = ("desc", "storage")
    desc: TensorDesc
    storage: Storage
    # The subclass that users hold. Every view is made as one, so any can be handed out as it is.
    public_type: ClassVar[type["View"]]

    @property
    def id(self) -> int:
        """Identifies the values: a view has the id of the tensor that it looks at."""
        return self.storage.id

    @property
    def dtype(self) -> DType:
        return self.desc.dtype

    @property
    def shape(self) -> Shape:
        return self.desc.shape

    @property
    def rank(self) -> int:
        return len(self.desc.shape)

    @property
    def size(self) -> int:
        return prod(self.desc.shape)

    @property
    def is_cache(self) -> bool:
        """Whether it is all of a storage that can grow in place."""
        storage = self.storage
        is_all = self.dtype == storage.dtype and same(self.size, prod(storage.shape))
        return bool(storage.home and storage.home.room) and is_all

    def view(self, desc: TensorDesc) -> Self:
        """The same storage under a description derived from this tensor's."""
        return cast(Self, self.storage.view(desc))

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        return self.view(self.desc.transpose(axes))

    def reshape(self, shape: Sequence[int]) -> Self:
        """For a shape that the strides are known to allow."""
        desc = self.desc.reshape(shape)
        assert desc is not None
        return self.view(desc)

    def read_as(self, dtype: DType) -> Self:
        """Stored float16 values as float32, or the reverse: to a shader both are `float`.

        Nothing is converted, or rounded, until the values are written somewhere.
        """
        if dtype == self.desc.dtype:
            return self
        desc = copy.copy(self.desc)
        desc.dtype = dtype
        return cast(Self, self.storage.view(desc))

    def as_stored(self) -> Self:
        return self.read_as(self.storage.dtype)

    def on_host(self) -> Array:
        """The values of a view that lies on the host, without a copy if they have its type."""
        if self.desc.dtype is self.storage.dtype:
            return self.desc.view_of(self.storage.array())
        return converted(self.as_stored().desc.view_of(self.storage.array()), self.dtype)

    def words(self) -> Array:
        """The same as objects, among which symbols stay open: see tensors/words.py."""
        if self.storage.words is None:
            return objects(to_words(self.on_host()), self.shape)
        return self.desc.view_of(self.storage.words)


def converted(stored: Array, dtype: DType) -> Array:
    """Stored values, in the type that a view reads them as."""
    if stored.dtype == dtype:
        return stored
    with np.errstate(over="ignore"):
        return stored.astype(dtype)


def _halves(word: int) -> tuple[int, int]:
    """The low and the high 32 bits, as uniforms hold them."""
    return (word + 2**31) % 2**32 - 2**31, ((word >> 32) + 2**31) % 2**32 - 2**31
