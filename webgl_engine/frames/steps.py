"""The shaders and launches between frames and tensors, as plain data.

What changes from frame to frame, such as regions and their number, is never compiled in.
"""

import dataclasses
from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import BY_AXES, BY_INDEX, Access, Program
from webgl_engine.codegen.render import INVOCATIONS_PER_GROUP
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.frames.crops import Batch, Crop
from webgl_engine.frames.pictures import Colours, Framing, Rectangle, Resolution
from webgl_engine.gl.attach.foreign import Picture, Source
from webgl_engine.plans.barriers import Hazards
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.plan import Command, Plan
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Launch, Operand, Step, build_step, iteration_budget
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT32, INT32, UINT8, DType, Shape, kind_of
from webgl_engine.tensors.resizing import Variable
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import Storage, View

IMAGES = Layout.packed(1)
# As many as a shader can have textures, since each may come from another.
CROPS_PER_STEP = 16
# No driver has a wider framebuffer.
_FRAMEBUFFER_ROW = 1 << 15

# What a slot is, as a key: its type, shape, layout and spec.
Kind: TypeAlias = tuple[DType, Shape, Layout, TextureSpec]


class Drawing(NamedTuple):
    """How a tensor becomes colours."""

    colours: Colours
    flip_y: bool
    antialias: bool = False


class Target(NamedTuple):
    """What is drawn to, and whether the driver insists on encoding that as sRGB."""

    format: TexelFormat
    encodes_srgb: bool
    location: int


class _Sampler(NamedTuple):
    """What a shader has to know of a texture when it is compiled."""

    is_array: bool
    is_multisampled: bool
    averaged_samples: int
    is_grey: bool
    is_srgb: bool
    holds_bits: bool

    @classmethod
    def of(cls, picture: Picture) -> "_Sampler":
        # As in OpenGL's own resolve, one sample stands for a depth or an integer.
        count = 1 if picture.is_depth or picture.integers is not None else max(picture.samples, 1)
        kinds = bool(picture.layers), bool(picture.samples)
        return cls(*kinds, count, picture.is_grey, picture.is_srgb, picture.holds_bits)


def kind(slot: Slot) -> Kind:
    return slot.dtype, slot.shape, slot.layout, slot.spec


def sources_of(crops: Sequence[Crop]) -> list[Source]:
    return list(dict.fromkeys(crop.source for crop in crops))


def taps(size: Resolution, scaled: Resolution) -> int:
    """A bound on the loop iterations in which one pixel is antialiased."""
    return prod(min(ceil_div(2 * old, new), old) + 3 for old, new in zip(size, scaled, strict=True))


def open_plan(step: Step) -> Plan:
    """A plan for any one launch of the step's shader: its words, then its extent, are variables."""
    words, extent = map(len, step.launches[0])
    numbers = tuple(map(Variable, range(words + extent)))
    textures, count = tuple(range(len(step.reads) + len(step.writes))), len(step.reads)
    reads, writes, hazards = textures[:count], textures[count:], Hazards()
    barrier = hazards.dispatch(reads, writes) if step.shader.is_compute else hazards.settle()
    command = Command(step.shader, numbers[:words], numbers[words:], reads, writes, barrier, False)
    return Plan((command,), hazards.settle())


def reader(
    capabilities: Capabilities,
    batch: Kind,
    first: int,
    crops: tuple[Crop, ...],
    colours: Colours,
    framing: Framing,
) -> Step:
    """Writes the images from `first` on, and leaves those before them as they are."""
    dtype, shape, _, spec = batch
    height, width = shape[2:]
    start, end = first * height * width, (first + len(crops)) * height * width
    sources, table = sources_of(crops), []
    for source, layer, region, box in crops:
        table += [*region, *box, sources.index(source), layer, 0, 0]
    pictures = [source.picture for source in sources]
    integers = pictures[0].integers
    is_exact = integers is not None and kind_of(dtype) != "float"
    program = Program("frames/from_texture", {}, dtype, shape, IMAGES, "quad")
    program.constants = {
        "sources": tuple(map(_Sampler.of, pictures)),
        "stored": "float" if integers is None else kind_of(integers),
        "is_exact": is_exact,
        "components": colours.components,
        "resized": bool(framing.size and framing.regions)
        or any({crop.region[2:], crop.box[2:]} != {(width, height)} for crop in crops),
        "invocations": INVOCATIONS_PER_GROUP,
    }
    program.uniforms = {
        # With first_work_group they fill one ivec4. The shader finds the table by its place.
        "width": width,
        "height": height,
        "first_pixel": start,
        "table": (*table, *[0] * 12 * (CROPS_PER_STEP - len(crops))),
        "end_pixel": end,
        # An integer travels as its 32 bits.
        "fill": (int(framing.fill) + 2**31) % 2**32 - 2**31 if is_exact else framing.fill,
        "flip_y": int(framing.flip_y),
        "antialias": int(framing.antialias),
        "mean": colours.mean,
        "std": colours.std,
    }
    for crop in crops:
        _check_resize(capabilities, crop.region[2:], crop.box[2:], framing.antialias)
    if capabilities.stage == "compute":
        program.entry = "work_group"
        program.work_groups = ceil_div(end - start, INVOCATIONS_PER_GROUP)
    step = build_step(capabilities, program, [], [Slot(*batch)], "from_texture")
    # The shader declares these samplers itself.
    samplers = tuple(f"source{index}" for index in range(len(sources)))
    step = step._replace(shader=step.shader._replace(samplers=samplers))
    if capabilities.stage == "compute":
        return step
    top, bottom = start // spec.width, ceil_div(end, spec.width)
    return _within(step, (0, top, min(spec.width, end), bottom - top))


def texture_writer(
    capabilities: Capabilities,
    source: Kind,
    image: TensorDesc,
    drawing: Drawing,
    target: Target,
    takes_image_stores: bool,
) -> Step:
    height, width, _ = image.shape
    # Compute shaders are much faster on large GPUs, but only draws can write every format.
    if not takes_image_stores:
        capabilities = dataclasses.replace(capabilities, stage="fragment")
    row = 1 << (width - 1).bit_length()
    return _writer(capabilities, source, image, drawing, target, row, (0, 0, width, height), False)


def framebuffer_writer(
    capabilities: Capabilities,
    source: Kind,
    image: TensorDesc,
    drawing: Drawing,
    target: Target,
    region: Rectangle,
) -> Step:
    """Draws to the framebuffer that is bound."""
    _check_resize(capabilities, (image.shape[1], image.shape[0]), region[2:], drawing.antialias)
    capabilities = dataclasses.replace(capabilities, stage="fragment")
    step = _writer(capabilities, source, image, drawing, target, _FRAMEBUFFER_ROW, region, True)
    return _within(step, region)._replace(writes=[])


def mask_mapper(masks: TensorDesc, batch: Batch, image: int | None) -> tuple[Program, View]:
    """The program that lays masks over whole frames, and its second input."""
    if masks.rank < 2 or 0 in masks.shape[-2:]:
        raise InvalidArgumentError(f"masks need a height and a width, not {list(masks.shape)}")
    leading = masks.shape[:-2]
    crops = batch.chosen(image, leading)
    if len(sizes := {crop.source.picture.size for crop in crops} or {(0, 0)}) != 1:
        raise InvalidArgumentError(f"the frames have sizes {sorted(sizes)}: name one `image`")
    width, height = sizes.pop()
    inputs = {"masks": Access(groups=(len(leading), 1, 1)), "crops": BY_INDEX}
    program = Program("frames/masks", inputs, masks.dtype, (*leading, height, width))
    program.uniforms = {
        "frame": (width, height),
        "image": batch.size,
        "masks_per_crop": prod(leading) // max(len(crops), 1),
        "flip_y": int(batch.flip_y),
    }
    table = np.array([(*crop.region, *crop.box) for crop in crops], INT32)
    return program, Storage.holding(table).view()


def _writer(
    capabilities: Capabilities,
    source: Kind,
    image: TensorDesc,
    drawing: Drawing,
    target: Target,
    row: int,
    region: Rectangle,
    resized: bool,
) -> Step:
    rows, colours = region[1] + region[3], drawing.colours
    spec = TextureSpec(target.format, row, rows * row)
    output = Slot(FLOAT32, (spec.texels,), UNPACKED, spec)
    program = Program("frames/to_texture", {"x": BY_AXES}, FLOAT32, output.shape, entry="quad")
    program.constants = {
        "components": colours.components,
        "is_grey": colours.components == (0,),
        "resized": resized,
        "encodes_srgb": target.encodes_srgb,
        "blends": image.dtype == UINT8 or kind_of(image.dtype) == "float",
    }
    program.uniforms = {
        "region": region,
        "flip_y": int(drawing.flip_y),
        "antialias": int(drawing.antialias),
        "mean": colours.mean,
        "std": colours.std,
    }
    operand = Operand(image, Slot(*source))
    return build_step(capabilities, program, [operand], [output], "to_texture", target.location)


def _within(step: Step, viewport: Rectangle) -> Step:
    return step._replace(launches=[Launch(step.launches[0].words, viewport)])


def _check_resize(
    capabilities: Capabilities, size: Resolution, scaled: Resolution, antialias: bool
) -> None:
    if any(2 * (old + 2) * (new + 2) >= 2**31 for old, new in zip(size, scaled, strict=True)):
        raise LimitError(f"{size} to {scaled} is too large a resize")
    if antialias and taps(size, scaled) > iteration_budget(capabilities, 1):
        raise LimitError(f"this driver cannot average {size} down to {scaled}: give a larger size")
