"""Buffers that both the host and the GPU can reach, so that transfers run beside other work."""

import ctypes

import numpy as np

from webgl_engine.errors import DeviceError
from webgl_engine.gl import api
from webgl_engine.gl.driver import Driver

_MAP_READ_WRITE_PERSISTENT_COHERENT = 0x00C3
_CLIENT_STORAGE = 0x0200
_GPU_COMMANDS_COMPLETE = 0x9117
_FLUSH_COMMANDS = 0x0001
_TIMEOUT_EXPIRED, _WAIT_FAILED = 0x911B, 0x911D
# Short waits let Ctrl-C through.
_WAIT_NANOSECONDS = 100_000_000


class StagingBuffer:
    """Mapped memory, and a fence that tells when the GPU has finished with it."""

    def __init__(self, driver: Driver, byte_size: int) -> None:
        gl, size = driver.gl, ctypes.c_ssize_t(byte_size)
        self._driver = driver
        self._fence: ctypes.c_void_p | None = None
        self.byte_size = byte_size
        self.name = gl.generate("Buffers")
        flags = _MAP_READ_WRITE_PERSISTENT_COHERENT
        gl.BindBuffer(api.PIXEL_PACK_BUFFER, self.name)
        gl.BufferStorage(api.PIXEL_PACK_BUFFER, size, None, flags | _CLIENT_STORAGE)
        address = gl.MapBufferRange(api.PIXEL_PACK_BUFFER, ctypes.c_ssize_t(0), size, flags)
        gl.BindBuffer(api.PIXEL_PACK_BUFFER, 0)
        if not address:
            gl.delete("Buffers", self.name)
            gl.check(f"allocating a buffer of {byte_size} bytes")
            raise DeviceError(f"the driver could not map a buffer of {byte_size} bytes")
        mapped = (ctypes.c_byte * byte_size).from_address(address)
        self.memory = np.frombuffer(memoryview(mapped), np.uint8)
        driver.stats.count_storage(byte_size)

    def mark_busy(self) -> None:
        """The GPU needs the memory until the commands issued so far have run."""
        self._drop_fence()
        self._fence = ctypes.c_void_p(self._driver.gl.FenceSync(_GPU_COMMANDS_COMPLETE, 0))

    def is_idle(self, patience_ns: int = 0) -> bool:
        if self._fence is not None:
            gl = self._driver.blocking if patience_ns else self._driver.gl
            status = gl.ClientWaitSync(self._fence, _FLUSH_COMMANDS, ctypes.c_uint64(patience_ns))
            if status == _TIMEOUT_EXPIRED:
                return False
            if status == _WAIT_FAILED:
                raise DeviceError("waiting for the GPU failed")
            self._drop_fence()
        return True

    def wait(self) -> None:
        while not self.is_idle(_WAIT_NANOSECONDS):
            pass

    def delete(self, driver: Driver) -> None:
        self._drop_fence()
        del self.memory
        driver.gl.delete("Buffers", self.name)
        driver.stats.count_storage(-self.byte_size)

    def _drop_fence(self) -> None:
        fence, self._fence = self._fence, None
        if fence is not None:
            self._driver.gl.DeleteSync(fence)
