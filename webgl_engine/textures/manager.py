"""The tensor manager: which texture belongs to which id, and to whom."""

import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl import transfers
from webgl_engine.gl.device import Device, gpu_of
from webgl_engine.gl.pool import Pool
from webgl_engine.gl.texture import FLAT, Texture, Texture2D, TextureSpec
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import FLOAT16, Array, DType, Shape, as_dtype
from webgl_engine.textures.layouts import UNPACKED, Layout
from webgl_engine.textures.tensor import check_size

if TYPE_CHECKING:
    import moderngl

logger = logging.getLogger(__name__)


@functools.lru_cache(maxsize=4096)
def texture_spec(
    dtype: DType, shape: Shape, layout: Layout, max_side: int, max_buffer_texels: int = 0
) -> TextureSpec:
    check_size(shape)
    stored = layout.stored_shape(shape)
    check_size(stored)
    texels = -(-prod(stored) // layout.lanes(dtype))
    spec = TextureSpec.fitting(layout.texel_format(dtype), texels, max_side)
    return spec._replace(width=FLAT) if 0 < texels <= max_buffer_texels else spec


@dataclass(slots=True)
class _Entry:
    owner: Hashable
    pool: Pool
    pooled: bool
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

    def __init__(self, device: Device) -> None:
        self.device = device
        self.gpu = gpu_of(device)
        self._entries: dict[int, _Entry] = {}
        self._pools: dict[Hashable, Pool] = {}
        self._ids = itertools.count(1)

    def reserve(self, owner: Hashable = None, *, pooled: bool = True) -> int:
        """A new id. Without `pooled` its texture is made to measure, as suits a weight."""
        with self.gpu.current:
            tensor_id = next(self._ids)
            self._entries[tensor_id] = _Entry(owner, self.pool(owner), pooled)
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
        with self.gpu.current:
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
        spec = texture_spec(dtype, shape, layout, self.gpu.capabilities.max_texture_size)
        dtype, shape = FLOAT16 if layout.half else dtype, layout.stored_shape(shape)
        with self.gpu.current:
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
            elif isinstance(texture, Texture2D) and texture.serves(spec):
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
            return self.handle(tensor_id)

    def download(self, tensor_id: int, out: Array | bytearray | memoryview | None = None) -> Array:
        """The contents, in `out` if given. An upload that is still held comes back as bytes."""
        with self.gpu.current:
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

    def release(self, tensor_id: int) -> None:
        with self.gpu.current:
            self._vacate(self._entry(tensor_id))
            del self._entries[tensor_id]

    def release_all(self, owner: Hashable) -> None:
        """Release an owner's ids and free its idle textures. Other owners keep theirs."""
        with self.gpu.current:
            for tensor_id in [i for i, entry in self._entries.items() if entry.owner == owner]:
                self.discard(tensor_id)
            if pool := self._pools.pop(owner, None):
                pool.close()

    def __contains__(self, tensor_id: int) -> bool:
        return tensor_id in self._entries

    # The handler's side: these need the context to be current.

    def later(self, release: Callable[["TensorManager", Any], None], key: Any) -> None:
        """For finalizers, on any thread: call `release(self, key)` when the context is next used.

        The queue must not keep the manager, or a dropped device would never close.
        """
        task = functools.partial(_if_alive, weakref.ref(self), release, key)
        self.gpu.driver.deferred.append(task)

    def pool(self, owner: Hashable) -> Pool:
        return self._pools.get(owner) or self._pools.setdefault(owner, self.gpu.new_pool())

    def allocate(
        self, owner: Hashable, spec: TextureSpec, dtype: DType, shape: Shape, *, pooled: bool
    ) -> int:
        """`reserve` and `ensure` in one, for a caller that has worked out what is stored."""
        entry = _Entry(owner, self.pool(owner), pooled, dtype, shape)
        entry.texture = self._allocate(entry, spec)
        tensor_id = next(self._ids)
        self._entries[tensor_id] = entry
        return tensor_id

    def texture(self, tensor_id: int) -> Texture:
        texture = self._entry(tensor_id).texture
        if texture is None:
            raise InvalidArgumentError(f"tensor {tensor_id} has no texture yet")
        return texture

    def find_texture(self, tensor_id: int | None) -> Texture | None:
        entry = self._entries.get(tensor_id or 0)
        return entry.texture if entry else None

    def handle(self, tensor_id: int) -> "moderngl.Texture":
        texture = self.texture(tensor_id)
        assert isinstance(texture, Texture2D)
        return texture.handle

    def write(self, tensor_id: int, array: Array) -> None:
        self._write(self._entry(tensor_id), array)

    def start_download(self, tensor_id: int, out: Array) -> transfers.Download:
        return self.gpu.download(self._entry(tensor_id).pool, self.texture(tensor_id), out)

    def disown(self, tensor_id: int) -> None:
        """Let the id outlive `release_all` of its owner."""
        self._entry(tensor_id).owner = self

    def discard(self, tensor_id: int) -> None:
        """Release the id if it still exists."""
        if entry := self._entries.pop(tensor_id, None):
            self._vacate(entry)

    def _entry(self, tensor_id: int) -> _Entry:
        if tensor_id not in self._entries:
            raise InvalidArgumentError(f"unknown tensor id {tensor_id!r}")
        return self._entries[tensor_id]

    def _allocate(self, entry: _Entry, spec: TextureSpec) -> Texture:
        self.gpu.driver.run_deferred()
        return entry.pool.texture(spec) if entry.pooled else entry.pool.new_texture(spec)

    def _write(self, entry: _Entry, array: Array) -> None:
        driver, texture = self.gpu.driver, entry.texture
        assert texture is not None

        def write() -> None:
            transfers.upload(driver, texture, array, entry.pool if entry.pooled else None)
            driver.gl.check("uploading a tensor")

        entry.pool.with_room(write)

    def _vacate(self, entry: _Entry) -> None:
        texture, entry.texture, entry.dtype = entry.texture, None, None
        if texture is None or entry.external:
            return
        if entry.pooled:
            entry.pool.give_back(texture)
        else:
            texture.delete(self.gpu.driver)


def _bytes_of(data: Array | bytes) -> Array:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8)
    if not isinstance(data, np.ndarray | np.generic) or data.dtype.kind in "OSUT":
        raise InvalidArgumentError("an upload takes bytes, or an array of numbers")
    return transfers.as_bytes(np.ascontiguousarray(data, data.dtype.newbyteorder("=")))


def _if_alive(
    reference: "weakref.ref[TensorManager]", method: Callable[[TensorManager, Any], None], key: Any
) -> None:
    if (manager := reference()) is not None:
        method(manager, key)
