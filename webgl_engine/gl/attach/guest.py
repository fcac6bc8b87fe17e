"""Working as a guest in an application's context: nothing of theirs changes or is freed."""

import ctypes
import logging
import secrets
import struct

import moderngl

from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.application import (
    binding_of,
    is_released,
    native_context,
    wrap_unchanged,
)
from webgl_engine.gl.attach.state import SavedState, engine_settings
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.binding import Binding, current_binding, switch_back

logger = logging.getLogger(__name__)


class GuestContext(Context):
    """The outermost block also sets the application's state aside."""

    def __init__(self, application: moderngl.Context | None) -> None:
        binding = binding_of(application)
        self.application_context = application or wrap_unchanged()
        super().__init__(native_context(self.application_context, binding))

    @property
    def closed(self) -> bool:
        return super().closed or is_released(self.application_context)

    def close(self) -> None:
        # This frees the textures that the application was given and has dropped.
        self.collect()
        super().close()

    def _set_up(self) -> None:
        self._note_new_objects()
        self._state = SavedState(engine_settings(self))
        self._their_errors: list[int] = []
        self._their_unit = 0
        self._query: int | None = None
        self._has_feedback_flags = self.driver.has(driver.FEEDBACK_FLAGS)
        # A new context can get a destroyed one's handle, but not this mark.
        self._mark = 1000 + secrets.randbits(20)
        self.gl.SamplerParameteri(self.plain_sampler, GL.TEXTURE_MAX_LOD, self._mark)

    def _note_new_objects(self) -> None:
        """The context will outlive the device, so each must be deleted by name."""
        self._program_names: set[int] = set()
        self._textures: list[moderngl.Texture] = []
        gl = self.gl
        create_program, delete_program = gl.CreateProgram, gl.DeleteProgram
        create_texture = self.moderngl.texture

        def new_program() -> int:
            name: int = create_program()
            self._program_names.add(name)
            return name

        def drop_program(name: int) -> None:
            self._program_names.discard(name)
            delete_program(name)

        def new_texture(size: tuple[int, int], components: int, *, dtype: str) -> moderngl.Texture:
            self._textures = [texture for texture in self._textures if not is_released(texture)]
            self._textures.append(create_texture(size, components, dtype=dtype))
            return self._textures[-1]

        def first_viewport(*box: int | ctypes.c_int) -> None:
            gl.ViewportIndexedfv(0, struct.pack("4f", *[getattr(n, "value", n) for n in box]))

        vars(self.moderngl).update(texture=new_texture)
        vars(gl).update(CreateProgram=new_program, DeleteProgram=drop_program)
        if self.driver.has(driver.VIEWPORT_ARRAYS):
            # glViewport would set all of the application's viewports.
            vars(gl).update(Viewport=first_viewport)

    def _release(self) -> None:
        """Delete the engine's objects, if the context still exists and can be reached."""
        if is_released(self.application_context):
            return
        previous = current_binding()
        try:
            self._bind(previous)
        except DeviceError as error:
            logger.info("the engine's objects stay until their context ends: %s", error)
            return
        try:
            if self._bears_mark():
                for texture in self._textures:
                    texture.release()
                for name in list(self._program_names):
                    self.gl.DeleteProgram(name)
                self.gl.delete_generated()
        finally:
            self._unbind(previous)

    def _arrive(self, previous: Binding | None) -> None:
        self._bind(previous)
        try:
            if not self._blocks:
                self._set_state_aside()
        except BaseException:
            self._unbind(previous)
            raise

    def _depart(self, previous: Binding | None) -> None:
        try:
            if not self._blocks:
                self._put_state_back()
        finally:
            self._unbind(previous)

    def _bind(self, previous: Binding | None) -> None:
        if self.binding.shares_context_with(previous):
            return
        # The other window systems end the process if the context is in use, or its window gone.
        if not self.binding.is_egl:
            raise DeviceError("the application's context must be current on the calling thread")
        super()._bind(previous)

    def _unbind(self, previous: Binding | None) -> None:
        if not self.binding.shares_context_with(previous):
            switch_back(self.binding, previous)

    def _bears_mark(self) -> bool:
        gl, sampler, mark = self.gl, self.plain_sampler, ctypes.c_int()
        if gl.IsSampler(sampler):
            gl.GetSamplerParameteriv(sampler, GL.TEXTURE_MAX_LOD, ctypes.byref(mark))
        return mark.value == self._mark

    def _set_state_aside(self) -> None:
        if not self._bears_mark():
            raise DeviceError("the application's context was destroyed or lost")
        self._their_errors = self.gl.take_errors()
        if not (obstacle := self._recording_mode()):
            # This first: it has Mesa draw the glBegin vertices that it still holds, which the
            # conditional rendering of the next test would discard.
            self._state.replace()
            if self.driver.is_es:
                # Drivers disagree on which of an extension's state may be asked about.
                self.gl.take_errors()
            if obstacle := self._query_mode():
                self._state.restore()
        if obstacle:
            self.gl.take_errors()
            self.gl.set_errors(self._their_errors)
            raise DeviceError(f"the engine cannot run during {obstacle}: end that first")
        # moderngl binds each texture that it makes to this unit.
        self._their_unit = self.moderngl.default_texture_unit
        self.moderngl.default_texture_unit = 0
        self.wait_for_image_writes()

    def _put_state_back(self) -> None:
        self.moderngl.default_texture_unit = self._their_unit
        self._state.restore()
        self.gl.take_errors()
        self.gl.set_errors(self._their_errors)

    # These name a mode that would swallow the engine's commands, and that cannot be suspended.

    def _recording_mode(self) -> str | None:
        gl = self.gl
        if self.is_compatibility_profile and gl.integer(GL.LIST_INDEX):
            return "the recording of a display list"
        feedback = self._has_feedback_flags and gl.integer(GL.TRANSFORM_FEEDBACK_ACTIVE)
        if feedback and not gl.integer(GL.TRANSFORM_FEEDBACK_PAUSED):
            return "transform feedback"
        return None

    def _query_mode(self) -> str | None:
        gl = self.gl
        if self.driver.is_es:
            return None
        if self._query is None:
            query = gl.generate("Queries")
            gl.BeginQuery(GL.SAMPLES_PASSED, query)
            if gl.GetError():
                gl.delete("Queries", query)
                return "an occlusion query"
            gl.EndQuery(GL.SAMPLES_PASSED)
            self._query = query
        if self.driver.renderer.startswith("zink"):
            # It holds a clear back, and would drop it under the condition below.
            gl.Flush()
        # No query tells of conditional rendering, but it cannot be begun twice.
        gl.BeginConditionalRender(self._query, GL.QUERY_NO_WAIT)
        if gl.GetError() == GL.INVALID_OPERATION:
            return "conditional rendering"
        gl.EndConditionalRender()
        return None
