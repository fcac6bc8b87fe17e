"""Tensors: a description over storage that lies on the host, on a GPU, or both."""

import enum
import itertools
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, cast

import numpy as np
import numpy.typing as npt

from webgl_engine.errors import ClosedError, InvalidArgumentError, LimitError
from webgl_engine.limits import MAX_ELEMENTS, MAX_RANK
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType, Shape, element_type
from webgl_engine.textures.pictures import AxisOrder, Colours, Framing, PerChannel, is_channels_last

if TYPE_CHECKING:
    from webgl_engine.gl.device import Device
    from webgl_engine.gl.foreign import TextureLike
    from webgl_engine.textures.layouts import Layout
    from webgl_engine.textures.slots import Slot

_storage_ids = itertools.count(1)
# numpy counts even an empty array's strides in bytes, in 63 bits.
_MAX_EMPTY_SPAN = 2**58


class Origin(enum.Enum):
    """Where values come from, which says when they can change."""

    MODEL = "a weight or another constant"
    SHAPES = "worked out on the host from shapes and constants"
    RUN = "fed or computed, so different in every run"


class Mirror(NamedTuple):
    """How computed integers follow from a feed, so that the host can test them as indices.

    Each step takes a view of the values so far, and casts it to each of some types in turn.
    """

    feed: "Storage"
    steps: tuple[tuple[TensorDesc, tuple[DType, ...]], ...] = ()


class Storage:
    """The values that a tensor and its views share. `load` gives them in row-major order."""

    __slots__ = (
        "dtype",
        "id",
        "load",
        "mirror",
        "name",
        "origin",
        "rearranged",
        "shape",
        "slot",
        "twins",
    )

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        origin: Origin = Origin.RUN,
        load: Callable[[], Array] | None = None,
        slot: "Slot | None" = None,
        name: str = "",
    ) -> None:
        self.id = next(_storage_ids)
        self.dtype, self.shape, self.origin = dtype, shape, origin
        self.load, self.slot, self.name = load, slot, name
        self.mirror: Mirror | None = None
        # The handlers' caches live here, so that they end with the last view of the values.
        self.twins: dict[tuple[Hashable, TensorDesc, Layout], Slot] = {}
        self.rearranged: dict[Hashable, Tensor] = {}

    @classmethod
    def holding(cls, array: Array, origin: Origin = Origin.RUN, name: str = "") -> "Storage":
        return cls(array.dtype, array.shape, origin, lambda: array, name=name)

    def array(self) -> Array:
        assert self.load is not None
        return np.asarray(self.load(), order="C")

    def tensor(self, desc: TensorDesc | None = None) -> "Tensor":
        """The whole storage, or a view of it."""
        tensor = Tensor.__new__(Tensor)
        tensor.storage, tensor.desc = self, desc or TensorDesc(self.dtype, self.shape)
        return tensor


class _Disposed:
    """Stands in for the storage of a tensor that has let go of its own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise ClosedError("the tensor has been disposed")


_DISPOSED = cast(Storage, _Disposed())


def check_size(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor of rank {len(shape)} is past the limit of {MAX_RANK}")
    if prod(shape) > MAX_ELEMENTS:
        raise LimitError(f"a tensor of shape {shape} is past the limit of {MAX_ELEMENTS} elements")
    if 0 in shape and prod(filter(None, shape)) > _MAX_EMPTY_SPAN:
        raise LimitError(f"the shape {shape} is past the limit of what numpy can describe")


class Tensor:
    """Values of one ONNX element type, from an array, nested lists or raw bytes.

    The tensor keeps a copy of `data`. Raw bytes are laid out as in ONNX and need a `dtype` (a
    numpy type, or a numpy or ONNX type name) and a `shape`.
    """

    __slots__ = ("desc", "storage")

    def __init__(
        self, data: Any, dtype: npt.DTypeLike | None = None, shape: Sequence[int] | None = None
    ) -> None:
        array = to_array(data, dtype, shape).copy()
        self.storage = Storage.holding(array)
        self.desc = TensorDesc(array.dtype, array.shape)

    @staticmethod
    def from_texture(
        texture: "TextureLike | Sequence[TextureLike]",
        *,
        device: "Device",
        channels: int | str = 3,
        flip_y: bool = True,
        layout: AxisOrder = "NCHW",
        size: Sequence[int] | None = None,
        letterbox: bool = False,
        fill: float = 0.0,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
    ) -> "Tensor":
        """A float32 copy, made on the GPU, of a texture or of a list of them as a batch.

        A texture is a moderngl.Texture or an OpenGL name in an attached device's context.
        `channels` is a count, or letters such as "bgr". `flip_y` puts a rendered frame's top row
        first. `size`, a (width, height), resizes bilinearly; with `letterbox` the picture keeps
        its proportions and `fill` surrounds it. The values are `(colour - mean) / std`.
        """
        from webgl_engine.textures.interop import interop_of

        textures: Sequence[Any] = texture if isinstance(texture, list | tuple) else [texture]
        if not textures:
            raise InvalidArgumentError("from_texture needs at least one texture")
        channels_last, colours = is_channels_last(layout), Colours.of(channels, mean, std)
        batch = interop_of(device).read(
            textures, colours, Framing.of(size, letterbox, fill, flip_y)
        )
        return batch.transpose((0, 2, 3, 1)) if channels_last else batch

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

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        reshaped = self.reshape(shape)
        self.storage, self.desc = reshaped.storage, reshaped.desc

    @property
    def rank(self) -> int:
        return len(self.desc.shape)

    @property
    def size(self) -> int:
        return prod(self.desc.shape)

    @property
    def location(self) -> Literal["cpu", "gpu", "disposed"]:
        if self.storage is _DISPOSED:
            return "disposed"
        return "gpu" if self.storage.slot else "cpu"

    def view(self, desc: TensorDesc) -> "Tensor":
        """The same storage under a description derived from this tensor's."""
        return self.storage.tensor(desc)

    def transpose(self, axes: Sequence[int] | None = None) -> "Tensor":
        return self.view(self.desc.transpose(axes))

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """The same values in another shape, sharing the storage if the strides allow."""
        desc = self.desc.reshape(shape)
        return self.view(desc) if desc else Tensor(self.numpy(), shape=shape)

    def numpy(self, *, release: bool = False) -> Array:
        """The values, in a new array. With `release`, the tensor is disposed afterwards."""
        from webgl_engine.textures.handler import read_back

        storage = self.storage
        array = self.desc.view_of(storage.array()).copy() if storage.load else read_back(self)
        if release:
            self.dispose()
        return array

    def to(self, device: "Device") -> "Tensor":
        """A tensor of the same values that stays on the device until it is dropped."""
        from webgl_engine.textures.handler import place_on

        return place_on(device, self)

    def to_texture(
        self,
        *,
        into: "TextureLike | None" = None,
        flip_y: bool = True,
        layout: AxisOrder = "NCHW",
        channels: str | None = None,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        components: int | None = None,
        dtype: str | None = None,
        device: "Device | None" = None,
    ) -> Any:
        """Write one image to the texture `into`, or to a new moderngl.Texture, and return that.

        `flip_y`, `layout`, `channels`, `mean` and `std` undo what they do in `from_texture`. A new
        texture has a component for each channel and moderngl's dtype "f4", unless told otherwise.
        A tensor on the host needs a `device`.
        """
        from webgl_engine.textures.interop import as_image, interop_of

        image, device = as_image(self, is_channels_last(layout), device)
        colours = Colours.of(channels or image.shape[2], mean, std)
        if len(colours.components) != image.shape[2]:
            raise InvalidArgumentError(f"{channels!r} does not name {image.shape[2]} channels")
        if into is None:
            components = max(colours.components) + 1 if components is None else components
            return interop_of(device).write_new(image, colours, flip_y, components, dtype or "f4")
        if (components, dtype) != (None, None):
            raise InvalidArgumentError("components and dtype are for a new texture, not for `into`")
        interop_of(device).write(image, colours, flip_y, into)
        return into

    def dispose(self) -> None:
        """Let go of the values. Their memory is freed once no view needs it."""
        self.storage = _DISPOSED

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Tensor {element_type(self.dtype).name}{list(self.shape)} {self.location}>"
