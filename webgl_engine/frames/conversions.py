"""Between an application's frames and tensors, with no copy through the host."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.errors import (
    ClosedError,
    DeviceError,
    InvalidArgumentError,
    LimitError,
    UnsupportedError,
)
from webgl_engine.frames import steps
from webgl_engine.frames.crops import Batch, Crop
from webgl_engine.frames.pictures import Colours, Framing, Rectangle, check_types, checked_region
from webgl_engine.frames.steps import CROPS_PER_STEP, Drawing
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.foreign import ForeignTextures, Source, TextureLike, colour_format
from webgl_engine.gl.attach.framebuffers import AttachmentName, ForeignFramebuffers, FramebufferLike
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.gl.platform import driver
from webgl_engine.kernels.elementwise import cast
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.plans.steps import Step
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, TEXTURE_TYPES, DType
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import DeviceLike
from webgl_engine.textures.tensor import Storage, TextureData, View

if TYPE_CHECKING:
    import moderngl

_MAX_PREPARED = 64
# More tensors than a loop has in use at one time.
_MAX_LOANS = 8
# The most pixels that one invocation averages. Some drivers stop loops at 65,535.
_MAX_TAPS = 60_000


class _LoopHandler(InferenceHandler):
    """Lends any idle texture that is large enough, so that changing sizes allocate nothing.

    Where a program keeps its tensors, that would waste memory, so it stops.
    """

    def __init__(self, device: DeviceLike) -> None:
        super().__init__(device)
        self._loans = weakref.WeakSet[TextureData]()

    def allocate(
        self, data: TextureData, source: View | None = None, *, brief: bool = False
    ) -> TextureData:
        self._loans.add(data)
        return super().allocate(data, source, brief=len(self._loans) <= _MAX_LOANS)


class Frames:
    """A device's linked conversions and a handler for them, so that a frame loop builds nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self._device, self._context = device, device.context
        self._textures = ForeignTextures(self._context)
        self._framebuffers = ForeignFramebuffers(self._context, self._textures)
        self._prepared = LRUCache[Hashable, tuple[CommandList, list[Any]]](_MAX_PREPARED)
        self._linked = LRUCache[Hashable, CommandList](_MAX_PREPARED)
        self._drawable: set[int] = set()

    @functools.cached_property
    def _handler(self) -> InferenceHandler:
        return _LoopHandler(self._device)

    def free_idle(self) -> None:
        """Free the textures kept for the next frame. Tensors in use stay valid."""
        if not self._context.closed:
            with contextlib.suppress(ClosedError, DeviceError), self._context:
                self._framebuffers.free_copies()
                if handler := vars(self).pop("_handler", None):
                    handler.dispose()

    # Frames in

    def read_textures(
        self, textures: Sequence[TextureLike], dtype: DType, colours: Colours, framing: Framing
    ) -> tuple[View, Batch]:
        """An NCHW batch, packed as convolutions read it."""
        with self._context:
            return self._read(list(map(self._textures.describe, textures)), dtype, colours, framing)

    def read_framebuffers(
        self,
        which: AttachmentName,
        framebuffers: Sequence[FramebufferLike],
        dtype: DType,
        colours: Colours,
        framing: Framing,
    ) -> tuple[View, Batch]:
        with self._context:
            attachments = [self._framebuffers.describe(each, which) for each in framebuffers]
            sources = {
                each: self._framebuffers.source(each, place, framing.corners(each.size))
                for place, each in enumerate(dict.fromkeys(attachments))
            }
            return self._read([sources[each] for each in attachments], dtype, colours, framing)

    def _read(
        self, sources: list[Source], dtype: DType, colours: Colours, framing: Framing
    ) -> tuple[View, Batch]:
        check_types({source.picture.integers for source in sources}, dtype, colours, framing)
        batch = Batch.of(sources, framing)
        shape = len(batch.crops), len(colours.components), batch.size[1], batch.size[0]
        if not batch.crops:
            return Storage.holding(np.empty(shape, dtype)).view(), batch
        output = self._handler.allocate(self._handler.new_data(dtype, shape, steps.IMAGES))
        for first in range(0, len(batch.crops), CROPS_PER_STEP):
            self._fill(output, first, batch.crops[first : first + CROPS_PER_STEP], colours, framing)
        return Storage.lying_in(output).view(), batch

    def _fill(
        self,
        output: TextureData,
        first: int,
        crops: Sequence[Crop],
        colours: Colours,
        framing: Framing,
    ) -> None:
        crops, held = list(crops), []
        for index, (_, _, region, box) in enumerate(crops):
            is_long = framing.antialias and steps.taps(region[2:], box[2:]) > _MAX_TAPS
            # Shrinking by far takes the rows first, and then the columns.
            if is_long and region[3] != box[3]:
                held.append(self._narrowed(crops[index], framing))
                # Whatever its format, it holds floats.
                picture = self._textures.picture(held[-1].name)
                picture = picture._replace(integers=None, holds_bits=picture.integers is not None)
                source = Source(held[-1].name, picture)
                crops[index] = Crop(source, 0, (0, 0, box[2], region[3]), box)
        with self._textures.sampled_plainly(steps.sources_of(crops)):
            arguments = steps.kind(output), first, tuple(crops), colours, framing
            self._run([output.name], steps.reader, *arguments)

    def _narrowed(self, crop: Crop, framing: Framing) -> TextureData:
        """A texture whose first columns hold the region, scaled in width alone."""
        width, height = crop.box[2], crop.region[3]
        row, capabilities = 1 << (width - 1).bit_length(), self._context.capabilities
        if max(row, height) > capabilities.max_texture_size:
            raise LimitError(f"averaging the region {crop.region} needs a larger max_texture_size")
        spec = TextureSpec(capabilities.texel_format(FLOAT32, steps.IMAGES), row, row * height)
        data = self._handler.allocate(TextureData(FLOAT32, (1, 4, height, row), steps.IMAGES, spec))
        crop = crop._replace(box=(0, 0, width, height))
        self._fill(data, 0, [crop], Colours.of(4, 0.0, 1.0), framing._replace(flip_y=False))
        return data

    # Frames out. An `image` is a view of height x width x channels that lies on this device.

    def write(self, image: View, drawing: Drawing, texture: TextureLike) -> None:
        with self._context:
            name, picture = self._textures.describe(texture)
            home, size = _home(image), image.shape[1::-1]
            if picture.size != size:
                raise InvalidArgumentError(
                    f"the texture's width and height are {picture.size}, the tensor's {size}"
                )
            if name == home.name:
                raise InvalidArgumentError(
                    "a tensor cannot be written to the texture that holds it"
                )
            if picture.is_depth or picture.base_level or picture.layers or picture.samples:
                raise InvalidArgumentError(
                    "only level 0 of a plain 2-D colour texture can be written: see to_framebuffer"
                )
            _refuse_integers(picture.integers is not None)
            if picture.internal_format not in self._drawable:
                self._textures.check_drawable(name, picture)
                self._drawable.add(picture.internal_format)
            target = self._target(picture.internal_format), picture.takes_image_stores
            try:
                arguments = steps.kind(home), image.desc, drawing, *target
                self._run([home.name, name], steps.texture_writer, *arguments)
            finally:
                # An attachment would keep the texture's memory after the application deletes it.
                self._context.attach(0)

    def write_new(
        self, image: View, drawing: Drawing, components: int, dtype: str
    ) -> "moderngl.Texture":
        if components not in (1, 2, 3, 4) or dtype not in ("f1", "f2", "f4"):
            raise InvalidArgumentError(
                "a texture has 1 to 4 components of dtype 'f1', 'f2' or 'f4', "
                f"not {components!r} of {dtype!r}"
            )
        with self._context:
            texture = self._textures.create((image.shape[1], image.shape[0]), components, dtype)
            self.write(image, drawing, texture)
            return texture

    def draw(
        self,
        image: View,
        drawing: Drawing,
        framebuffer: FramebufferLike,
        which: AttachmentName,
        region: Rectangle | None,
    ) -> None:
        if which == "depth":
            raise InvalidArgumentError("only a colour attachment can be drawn to")
        with self._context:
            home, target = _home(image), self._framebuffers.describe(framebuffer, which)
            _refuse_integers(target.holds_integers)
            region = checked_region(region or (0, 0, *target.size), target.size)
            surface = self._target(target.internal_format, target.location)
            arguments = steps.kind(home), image.desc, drawing, surface, region
            with self._framebuffers.drawn_to(target):
                self._run([home.name], steps.framebuffer_writer, *arguments)

    def _target(self, internal_format: int, location: int = 0) -> steps.Target:
        is_srgb = internal_format in GL.SRGB_FORMATS
        encodes = is_srgb and not self._context.driver.has(driver.SRGB_SWITCH)
        return steps.Target(colour_format(internal_format), encodes, location)

    # Between tensors

    def cast(self, tensor: View, dtype: DType) -> View:
        with self._context:
            self._check_computable(tensor.dtype, dtype)
            return cast(OpContext(self._handler), tensor, dtype)

    def map_masks(self, masks: View, batch: Batch, image: int | None) -> View:
        program, crops = steps.mask_mapper(masks.desc, batch, image)
        if 0 in program.shape:
            return Storage.holding(np.empty(program.shape, program.dtype)).view()
        with self._context:
            self._check_computable(masks.dtype)
            result: View = self._handler.run(program, [masks, crops]).tensor
            return result

    def _check_computable(self, *dtypes: DType) -> None:
        for dtype in dtypes:
            lacks_doubles = dtype == FLOAT64 and not self._context.capabilities.doubles
            if dtype not in TEXTURE_TYPES or lacks_doubles:
                raise UnsupportedError(f"this device cannot compute with {dtype} values")

    def _run(self, textures: list[int], build: Callable[..., Step], *arguments: Hashable) -> None:
        prepared = self._prepared.get((build, arguments))
        if prepared is None:
            step = build(self._context.capabilities, *arguments)
            launches = [np.array([*words, *extent], np.int32) for words, extent in step.launches]
            prepared = self._prepared[build, arguments] = self._link(step), launches
        commands, launches = prepared
        for numbers in launches:
            commands.run(textures, numbers)

    def _link(self, step: Step) -> CommandList:
        key = step.shader, len(step.writes)
        if key not in self._linked:
            self._linked[key] = CommandList(self._context, steps.open_plan(step))
        return self._linked[key]


def _home(image: View) -> TextureData:
    image.storage.enforce_verdicts()
    assert image.storage.home is not None
    return image.storage.home


def _refuse_integers(holds_integers: bool) -> None:
    if holds_integers:
        raise InvalidArgumentError(
            "the target holds integers; use a normalised or float format such as 'f1'"
        )
