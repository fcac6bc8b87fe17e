"""Between an application's textures and tensors, with no copy through the host."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.gl.commands import Command, CommandList
from webgl_engine.gl.device import Device, gpu_of, service_of
from webgl_engine.gl.foreign import ForeignTextures, Picture, TextureLike
from webgl_engine.gl.texture import TextureSpec
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, TEXTURE_TYPES, DType, Shape
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.manager import TensorManager, texture_spec
from webgl_engine.textures.pictures import Colours, Framing
from webgl_engine.textures.program import BY_AXES, BY_INDEX, Program, Uniform
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Operand, Step, build_step
from webgl_engine.textures.tensor import Storage, Tensor

if TYPE_CHECKING:
    import moderngl

_IMAGES = Layout.packed(1)
_MAX_PREPARED = 64
_POOL_OWNER = object()


class _Held(NamedTuple):
    """What a slot holds, apart from its texture."""

    dtype: DType
    shape: Shape
    layout: Layout
    spec: TextureSpec

    @classmethod
    def by(cls, slot: Slot) -> "_Held":
        return cls(slot.dtype, slot.shape, slot.layout, slot.spec)


class Interop:
    """A device's prepared conversions and their tensors' pool, so a frame loop builds nothing."""

    def __init__(self, device: Device) -> None:
        self._gpu = gpu_of(device)
        self._manager = service_of(device, TensorManager)
        self._foreign = ForeignTextures(self._gpu)
        self._reader = functools.lru_cache(_MAX_PREPARED)(self._prepare_reader)
        self._joiner = functools.lru_cache(_MAX_PREPARED)(self._prepare_joiner)
        self._writer = functools.lru_cache(_MAX_PREPARED)(self._prepare_writer)
        self._drawable: set[tuple[int, int]] = set()

    def read(self, textures: Sequence[TextureLike], colours: Colours, framing: Framing) -> Tensor:
        """An NCHW batch, packed as convolutions read it."""
        with self._gpu.current:
            names = [self._foreign.name_of(texture) for texture in textures]
            pictures = tuple(map(self._foreign.describe, names))
            if framing.size is None and len(sizes := {picture.size for picture in pictures}) != 1:
                raise InvalidArgumentError(f"the textures have sizes {sorted(sizes)}: give a size")
            slot = self._read(names, pictures, colours, framing)
            return Storage(FLOAT32, slot.shape, slot=slot).tensor()

    def write(self, image: Tensor, colours: Colours, flip_y: bool, texture: TextureLike) -> None:
        """Fill a texture from a view of height x width x channels that lies on this device."""
        slot = image.storage.slot
        assert slot is not None
        with self._gpu.current:
            name, source = self._foreign.name_of(texture), slot.texture.name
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
            commands = self._writer(image.desc, _Held.by(slot), picture, colours, flip_y)
            self._foreign.write(commands, source, name)

    def write_new(
        self, image: Tensor, colours: Colours, flip_y: bool, components: int, dtype: str
    ) -> "moderngl.Texture":
        if components not in (1, 2, 3, 4) or dtype not in ("f1", "f2", "f4"):
            raise InvalidArgumentError(
                "a texture has 1 to 4 components of dtype 'f1', 'f2' or 'f4', "
                f"not {components!r} of {dtype!r}"
            )
        with self._gpu.current:
            texture = self._foreign.create((image.shape[1], image.shape[0]), components, dtype)
            self.write(image, colours, flip_y, texture)
            return texture

    def _read(
        self, names: list[int], pictures: tuple[Picture, ...], colours: Colours, framing: Framing
    ) -> Slot:
        most = self._gpu.capabilities.max_samplers
        if len(names) <= most:
            commands, held = self._reader(pictures, colours, framing)
            output = self._allocate(held)
            self._foreign.read(commands, names, output.texture.name)
            return output
        # More textures than a shader can read: read them in parts, and join those.
        step = most
        while step * most < len(names):
            step *= most
        parts = [
            self._read(
                names[first : first + step], pictures[first : first + step], colours, framing
            )
            for first in range(0, len(names), step)
        ]
        commands, held = self._joiner(tuple(map(_Held.by, parts)))
        output = self._allocate(held)
        commands.run([slot.texture.name for slot in (*parts, output)])
        return output

    def _allocate(self, held: _Held) -> Slot:
        slot = Slot(self._manager, *held).allocate(_POOL_OWNER)
        self._manager.disown(slot.live_id())
        return slot

    def _new_batch(self, shape: Shape) -> Slot:
        spec = texture_spec(FLOAT32, shape, _IMAGES, self._gpu.capabilities.max_texture_size)
        return Slot(self._manager, FLOAT32, shape, _IMAGES, spec)

    def _prepare_reader(
        self, pictures: tuple[Picture, ...], colours: Colours, framing: Framing
    ) -> tuple[CommandList, _Held]:
        width, height = framing.size or pictures[0].size
        output = self._new_batch((len(pictures), len(colours.components), height, width))
        program = Program("interop/from_texture", {}, FLOAT32, output.shape, _IMAGES, "quad")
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
        step = build_step(self._gpu, program, [], [output], "from_texture")
        samplers = [f"source{index}" for index in range(len(pictures))]
        self._foreign.assign_units(step.launches[0].program, samplers)
        return self._commands(step, len(pictures)), _Held.by(output)

    def _prepare_joiner(self, parts: tuple[_Held, ...]) -> tuple[CommandList, _Held]:
        count, channels, height, width = parts[0].shape
        output = self._new_batch((sum(part.shape[0] for part in parts), channels, height, width))
        inputs = {f"part{index}": BY_INDEX for index in range(len(parts))}
        program = Program("interop/join", inputs, FLOAT32, output.shape, _IMAGES, "quad")
        program.uniforms = {"part_rows": count * height * width}
        operands = [Operand(TensorDesc(FLOAT32, p.shape), Slot(self._manager, *p)) for p in parts]
        step = build_step(self._gpu, program, operands, [output], "from_texture")
        return self._commands(step, len(parts)), _Held.by(output)

    def _prepare_writer(
        self, view: TensorDesc, held: _Held, picture: Picture, colours: Colours, flip_y: bool
    ) -> CommandList:
        width, height = picture.size
        row_length = 1 << (width - 1).bit_length()
        spec = TextureSpec(picture.format, row_length, height * row_length)
        output = Slot(self._manager, FLOAT32, (height, row_length, 4), UNPACKED, spec)
        program = Program("interop/to_texture", {"x": BY_AXES}, FLOAT32, output.shape, entry="quad")
        program.constants = {
            "components": colours.components,
            "is_grey": colours.components == (0,),
        }
        program.uniforms = {"flip_y": int(flip_y), "mean": colours.mean, "std": colours.std}
        # Compute shaders are much faster on large GPUs, but only draws can write every format.
        gpu = self._gpu if picture.takes_image_stores else self._gpu.in_fragment_stage()
        operand = Operand(view, Slot(self._manager, *held))
        return self._commands(build_step(gpu, program, [operand], [output], "to_texture"), 1)

    def _commands(self, step: Step, reads: int) -> CommandList:
        commands = [Command(launch, range(reads), [reads]) for launch in step.launches]
        return CommandList(self._gpu.driver, commands)


def interop_of(device: Device) -> Interop:
    if not isinstance(device, Device):
        raise InvalidArgumentError(f"device must be a Device, not {device!r}")
    return service_of(device, Interop)


def free_idle_frames(device: Device) -> None:
    """Free the textures kept for `from_texture`. Tensors in use stay valid, and are freed later."""
    if not gpu_of(device).current.closed:
        service_of(device, TensorManager).release_all(_POOL_OWNER)


def as_image(tensor: Tensor, channels_last: bool, device: Device | None) -> tuple[Tensor, Device]:
    """A view of the tensor as height x width x channels, on the device that is to write it."""
    shape = tensor.shape
    if not 2 <= len(shape) <= 4 or shape[:-3] not in ((), (1,)) or 0 in shape:
        raise InvalidArgumentError(f"a tensor of shape {list(shape)} is not one image")
    if tensor.dtype not in TEXTURE_TYPES or tensor.dtype == FLOAT64:
        raise InvalidArgumentError(f"a texture cannot show {tensor.dtype} values")
    if device is not None:
        tensor = tensor.to(device)
    slot = tensor.storage.slot
    if slot is None:
        raise InvalidArgumentError("the tensor is on the host: say which device is to draw it")
    return tensor.view(_image_view(tensor.desc, channels_last)), slot.manager.device


@functools.lru_cache(_MAX_PREPARED)
def _image_view(desc: TensorDesc, channels_last: bool) -> TensorDesc:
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
