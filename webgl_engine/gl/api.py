"""The OpenGL entry points that moderngl lacks or wraps too slowly, through ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any

from webgl_engine.errors import DeviceError, OutOfMemoryError

TEXTURE_2D = 0x0DE1
TEXTURE0 = 0x84C0
TRIANGLES = 0x0004
FRAMEBUFFER = 0x8D40
FRAMEBUFFER_COMPLETE = 0x8CD5
COLOR_ATTACHMENT0 = 0x8CE0
PIXEL_PACK_BUFFER = 0x88EB
PIXEL_UNPACK_BUFFER = 0x88EC

_OUT_OF_MEMORY = 0x0505
_ERROR_NAMES = {
    0x0500: "GL_INVALID_ENUM",
    0x0501: "GL_INVALID_VALUE",
    0x0502: "GL_INVALID_OPERATION",
    0x0506: "GL_INVALID_FRAMEBUFFER_OPERATION",
    0x0507: "GL_CONTEXT_LOST",
}
_RETURN_POINTERS = {"MapBufferRange", "FenceSync"}


class Functions:
    """`gl.Name(...)` calls glName. Pass anything wider than an int as a ctypes value.

    Calls release the GIL unless `hold_gil` is set. Holding it suits calls that return at once:
    getting it back from a busy thread takes milliseconds.
    """

    def __init__(self, address_of: Callable[[str], int], *, hold_gil: bool = False) -> None:
        self._address_of = address_of
        self._prototype = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        address = self._address_of(f"gl{name}")
        if not address:
            raise DeviceError(f"the OpenGL driver has no gl{name}")
        result = ctypes.c_void_p if name in _RETURN_POINTERS else ctypes.c_int
        function: Callable[..., Any] = self._prototype(result)(address)
        setattr(self, name, function)
        return function

    def integer(self, parameter: int) -> int:
        value = ctypes.c_int()
        self.GetIntegerv(parameter, ctypes.byref(value))
        return value.value

    def generate(self, kind: str) -> int:
        """The name of a new object; `kind` is "Buffers", "Framebuffers" and so on."""
        name = ctypes.c_uint()
        getattr(self, f"Gen{kind}")(1, ctypes.byref(name))
        return name.value

    def delete(self, kind: str, name: int) -> None:
        getattr(self, f"Delete{kind}")(1, ctypes.byref(ctypes.c_uint(name)))

    def check(self, action: str) -> None:
        """OpenGL only sets a flag when a call fails: turn that into an error."""
        code = self.GetError()
        if code == _OUT_OF_MEMORY:
            raise OutOfMemoryError(f"the GPU ran out of memory while {action}")
        if code:
            raise DeviceError(f"OpenGL reported {_ERROR_NAMES.get(code, hex(code))} while {action}")
