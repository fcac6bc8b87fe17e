"""Between a picture's levels and the tensors that models take and give."""

import argparse
import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from webgl_engine.cli import images
from webgl_engine.cli.common import spell_shape
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.desc import check_size
from webgl_engine.tensors.dtypes import FLOAT32, INT16, UINT8, UINT16, Array, DType, kind_of

Axes = Sequence[int | str | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "images", "A float input gets (pixel * WHITE / 255 - MEAN) / STD; an integer one, 0 to 255."
    )
    group.add_argument(
        "--white", type=_white, default=1.0, help="the value of white, in and out (default: 1)"
    )
    group.add_argument("--mean", type=_numbers, default=[0.0], help="one value, or R,G,B")
    group.add_argument("--std", type=_numbers, default=[1.0], help="one value, or R,G,B")
    group.add_argument("--bgr", action="store_true", help="the model has blue first, in and out")
    group.add_argument(
        "--letterbox", action="store_true", help="keep the proportions, and fill the rest"
    )
    group.add_argument(
        "--letterbox-fill",
        type=int,
        default=0,
        metavar="GREY",
        help="what fills it, from 0 to 255 (default: %(default)s)",
    )


def _white(text: str) -> float:
    with contextlib.suppress(ValueError):
        if white := float(text):
            return white
    raise argparse.ArgumentTypeError(f"{text!r} is not a number other than 0")


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers between commas") from None


@dataclass
class Picture:
    """Levels that fit a model's input.

    `order` is that of the input's axes, and `size` the width and height of the original. After a
    letterbox, `box` is the left, top, width and height of what the original has become.
    """

    levels: Array
    order: str
    size: tuple[int, int]
    box: tuple[int, int, int, int] | None = None


class PictureInput:
    """A model's input that takes pictures."""

    def __init__(self, shape: Axes, dtype: DType, args: argparse.Namespace) -> None:
        self.dtype, self.args = dtype, args
        self.order = axis_order(shape or [None] * 4)
        self.sizes = {a: n for a, n in zip(self.order, shape, strict=False) if type(n) is int}
        self.channels = self.sizes.get("c", 3) if "c" in self.order else 1
        miscounted = {len(args.mean), len(args.std)} - {1, self.channels}
        if kind_of(dtype) == "float" and (miscounted or 0 in args.std):
            raise InvalidArgumentError(
                f"--mean and --std take 1 or {self.channels} values, and --std cannot be 0"
            )
        if not 0 <= args.letterbox_fill <= 255:
            raise InvalidArgumentError("--letterbox-fill takes a grey from 0 to 255")
        if args.letterbox and self.sizes.keys().isdisjoint("hw"):
            raise InvalidArgumentError("--letterbox needs a size to fit: give --axis or --shape")

    def fit(self, levels: Array) -> Picture:
        height, width = levels.shape[:2]
        size = (width, height)
        # In a letterbox, a side that the model leaves free follows the other.
        scale = 1.0
        if self.args.letterbox:
            scale = self.sizes["w"] / width if "w" in self.sizes else self.sizes["h"] / height
        width = self.sizes.get("w", max(round(width * scale), 1))
        height = self.sizes.get("h", max(round(height * scale), 1))
        check_size((self.sizes.get("n", 1), height, width, self.channels))
        if not self.args.letterbox:
            return Picture(images.resized(levels, (width, height)), self.order, size)
        scale = min(width / size[0], height / size[1])
        across, down = (max(round(side * scale), 1) for side in size)
        left, top = (width - across) // 2, (height - down) // 2
        white = images.white_of(levels.dtype)
        fill = self.args.letterbox_fill * white / 255
        framed = np.full((height, width, self.channels), fill, levels.dtype)
        framed[..., 3:] = white
        framed[top : top + down, left : left + across] = images.resized(levels, (across, down))
        return Picture(framed, self.order, size, (left, top, across, down))

    def batch(self, many: Sequence[Array]) -> Array:
        """Levels of one shape as NHWC. The last is repeated to fill a batch of a set size."""
        many = [*many, *[many[-1]] * (self.sizes.get("n", 0) - len(many))]
        return many[0][np.newaxis] if len(many) == 1 else np.stack(many)

    def feed(self, batch: Array) -> Array:
        """The input's values, before they are narrowed to its type."""
        white, args = images.white_of(batch.dtype), self.args
        if kind_of(self.dtype) == "float":
            values = (batch * (args.white / white) - args.mean) / args.std
        else:
            wanted = 65535 if self.dtype in (INT16, UINT16) and batch.dtype != UINT8 else 255
            values = batch if wanted == white else np.rint(batch * (wanted / white))
        return np.asarray(np.einsum(f"nhwc->{self.order}", swap_red_and_blue(values, args)))


def axis_order(shape: Axes) -> str:
    """Which axis is which, going by where there can be 1, 3 or 4 channels."""
    if len(shape) == 2:
        return "hw"
    if len(shape) in (3, 4):
        batch, first, last = "n" * (len(shape) - 3), shape[-3], shape[-1]
        if first in images.MODES:
            return f"{batch}chw"
        if last in images.MODES:
            return f"{batch}hwc"
        if type(first) is not int:
            return "nchw" if batch else "nhw"
    raise InvalidArgumentError(f"shape {spell_shape(shape)} is no image of 1, 3 or 4 channels")


def swap_red_and_blue(pixels: Array, args: argparse.Namespace) -> Array:
    channels = pixels.shape[-1]
    return pixels[..., [2, 1, 0, 3][:channels]] if args.bgr and channels >= 3 else pixels


def _pixels(array: Array, source: Picture | None, args: argparse.Namespace) -> Array:
    """An output as height by width by channels, without the borders of a letterbox."""
    if array.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"{array.dtype} values are no image: save them as .npz")
    order = axis_order(array.shape)
    # Where a picture is so small that either would do, the channels lie as the input's do.
    if source and source.order.endswith("c") and array.shape[-1] in images.MODES:
        order = order.replace("chw", "hwc")
    if not array.size or ("n" in order and array.shape[0] != 1):
        raise InvalidArgumentError(f"shape {list(array.shape)} is not one image: save it as .npz")
    if "n" in order:
        array, order = array[0], order[1:]
    pixels = np.atleast_3d(array.transpose([order.index(a) for a in "hwc" if a in order]))
    if source and source.box:
        left, top, width, height = source.box
        down, across = np.divide(pixels.shape[:2], source.levels.shape[:2])
        pixels = pixels[_span(top, height, down), _span(left, width, across)]
    return swap_red_and_blue(pixels, args)


def _span(start: int, length: int, scale: float) -> slice:
    first = int(start * scale)
    return slice(first, first + max(round(length * scale), 1))


def wanted_type(dtype: DType, source: Picture | None, args: argparse.Namespace) -> DType:
    """The levels in which an output loses nothing that its source had."""
    stored = source.levels.dtype if source else UINT8
    if kind_of(dtype) == "float" and stored == FLOAT32:
        return FLOAT32
    if kind_of(dtype) == "float":
        return UINT16 if stored != UINT8 or args.white == 65535 else UINT8
    return UINT16 if dtype in (INT16, UINT16) and stored != UINT8 else UINT8


def to_levels(array: Array, source: Picture | None, suffix: str, args: argparse.Namespace) -> Array:
    """An output as levels for a file with that suffix. `source` is what it was made from."""
    pixels = _pixels(array, source, args)
    wanted = wanted_type(pixels.dtype, source, args)
    if pixels.dtype == UINT16 and pixels.max() > 255:
        wanted = UINT16
    kept = images.deepest_type(suffix, pixels.shape[2], wanted)
    if kept == UINT8 != wanted:
        warnings.warn("saved with 8 bits: only grey PNG and TIFF files get more", stacklevel=1)
    if pixels.dtype == wanted == kept != FLOAT32:
        return pixels
    white = {"float": args.white, "bool": 1}.get(kind_of(pixels.dtype), images.white_of(wanted))
    full = images.white_of(kept)
    values = pixels.astype(np.float64) * (full / white)
    if kept != FLOAT32:
        values = np.rint(np.nan_to_num(values, copy=False)).clip(0, full)
    return np.asarray(values, kept)
