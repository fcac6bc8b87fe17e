"""The description of a device that a plan is made for."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from webgl_engine.codegen.formats import FLAT, TextureSpec
from webgl_engine.codegen.layouts import Layout
from webgl_engine.tensors.desc import check_size
from webgl_engine.tensors.dtypes import DType, Shape
from webgl_engine.tensors.sizes import cached_for_numbers, ceil_div

Stage = Literal["compute", "fragment"]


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

    def texture_spec(self, dtype: DType, shape: Shape, layout: Layout, flat: bool) -> TextureSpec:
        """What a tensor needs: if `flat`, a buffer texture where one can hold it."""
        most_flat = self.max_buffer_texels * flat
        return _texture_spec(dtype, shape, layout, self.max_texture_size, most_flat)


@cached_for_numbers
def _texture_spec(
    dtype: DType, shape: Shape, layout: Layout, max_side: int, max_buffer_texels: int
) -> TextureSpec:
    check_size(shape)
    stored = layout.stored_shape(shape)
    check_size(stored)
    texels = ceil_div(prod(stored), layout.lanes(dtype))
    spec = TextureSpec.fitting(layout.texel_format(dtype), texels, max_side)
    return spec._replace(width=FLAT) if 0 < texels <= max_buffer_texels else spec
