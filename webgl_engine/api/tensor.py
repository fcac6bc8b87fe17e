"""The tensor that users hold."""

from collections.abc import Sequence
from typing import Any, Literal, NoReturn, cast

import numpy as np
import numpy.typing as npt

from webgl_engine.api.device import Device, checked
from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.frames.pictures import (
    AxisOrder,
    Colours,
    Framing,
    PerChannel,
    image_view,
    is_channels_last,
)
from webgl_engine.gl.attach.foreign import TextureLike
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, Shape, element_type
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tensor import Storage, View


class _Disposed:
    """Stands in for the storage of a tensor that has let go of its own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise ClosedError("the tensor has been disposed")


_DISPOSED = cast(Storage, _Disposed())


class Tensor(View):
    """Values of one ONNX element type, from an array, nested lists or raw bytes.

    The tensor keeps a copy of `data`. Raw bytes are laid out as in ONNX and need a `dtype` (a
    numpy type, or a numpy or ONNX type name) and a `shape`.
    """

    __slots__ = ()

    def __init__(
        self, data: Any, dtype: npt.DTypeLike | None = None, shape: Sequence[int] | None = None
    ) -> None:
        array = to_array(data, dtype, shape).copy()
        self.storage = Storage.holding(array)
        self.desc = TensorDesc(array.dtype, array.shape)

    @staticmethod
    def from_texture(
        texture: TextureLike | Sequence[TextureLike],
        *,
        device: Device,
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
        textures: Sequence[Any] = texture if isinstance(texture, list | tuple) else [texture]
        if not textures:
            raise InvalidArgumentError("from_texture needs at least one texture")
        channels_last, colours = is_channels_last(layout), Colours.of(channels, mean, std)
        framing = Framing.of(size, letterbox, fill, flip_y)
        data = checked(device).frames.read(textures, colours, framing)
        assert data.lease is not None
        data.lease.outlive_owner(device)
        batch = cast(Tensor, Storage.lying_in(data).view())
        return batch.transpose((0, 2, 3, 1)) if channels_last else batch

    @property
    def shape(self) -> Shape:
        return self.desc.shape

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        reshaped = self.reshape(shape)
        self.storage, self.desc = reshaped.storage, reshaped.desc

    @property
    def location(self) -> Literal["cpu", "gpu", "disposed"]:
        if self.storage is _DISPOSED:
            return "disposed"
        return "gpu" if self.storage.home else "cpu"

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """The same values in another shape, sharing the storage if the strides allow."""
        desc = self.desc.reshape(shape)
        return self.view(desc) if desc else Tensor(self.numpy(), shape=shape)

    def numpy(self, *, release: bool = False) -> Array:
        """The values, in a new array. With `release`, the tensor is disposed afterwards."""
        if self.storage.load:
            array = self.on_host().copy()
        else:
            device = cast(Device, device_of(self))
            with device.context, InferenceHandler(device) as handler:
                array = handler.read(self)
        if release:
            self.dispose()
        return array

    def to(self, device: Device) -> "Tensor":
        """A tensor of the same values that stays on the device until it is dropped."""
        if device_of(self) is checked(device) or not self.size:
            return self.view(self.desc)
        uploaded = Storage.holding(self.numpy()).view()
        with InferenceHandler(device, buffer_textures=True) as handler, handler.active():
            return cast(Tensor, handler.hand_over(uploaded))

    def to_texture(
        self,
        *,
        into: TextureLike | None = None,
        flip_y: bool = True,
        layout: AxisOrder = "NCHW",
        channels: str | None = None,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        components: int | None = None,
        dtype: str | None = None,
        device: Device | None = None,
    ) -> Any:
        """Write one image to the texture `into`, or to a new moderngl.Texture, and return that.

        `flip_y`, `layout`, `channels`, `mean` and `std` undo what they do in `from_texture`. A new
        texture has a component for each channel and moderngl's dtype "f4", unless told otherwise.
        A tensor on the host needs a `device`.
        """
        tensor = self if device is None else self.to(device)
        image = tensor.view(image_view(tensor.desc, is_channels_last(layout)))
        if (holder := device_of(tensor)) is None:
            raise InvalidArgumentError("the tensor is on the host: say which device is to draw it")
        colours = Colours.of(channels or image.shape[2], mean, std)
        if len(colours.components) != image.shape[2]:
            raise InvalidArgumentError(f"{channels!r} does not name {image.shape[2]} channels")
        if into is None:
            components = max(colours.components) + 1 if components is None else components
            return holder.frames.write_new(image, colours, flip_y, components, dtype or "f4")
        if (components, dtype) != (None, None):
            raise InvalidArgumentError("components and dtype are for a new texture, not for `into`")
        holder.frames.write(image, colours, flip_y, into)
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


View.public_type = Tensor


def device_of(tensor: View) -> Device | None:
    """The device on which a tensor lies."""
    home = tensor.storage.home
    return cast(Device, home.lease.device) if home and home.lease else None
