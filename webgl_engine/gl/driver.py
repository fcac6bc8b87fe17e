"""One context's entry points and the few objects that all work on it shares."""

import functools
from collections import deque
from collections.abc import Callable

import moderngl

from webgl_engine.gl import api
from webgl_engine.gl.stats import Stats

_DITHER = 0x0BD0
_UNPACK_ALIGNMENT, _PACK_ALIGNMENT = 0x0CF5, 0x0D05


class Driver:
    """Everything here, and everything that takes a Driver, needs the context to be current."""

    def __init__(self, context: moderngl.Context, is_software: bool) -> None:
        self.context = context
        self.is_software = is_software
        address_of = context.mglo._context.load_opengl_function
        self.gl = api.Functions(address_of, hold_gil=True)
        self.blocking = api.Functions(address_of)
        self.stats = Stats()
        # Clean-ups from finalizers, which may fire on any thread and at any moment.
        self.deferred: deque[Callable[[], None]] = deque()
        self._framebuffer = self.gl.generate("Framebuffers")
        self._vertex_array = self.gl.generate("VertexArrays")

    def supports(self, version: int, extension: str) -> bool:
        """Whether a feature is there, as part of `version` or as an extension."""
        return self.context.version_code >= version or extension in self.context.extensions

    @functools.cached_property
    def maps_buffers(self) -> bool:
        """Whether transfers gain from memory that stays mapped for both the host and the GPU."""
        return not self.is_software and self.supports(440, "GL_ARB_buffer_storage")

    def set_up_state(self) -> None:
        """Set the state that all our draws and transfers assume."""
        self.gl.BindFramebuffer(api.FRAMEBUFFER, self._framebuffer)
        self.gl.BindVertexArray(self._vertex_array)
        self.gl.Disable(_DITHER)
        self.gl.PixelStorei(_UNPACK_ALIGNMENT, 1)
        self.gl.PixelStorei(_PACK_ALIGNMENT, 1)

    def attach(self, texture_name: int) -> None:
        """Make a texture what draws write and glReadPixels reads; 0 detaches it."""
        self.gl.FramebufferTexture(api.FRAMEBUFFER, api.COLOR_ATTACHMENT0, texture_name, 0)

    def run_deferred(self) -> None:
        while self.deferred:
            self.deferred.popleft()()

    def release(self) -> None:
        self.gl.delete("Framebuffers", self._framebuffer)
        self.gl.delete("VertexArrays", self._vertex_array)
