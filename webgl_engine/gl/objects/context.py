"""An OpenGL context as the engine uses it."""

import contextlib
import ctypes
import functools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from webgl_engine.codegen.program import MAX_TARGETS
from webgl_engine.errors import ClosedError, DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects import interrupts
from webgl_engine.gl.objects.programs import ProgramCache
from webgl_engine.gl.objects.stats import Stats
from webgl_engine.gl.objects.turns import Turn, claim_process, is_forked
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.binding import Binding, current_binding, switch, switch_back
from webgl_engine.gl.platform.functions import lost_context_error
from webgl_engine.gl.platform.native import NativeContext
from webgl_engine.plans.capabilities import Capabilities

_ATTACHMENTS = (ctypes.c_uint * MAX_TARGETS)(
    *range(GL.COLOR_ATTACHMENT0, GL.COLOR_ATTACHMENT0 + MAX_TARGETS)
)


class Context:
    """Its entry points, and the few objects that all work on it shares.

    Inside `with context`, this thread alone may use it, and it is current. Blocks nest. Everything
    in gl/objects that takes a context belongs inside one.
    """

    capabilities: Capabilities
    # While Python exits, the window system may be gone, and so may this module's globals.
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, native: NativeContext) -> None:
        self.native, self.moderngl, self.binding = native, native.moderngl, native.binding
        self.driver = native.driver
        self.gl, self.blocking = self.driver.functions(hold_gil=True), self.driver.functions()
        self.stats = Stats()
        # Clean-ups from finalizers, which may fire on any thread and at any moment.
        self.deferred: deque[Callable[[], None]] = deque()
        self.programs = ProgramCache(self.gl, self.blocking, self.stats, self.deferred)
        # Each has a `trim` that gives up idle memory.
        self.pools: weakref.WeakSet[Any] = weakref.WeakSet()
        self._turn, self._closed = Turn(), False
        # For each open block that bound it: the binding to go back to, and whether it holds Ctrl-C.
        self._blocks: list[tuple[Binding | None, bool] | None] = []
        previous = current_binding()
        self._bind(previous)
        try:
            self._describe_driver()
            self._set_up()
        finally:
            self._unbind(previous)

    @property
    def closed(self) -> bool:
        """Whether all use has ended, so that there is nothing left to free piece by piece."""
        return self._closed or self._is_exiting() or self.gl.is_lost or is_forked()

    def __enter__(self) -> None:
        turn, (system, handles) = self._turn, self.binding
        if turn.user == threading.get_ident() and system.current_context() == handles[-1]:
            self._blocks.append(None)
            return
        claim_process()
        holds, locked = interrupts.hold(), False
        try:
            if not turn.lock.acquire(False):
                turn.wait()
            locked = True
            if self.closed:
                lost = self.gl.is_lost
                raise lost_context_error() if lost else ClosedError("the device has been closed")
            previous = current_binding()
            self._arrive(previous)
            self._blocks.append((previous, holds))
            turn.user = threading.get_ident()
        except BaseException:
            if locked:
                turn.lock.release()
            if holds:
                interrupts.release()
            raise

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if (block := self._blocks[-1]) is None:
            self._blocks.pop()
            return
        try:
            if len(self._blocks) == 1:
                self._settle(after_failure=error_type is not None)
        finally:
            self._blocks.pop()
            try:
                self._depart(block[0])
            finally:
                if not self._blocks:
                    self._turn.user = None
                self._turn.lock.release()
                if block[1]:
                    interrupts.release()

    def close(self) -> None:
        """Wait for the present user, then end all use. A forked child leaves the context alone."""
        if not (self._is_exiting() or is_forked()):
            with self._turn.lock:
                if not self._closed:
                    self._closed, self._turn.user = True, None
                    self._release()
        self.deferred.clear()
        self.stats.texture_bytes = 0

    @functools.cached_property
    def plain_sampler(self) -> int:
        """It reads any texture as it is: without this, one that lacks mipmaps may read as zeros."""
        sampler = self.gl.generate("Samplers")
        self.gl.SamplerParameteri(sampler, GL.TEXTURE_MAG_FILTER, GL.NEAREST)
        self.gl.SamplerParameteri(sampler, GL.TEXTURE_MIN_FILTER, GL.NEAREST)
        return sampler

    def attach(self, texture_name: int) -> None:
        """Make a texture what draws write and glReadPixels reads; 0 detaches it."""
        # A caller that has read one of our textures through moderngl has left another one bound.
        self.gl.BindFramebuffer(GL.FRAMEBUFFER, self.framebuffer)
        self.gl.FramebufferTexture2D(
            GL.FRAMEBUFFER, _ATTACHMENTS[0], GL.TEXTURE_2D, texture_name, 0
        )

    def draw_to(self, count: int) -> None:
        """Have draws write the first `count` attachments, and detach the others."""
        for attachment in _ATTACHMENTS[count:]:
            self.gl.FramebufferTexture2D(GL.FRAMEBUFFER, attachment, GL.TEXTURE_2D, 0, 0)
        self.gl.DrawBuffers(count, _ATTACHMENTS)

    def later(self, method: Callable[[Any, Any], None], of: object, key: Any) -> Callable[[], None]:
        """For a finalizer: a function that has `method(of, key)` called at the context's next use.

        The queue does not keep `of`, or a dropped device would never close.
        """
        task = functools.partial(_if_alive, method, weakref.ref(of), key)
        return functools.partial(self.deferred.append, task)

    def run_deferred(self) -> None:
        while self.deferred:
            self.deferred.popleft()()

    def collect(self) -> None:
        """Free what was dropped. If the context is out of reach, that waits for its next use."""
        if self.deferred and not self.closed:
            with contextlib.suppress(ClosedError, DeviceError), self:
                self.run_deferred()

    def wait_for_image_writes(self) -> None:
        """Order all that follows after the shaders that are queued, whoever queued them."""
        if self._has_images:
            self.launcher.MemoryBarrier(GL.ALL_BARRIER_BITS)

    def _describe_driver(self) -> None:
        gl, has, is_es = self.gl, self.driver.has, self.driver.is_es
        # A software renderer does its work inside the call.
        self.launcher = self.blocking if self.native.is_software else gl
        self.is_compatibility_profile = not (
            is_es or gl.integer(GL.CONTEXT_PROFILE_MASK) & GL.CONTEXT_CORE_PROFILE_BIT
        )
        self.has_multi_bind, self._has_images = has(driver.MULTI_BIND), has(driver.IMAGES)
        has_storage = has(driver.BUFFER_STORAGE)
        # Whether transfers go through memory that stays mapped for both the host and the GPU.
        # Software gains nothing by that, but ES has no other way to read a buffer.
        self.maps_buffers = has_storage and (is_es or not self.native.is_software)
        has_buffers = has_storage and has(driver.BUFFER_TEXTURES)
        self.max_buffer_texels = gl.integer(GL.MAX_TEXTURE_BUFFER_SIZE) if has_buffers else 0
        self._reset_status: Callable[[], int] = lambda: 0
        if has(driver.RESET_STATUS):
            self._reset_status = gl.GetGraphicsResetStatus
        if has(driver.PARALLEL_COMPILING):
            gl.MaxShaderCompilerThreads(-1)
        self.framebuffer = gl.generate("Framebuffers")
        self.vertex_array = gl.generate("VertexArrays")

    def _settle(self, *, after_failure: bool) -> None:
        """End a stretch of work, so that the next starts clean."""
        if after_failure:
            # A command list that stopped halfway did not reach its last barrier and error check.
            self.wait_for_image_writes()
            self.draw_to(1)
            self.gl.take_errors()
        # A context that was reset ignores commands, and leaves what they should fill as it was.
        # That may also have shown as a shader that does not link, or as a failed wait.
        if self.gl.is_lost or self._reset_status():
            self.gl.is_lost = True
            raise lost_context_error()
        self.run_deferred()

    # An application's context does the following otherwise.

    def _set_up(self) -> None:
        """Set the state that all our draws and transfers assume, once and for all."""
        self.gl.BindFramebuffer(GL.FRAMEBUFFER, self.framebuffer)
        self.gl.BindVertexArray(self.vertex_array)
        self.gl.Disable(GL.DITHER)
        if not self.driver.is_es:
            self.gl.Disable(GL.PRIMITIVE_RESTART)
        self.gl.PixelStorei(GL.UNPACK_ALIGNMENT, 1)
        self.gl.PixelStorei(GL.PACK_ALIGNMENT, 1)
        # moderngl has asked for things that ES and old drivers lack.
        self.gl.take_errors()

    def _bind(self, previous: Binding | None) -> None:
        try:
            switch(previous, self.binding)
        except BaseException:
            switch_back(current_binding(), previous)
            raise

    def _unbind(self, previous: Binding | None) -> None:
        switch_back(self.binding, previous)

    _arrive, _depart = _bind, _unbind

    def _release(self) -> None:
        self.native.release()


def _if_alive(method: Callable[[Any, Any], None], reference: Callable[[], Any], key: Any) -> None:
    if (target := reference()) is not None:
        method(target, key)
