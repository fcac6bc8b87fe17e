"""The OpenGL entry points that moderngl lacks or wraps too slowly, through ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any

from webgl_engine.errors import DeviceError, OutOfMemoryError
from webgl_engine.gl import enums as GL

# A driver has a flag for each kind of error. A lost context may report for ever.
_MAX_ERROR_FLAGS = 8
_ERRORS = ("INVALID_ENUM", "INVALID_VALUE", "INVALID_OPERATION", "INVALID_FRAMEBUFFER_OPERATION")
_ERROR_NAMES = {getattr(GL, name): f"GL_{name}" for name in _ERRORS}
_RETURN_POINTERS = {"MapBufferRange", "FenceSync", "GetString", "GetStringi"}


Function = Callable[..., Any]
Call = tuple[Function, tuple[Any, ...]]


def issue(calls: list[Call]) -> None:
    for function, arguments in calls:
        function(*arguments)


def queried(function: Callable[..., Any], *arguments: Any) -> int:
    """The integer that a function stores at the address that is its last argument."""
    value = ctypes.c_int()
    function(*arguments, ctypes.byref(value))
    return value.value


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
        return queried(self.GetIntegerv, parameter)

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
            self.is_lost |= code == GL.CONTEXT_LOST
            codes.append(code)
        return codes

    def set_errors(self, codes: list[int]) -> None:
        """Set error flags again, through calls that fail and have no other effect."""
        for code in codes:
            if code == GL.INVALID_ENUM:
                self.Enable(0)
            elif code == GL.INVALID_VALUE:
                self.Scissor(0, 0, -1, -1)
            else:
                self.BindSampler(0, -1)  # GL_INVALID_OPERATION stands in for all the rest.

    def check(self, action: str) -> None:
        """OpenGL only sets a flag when a call fails: turn that into an error."""
        code = self.GetError()
        if code == GL.CONTEXT_LOST:
            self.is_lost = True
            raise lost_context_error()
        if code == GL.OUT_OF_MEMORY:
            raise OutOfMemoryError(f"the GPU ran out of memory while {action}")
        if code:
            raise DeviceError(f"OpenGL reported {_ERROR_NAMES.get(code, hex(code))} while {action}")
