"""Reading and writing picture files.

In memory a picture is its *levels*: an array of height by width by 1, 3 or 4 channels.
"""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import FLOAT32, UINT8, UINT16, Array, DType

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow would clip these to 8 bits, not scale them.
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
# How Pillow names the samples of a 16-bit file, of which it keeps 8 bits in the other modes.
_DEEP_SAMPLES = re.compile(";16[BLN]")
_DEEP_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")
# For a profile's colour space: the mode that it works on, and those that convert to it whole.
_PROFILE_MODES = {
    "GRAY": ("L", ("1", "L", "LA")),
    "RGB": ("RGB", ("1", "L", "LA", "P", "PA", "RGB", "RGBA")),
    "CMYK": ("CMYK", ("CMYK",)),
}


def white_of(dtype: DType) -> int:
    return {UINT8: 255, FLOAT32: 1}.get(dtype, 65535)


def is_image_suffix(suffix: str) -> bool:
    """Whether Pillow can write such a file."""
    return Image.registered_extensions().get(suffix) in Image.SAVE


def is_image(path: Path) -> bool:
    """By its name. Pillow knows some formats that it can only write, or only recognise."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    return kind not in (None, "PDF", "PALM", "BUFR", "GRIB", "HDF5", "MPEG")


def read_levels(path: Path, channels: int) -> Array:
    """The picture as a viewer shows it: upright, in sRGB, and over white unless it keeps alpha."""
    with path.open("rb") as file, Image.open(file) as image:
        narrowed = any(_DEEP_SAMPLES.search(str(tile[3])) for tile in image.tile or ())
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in _DEEP_MODES:
            return _deep_levels(image, channels)
        levels = levels_of(_in_srgb(image, path), channels)
    if narrowed:
        warnings.warn(f"{path}: of 16-bit colour, only the upper 8 bits are read", stacklevel=1)
        return levels * np.uint16(257)
    return levels


def levels_of(image: Image.Image, channels: int) -> Array:
    if image.has_transparency_data and channels != 4:
        # What lies under a transparent pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = MODES[channels]
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def resized(levels: Array, size: tuple[int, int]) -> Array:
    if levels.shape[1::-1] == size:
        return levels
    if levels.dtype == UINT8:
        return np.atleast_3d(np.asarray(_image(levels).resize(size)))
    planes = []
    for plane in levels.transpose(2, 0, 1).astype(FLOAT32):
        # The filter overshoots at edges, and only in 8 bits does Pillow clip that.
        low, high = np.fmin.reduce(plane, None), np.fmax.reduce(plane, None)
        planes.append(np.asarray(Image.fromarray(plane).resize(size)).clip(low, high))
    stack = np.dstack(planes)
    return stack if levels.dtype == FLOAT32 else np.rint(stack).astype(levels.dtype)


def deepest_type(suffix: str, channels: int, wanted: DType) -> DType:
    """The nearest to `wanted` that Pillow can write to such a file."""
    kind = Image.registered_extensions().get(suffix)
    if wanted == UINT8 or channels != 1 or kind not in _DEEP_FORMATS:
        return UINT8
    return FLOAT32 if (wanted, kind) == (FLOAT32, "TIFF") else UINT16


def encode_levels(levels: Array, suffix: str) -> bytes:
    file, image = io.BytesIO(), _image(levels)
    try:
        image.save(file, Image.registered_extensions()[suffix])
    except (ValueError, OSError) as error:
        raise InvalidArgumentError(f"cannot save {image.mode} as {suffix}: {error}") from error
    return file.getvalue()


def _image(levels: Array) -> Image.Image:
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _deep_levels(image: Image.Image, channels: int) -> Array:
    """Such grey is often a measurement, a depth for instance, so no profile is applied to it."""
    stored, tags = np.asarray(image), getattr(image, "tag_v2", {})
    grey = stored.astype(stored.dtype.newbyteorder("="))
    white = white_of(grey.dtype)
    # Pillow hands over these two kinds of TIFF as they are stored.
    if tags.get(ExifTags.Base.BitsPerSample) == (12,):
        grey = np.rint(grey * (white / 4095)).astype(UINT16)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = white - grey
    clear = stored == image.info.get("transparency", np.nan)
    if channels == 4:
        return np.dstack([grey] * 3 + [(~clear * white).astype(grey.dtype)])
    return np.dstack([np.where(clear, white, grey)] * channels)


def _in_srgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode == "LAB":
        return image.convert("RGB")
    if not (embedded := image.info.get("icc_profile")):
        return image
    from PIL import ImageCms  # Pillow can be built without it.

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        mode, fitting = _PROFILE_MODES.get(profile.profile.xcolor_space.strip(), ("", ()))
        # Programs that change a picture's mode often leave its old profile in it.
        if image.mode not in fitting:
            raise ValueError(f"it is not for {image.mode} pictures")
        rgba = image.convert("RGBA") if image.has_transparency_data else None
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
        shown = transform.apply((rgba or image).convert(mode))
    except (ImageCms.PyCMSError, OSError, ValueError) as error:
        warnings.warn(f"{path}: the colour profile is ignored: {error}", stacklevel=1)
        return image
    if rgba:
        shown.putalpha(rgba.getchannel("A"))
    return shown
