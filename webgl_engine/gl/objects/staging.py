"""Buffers that both the host and the GPU can reach, so that transfers run beside other work."""

import ctypes
from collections import deque

import numpy as np

from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects import interrupts
from webgl_engine.gl.objects.context import Context

_MAPPING = GL.MAP_READ_BIT | GL.MAP_WRITE_BIT | GL.MAP_PERSISTENT_BIT | GL.MAP_COHERENT_BIT
# Short waits let Ctrl-C through.
_WAIT_NANOSECONDS = 100_000_000


class StagingBuffer:
    """Mapped memory, and fences that tell when the GPU has finished with it."""

    def __init__(self, context: Context, byte_size: int) -> None:
        gl, size = context.gl, ctypes.c_ssize_t(byte_size)
        self._context = context
        self._fences = deque[ctypes.c_void_p]()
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
        fence = self._context.gl.FenceSync(GL.SYNC_GPU_COMMANDS_COMPLETE, 0)
        self._fences.append(ctypes.c_void_p(fence))

    def is_idle(self) -> bool:
        return self._pass_marks(0, 0)

    def wait(self, marks_left: int = 0) -> None:
        """Until the GPU has passed all but the last `marks_left` calls of `mark_busy`."""
        while not self._pass_marks(marks_left, _WAIT_NANOSECONDS):
            interrupts.deliver()

    def delete(self, context: Context) -> None:
        while self._fences:
            context.gl.DeleteSync(self._fences.pop())
        del self.memory
        context.gl.delete("Buffers", self.name)
        context.stats.count_storage(-self.byte_size)

    def _pass_marks(self, marks_left: int, patience_ns: int) -> bool:
        gl = self._context.blocking if patience_ns else self._context.gl
        while len(self._fences) > marks_left:
            status = gl.ClientWaitSync(
                self._fences[0], GL.SYNC_FLUSH_COMMANDS_BIT, ctypes.c_uint64(patience_ns)
            )
            if status == GL.TIMEOUT_EXPIRED:
                return False
            if status == GL.WAIT_FAILED:
                raise DeviceError("waiting for the GPU failed")
            self._context.gl.DeleteSync(self._fences.popleft())
        return True
