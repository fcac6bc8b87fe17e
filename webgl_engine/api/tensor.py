"""The tensor that users hold."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, cast

import numpy as np
import numpy.typing as npt

from webgl_engine.api.device import Device, checked
from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.frames.crops import Batch
from webgl_engine.frames.pictures import (
    AxisOrder,
    Colours,
    Framing,
    PerChannel,
    image_view,
    is_channels_last,
    regions_in,
)
from webgl_engine.frames.steps import Drawing
from webgl_engine.gl.attach.foreign import TextureLike
from webgl_engine.gl.attach.framebuffers import AttachmentName, FramebufferLike
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import STRING, Array, Shape, as_dtype, element_type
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

    __slots__ = ("_frames",)
    # Where a tensor that was read from frames came from.
    _frames: tuple[Device, Batch]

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
        dtype: npt.DTypeLike = "float32",
        region: npt.ArrayLike | None = None,
        layer: int | Sequence[int] | None = None,
        antialias: bool = False,
    ) -> "Tensor":
        """A copy, made on the GPU, of a texture or of a list of them as a batch.

        A texture is a moderngl object or an OpenGL name in an attached device's context. An array
        texture gives an image for each `layer`, by default all. `region` is (x, y, width, height)
        from the bottom left, or a list of them for a batch of crops.

        `channels` is a count, or letters such as "bgr". `flip_y` puts a rendered frame's top row
        first. `size`, a (width, height), resizes bilinearly, or averages with `antialias`; with
        `letterbox` the picture keeps its proportions and `fill` surrounds it. The values are
        `(colour - mean) / std`, and as uint8 255 times that.
        """
        colours = Colours.of(channels, mean, std)
        framing = Framing.of(region, layer, size, letterbox, fill, flip_y, antialias)
        read = checked(device).frames.read_textures
        return _read(device, read, texture, layout, dtype, colours, framing)

    @staticmethod
    def from_framebuffer(
        framebuffer: FramebufferLike | Sequence[FramebufferLike],
        *,
        device: Device,
        attachment: AttachmentName = 0,
        channels: int | str = 3,
        flip_y: bool = True,
        layout: AxisOrder = "NCHW",
        size: Sequence[int] | None = None,
        letterbox: bool = False,
        fill: float = 0.0,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        dtype: npt.DTypeLike = "float32",
        region: npt.ArrayLike | None = None,
        layer: int | Sequence[int] | None = None,
        antialias: bool = False,
    ) -> "Tensor":
        """As `from_texture`, for a colour `attachment`, or "depth", of any framebuffer.

        A framebuffer is a moderngl object or an OpenGL name; 0 is the window.
        """
        colours = Colours.of(channels, mean, std)
        framing = Framing.of(region, layer, size, letterbox, fill, flip_y, antialias)
        read = functools.partial(checked(device).frames.read_framebuffers, attachment)
        return _read(device, read, framebuffer, layout, dtype, colours, framing)

    def boxes_to_frame(self, boxes: npt.ArrayLike, *, image: int | None = None) -> Array:
        """Boxes (left, top, right, bottom) in this tensor's pixels, as regions of its frame.

        For a batch, the first axis counts the images, unless all the boxes belong to one `image`.
        """
        return self._origin()[1].regions_of(boxes, image)

    def masks_to_frame(
        self, masks: "Tensor | npt.ArrayLike", *, image: int | None = None
    ) -> "Tensor":
        """Masks (..., height, width) that cover this tensor's images, laid over the whole frame.

        They may have any resolution. Outside the region that was read, the result is 0.
        """
        device, batch = self._origin()
        given = masks if isinstance(masks, Tensor) else Tensor(masks)
        return _kept(device.frames.map_masks(given, batch, image), device)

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
        array = self.on_host().copy() if self.storage.load else self._download()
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

    def astype(self, dtype: npt.DTypeLike) -> "Tensor":
        """The values in another type. On the GPU they convert as ONNX's Cast does."""
        wanted, device = as_dtype(dtype), device_of(self)
        if wanted == self.dtype:
            return self.view(self.desc)
        if device is None:
            array = self.numpy()
            # The constructor refuses to turn text into numbers, or the reverse.
            return Tensor(array if STRING in (wanted, self.dtype) else array.astype(wanted), wanted)
        return _kept(device.frames.cast(self, wanted), device)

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
        holder, image, colours = self._as_image(device, layout, channels, mean, std)
        drawing = Drawing(colours, bool(flip_y))
        if into is None:
            components = max(colours.components) + 1 if components is None else components
            return holder.frames.write_new(image, drawing, components, dtype or "f4")
        if (components, dtype) != (None, None):
            raise InvalidArgumentError("components and dtype are for a new texture, not for `into`")
        holder.frames.write(image, drawing, into)
        return into

    def to_framebuffer(
        self,
        framebuffer: FramebufferLike,
        *,
        region: npt.ArrayLike | None = None,
        attachment: int = 0,
        antialias: bool = False,
        flip_y: bool = True,
        layout: AxisOrder = "NCHW",
        channels: str | None = None,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        device: Device | None = None,
    ) -> None:
        """Draw one image to a framebuffer, or to the window (0), scaled to fill it or its `region`.

        The other options are those of `from_framebuffer` and `to_texture`.
        """
        regions = (None,) if region is None else regions_in(region)
        if len(regions) != 1:
            raise InvalidArgumentError(f"an image is drawn to one region, not to {len(regions)}")
        holder, image, colours = self._as_image(device, layout, channels, mean, std)
        drawing = Drawing(colours, bool(flip_y), bool(antialias))
        holder.frames.draw(image, drawing, framebuffer, attachment, regions[0])

    def dispose(self) -> None:
        """Let go of the values. Their memory is freed once no view needs it."""
        self.storage = _DISPOSED

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Tensor {element_type(self.dtype).name}{list(self.shape)} {self.location}>"

    def _download(self) -> Array:
        device, storage, desc = cast(Device, device_of(self)), self.storage, self.desc
        with device.context:
            if storage.home and desc.size and storage.home.starts_with(desc):
                storage.enforce_verdicts()
                return storage.home.start_download(desc.shape, desc.dtype).result()
            # A shader may have to put the values in order.
            with InferenceHandler(device) as handler:
                return handler.read(self)

    def _origin(self) -> tuple[Device, Batch]:
        if not hasattr(self, "_frames"):
            raise InvalidArgumentError(
                "only the tensor that from_texture or from_framebuffer returned knows its frame"
            )
        return self._frames

    def _as_image(
        self,
        device: Device | None,
        layout: AxisOrder,
        channels: str | None,
        mean: PerChannel,
        std: PerChannel,
    ) -> tuple[Device, View, Colours]:
        tensor = self if device is None else self.to(device)
        image = tensor.view(image_view(tensor.desc, is_channels_last(layout)))
        if (holder := device_of(tensor)) is None:
            raise InvalidArgumentError("the tensor is on the host: say which device is to draw it")
        colours = Colours.of(channels or image.shape[2], mean, std)
        if len(colours.components) != image.shape[2]:
            raise InvalidArgumentError(f"{channels!r} does not name {image.shape[2]} channels")
        return holder, image, colours


View.public_type = Tensor


def device_of(tensor: View) -> Device | None:
    """The device on which a tensor lies."""
    home = tensor.storage.home
    return cast(Device, home.lease.device) if home and home.lease else None


def _read(
    device: Device,
    read: Callable[..., tuple[View, Batch]],
    given: Any,
    layout: AxisOrder,
    dtype: npt.DTypeLike,
    colours: Colours,
    framing: Framing,
) -> Tensor:
    frames = given if isinstance(given, list | tuple) else [given]
    if not frames:
        raise InvalidArgumentError("a batch needs at least one texture or framebuffer")
    channels_last = is_channels_last(layout)
    images, batch = read(frames, as_dtype(dtype), colours, framing)
    tensor = _kept(images.transpose((0, 2, 3, 1)) if channels_last else images, device)
    tensor._frames = device, batch
    return tensor


def _kept(result: View, device: Device) -> Tensor:
    """A result of `device.frames`, which from now on lives until it is dropped."""
    if (home := result.storage.home) and home.lease:
        home.lease.outlive_owner(device)
    return cast(Tensor, result)
