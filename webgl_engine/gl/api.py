"""The OpenGL entry points that moderngl lacks or wraps too slowly, through ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any

from webgl_engine.errors import DeviceError, OutOfMemoryError

TEXTURE_2D = 0x0DE1
TEXTURE_BINDING_2D = 0x8069
TEXTURE_BUFFER = 0x8C2A
MAX_TEXTURE_SIZE = 0x0D33
TEXTURE0 = 0x84C0
TRIANGLES = 0x0004
FRAMEBUFFER = 0x8D40
FRAMEBUFFER_COMPLETE = 0x8CD5
COLOR_ATTACHMENT0 = 0x8CE0
PIXEL_PACK_BUFFER = 0x88EB
PIXEL_UNPACK_BUFFER = 0x88EC

# The most textures that one of the engine's draws writes.
MAX_TARGETS = 4
INVALID_OPERATION = 0x0502

_INVALID_ENUM, _INVALID_VALUE, _OUT_OF_MEMORY, _CONTEXT_LOST = 0x0500, 0x0501, 0x0505, 0x0507
# A driver has a flag for each kind of error. A lost context may report for ever.
_MAX_ERROR_FLAGS = 8
_ERROR_NAMES = {
    _INVALID_ENUM: "GL_INVALID_ENUM",
    _INVALID_VALUE: "GL_INVALID_VALUE",
    INVALID_OPERATION: "GL_INVALID_OPERATION",
    0x0506: "GL_INVALID_FRAMEBUFFER_OPERATION",
}
_RETURN_POINTERS = {"MapBufferRange", "FenceSync", "GetString"}


def lost_context_error() -> DeviceError:
    return DeviceError(
        "the OpenGL context was lost, as when the GPU is reset: open a new device and session"
    )


class Functions:
    """`gl.Name(...)` calls glName. Pass anything wider than an int as a ctypes value.

    Calls release the GIL unless `hold_gil` is set. Holding it suits calls that return at once:
    getting it back from a busy thread takes milliseconds.
    """

    def __init__(self, address_of: Callable[[str], int], *, hold_gil: bool = False) -> None:
        self.is_lost = False
        self._address_of = address_of
        self._generated: set[tuple[str, int]] = set()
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

    def string(self, parameter: int) -> str:
        return (ctypes.c_char_p(self.GetString(parameter)).value or b"").decode(errors="replace")

    def generate(self, kind: str) -> int:
        """The name of a new object; `kind` is "Buffers", "Framebuffers" and so on."""
        name = ctypes.c_uint()
        getattr(self, f"Gen{kind}")(1, ctypes.byref(name))
        self._generated.add((kind, name.value))
        return name.value

    def delete(self, kind: str, name: int) -> None:
        self._generated.discard((kind, name))
        getattr(self, f"Delete{kind}")(1, ctypes.byref(ctypes.c_uint(name)))

    def delete_generated(self) -> None:
        for kind, name in list(self._generated):
            self.delete(kind, name)

    def take_errors(self) -> list[int]:
        """Clear the error flags, and return those that were set."""
        codes: list[int] = []
        while (code := self.GetError()) and len(codes) < _MAX_ERROR_FLAGS:
            self.is_lost |= code == _CONTEXT_LOST
            codes.append(code)
        return codes

    def set_errors(self, codes: list[int]) -> None:
        """Set error flags again, through calls that fail and have no other effect."""
        for code in codes:
            if code == _INVALID_ENUM:
                self.Enable(0)
            elif code == _INVALID_VALUE:
                self.Scissor(0, 0, -1, -1)
            else:
                self.BindSampler(0, -1)  # GL_INVALID_OPERATION stands in for all the rest.

    def check(self, action: str) -> None:
        """OpenGL only sets a flag when a call fails: turn that into an error."""
        code = self.GetError()
        if code == _CONTEXT_LOST:
            self.is_lost = True
            raise lost_context_error()
        if code == _OUT_OF_MEMORY:
            raise OutOfMemoryError(f"the GPU ran out of memory while {action}")
        if code:
            raise DeviceError(f"OpenGL reported {_ERROR_NAMES.get(code, hex(code))} while {action}")
