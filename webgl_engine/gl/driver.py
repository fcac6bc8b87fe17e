"""One context's entry points and the few objects that all work on it shares."""

import ctypes
import functools
from collections import deque
from collections.abc import Callable

import moderngl

from webgl_engine.gl import api
from webgl_engine.gl.stats import Stats

_DITHER = 0x0BD0
_CONTEXT_PROFILE_MASK, _CORE_PROFILE = 0x9126, 0x0001
_MAG_FILTER, _MIN_FILTER = 0x2800, 0x2801
_ALL_BARRIERS = -1
_MAX_TEXTURE_BUFFER_SIZE = 0x8C2B
_UNPACK_ALIGNMENT, _PACK_ALIGNMENT = 0x0CF5, 0x0D05
_ATTACHMENTS = (ctypes.c_uint * api.MAX_TARGETS)(
    *range(api.COLOR_ATTACHMENT0, api.COLOR_ATTACHMENT0 + api.MAX_TARGETS)
)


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
        self.framebuffer = self.gl.generate("Framebuffers")
        self.vertex_array = self.gl.generate("VertexArrays")
        self.is_compatibility_profile = not self.gl.integer(_CONTEXT_PROFILE_MASK) & _CORE_PROFILE
        self.has_viewport_arrays = self.supports(410, "GL_ARB_viewport_array")
        self.has_multi_bind = self.supports(440, "GL_ARB_multi_bind")
        has_storage = self.supports(440, "GL_ARB_buffer_storage")
        # Whether transfers gain from memory that stays mapped for both the host and the GPU.
        self.maps_buffers = has_storage and not is_software
        self.max_buffer_texels = self.gl.integer(_MAX_TEXTURE_BUFFER_SIZE) if has_storage else 0
        self._reset_status: Callable[[], int] = lambda: 0
        if context.version_code >= 450:
            self._reset_status = self.gl.GetGraphicsResetStatus
        elif "GL_ARB_robustness" in context.extensions:
            self._reset_status = self.gl.GetGraphicsResetStatusARB

    def supports(self, version: int, extension: str) -> bool:
        """Whether a feature is there, as part of `version` or as an extension."""
        return self.context.version_code >= version or extension in self.context.extensions

    @functools.cached_property
    def plain_sampler(self) -> int:
        """It reads any texture as it is: without this, one that lacks mipmaps may read as zeros."""
        sampler = self.gl.generate("Samplers")
        self.gl.SamplerParameteri(sampler, _MAG_FILTER, moderngl.NEAREST)
        self.gl.SamplerParameteri(sampler, _MIN_FILTER, moderngl.NEAREST)
        return sampler

    def set_up_state(self) -> None:
        """Set the state that all our draws and transfers assume."""
        self.gl.BindFramebuffer(api.FRAMEBUFFER, self.framebuffer)
        self.gl.BindVertexArray(self.vertex_array)
        self.gl.Disable(_DITHER)
        self.gl.PixelStorei(_UNPACK_ALIGNMENT, 1)
        self.gl.PixelStorei(_PACK_ALIGNMENT, 1)

    def attach(self, texture_name: int) -> None:
        """Make a texture what draws write and glReadPixels reads; 0 detaches it."""
        self.gl.FramebufferTexture(api.FRAMEBUFFER, api.COLOR_ATTACHMENT0, texture_name, 0)

    def draw_to(self, count: int) -> None:
        """Have draws write the first `count` attachments, and detach the others."""
        for attachment in _ATTACHMENTS[count:]:
            self.gl.FramebufferTexture(api.FRAMEBUFFER, attachment, 0, 0)
        self.gl.DrawBuffers(count, _ATTACHMENTS)

    def run_deferred(self) -> None:
        while self.deferred:
            self.deferred.popleft()()

    def wait_for_image_writes(self) -> None:
        """Order all that follows after the shaders that are queued, whoever queued them."""
        if self.context.version_code >= 420:
            # A software renderer finishes its work inside the call.
            (self.blocking if self.is_software else self.gl).MemoryBarrier(_ALL_BARRIERS)

    def check_not_lost(self) -> None:
        """A context that was reset ignores commands, and leaves what they should fill as it was."""
        if self.gl.is_lost or self._reset_status():
            self.gl.is_lost = True
            raise api.lost_context_error()

    def settle(self, *, after_failure: bool) -> None:
        """End a stretch of work, so that the next starts clean."""
        if after_failure:
            # A command list that stopped halfway did not reach its last barrier and error check.
            self.wait_for_image_writes()
            self.draw_to(1)
            self.gl.take_errors()
        # After a failure too: a reset also shows as a shader that does not link, or a failed wait.
        self.check_not_lost()
        self.run_deferred()
