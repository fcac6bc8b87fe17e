"""The options with which a texture becomes a tensor and back, checked and in one form."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT64, TEXTURE_TYPES

AxisOrder: TypeAlias = Literal["NCHW", "NHWC"]
PerChannel: TypeAlias = float | Sequence[float]
Resolution: TypeAlias = tuple[int, int]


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
    """Where a texture's picture goes in the tensor. With no `size`, it stays as it is."""

    size: Resolution | None
    letterbox: bool
    fill: float
    flip_y: bool

    @classmethod
    def of(
        cls, size: Sequence[int] | None, letterbox: bool, fill: float, flip_y: bool
    ) -> "Framing":
        if size is None and letterbox:
            raise InvalidArgumentError("letterbox needs a size")
        wanted = None if size is None else _size(size)
        return cls(wanted, bool(letterbox), _floats("fill", fill, 1)[0], bool(flip_y))

    def box(self, source: Resolution) -> tuple[int, int, int, int]:
        """The left, top, width and height that a picture of size `source` takes up."""
        width, height = self.size or source
        if not self.letterbox:
            return 0, 0, width, height
        scale = min(width / source[0], height / source[1])
        inner_width, inner_height = (max(round(side * scale), 1) for side in source)
        return (width - inner_width) // 2, (height - inner_height) // 2, inner_width, inner_height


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
