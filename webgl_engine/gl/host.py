"""Finding an application's context, and giving the engine its own moderngl face on it."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any, cast

import _moderngl  # type: ignore[import-untyped]
import moderngl

from webgl_engine.errors import DeviceError, InvalidArgumentError
from webgl_engine.gl import api
from webgl_engine.gl.binding import Binding, current_binding, switch
from webgl_engine.gl.egl import EglContext
from webgl_engine.gl.state import (
    PRIMITIVE_RESTART,
    SavedState,
    Setting,
    framebuffer_settings,
    integer_setting,
    switch_setting,
)

_RENDERER, _VERSION, _MAX_DRAW_BUFFERS = 0x1F01, 0x1F02, 0x8824
_CUBE_MAP_SEAMLESS, _PRIMITIVE_RESTART_INDEX = 0x884F, 0x8F9E
_BLEND_FACTORS = (0x80C9, 0x80C8, 0x80CB, 0x80CA)  # In the order of glBlendFuncSeparate.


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
            switch(current_binding(), previous)
    if binding is None:
        raise DeviceError(
            "there is no context to attach to: make it current on this thread first "
            "(EGL, GLX, WGL and CGL contexts work, OSMesa's do not)"
        )
    return binding


def wrap_current(loader: EglContext | None = None) -> moderngl.Context:
    """A moderngl context on the current one. Its state and moderngl's default stay as they are.

    Releasing it releases the `loader`, if one is given.
    """
    loader = loader or _moderngl.DefaultLoader()
    gl = api.Functions(loader.load_opengl_function, hold_gil=True)
    version = gl.string(_VERSION)
    if version.startswith("OpenGL ES") or version < "3.3":
        raise DeviceError(f"the engine needs desktop OpenGL 3.3, but the context is {version}")
    state = SavedState(list(_settings_that_moderngl_changes(gl, version)))
    state.replace()
    context: Any = moderngl.Context.__new__(moderngl.Context)
    try:
        context.mglo, context.version_code = moderngl.mgl.create_context(context=loader)  # type: ignore[attr-defined]
    finally:
        state.restore()
    context._info = context._extensions = context._gc_mode = None
    context._screen = context.fbo = context.extra = None
    context._objects = deque()
    return cast(moderngl.Context, context)


def renderer_of(context: moderngl.Context) -> str:
    # `context.info` would also ask for limits that a core profile lacks, and so set an error flag.
    return api.Functions(context.mglo._context.load_opengl_function).string(_RENDERER)


def without_collection(context: moderngl.Context) -> moderngl.Context:
    """The same context with no `gc_mode`, which would delete our textures behind our back."""
    twin: Any = copy.copy(context)
    twin.gc_mode = None
    return cast(moderngl.Context, twin)


def _settings_that_moderngl_changes(gl: api.Functions, version: str) -> Iterator[Setting]:
    yield from framebuffer_settings(gl)
    yield switch_setting(gl, _CUBE_MAP_SEAMLESS, None)
    yield switch_setting(gl, PRIMITIVE_RESTART, None)
    yield integer_setting(gl, _PRIMITIVE_RESTART_INDEX, gl.PrimitiveRestartIndex)
    if version < "4":
        yield Setting(
            [(gl.GetIntegerv, (name,)) for name in _BLEND_FACTORS],
            "4i",
            lambda *factors: [(gl.BlendFuncSeparate, factors)],
        )
    else:
        yield from (_blend_factors(gl, index) for index in range(gl.integer(_MAX_DRAW_BUFFERS)))


def _blend_factors(gl: api.Functions, index: int) -> Setting:
    return Setting(
        [(gl.GetIntegeri_v, (name, index)) for name in _BLEND_FACTORS],
        "4i",
        lambda *factors: [(gl.BlendFuncSeparatei, (index, *factors))],
    )
