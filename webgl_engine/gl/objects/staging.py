"""Buffers that both the host and the GPU can reach, so that transfers run beside other work."""

import ctypes

import numpy as np

from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects import interrupts
from webgl_engine.gl.objects.context import Context

_MAPPING = GL.MAP_READ_BIT | GL.MAP_WRITE_BIT | GL.MAP_PERSISTENT_BIT | GL.MAP_COHERENT_BIT
# Short waits let Ctrl-C through.
_WAIT_NANOSECONDS = 100_000_000


class StagingBuffer:
    """Mapped memory, and a fence that tells when the GPU has finished with it."""

    def __init__(self, context: Context, byte_size: int) -> None:
        gl, size = context.gl, ctypes.c_ssize_t(byte_size)
        self._context = context
        self._fence: ctypes.c_void_p | None = None
        self.byte_size = byte_size
        self.name = gl.generate("Buffers")
        gl.BindBuffer(GL.PIXEL_PACK_BUFFER, self.name)
        gl.BufferStorage(GL.PIXEL_PACK_BUFFER, size, None, _MAPPING | GL.CLIENT_STORAGE_BIT)
        address = gl.MapBufferRange(GL.PIXEL_PACK_BUFFER, ctypes.c_ssize_t(0), size, _MAPPING)
        gl.BindBuffer(GL.PIXEL_PACK_BUFFER, 0)
        if not address:
            gl.delete("Buffers", self.name)
            gl.check(f"allocating a buffer of {byte_size} bytes")
            raise DeviceError(f"the driver could not map a buffer of {byte_size} bytes")
        mapped = (ctypes.c_byte * byte_size).from_address(address)
        self.memory = np.frombuffer(memoryview(mapped), np.uint8)
        context.stats.count_storage(byte_size)

    def mark_busy(self) -> None:
        """The GPU needs the memory until the commands issued so far have run."""
        self._drop_fence()
        self._fence = ctypes.c_void_p(self._context.gl.FenceSync(GL.SYNC_GPU_COMMANDS_COMPLETE, 0))

    def is_idle(self, patience_ns: int = 0) -> bool:
        if self._fence is not None:
            gl = self._context.blocking if patience_ns else self._context.gl
            status = gl.ClientWaitSync(
                self._fence, GL.SYNC_FLUSH_COMMANDS_BIT, ctypes.c_uint64(patience_ns)
            )
            if status == GL.TIMEOUT_EXPIRED:
                return False
            if status == GL.WAIT_FAILED:
                raise DeviceError("waiting for the GPU failed")
            self._drop_fence()
        return True

    def wait(self) -> None:
        while not self.is_idle(_WAIT_NANOSECONDS):
            interrupts.deliver()

    def delete(self, context: Context) -> None:
        self._drop_fence()
        del self.memory
        context.gl.delete("Buffers", self.name)
        context.stats.count_storage(-self.byte_size)

    def _drop_fence(self) -> None:
        fence, self._fence = self._fence, None
        if fence is not None:
            self._context.gl.DeleteSync(fence)
