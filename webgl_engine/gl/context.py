"""Opening a headless context on the best device there is."""

import ctypes
import sys
from typing import Any, NamedTuple

import moderngl

from webgl_engine.errors import DeviceError
from webgl_engine.gl.binding import Binding, current_binding, switch

_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swiftshader", "software", "basic render", "swr")
_INSTALL_ADVICE = (
    "Install your GPU's OpenGL driver. On Debian or Ubuntu, `apt install libegl1 libopengl0 "
    "libgl1-mesa-dri` covers Intel, AMD and software rendering. An NVIDIA container also needs "
    "NVIDIA_DRIVER_CAPABILITIES=graphics and /usr/share/glvnd/egl_vendor.d/10_nvidia.json."
)


class Context(NamedTuple):
    moderngl: moderngl.Context
    binding: Binding
    renderer: str

    @property
    def is_software(self) -> bool:
        return any(name in self.renderer.lower() for name in _SOFTWARE_RENDERERS)

    def release(self) -> None:
        """Destroy the context, which must not be current."""
        previous = current_binding()
        self.moderngl.release()
        switch(current_binding(), previous)


def device_count() -> int:
    """How many devices EGL lists. Other platforms offer just their default."""
    if sys.platform in ("darwin", "win32"):
        return 1
    try:
        egl = ctypes.CDLL("libEGL.so.1")
    except OSError as error:
        raise DeviceError(f"no OpenGL driver: {error}. {_INSTALL_ADVICE}") from error
    egl.eglGetProcAddress.restype = ctypes.c_void_p
    count = ctypes.c_int()
    if address := egl.eglGetProcAddress(b"eglQueryDevicesEXT"):
        ctypes.CFUNCTYPE(ctypes.c_uint)(address)(0, None, ctypes.byref(count))
    return count.value


def open_context(index: int | None) -> Context:
    """Open device `index`, or else the first hardware device, or else a software renderer."""
    count = device_count()
    if index is not None and count and not 0 <= index < count:
        raise DeviceError(f"there is no OpenGL device {index}: the devices are 0 to {count - 1}")
    opened: list[Context] = []
    failures = []
    for candidate in range(count) if index is None else [index]:
        try:
            opened.append(_open(candidate))
        except DeviceError as error:
            failures.append(f"device {candidate}: {error}")
        if opened and not opened[-1].is_software:
            break
    if not opened:
        reasons = "; ".join(failures) or "EGL lists no device"
        raise DeviceError(f"no usable OpenGL driver ({reasons}). {_INSTALL_ADVICE}")
    best = min(opened, key=lambda context: context.is_software)
    for context in opened:
        if context is not best:
            context.release()
    return best


def _open(index: int) -> Context:
    """Create a context, leaving the thread's binding and moderngl's default context as they are."""
    previous, store = current_binding(), moderngl._store  # type: ignore[attr-defined]
    default_context = store.default_context
    switch(previous, None)
    try:
        context = _create(index)
        binding = current_binding()
        assert binding is not None
        return Context(context, binding, context.info["GL_RENDERER"])
    finally:
        store.default_context = default_context
        switch(current_binding(), previous)


def _create(index: int) -> moderngl.Context:
    settings: dict[str, Any] = {}
    if sys.platform not in ("darwin", "win32"):
        libraries = {"libegl": "libEGL.so.1", "libgl": "libOpenGL.so.0"}
        settings = {"backend": "egl", "device_index": index, **libraries}
    # NVIDIA gives exactly the version asked for, so ask for the better one first.
    for version in (430, 330):
        try:
            return moderngl.create_context(version, standalone=True, **settings)
        except Exception as error:  # glcontext raises nothing more specific.
            failure = error
    raise DeviceError(str(failure))
