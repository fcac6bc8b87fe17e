"""Finding an application's context, and giving the engine its own moderngl face on it."""

import copy
from collections.abc import Iterator
from typing import Any, cast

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
from webgl_engine.gl.platform.binding import Binding, current_binding, switch, switch_back
from webgl_engine.gl.platform.functions import Functions
from webgl_engine.gl.platform.native import wrap_current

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
    gl = Functions(_moderngl.DefaultLoader().load_opengl_function, hold_gil=True)
    version = gl.string(GL.VERSION)
    if version.startswith("OpenGL ES") or version < "3.3":
        raise DeviceError(f"the engine needs desktop OpenGL 3.3, but the context is {version}")
    state = SavedState(list(_settings_that_moderngl_changes(gl, version)))
    state.replace()
    try:
        return wrap_current()
    finally:
        state.restore()


def without_collection(context: moderngl.Context) -> moderngl.Context:
    """The same context with no `gc_mode`, which would delete our textures behind our back."""
    twin: Any = copy.copy(context)
    twin.gc_mode = None
    return cast(moderngl.Context, twin)


def _settings_that_moderngl_changes(gl: Functions, version: str) -> Iterator[Setting]:
    yield from framebuffer_settings(gl)
    yield switch_setting(gl, GL.TEXTURE_CUBE_MAP_SEAMLESS, None)
    yield switch_setting(gl, GL.PRIMITIVE_RESTART, None)
    yield integer_setting(gl, GL.PRIMITIVE_RESTART_INDEX, gl.PrimitiveRestartIndex)
    if version < "4":
        yield Setting(
            [(gl.GetIntegerv, (name,)) for name in _BLEND_FACTORS],
            "4i",
            lambda *factors: [(gl.BlendFuncSeparate, factors)],
        )
    else:
        yield from (_blend_factors(gl, index) for index in range(gl.integer(GL.MAX_DRAW_BUFFERS)))


def _blend_factors(gl: Functions, index: int) -> Setting:
    return Setting(
        [(gl.GetIntegeri_v, (name, index)) for name in _BLEND_FACTORS],
        "4i",
        lambda *factors: [(gl.BlendFuncSeparatei, (index, *factors))],
    )
