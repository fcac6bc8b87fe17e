"""The options with which a frame becomes a tensor and back, checked and in one form."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, FLOAT64, TEXTURE_TYPES, UINT8, DType

AxisOrder: TypeAlias = Literal["NCHW", "NHWC"]
PerChannel: TypeAlias = float | Sequence[float]
Resolution: TypeAlias = tuple[int, int]
# The corner nearest to the origin, the width and the height.
Rectangle: TypeAlias = tuple[int, int, int, int]


class Colours(NamedTuple):
    """A tensor's channel `c` is `(colour[components[c]] - mean[c]) / std[c]`."""

    components: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, channels: int | str, mean: PerChannel, std: PerChannel) -> "Colours":
        if isinstance(channels, str):
            components = tuple(map("rgba".find, channels.lower()))
        else:
            components = tuple(range(channels)) if channels in (1, 2, 3, 4) else ()
        if not 0 < len(components) <= 4 or -1 in components:
            raise InvalidArgumentError(
                f"channels must be 1 to 4, or letters of 'rgba' such as 'bgr', not {channels!r}"
            )
        count = len(components)
        colours = cls(components, _floats("mean", mean, count), _floats("std", std, count))
        if 0 in colours.std:
            raise InvalidArgumentError("std must not be 0")
        return colours


def _floats(name: str, given: PerChannel, count: int) -> tuple[float, ...]:
    try:
        values = [given] if type(given) is float else np.array(given, float).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if len(values) not in (1, count) or not all(map(math.isfinite, values)):
        each = f", or one for each of {count} channels" if count > 1 else ""
        raise InvalidArgumentError(f"{name} must be a number{each}, not {given!r}")
    return tuple(values) * (count // len(values))


class Framing(NamedTuple):
    """What is read of a frame, and where it goes. With no `size`, it is not scaled."""

    regions: tuple[Rectangle, ...] | None
    layers: tuple[int, ...] | None
    size: Resolution | None
    letterbox: bool
    fill: float
    flip_y: bool
    antialias: bool

    @classmethod
    def of(
        cls,
        region: npt.ArrayLike | None,
        layer: int | Sequence[int] | None,
        size: Sequence[int] | None,
        letterbox: bool,
        fill: float,
        flip_y: bool,
        antialias: bool,
    ) -> "Framing":
        if size is None and letterbox:
            raise InvalidArgumentError("letterbox needs a size")
        return cls(
            None if region is None else regions_in(region),
            None if layer is None else _layers(layer),
            None if size is None else _size(size),
            bool(letterbox),
            _floats("fill", fill, 1)[0],
            bool(flip_y),
            bool(antialias),
        )

    def corners(self, frame: Resolution) -> list[int]:
        """The least and the greatest x and y of all that is read of a frame."""
        if self.regions is None:
            return [0, 0, *frame]
        ends = [(x, y, x + width, y + height) for x, y, width, height in self.regions] or [(0,) * 4]
        left, low, right, high = zip(*ends, strict=True)
        return [max(min(left), 0), max(min(low), 0), *map(min, (max(right), max(high)), frame)]

    def box(self, region: Rectangle) -> Rectangle:
        """The left, top, width and height that a region takes up in the tensor."""
        source = region[2:]
        width, height = self.size or source
        if not self.letterbox:
            return 0, 0, width, height
        scale = min(width / source[0], height / source[1])
        inner_width, inner_height = (max(round(side * scale), 1) for side in source)
        return (width - inner_width) // 2, (height - inner_height) // 2, inner_width, inner_height


def regions_in(given: npt.ArrayLike) -> tuple[Rectangle, ...]:
    """One region, or any number of them."""
    try:
        numbers = np.array(given, float)
    except (TypeError, ValueError):
        numbers = np.zeros(1)
    is_shaped = numbers.shape == (0,) or (numbers.ndim <= 2 and numbers.shape[-1:] == (4,))
    if not is_shaped or not ((numbers == np.rint(numbers)) & (abs(numbers) < 2**31)).all():
        raise InvalidArgumentError(
            f"a region is (x, y, width, height) in whole pixels, not {given!r}"
        )
    return tuple(map(tuple, numbers.reshape(-1, 4).astype(int).tolist()))


def checked_region(region: Rectangle, frame: Resolution) -> Rectangle:
    x, y, width, height = region
    if min(width, height) < 1:
        raise InvalidArgumentError(f"the region {region} is empty")
    if min(x, y) < 0 or x + width > frame[0] or y + height > frame[1]:
        raise InvalidArgumentError(
            f"the region {region} reaches outside the frame, which is {frame[0]} x {frame[1]}"
        )
    return region


def check_types(
    stored: set[DType | None], dtype: DType, colours: Colours, framing: Framing
) -> None:
    """Whether frames of these integer types, or None for colours, can be read as `dtype`."""
    if len({None if each is None else each.kind for each in stored}) > 1:
        raise InvalidArgumentError("a batch cannot mix colours, signed and unsigned integers")
    for integers in stored:
        if integers is None:
            if dtype not in (FLOAT32, FLOAT16, UINT8):
                raise InvalidArgumentError(
                    f"colours are read as float32, float16 or uint8, not {dtype}: see astype"
                )
        elif framing.antialias:
            raise InvalidArgumentError("integers, such as object ids, cannot be antialiased")
        elif dtype not in (FLOAT32, FLOAT16):
            if dtype.kind not in "iu" or dtype.itemsize > 4 or not np.can_cast(integers, dtype):
                raise InvalidArgumentError(
                    f"the frame holds {integers} values: read them as that, not as {dtype}, "
                    "and see astype"
                )
            limits = np.iinfo(dtype)
            if not (framing.fill.is_integer() and limits.min <= framing.fill <= limits.max):
                raise InvalidArgumentError(f"fill {framing.fill} is no {dtype} value")
            if any(colours.mean) or set(colours.std) != {1}:
                raise InvalidArgumentError(f"mean and std need floats, not {dtype} values")


def _layers(given: int | Sequence[int]) -> tuple[int, ...]:
    layers = to_array(given).ravel()
    if layers.dtype.kind not in "iu" or not layers.size:
        raise InvalidArgumentError(f"layer must be a number or a list of them, not {given!r}")
    return tuple(layers.tolist())


def _size(given: Sequence[int]) -> Resolution:
    try:
        width, height = map(operator.index, given)
    except (TypeError, ValueError):
        width = height = 0
    if min(width, height) < 1:
        raise InvalidArgumentError(f"size must be a positive (width, height), not {given!r}")
    return width, height


def is_channels_last(layout: AxisOrder) -> bool:
    if layout not in ("NCHW", "NHWC"):
        raise InvalidArgumentError(f"layout must be 'NCHW' or 'NHWC', not {layout!r}")
    return layout == "NHWC"


@functools.lru_cache(64)
def image_view(desc: TensorDesc, channels_last: bool) -> TensorDesc:
    """A view of one image as height x width x channels."""
    if not 2 <= desc.rank <= 4 or desc.shape[:-3] not in ((), (1,)) or 0 in desc.shape:
        raise InvalidArgumentError(f"a tensor of shape {list(desc.shape)} is not one image")
    if desc.dtype not in TEXTURE_TYPES or desc.dtype == FLOAT64:
        raise InvalidArgumentError(f"a texture cannot show {desc.dtype} values")
    planes = desc.pad_to_rank(3)
    image = TensorDesc(desc.dtype, planes.shape[-3:], planes.strides[-3:], desc.offset)
    if desc.rank == 2 or not channels_last:
        image = image.transpose((1, 2, 0))
    if image.shape[2] > 4:
        layout = "NHWC" if channels_last else "NCHW"
        raise InvalidArgumentError(
            f"a texture has 1 to 4 channels, but shape {list(desc.shape)} as {layout} "
            f"has {image.shape[2]}"
        )
    return image
