"""Moving bytes between the host and textures."""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.codegen.render import fixed_shader
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.gl.objects.staging import StagingBuffer
from webgl_engine.gl.objects.texture import Texture, Texture2D, pixel_arguments
from webgl_engine.plans.plan import single_launch
from webgl_engine.plans.steps import Launch
from webgl_engine.tensors.dtypes import Array
from webgl_engine.tensors.sizes import ceil_div

# Below this, the driver's own copy is as quick as a staging buffer.
_STAGED_UPLOAD_BYTES = 1 << 17
# One core copies about 5 GB/s, a tenth of what the bus carries.
_BYTES_PER_COPY_THREAD = 1 << 20
_COPY_THREADS = min(os.cpu_count() or 1, 8)
# A larger download comes in parts, so that the host copies one while the next is on its way.
_PART_BYTES = 1 << 22


def as_bytes(array: Array) -> Array:
    """A contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)


def upload(context: Context, texture: Texture, data: Array, pool: Pool | None = None) -> None:
    """Fill the texture's first texels, through a staging buffer of `pool` if that is faster."""
    data, staging = as_bytes(data), None
    if pool and context.maps_buffers and data.size >= _STAGED_UPLOAD_BYTES:
        staging = pool.buffer(data.size)
    try:
        if isinstance(texture, Texture2D):
            if staging:
                _copy(staging.memory[: data.size], data)
            _write_pixels(context, texture, data, staging)
        elif staging:
            send = functools.partial(_send, context, staging.name, texture.buffer)
            _copy(staging.memory[: data.size], data, send)
        else:
            _access_buffer(context, context.blocking.BufferSubData, texture.buffer, data)
    finally:
        if pool and staging:
            staging.mark_busy()
            pool.give_back(staging)
    context.stats.bytes_uploaded += data.size


class Download:
    """A read of a texture's first bytes. Where buffers can be mapped, it runs in the background."""

    def __init__(self, context: Context, pool: Pool, texture: Texture, out: Array) -> None:
        self._context, self._pool, self._out = context, pool, out
        self._buffer: StagingBuffer | None = None
        self._parts = [slice(0, out.nbytes)]
        if out.size:
            self._start(texture)
        context.stats.bytes_downloaded += out.nbytes

    def _start(self, texture: Texture) -> None:
        context, out = self._context, as_bytes(self._out)
        if not context.maps_buffers:
            _read_now(context, texture, out)
            return
        texels = ceil_div(out.size, texture.format.texel_bytes)
        self._buffer = self._pool.buffer(texels * texture.format.texel_bytes)
        try:
            if isinstance(texture, Texture2D):
                context.gl.BindBuffer(GL.PIXEL_PACK_BUFFER, self._buffer.name)
                _read_pixels(context, texture, 0, texels, 0)
            else:
                if out.size >= 2 * _PART_BYTES:
                    self._parts = _split(out.size, out.size // _PART_BYTES)
                for part in self._parts:
                    if part.start:
                        self._buffer.mark_busy()
                    _copy_buffer(context, texture.buffer, self._buffer.name, part)
        finally:
            context.gl.BindBuffer(GL.PIXEL_PACK_BUFFER, 0)
            self._buffer.mark_busy()
        context.gl.Flush()

    def result(self) -> Array:
        """Wait for the values."""
        if self._buffer:
            # While the GPU is still at work, this is free.
            self._context.run_deferred()
            self._collect(self._buffer)
            buffer, self._buffer = self._buffer, None
            self._pool.give_back(buffer)
        self._context.gl.check("reading a texture")
        return self._out

    def _collect(self, buffer: StagingBuffer) -> None:
        out, (*early, last), copies = as_bytes(self._out), self._parts, []
        try:
            for number, part in enumerate(early):
                buffer.wait(marks_left=len(early) - number)
                copies.append(_copy_threads().submit(np.copyto, out[part], buffer.memory[part]))
            buffer.wait()
            _copy(out[last], buffer.memory[last])
        finally:
            for copy in copies:
                copy.result()

    def __del__(self) -> None:
        if self._buffer:
            # The task keeps the pool, which may have been closed and then deletes the buffer.
            self._context.deferred.append(functools.partial(self._pool.give_back, self._buffer))


class EncodedDownload(Download):
    """For drivers that cannot read floats back: a shader spreads each over an RGBA8 texel."""

    def _start(self, texture: Texture) -> None:
        out, width = as_bytes(self._out), texture.row_length
        # The encoding has more texels than its source, so it may take several passes.
        per_pass = min(out.size // 4, max(texture.capacity, width))
        scratch = self._pool.texture(TextureSpec(TexelFormat("f1"), width, per_pass))
        shader = fixed_shader("stage/encode_floats", self._context.driver.is_es, ("source",))
        try:
            # A registered texture may have a filter with which ES cannot read floats.
            self._context.gl.BindSampler(0, self._context.plain_sampler)
            for first in range(0, out.size // 4, per_pass):
                words = (first, texture.format.channels, width, 0)
                viewport = (0, 0, min(width, per_pass), ceil_div(per_pass, width))
                plan = single_launch(shader, Launch(words, viewport))
                CommandList(self._context, plan).run([texture.name, scratch.name])
                _read_now(self._context, scratch, out[4 * first : 4 * (first + per_pass)])
        finally:
            self._context.gl.BindSampler(0, 0)
            self._pool.give_back(scratch)


class WideDownload(Download):
    """For ES, which reads back only four channels, of 32 bits unless they are colours."""

    @staticmethod
    def format_for(format: TexelFormat) -> TexelFormat:
        return TexelFormat("f1" if format.code == "f1" else f"{format.code[0]}4")

    def _start(self, texture: Texture) -> None:
        assert isinstance(texture, Texture2D)
        out, format = as_bytes(self._out), self.format_for(texture.format)
        count = ceil_div(out.size, texture.format.texel_bytes)
        wide = np.empty((count, 4), format.channel_type)
        _read_pixels(self._context, texture, 0, count, wide.ctypes.data, format)
        narrow = wide[:, : texture.format.channels].astype(texture.format.channel_type)
        out[:] = as_bytes(narrow)[: out.size]


def start_download(
    context: Context, pool: Pool, texture: Texture, out: Array, *, float_readback: bool
) -> Download:
    """Start to fill `out` with the texture's first bytes, in the way that the driver can."""
    format, download = texture.format, Download
    if format.code == "f4" and not float_readback:
        download = EncodedDownload
    elif context.driver.is_es and isinstance(texture, Texture2D):
        download = Download if format == WideDownload.format_for(format) else WideDownload
    return download(context, pool, texture, out)


def _send(context: Context, source: int, target: int, part: slice) -> None:
    """At once, so that it travels while the host does other work."""
    _copy_buffer(context, source, target, part)
    context.gl.Flush()


def _copy_buffer(context: Context, source: int, target: int, part: slice) -> None:
    gl = context.gl
    try:
        gl.BindBuffer(GL.PIXEL_UNPACK_BUFFER, source)
        gl.BindBuffer(GL.PIXEL_PACK_BUFFER, target)
        start, size = ctypes.c_ssize_t(part.start), ctypes.c_ssize_t(part.stop - part.start)
        gl.CopyBufferSubData(GL.PIXEL_UNPACK_BUFFER, GL.PIXEL_PACK_BUFFER, start, start, size)
    finally:
        gl.BindBuffer(GL.PIXEL_UNPACK_BUFFER, 0)
        gl.BindBuffer(GL.PIXEL_PACK_BUFFER, 0)


def _access_buffer(context: Context, access: Callable[..., int], buffer: int, data: Array) -> None:
    """`access` is glBufferSubData or glGetBufferSubData."""
    size, address = ctypes.c_ssize_t(data.size), ctypes.c_void_p(data.ctypes.data)
    try:
        context.gl.BindBuffer(GL.PIXEL_PACK_BUFFER, buffer)
        access(GL.PIXEL_PACK_BUFFER, ctypes.c_ssize_t(0), size, address)
    finally:
        context.gl.BindBuffer(GL.PIXEL_PACK_BUFFER, 0)


def _write_pixels(
    context: Context, texture: Texture2D, data: Array, staging: StagingBuffer | None
) -> None:
    gl, texel_bytes = context.gl, texture.format.texel_bytes
    pixels = pixel_arguments(texture.format)
    whole, spare = divmod(data.size, texel_bytes)

    def write(first: int, count: int, address: int) -> None:
        for *area, pointer in _rectangles(texture.width, texel_bytes, first, count, address):
            context.blocking.TexSubImage2D(GL.TEXTURE_2D, 0, *area, *pixels, pointer)

    gl.ActiveTexture(GL.TEXTURE0)
    gl.BindTexture(GL.TEXTURE_2D, texture.name)
    try:
        gl.BindBuffer(GL.PIXEL_UNPACK_BUFFER, staging.name if staging else 0)
        write(0, whole, 0 if staging else data.ctypes.data)
    finally:
        gl.BindBuffer(GL.PIXEL_UNPACK_BUFFER, 0)
    if spare:
        last = np.zeros(texel_bytes, np.uint8)
        last[:spare] = data[-spare:]
        write(whole, 1, last.ctypes.data)


def _read_now(context: Context, texture: Texture, out: Array) -> None:
    if not isinstance(texture, Texture2D):
        _access_buffer(context, context.blocking.GetBufferSubData, texture.buffer, out)
        return
    whole, spare = divmod(out.size, texture.format.texel_bytes)
    _read_pixels(context, texture, 0, whole, out.ctypes.data)
    if spare:
        last = np.empty(texture.format.texel_bytes, np.uint8)
        _read_pixels(context, texture, whole, 1, last.ctypes.data)
        out[-spare:] = last[:spare]


def _read_pixels(
    context: Context,
    texture: Texture2D,
    first: int,
    count: int,
    address: int,
    format: TexelFormat | None = None,
) -> None:
    context.attach(texture.name)
    format = format or texture.format
    for *area, pointer in _rectangles(texture.width, format.texel_bytes, first, count, address):
        context.blocking.ReadPixels(*area, *pixel_arguments(format), pointer)


def _rectangles(
    width: int, texel_bytes: int, first: int, count: int, address: int
) -> Iterator[tuple[int, int, int, int, ctypes.c_void_p]]:
    """Whole rows, then a part of one. The texels start a row or lie within one."""
    y, x = divmod(first, width)
    rows, rest = divmod(count, width)
    if rows:
        yield 0, y, width, rows, ctypes.c_void_p(address)
    if rest:
        yield x, y + rows, rest, 1, ctypes.c_void_p(address + rows * width * texel_bytes)


@functools.cache
def _copy_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, "webgl-engine-copy")


def _split(byte_count: int, parts: int) -> list[slice]:
    step = ceil_div(byte_count, parts * mmap.PAGESIZE) * mmap.PAGESIZE
    return [slice(start, min(start + step, byte_count)) for start in range(0, byte_count, step)]


def _copy(target: Array, source: Array, after: Callable[[slice], None] = lambda part: None) -> None:
    """`after` is called for one part of the bytes after another, as soon as it has been copied."""
    pieces = min(source.size // _BYTES_PER_COPY_THREAD, _COPY_THREADS)
    if pieces < 2:
        np.copyto(target, source)
        return after(slice(0, source.size))
    first, *others = _split(source.size, pieces)
    copies = [_copy_threads().submit(np.copyto, target[part], source[part]) for part in others]
    try:
        np.copyto(target[first], source[first])
        after(first)
        for part, copy in zip(others, copies, strict=True):
            copy.result()
            after(part)
    finally:
        wait(copies)
