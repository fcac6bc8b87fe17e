"""Finding an application's context, and giving the engine its own moderngl face on it."""

import copy
from collections.abc import Iterator
from typing import Any

import _moderngl  # type: ignore[import-untyped]
import moderngl

from webgl_engine.errors import DeviceError, InvalidArgumentError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.attach.state import (
    SavedState,
    Setting,
    framebuffer_settings,
    integer_setting,
    switch_setting,
)
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.binding import Binding, current_binding, switch, switch_back
from webgl_engine.gl.platform.driver import Driver
from webgl_engine.gl.platform.functions import Functions
from webgl_engine.gl.platform.native import NativeContext, wrap_current

_BLEND_FACTORS = (GL.BLEND_SRC_RGB, GL.BLEND_DST_RGB, GL.BLEND_SRC_ALPHA, GL.BLEND_DST_ALPHA)


def is_released(handle: Any) -> bool:
    """Whether `release` was called on a moderngl object."""
    return isinstance(handle.mglo, _moderngl.InvalidObject)


def binding_of(context: moderngl.Context | None) -> Binding:
    """How an application's context is made current. With no `context`, the one that is."""
    if context is not None and not isinstance(context, moderngl.Context):
        raise InvalidArgumentError(
            f"attach takes a moderngl.Context, or nothing for the current one, not {context!r}"
        )
    if context is not None and is_released(context):
        raise InvalidArgumentError("the moderngl context has been released")
    binding = previous = current_binding()
    # Of several contexts in a program, the one given need not be the current one.
    if context is not None and getattr(context.mglo._context, "standalone", False):
        switch(previous, None)
        try:
            context.mglo.__enter__()
            binding = current_binding()
        finally:
            switch_back(current_binding(), previous)
    if binding is None:
        raise DeviceError(
            "there is no context to attach to: make it current on this thread first "
            "(EGL, GLX, WGL and CGL contexts work, OSMesa's do not)"
        )
    return binding


def wrap_unchanged() -> moderngl.Context:
    """A moderngl context on the current one, whose state stays as it is."""
    found = _usable(Driver(_moderngl.DefaultLoader().load_opengl_function))
    gl = found.functions(hold_gil=True)
    state = SavedState(list(_settings_that_moderngl_changes(gl, found)))
    their_errors = gl.take_errors()
    state.replace()
    try:
        return wrap_current()
    finally:
        state.restore()
        gl.take_errors()
        gl.set_errors(their_errors)


def native_context(context: moderngl.Context, binding: Binding) -> NativeContext:
    """The same context with no `gc_mode`, which would delete our textures behind our back."""
    twin: Any = copy.copy(context)
    twin.gc_mode = None
    previous = current_binding()
    switch(previous, binding)
    try:
        native = NativeContext.of_current(twin)
    finally:
        switch_back(binding, previous)
    _usable(native.driver)
    return native


def _usable(found: Driver) -> Driver:
    if not found.is_usable:
        raise DeviceError(
            f"the engine needs OpenGL 3.3 or OpenGL ES 3.0, but the context is {found.name}"
        )
    return found


def _settings_that_moderngl_changes(gl: Functions, found: Driver) -> Iterator[Setting]:
    yield from framebuffer_settings(gl)
    if found.is_es:
        yield switch_setting(gl, GL.PRIMITIVE_RESTART_FIXED_INDEX, None)
    else:
        yield switch_setting(gl, GL.TEXTURE_CUBE_MAP_SEAMLESS, None)
        yield switch_setting(gl, GL.PRIMITIVE_RESTART, None)
        yield integer_setting(gl, GL.PRIMITIVE_RESTART_INDEX, gl.PrimitiveRestartIndex)
    if found.has(driver.INDEXED_BLEND_FACTORS):
        yield from (_blend_factors(gl, index) for index in range(gl.integer(GL.MAX_DRAW_BUFFERS)))
    else:
        yield Setting(
            [(gl.GetIntegerv, (name,)) for name in _BLEND_FACTORS],
            "4i",
            lambda *factors: [(gl.BlendFuncSeparate, factors)],
        )


def _blend_factors(gl: Functions, index: int) -> Setting:
    return Setting(
        [(gl.GetIntegeri_v, (name, index)) for name in _BLEND_FACTORS],
        "4i",
        lambda *factors: [(gl.BlendFuncSeparatei, (index, *factors))],
    )
