"""Between an application's textures and tensors, with no copy through the host."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from cachetools import LRUCache

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.codegen.program import BY_AXES, BY_INDEX, Program, Uniform
from webgl_engine.errors import ClosedError, DeviceError, InvalidArgumentError, LimitError
from webgl_engine.frames.pictures import Colours, Framing
from webgl_engine.gl.attach.foreign import ForeignTextures, Picture, TextureLike
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.plan import make_plan
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Operand, Step, build_step
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT32, DType, Shape
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import DeviceLike
from webgl_engine.textures.tensor import TextureData, View

if TYPE_CHECKING:
    import moderngl

_IMAGES = Layout.packed(1)
_MAX_PREPARED = 64

# What a slot is, as a key: its type, shape, layout and spec.
_Kind: TypeAlias = tuple[DType, Shape, Layout, TextureSpec]


class Frames:
    """A device's linked conversions and a handler for them, so that a frame loop builds nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self._device, self._context = device, device.context
        self._foreign = ForeignTextures(self._context)
        self._linked = LRUCache[Hashable, CommandList](_MAX_PREPARED)
        self._drawable: set[tuple[int, int]] = set()

    @functools.cached_property
    def _handler(self) -> InferenceHandler:
        return InferenceHandler(self._device)

    def free_idle(self) -> None:
        """Free the textures kept for `read`. Tensors in use stay valid, and are freed later."""
        if not self._context.closed:
            with contextlib.suppress(ClosedError, DeviceError), self._context:
                if handler := vars(self).pop("_handler", None):
                    handler.dispose()

    def read(
        self, textures: Sequence[TextureLike], colours: Colours, framing: Framing
    ) -> TextureData:
        """An NCHW batch, packed as convolutions read it."""
        with self._context:
            names = [self._foreign.name_of(texture) for texture in textures]
            pictures = tuple(map(self._foreign.describe, names))
            if framing.size is None and len(sizes := {picture.size for picture in pictures}) != 1:
                raise InvalidArgumentError(f"the textures have sizes {sorted(sizes)}: give a size")
            return self._read(names, pictures, colours, framing)

    def write(self, image: View, colours: Colours, flip_y: bool, texture: TextureLike) -> None:
        """Fill a texture from a view of height x width x channels that lies on this device."""
        home = image.storage.home
        assert home is not None
        image.storage.enforce_verdicts()
        with self._context:
            name, source = self._foreign.name_of(texture), home.name
            picture, size = self._foreign.describe(name), image.shape[1::-1]
            if picture.size != size:
                raise InvalidArgumentError(
                    f"the texture's width and height are {picture.size}, the tensor's {size}"
                )
            if name == source:
                raise InvalidArgumentError(
                    "a tensor cannot be written to the texture that holds it"
                )
            if (kind := (picture.internal_format, picture.base_level)) not in self._drawable:
                self._foreign.check_drawable(name, picture)
                self._drawable.add(kind)
            try:
                arguments = _kind(home), image.desc, picture, colours, flip_y
                self._run([source, name], _writer, *arguments)
            finally:
                # An attachment would keep the texture's memory after the application deletes it.
                self._context.attach(0)

    def write_new(
        self, image: View, colours: Colours, flip_y: bool, components: int, dtype: str
    ) -> "moderngl.Texture":
        if components not in (1, 2, 3, 4) or dtype not in ("f1", "f2", "f4"):
            raise InvalidArgumentError(
                "a texture has 1 to 4 components of dtype 'f1', 'f2' or 'f4', "
                f"not {components!r} of {dtype!r}"
            )
        with self._context:
            texture = self._foreign.create((image.shape[1], image.shape[0]), components, dtype)
            self.write(image, colours, flip_y, texture)
            return texture

    def _read(
        self, names: list[int], pictures: tuple[Picture, ...], colours: Colours, framing: Framing
    ) -> TextureData:
        width, height = framing.size or pictures[0].size
        shape = len(names), len(colours.components), height, width
        output = self._handler.allocate(self._handler.new_data(FLOAT32, shape, _IMAGES))
        most = self._handler.capabilities.max_samplers
        if len(names) <= most:
            with self._foreign.sampled_plainly(len(names)):
                self._run([*names, output.name], _reader, _kind(output), pictures, colours, framing)
            return output
        # More textures than a shader can read: read them in parts, and join those.
        step = most
        while step * most < len(names):
            step *= most
        shares = [slice(first, first + step) for first in range(0, len(names), step)]
        parts = [self._read(names[share], pictures[share], colours, framing) for share in shares]
        textures = [data.name for data in (*parts, output)]
        self._run(textures, _joiner, _kind(output), tuple(map(_kind, parts)))
        return output

    def _run(self, textures: list[int], build: Callable[..., Step], *arguments: Hashable) -> None:
        commands = self._linked.get((build, arguments))
        if commands is None:
            step = build(self._handler.capabilities, *arguments)
            commands = self._handler.link(make_plan([step], step.writes)[0])
            self._linked[build, arguments] = commands
        self._handler.execute(commands, textures)


def _kind(slot: Slot) -> _Kind:
    return slot.dtype, slot.shape, slot.layout, slot.spec


def _reader(
    capabilities: Capabilities,
    kind: _Kind,
    pictures: tuple[Picture, ...],
    colours: Colours,
    framing: Framing,
) -> Step:
    output = Slot(*kind)
    height, width = output.shape[2:]
    program = Program("frames/from_texture", {}, FLOAT32, output.shape, _IMAGES, "quad")
    program.constants = {
        "sources": tuple((picture.is_grey, picture.is_srgb) for picture in pictures),
        "components": colours.components,
        "resized": any(picture.size != (width, height) for picture in pictures),
    }
    uniforms: dict[str, Uniform] = {"width": width, "height": height, "fill": framing.fill}
    uniforms |= {"flip_y": int(framing.flip_y), "mean": colours.mean, "std": colours.std}
    for index, picture in enumerate(pictures):
        if 2 * max(width * picture.size[0], height * picture.size[1]) >= 2**31:
            raise LimitError(f"{picture.size} to {(width, height)} is too large a resize")
        uniforms |= {f"size{index}": picture.size, f"box{index}": framing.box(picture.size)}
    program.uniforms = uniforms
    step = build_step(capabilities, program, [], [output], "from_texture")
    # The shader declares these samplers itself. To the plan they are inputs like any other.
    shader = step.shader._replace(samplers=tuple(f"source{i}" for i in range(len(pictures))))
    return step._replace(shader=shader, reads=[Slot(*kind) for _ in pictures])


def _joiner(capabilities: Capabilities, kind: _Kind, kinds: tuple[_Kind, ...]) -> Step:
    output, parts = Slot(*kind), [Slot(*part) for part in kinds]
    count, _, height, width = parts[0].shape
    inputs = {f"part{index}": BY_INDEX for index in range(len(parts))}
    program = Program("frames/join", inputs, FLOAT32, output.shape, _IMAGES, "quad")
    program.uniforms = {"part_rows": count * height * width}
    operands = [Operand(TensorDesc(FLOAT32, part.shape), part) for part in parts]
    return build_step(capabilities, program, operands, [output], "from_texture")


def _writer(
    capabilities: Capabilities,
    source: _Kind,
    view: TensorDesc,
    picture: Picture,
    colours: Colours,
    flip_y: bool,
) -> Step:
    width, height = picture.size
    row_length = 1 << (width - 1).bit_length()
    spec = TextureSpec(picture.format, row_length, height * row_length)
    output = Slot(FLOAT32, (height, row_length, 4), UNPACKED, spec)
    program = Program("frames/to_texture", {"x": BY_AXES}, FLOAT32, output.shape, entry="quad")
    program.constants = {"components": colours.components, "is_grey": colours.components == (0,)}
    program.uniforms = {"flip_y": int(flip_y), "mean": colours.mean, "std": colours.std}
    # Compute shaders are much faster on large GPUs, but only draws can write every format.
    if not picture.takes_image_stores:
        capabilities = dataclasses.replace(capabilities, stage="fragment")
    return build_step(capabilities, program, [Operand(view, Slot(*source))], [output], "to_texture")
