"""The description of a device that a plan is made for."""

import os
import re
from dataclasses import dataclass
from math import prod
from typing import Literal

from webgl_engine.codegen.formats import FLAT, TexelFormat, TextureSpec
from webgl_engine.codegen.layouts import Layout
from webgl_engine.errors import DeviceError
from webgl_engine.tensors.desc import check_size
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import cached_for_numbers, ceil_div

Stage = Literal["compute", "fragment"]

AVOID_VARIABLE = "WEBGL_ENGINE_AVOID"
# What has a plainer form to take its place. So has each tiling, by its name.
AVOIDABLE = (
    "attention",
    "blocks",
    "buffer-textures",
    "epilogues",
    "expanded-conv",
    "half-arithmetic",
    "inlining",
    "matvec",
    "moments",
    "one-query",
    "recurrences",
    "rounding",
    "rows",
    "strips",
    "teams",
    "winograd",
)
_TILING_NAME = re.compile(r"tiling(-\d+){7}|attention(-\d+){4}|winograd(-\d+){5}|expanded(-\d+){6}")


@dataclass(frozen=True)
class Capabilities:
    """What programs must fit. `loop_limit` counts all the loop iterations of one invocation."""

    stage: Stage
    is_software: bool
    float_readback: bool
    doubles: bool
    max_texture_size: int
    # The most that a buffer texture holds; 0 where the engine cannot write or read back one.
    max_buffer_texels: int
    shared_memory_bytes: int
    loop_limit: int | None
    # Units of about 128 lanes.
    processors: int
    # It changes with the GPU and with the driver's version.
    driver: str = ""
    # OpenGL guarantees these two, and larger figures would only go untested.
    max_samplers: int = 16
    max_work_groups: int = 65_535
    # Whether it is OpenGL ES, or WebGL.
    es: bool = False
    # Without them, floats lie in integer textures as their bits.
    float_targets: bool = True
    # Of one work group.
    max_invocations: int = 1024
    # Whether shaders can multiply two half floats in the time of one float32.
    half_arithmetic: bool = False
    # The kernels that the user distrusts on this driver.
    avoided: tuple[str, ...] = ()

    @property
    def uses_work_groups(self) -> bool:
        """Barriers and shared memory pay on real GPUs only: a software renderer emulates them."""
        return self.stage == "compute" and not self.is_software

    def texture_spec(self, dtype: DType, shape: Shape, layout: Layout, flat: bool) -> TextureSpec:
        """What a tensor needs: if `flat`, a buffer texture where one can hold it."""
        format = self.texel_format(dtype, layout)
        flat = flat and self.stores_images(format) and "buffer-textures" not in self.avoided
        most_flat = self.max_buffer_texels * flat
        return _texture_spec(dtype, shape, layout, format, self.max_texture_size, most_flat)

    def texel_format(self, dtype: DType, layout: Layout) -> TexelFormat:
        format = layout.texel_format(dtype)
        return format if self.float_targets else format._replace(code=f"u{format.code[1]}")

    def stores_images(self, format: TexelFormat) -> bool:
        """Whether a compute shader can write the format. A draw can write any."""
        is_narrow = format.channels < 4 and (format.code[1], format.channels) != ("4", 1)
        return self.stage == "compute" and not (self.es and is_narrow)

    def max_threads(self, shared_bytes_each: int) -> int:
        """The largest work group that is a power of two."""
        most = min(self.max_invocations, self.shared_memory_bytes // shared_bytes_each)
        return 1 << (most.bit_length() - 1)


def avoided_by_environment() -> tuple[str, ...]:
    names = os.environ.get(AVOID_VARIABLE, "").lower().replace(",", " ").split()
    for name in names:
        if name not in AVOIDABLE and not _TILING_NAME.fullmatch(name):
            raise DeviceError(
                f"{AVOID_VARIABLE} names {name!r}, which is none of {', '.join(AVOIDABLE)}, "
                "and no tiling"
            )
    return tuple(names)


@cached_for_numbers
def _texture_spec(
    dtype: DType,
    shape: Shape,
    layout: Layout,
    format: TexelFormat,
    max_side: int,
    max_buffer_texels: int,
) -> TextureSpec:
    check_size(shape)
    stored = layout.stored_shape(shape)
    check_size(stored)
    texels = ceil_div(prod(stored), layout.lanes(dtype))
    spec = TextureSpec.fitting(format, texels, max_side)
    return spec._replace(width=FLAT) if 0 < texels <= max_buffer_texels else spec
