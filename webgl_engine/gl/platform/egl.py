"""EGL's devices, and headless contexts on them that report a reset of the GPU.

moderngl's own backend cannot ask for that, and without asking a reset may pass unnoticed.
"""

import ctypes
import functools
import uuid
from typing import Any

from webgl_engine.errors import DeviceError

_NONE, _EXTENSIONS, _DEVICE_UUID, _PLATFORM_DEVICE = 0x3038, 0x3055, 0x335C, 0x313F
_SURFACE_TYPE, _PBUFFER_BIT, _RENDERABLE_TYPE = 0x3033, 0x0001, 0x3040
_OPENGL_API, _OPENGL_BIT, _OPENGL_ES_API, _OPENGL_ES3_BIT = 0x30A2, 0x0008, 0x30A0, 0x0040
_MAJOR_VERSION, _MINOR_VERSION, _PROFILE_MASK, _CORE_PROFILE = 0x3098, 0x30FB, 0x30FD, 0x0001
_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x31BD, 0x31BF
_RESET_NOTIFICATION_STRATEGY_EXT = 0x3138
_RELEASE_BEHAVIOR, _RELEASE_WITHOUT_FLUSH = 0x2097, 0
DRAW, READ = 0x3059, 0x305A
_MAX_DEVICES = 256

Handle = ctypes.c_void_p


def devices() -> list[Handle]:
    """OSError without EGL. One that lists no devices, as ANGLE, has a null one: its default."""
    if not _address_of("eglQueryDevicesEXT"):
        return [Handle()]
    handles, count = (Handle * _MAX_DEVICES)(), ctypes.c_int()
    _call("eglQueryDevicesEXT", _MAX_DEVICES, handles, ctypes.byref(count))
    return [Handle(handle) for handle in handles[: count.value]]


def extensions_of(device: Handle) -> list[str]:
    query = "eglQueryDeviceStringEXT", device, _EXTENSIONS
    names = device and _call(*query, returns=ctypes.c_char_p)
    return (names or b"").decode().split()


def uuid_of(device: Handle) -> uuid.UUID | None:
    raw, size = ctypes.create_string_buffer(16), ctypes.c_int()
    known = "EGL_EXT_device_persistent_id" in extensions_of(device) and _call(
        "eglQueryDeviceBinaryEXT", device, _DEVICE_UUID, len(raw), raw, ctypes.byref(size)
    )
    return uuid.UUID(bytes=raw.raw) if known else None


def flush() -> None:
    """Call it before a context is unbound: ours have asked the driver not to.

    If NVIDIA's driver destroys one that was unbound without this, later contexts crash or give
    wrong results.
    """
    _call("glFlush")


class EglContext:
    """A core-profile or ES context without a surface. It also serves as moderngl's backend."""

    standalone = True

    def __init__(self, device: Handle, version: int, *, es: bool = False) -> None:
        # A display is never terminated: all of the process's contexts on the device share it.
        self._display = Handle(
            _require("eglGetPlatformDisplayEXT", _PLATFORM_DEVICE, device, None, returns=Handle)
            if device
            else _require("eglGetDisplay", None, returns=Handle)
        )
        _require("eglInitialize", self._display, None, None)
        # The choice of API belongs to the thread, where an application may have made its own.
        previous_api = _call("eglQueryAPI")
        _require("eglBindAPI", _OPENGL_ES_API if es else _OPENGL_API)
        try:
            self._handle = self._create(version, es)
        finally:
            _call("eglBindAPI", previous_api)

    def __enter__(self) -> None:
        _require("eglMakeCurrent", self._display, None, None, self._handle)

    def __exit__(self, *exception: object) -> None:
        flush()
        _require("eglMakeCurrent", self._display, None, None, None)

    def load_opengl_function(self, name: str) -> int:
        return _address_of(name)

    def release(self) -> None:
        _call("eglDestroyContext", self._display, self._handle)

    def _create(self, version: int, es: bool) -> Handle:
        config, count = Handle(), ctypes.c_int()
        api = _OPENGL_ES3_BIT if es else _OPENGL_BIT
        needs = _attributes({_SURFACE_TYPE: _PBUFFER_BIT, _RENDERABLE_TYPE: api})
        _require(
            "eglChooseConfig", self._display, needs, ctypes.byref(config), 1, ctypes.byref(count)
        )
        plain = {_MAJOR_VERSION: version // 100, _MINOR_VERSION: version // 10 % 10}
        plain |= {} if es else {_PROFILE_MASK: _CORE_PROFILE}
        strategy = _RESET_NOTIFICATION_STRATEGY_EXT if es else _RESET_NOTIFICATION_STRATEGY
        # Robust buffer access is left out: it can cost speed, and notification does not need it.
        notifying = plain | {strategy: _LOSE_CONTEXT_ON_RESET}
        # Where NVIDIA flushes such a context on unbinding it, it also waits for the GPU.
        unflushed = notifying | {_RELEASE_BEHAVIOR: _RELEASE_WITHOUT_FLUSH}
        create = ("eglCreateContext", self._display, config, None)
        return Handle(
            _call(*create, _attributes(unflushed), returns=Handle)
            or _call(*create, _attributes(notifying), returns=Handle)
            or _require(*create, _attributes(plain), returns=Handle)
        )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libEGL.so.1")
    library.eglGetProcAddress.restype = ctypes.c_void_p
    return library


def _address_of(name: str) -> int:
    return _library().eglGetProcAddress(name.encode()) or 0


@functools.cache
def _function(name: str, returns: Any) -> Any:
    address = _address_of(name)
    return address and ctypes.PYFUNCTYPE(returns)(address)


def _call(name: str, *arguments: Any, returns: Any = ctypes.c_uint) -> Any:
    """A function that EGL lacks gives 0, like one that failed."""
    function = _function(name, returns)
    return function and function(*arguments)


def _require(name: str, *arguments: Any, returns: Any = ctypes.c_uint) -> Any:
    if result := _call(name, *arguments, returns=returns):
        return result
    # Not through `_call`: looking a function up clears the error.
    raise DeviceError(f"{name} failed ({_library().eglGetError():#x})")


def _attributes(values: dict[int, int]) -> ctypes.Array[ctypes.c_int]:
    flat = [*(number for pair in values.items() for number in pair), _NONE]
    return (ctypes.c_int * len(flat))(*flat)
