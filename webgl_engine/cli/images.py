"""Between picture files and the tensors that models take and give."""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from webgl_engine.cli.common import spell_shape
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import UINT8, Array, DType, kind_of

Axes = Sequence[int | str | None]

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The value of white in the modes that Pillow would clip to 8 bits, not scale.
_DEEP_WHITES = {"I": 65535, "I;16": 65535, "I;16B": 65535, "I;16L": 65535, "F": 1}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "images", "A float input gets (pixel * WHITE / 255 - MEAN) / STD; an integer one, 0 to 255."
    )
    group.add_argument(
        "--white", type=float, default=1.0, help="the value of white, in and out (default: 1)"
    )
    group.add_argument("--mean", type=_numbers, default=[0.0], help="one value, or R,G,B")
    group.add_argument("--std", type=_numbers, default=[1.0], help="one value, or R,G,B")
    group.add_argument("--bgr", action="store_true", help="the model has blue first, in and out")


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers between commas") from None


def read_image(path: Path, shape: Axes, dtype: DType, args: argparse.Namespace) -> Array:
    """The picture, upright, with the channels, size and axis order that `shape` calls for."""
    order = _axis_order(shape or [None] * 4)
    sizes = {axis: size for axis, size in zip(order, shape, strict=False) if type(size) is int}
    channels = sizes.get("c", 3) if "c" in order else 1
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    size = sizes.get("w", image.width), sizes.get("h", image.height)
    pixels = _pixels(image, channels, size)
    if kind_of(dtype) == "float":
        if {len(args.mean), len(args.std)} - {1, channels} or 0 in args.std:
            raise InvalidArgumentError(
                f"--mean and --std take 1 or {channels} values, and --std cannot be 0"
            )
        pixels = (pixels * args.white - args.mean) / args.std
    else:
        pixels = np.rint(pixels * 255)
    nhwc = (_swap_red_and_blue(pixels) if args.bgr else pixels)[np.newaxis]
    return np.asarray(np.einsum(f"nhwc->{order}", nhwc))


def encode_image(array: Array, suffix: str, args: argparse.Namespace) -> bytes:
    """A picture file of one image. Floats span 0 to `--white`, and integers 0 to 255."""
    order = _axis_order(array.shape)
    if not array.size or ("n" in order and array.shape[0] != 1):
        raise InvalidArgumentError(f"shape {list(array.shape)} is not one image: save it as .npz")
    if array.dtype != UINT8:
        white = {"float": args.white, "bool": 1}.get(kind_of(array.dtype), 255)
        levels = np.nan_to_num(array.astype(np.float64) * 255 / white)
        array = np.rint(levels).clip(0, 255).astype(UINT8)
    pixels = np.einsum(f"{order}->hw{'c' * ('c' in order)}", array)
    pixels = np.atleast_3d(pixels)
    pixels = _swap_red_and_blue(pixels) if args.bgr else pixels
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    try:
        image.save(file, Image.registered_extensions()[suffix])
    except ValueError as error:
        raise InvalidArgumentError(f"cannot save {image.mode} as {suffix}: {error}") from error
    return file.getvalue()


def is_image_suffix(suffix: str) -> bool:
    """Whether Pillow can write such a file."""
    return Image.registered_extensions().get(suffix) in Image.SAVE


def _axis_order(shape: Axes) -> str:
    """Which axis is which, going by where there can be 1, 3 or 4 channels."""
    if len(shape) == 2:
        return "hw"
    if len(shape) in (3, 4):
        batch, first, last = "n" * (len(shape) - 3), shape[-3], shape[-1]
        if first in _MODES:
            return f"{batch}chw"
        if last in _MODES:
            return f"{batch}hwc"
        if type(first) is not int:
            return "nchw" if batch else "nhw"
    raise InvalidArgumentError(f"shape {spell_shape(shape)} is no image of 1, 3 or 4 channels")


def _pixels(image: Image.Image, channels: int, size: tuple[int, int]) -> Array:
    """Height by width by channels, from 0 to 1."""
    if white := _DEEP_WHITES.get(image.mode):
        grey = Image.fromarray(np.asarray(image, np.float32) / white).resize(size)
        planes = [np.asarray(grey)] * min(channels, 3) + [np.ones(size[::-1])] * (channels == 4)
        return np.dstack(planes)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4:
            # As viewers show it. What lies under a transparent pixel is arbitrary.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    levels = np.asarray(image.convert(_MODES[channels]).resize(size), np.float64)
    return np.atleast_3d(levels / 255)


def _swap_red_and_blue(pixels: Array) -> Array:
    channels = pixels.shape[-1]
    return pixels if channels < 3 else pixels[..., [2, 1, 0, 3][:channels]]
