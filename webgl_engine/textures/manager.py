"""The tensor manager: which texture belongs to which tensor, and to whom."""

import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import numpy.typing as npt

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.objects import transfers
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.gl.objects.stats import Stats
from webgl_engine.gl.objects.texture import Texture, Texture2D
from webgl_engine.gl.objects.transfers import Download
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT16, Array, DType, Shape, as_dtype
from webgl_engine.textures.host_arrays import HostArrays

if TYPE_CHECKING:
    import moderngl

logger = logging.getLogger(__name__)

new_tensor_id = itertools.count(1).__next__


class DeviceLike(Protocol):
    """What this room knows of the public `Device`."""

    context: Context
    manager: "TensorManager"

    def stats(self) -> Stats: ...


@dataclass(slots=True)
class _Entry:
    owner: Hashable
    pool: Pool
    pooled: bool
    brief: bool = False
    # What lies in the texture in row-major order, a packed layout's padding included.
    dtype: DType | None = None
    shape: Shape = ()
    texture: Texture | None = None
    pending: Array | None = None
    external: bool = False

    @property
    def byte_count(self) -> int:
        return prod(self.shape) * self.dtype.itemsize if self.dtype is not None else 0


class TensorManager:
    """Hands out ids and keeps a texture for each. An owner is any hashable, such as a session.

    Bytes are those of a numpy array: a 4-bit value takes a byte.
    """

    def __init__(self, device: DeviceLike) -> None:
        if not hasattr(device, "context"):
            raise InvalidArgumentError(f"device must be a Device, not {device!r}")
        self.device, self._context = device, device.context
        self._entries: dict[int, _Entry] = {}
        self._pools: dict[Hashable, Pool] = {}
        self._host_arrays: dict[Pool, HostArrays] = {}

    def reserve(self, owner: Hashable = None, *, pooled: bool = True) -> int:
        """A new id. Without `pooled` its texture is made to measure, as suits a weight."""
        with self._context:
            tensor_id = new_tensor_id()
            self._entries[tensor_id] = _Entry(owner, self._pool(owner), pooled)
            return tensor_id

    def allocate(
        self, owner: Hashable, slot: Slot, values: Array | None, *, pooled: bool, brief: bool
    ) -> int:
        """`reserve`, `ensure` and `upload` in one step, for a slot that needs no more checking.

        A `brief` id will soon be released, so it may have a texture that is far too large.
        The context must be current.
        """
        layout, entry = slot.layout, _Entry(owner, self._pool(owner), pooled, brief)
        entry.dtype = FLOAT16 if layout.half else slot.dtype
        entry.shape = layout.stored_shape(slot.shape)
        entry.texture = self._allocate(entry, slot.spec)
        try:
            if values is not None:
                self._write(entry, values)
        except BaseException:
            self._vacate(entry)
            raise
        self._entries[tensor_id := new_tensor_id()] = entry
        return tensor_id

    def register(
        self,
        texture: "moderngl.Texture",
        dtype: npt.DTypeLike,
        shape: Sequence[int],
        owner: Hashable = None,
    ) -> int:
        """An id for the application's own texture, which is never pooled or deleted."""
        wrapped, dtype, shape = Texture2D(texture), as_dtype(dtype), TensorDesc(dtype, shape).shape
        codes = {UNPACKED.texel_format(dtype).code, f"{dtype.kind}{min(dtype.itemsize, 4)}"}
        if dtype == np.uint8:
            codes.add("f1")
        if texture.samples or wrapped.format.code not in codes:
            raise InvalidArgumentError(f"a {texture.dtype!r} texture cannot hold {dtype} values")
        if prod(shape) * dtype.itemsize > wrapped.byte_size:
            raise InvalidArgumentError(f"a texture of size {texture.size} cannot hold {shape}")
        tensor_id = self.reserve(owner)
        entry = self._entries[tensor_id]
        entry.dtype, entry.shape, entry.texture, entry.external = dtype, shape, wrapped, True
        return tensor_id

    def upload(self, tensor_id: int, data: Array | bytes) -> None:
        """Write to the texture if the size fits. If not, hold the data until `ensure`."""
        raw = _bytes_of(data)
        with self._context:
            entry = self._entry(tensor_id)
            if entry.texture and raw.size == entry.byte_count:
                self._write(entry, raw)
            elif entry.external:
                raise InvalidArgumentError(
                    f"{raw.size} bytes came for a registered texture of {entry.byte_count}"
                )
            else:
                self._vacate(entry)
                entry.pending = raw.copy()

    def ensure(
        self,
        tensor_id: int,
        dtype: npt.DTypeLike,
        shape: Sequence[int],
        *,
        keep_contents: bool = False,
        layout: Layout = UNPACKED,
    ) -> "moderngl.Texture":
        """Give the id a texture for this type and shape, and write any held upload to it."""
        dtype, shape = as_dtype(dtype), TensorDesc(dtype, shape).shape
        layout = layout.for_rank(len(shape))
        spec = self._context.capabilities.texture_spec(dtype, shape, layout, False)
        dtype, shape = FLOAT16 if layout.half else dtype, layout.stored_shape(shape)
        with self._context:
            entry = self._entry(tensor_id)
            texture, contents = entry.texture, entry.pending
            byte_count = prod(shape) * dtype.itemsize
            held = entry.byte_count if contents is None else contents.size
            if held != byte_count and (contents is not None or (keep_contents and texture)):
                raise InvalidArgumentError(
                    f"tensor {tensor_id} holds {held} bytes, but {dtype}{list(shape)} "
                    f"takes {byte_count}"
                )
            if entry.external:
                if (dtype, byte_count) != (entry.dtype, entry.byte_count):
                    raise InvalidArgumentError(f"tensor {tensor_id} is a registered texture")
            elif texture and _serves(texture, spec):
                logger.debug("tensor %d keeps texture %d", tensor_id, texture.name)
            else:
                if keep_contents and texture:
                    contents = transfers.as_bytes(self.download(tensor_id))
                replacement = self._allocate(entry, spec)
                self._vacate(entry)
                entry.texture = replacement
            entry.dtype, entry.shape, entry.pending = dtype, shape, None
            if contents is not None:
                self._write(entry, contents)
            return cast("moderngl.Texture", self.texture(tensor_id).handle)

    def download(self, tensor_id: int, out: Array | bytearray | memoryview | None = None) -> Array:
        """The contents, in `out` if given. An upload that is still held comes back as bytes."""
        with self._context:
            entry = self._entry(tensor_id)
            if entry.pending is None:
                self.texture(tensor_id)
            size = entry.byte_count if entry.pending is None else entry.pending.size
            if out is None:
                if entry.pending is not None:
                    return entry.pending.copy()
                out = np.empty(entry.shape, entry.dtype)
            array = out if isinstance(out, np.ndarray) else np.frombuffer(out, np.uint8)
            if array.nbytes != size or not (array.flags.c_contiguous and array.flags.writeable):
                raise InvalidArgumentError(
                    f"tensor {tensor_id} needs a writable, contiguous buffer of {size} bytes; "
                    f"this one has {array.nbytes}"
                )
            if entry.pending is None:
                return self.start_download(tensor_id, array).result()
            transfers.as_bytes(array)[:] = entry.pending
            return array

    def host_array(self, tensor_id: int, shape: Shape, dtype: DType) -> Array:
        """An array to download into, in memory that the texture's first owner recycles."""
        arrays = self._host_arrays.get(self._entry(tensor_id).pool)
        return arrays.empty(shape, dtype) if arrays else np.empty(shape, dtype)

    def start_download(self, tensor_id: int, out: Array) -> Download:
        """Start to fill `out` with the texture's first bytes. The context must be current."""
        context, texture = self._context, self.texture(tensor_id)
        pool, floats = self._entries[tensor_id].pool, context.capabilities.float_readback
        return transfers.start_download(context, pool, texture, out, float_readback=floats)

    def texture(self, tensor_id: int) -> Texture:
        if texture := self._entry(tensor_id).texture:
            return texture
        raise InvalidArgumentError(f"tensor {tensor_id} has no texture yet")

    def begin_run(self, owner: Hashable) -> None:
        """From now on, the owner's idle textures are kept up to what its largest run used."""
        self._pool(owner).begin_run()

    def lend(
        self, owner: Hashable, specs: Sequence[TextureSpec], use: Callable[[list[int]], None]
    ) -> None:
        """Call `use` with the names of scratch textures; once more, if memory had run out.

        The context must be current.
        """
        pool = self._pool(owner)
        pool.with_room(lambda: use(pool.scratch(specs)))

    def transfer(self, tensor_id: int, owner: Hashable) -> None:
        """Give the id another owner. Its texture still goes back to the pool that it came from."""
        self._entry(tensor_id).owner = owner

    def release(self, tensor_id: int) -> None:
        with self._context:
            self._vacate(self._entry(tensor_id))
            del self._entries[tensor_id]

    def release_all(self, owner: Hashable) -> None:
        """Release an owner's ids and free its idle textures. Other owners keep theirs."""
        with self._context:
            for tensor_id in [i for i, entry in self._entries.items() if entry.owner == owner]:
                self.release(tensor_id)
            if pool := self._pools.pop(owner, None):
                del self._host_arrays[pool]
                pool.close()

    def __contains__(self, tensor_id: int) -> bool:
        return tensor_id in self._entries

    def _pool(self, owner: Hashable) -> Pool:
        if (pool := self._pools.get(owner)) is None:
            pool = Pool(self._context, self._context.capabilities.max_texture_size)
            self._pools[owner], self._host_arrays[pool] = pool, HostArrays()
        return pool

    def _entry(self, tensor_id: int) -> _Entry:
        if tensor_id not in self._entries:
            raise InvalidArgumentError(f"unknown tensor id {tensor_id!r}")
        return self._entries[tensor_id]

    def _allocate(self, entry: _Entry, spec: TextureSpec) -> Texture:
        if self._context.deferred:
            self._context.run_deferred()
        if not entry.pooled:
            return entry.pool.new_texture(spec)
        return entry.pool.texture(spec, briefly=entry.brief)

    def _write(self, entry: _Entry, array: Array) -> None:
        context, texture = self._context, entry.texture
        assert texture is not None

        def write() -> None:
            transfers.upload(context, texture, array, entry.pool if entry.pooled else None)
            context.gl.check("uploading a tensor")

        entry.pool.with_room(write)

    def _vacate(self, entry: _Entry) -> None:
        texture, entry.texture, entry.dtype = entry.texture, None, None
        if texture is None or entry.external:
            return
        if entry.pooled:
            entry.pool.give_back(texture)
        else:
            texture.delete(self._context)


class Lease:
    """A tensor id in a device's manager, which is released when the lease is dropped."""

    __slots__ = ("_release", "device", "id", "is_ownerless")

    def __init__(self, device: DeviceLike, tensor_id: int) -> None:
        self.device, self.id, self.is_ownerless = device, tensor_id, False
        self._release = device.context.later(_discard, device.manager, tensor_id)

    def outlive_owner(self, device: DeviceLike) -> None:
        """From now on only dropping the lease frees the texture, and it keeps the device open."""
        self.device, self.is_ownerless = device, True
        device.manager.transfer(self.id, Lease)

    def __del__(self) -> None:
        self._release()


def _discard(manager: TensorManager, tensor_id: int) -> None:
    """A deferred task, so the context is current."""
    if entry := manager._entries.pop(tensor_id, None):
        manager._vacate(entry)


def _serves(texture: Texture, spec: TextureSpec) -> bool:
    return spec.texels <= texture.capacity and (texture.format, texture.row_length) == spec[:2]


def _bytes_of(data: Array | bytes) -> Array:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8)
    if not isinstance(data, np.ndarray | np.generic) or data.dtype.kind in "OSUT":
        raise InvalidArgumentError("an upload takes bytes, or an array of numbers")
    return transfers.as_bytes(np.ascontiguousarray(data, data.dtype.newbyteorder("=")))
