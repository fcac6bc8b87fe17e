"""Which context is current on this thread: reading it, changing it and putting it back.

OpenGL calls go to whichever context is current, and moderngl's `with ctx:` neither restores the
previous one nor reports a failed bind, so the window systems are asked directly.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from webgl_engine.errors import DeviceError
from webgl_engine.gl.platform import egl


class WindowSystem:
    """One platform API. Its `getters` return the arguments of its `setter`, the context last."""

    def __init__(self, library: Any, setter: str, getters: list[tuple[Any, ...]]) -> None:
        self.name, self.library = setter, library
        self._set = getattr(library, setter)
        self._set.argtypes = [ctypes.c_void_p] * len(getters)
        self._getters: list[Callable[[], int | None]] = []
        for name, *arguments in getters:
            function = getattr(library, name)
            function.restype = ctypes.c_void_p
            self._getters.append(functools.partial(function, *arguments))
        self.current_context = self._getters[-1]

    def current(self) -> "Binding | None":
        if not self.current_context():
            return None
        return Binding(self, tuple(getter() for getter in self._getters))

    def set(self, handles: tuple[int | None, ...]) -> None:
        self._set(*handles)
        if self.current_context() != handles[-1]:
            raise DeviceError(
                f"{self.name} failed: the context is current on another thread, "
                "or it was destroyed or lost"
            )


class Binding(NamedTuple):
    """A context with the display and the surfaces to which it is bound."""

    system: WindowSystem
    handles: tuple[int | None, ...]

    @property
    def is_egl(self) -> bool:
        return self.system.name == "eglMakeCurrent"

    def shares_context_with(self, other: "Binding | None") -> bool:
        return other is not None and other.handles[-1] == self.handles[-1]

    def bind(self) -> None:
        self.system.set(self.handles)

    def unbind(self) -> None:
        # EGL and GLX want their display even for unbinding.
        display = self.handles[:1] if len(self.handles) > 2 else ()
        self.system.set(display + (None,) * (len(self.handles) - len(display)))


_APIS: dict[str, list[tuple[str, str, list[tuple[Any, ...]]]]] = {
    "linux": [
        ("libEGL.so.1", "eglMakeCurrent", [
            ("eglGetCurrentDisplay",), ("eglGetCurrentSurface", egl.DRAW),
            ("eglGetCurrentSurface", egl.READ), ("eglGetCurrentContext",),
        ]),
        ("libGLX.so.0", "glXMakeContextCurrent", [
            ("glXGetCurrentDisplay",), ("glXGetCurrentDrawable",),
            ("glXGetCurrentReadDrawable",), ("glXGetCurrentContext",),
        ]),
    ],
    "darwin": [
        ("/System/Library/Frameworks/OpenGL.framework/OpenGL", "CGLSetCurrentContext",
         [("CGLGetCurrentContext",)]),
    ],
    "win32": [("opengl32", "wglMakeCurrent", [("wglGetCurrentDC",), ("wglGetCurrentContext",)])],
}  # fmt: skip


@functools.cache
def _window_systems() -> list[WindowSystem]:
    systems = []
    for library, setter, getters in _APIS.get(sys.platform, _APIS["linux"]):
        try:
            systems.append(WindowSystem(ctypes.PyDLL(library), setter, getters))
        except OSError:
            continue  # Where a library is missing, none of its contexts can be current.
    return systems


def current_binding() -> Binding | None:
    for system in _window_systems():
        if binding := system.current():
            return binding
    return None


def switch(old: Binding | None, new: Binding | None) -> None:
    """Replace the thread's binding `old` by `new`."""
    if old == new:
        return
    if old and old.is_egl:
        egl.flush()
    # One window system cannot bind while another's context is current.
    if old and (new is None or new.system is not old.system):
        old.unbind()
    if new:
        new.bind()


def switch_back(ours: Binding | None, previous: Binding | None) -> None:
    """A context that was destroyed while current ended when we unbound it. Then none is bound."""
    try:
        switch(ours, previous)
    except DeviceError:
        switch(current_binding(), None)
