"""Working as a guest in an application's context: nothing of theirs changes or is freed."""

import contextlib
import ctypes
import logging
import secrets
import struct

import moderngl

from webgl_engine.errors import DeviceError, EngineError
from webgl_engine.gl import api
from webgl_engine.gl.activation import Activation
from webgl_engine.gl.binding import Binding, current_binding, switch
from webgl_engine.gl.context import Context
from webgl_engine.gl.driver import Driver
from webgl_engine.gl.host import (
    binding_of,
    is_released,
    renderer_of,
    without_collection,
    wrap_current,
)
from webgl_engine.gl.state import SavedState, engine_settings

logger = logging.getLogger(__name__)

_TEXTURE_MAX_LOD, _LIST_INDEX = 0x813B, 0x0B33
_SAMPLES_PASSED, _QUERY_NO_WAIT = 0x8914, 0x8E14
_FEEDBACK_PAUSED, _FEEDBACK_ACTIVE = 0x8E23, 0x8E24


class GuestDriver(Driver):
    """It notes each object that it makes, because the context will outlive the device."""

    def __init__(self, context: moderngl.Context, is_software: bool) -> None:
        super().__init__(without_collection(context), is_software)
        self.application_context = context
        self._programs: set[int] = set()
        self._textures: list[moderngl.Texture] = []
        gl = self.gl
        create_program, delete_program = gl.CreateProgram, gl.DeleteProgram
        create_texture = self.context.texture

        def new_program() -> int:
            name: int = create_program()
            self._programs.add(name)
            return name

        def drop_program(name: int) -> None:
            self._programs.discard(name)
            delete_program(name)

        def new_texture(size: tuple[int, int], components: int, *, dtype: str) -> moderngl.Texture:
            self._textures = [texture for texture in self._textures if not is_released(texture)]
            self._textures.append(create_texture(size, components, dtype=dtype))
            return self._textures[-1]

        def first_viewport(*box: int) -> None:
            gl.ViewportIndexedfv(0, struct.pack("4f", *box))

        vars(self.context).update(texture=new_texture)
        vars(gl).update(CreateProgram=new_program, DeleteProgram=drop_program)
        if self.has_viewport_arrays:
            # glViewport would set all of the application's viewports.
            vars(gl).update(Viewport=first_viewport)

    def delete_everything(self) -> None:
        for texture in self._textures:
            texture.release()
        for name in list(self._programs):
            self.gl.DeleteProgram(name)
        self.gl.delete_generated()


class GuestActivation(Activation):
    """The outermost block also sets the application's state aside."""

    driver: GuestDriver

    def __init__(self, context: moderngl.Context | None) -> None:
        super().__init__(binding_of(context))
        previous = current_binding()
        self._bind(previous)
        try:
            context = context or wrap_current()
            self.context = Context(context, self._binding, renderer_of(context))
            self.driver = driver = GuestDriver(context, self.context.is_software)
            gl = driver.gl
            self._state = SavedState(engine_settings(driver))
            self._their_errors: list[int] = []
            self._their_unit = 0
            self._query: int | None = None
            self._has_feedback_flags = driver.supports(400, "GL_ARB_transform_feedback2")
            # A new context can get a destroyed one's handle, but not this mark.
            self._mark = 1000 + secrets.randbits(20)
            gl.SamplerParameteri(driver.plain_sampler, _TEXTURE_MAX_LOD, self._mark)
        finally:
            self._unbind(previous)

    @property
    def closed(self) -> bool:
        return super().closed or is_released(self.driver.application_context)

    def close(self) -> None:
        # Leaving a block frees the textures that the application was given and has dropped.
        with contextlib.suppress(EngineError), self:
            pass
        super().close()

    def _release(self) -> None:
        """Delete the engine's objects, if the context still exists and can be reached."""
        if is_released(self.driver.application_context):
            return
        previous = current_binding()
        try:
            self._bind(previous)
        except DeviceError as error:
            logger.info("the engine's objects stay until their context ends: %s", error)
            return
        try:
            if self._bears_mark():
                self.driver.delete_everything()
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
        if self._binding.shares_context_with(previous):
            return
        # The other window systems end the process if the context is in use, or its window gone.
        if not self._binding.is_egl:
            raise DeviceError("the application's context must be current on the calling thread")
        super()._arrive(previous)

    def _unbind(self, previous: Binding | None) -> None:
        if not self._binding.shares_context_with(previous):
            switch(self._binding, previous)

    def _bears_mark(self) -> bool:
        gl, sampler, mark = self.driver.gl, self.driver.plain_sampler, ctypes.c_int()
        if gl.IsSampler(sampler):
            gl.GetSamplerParameteriv(sampler, _TEXTURE_MAX_LOD, ctypes.byref(mark))
        return mark.value == self._mark

    def _set_state_aside(self) -> None:
        driver = self.driver
        if not self._bears_mark():
            raise DeviceError("the application's context was destroyed or lost")
        self._their_errors = driver.gl.take_errors()
        if obstacle := self._obstacle():
            driver.gl.set_errors(self._their_errors)
            raise DeviceError(f"the engine cannot run during {obstacle}: end that first")
        self._state.replace()
        # moderngl binds each texture that it makes to this unit.
        self._their_unit = driver.context.default_texture_unit
        driver.context.default_texture_unit = 0
        driver.wait_for_image_writes()

    def _put_state_back(self) -> None:
        driver = self.driver
        driver.context.default_texture_unit = self._their_unit
        self._state.restore()
        driver.gl.take_errors()
        driver.gl.set_errors(self._their_errors)

    def _obstacle(self) -> str | None:
        """A mode that would swallow the engine's commands, and that cannot be suspended."""
        gl = self.driver.gl
        if self.driver.is_compatibility_profile and gl.integer(_LIST_INDEX):
            return "the recording of a display list"
        feedback = self._has_feedback_flags and gl.integer(_FEEDBACK_ACTIVE)
        if feedback and not gl.integer(_FEEDBACK_PAUSED):
            return "transform feedback"
        if self._query is None:
            query = gl.generate("Queries")
            gl.BeginQuery(_SAMPLES_PASSED, query)
            if gl.GetError():
                gl.delete("Queries", query)
                return "an occlusion query"
            gl.EndQuery(_SAMPLES_PASSED)
            self._query = query
        # No query tells of conditional rendering, but it cannot be begun twice.
        gl.BeginConditionalRender(self._query, _QUERY_NO_WAIT)
        if gl.GetError() == api.INVALID_OPERATION:
            return "conditional rendering"
        gl.EndConditionalRender()
        return None
