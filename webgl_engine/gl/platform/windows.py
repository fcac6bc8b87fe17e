"""The size of the window that a context draws to. OpenGL itself cannot tell it."""

import ctypes

from webgl_engine.gl import enums as GL
from webgl_engine.gl.platform.binding import current_binding
from webgl_engine.gl.platform.functions import Functions, queried

# By window system: its function, and its names for the width and the height.
_QUERIES = {
    "eglMakeCurrent": ("eglQuerySurface", 0x3057, 0x3056),
    "glXMakeContextCurrent": ("glXQueryDrawable", 0x801D, 0x801E),
}


def window_size(gl: Functions) -> tuple[int, int]:
    """In pixels, for the current context. Where the system does not say, the viewport's reach."""
    binding, box = current_binding(), (ctypes.c_int * 4)()
    assert binding is not None
    system, handles = binding.system, [ctypes.c_void_p(handle) for handle in binding.handles]
    if system.name in _QUERIES:
        name, width, height = _QUERIES[system.name]
        query = getattr(system.library, name)
        return queried(query, *handles[:2], width), queried(query, *handles[:2], height)
    if system.name == "wglMakeCurrent":
        user32 = ctypes.CDLL("user32")
        user32.WindowFromDC.restype = ctypes.c_void_p
        if user32.GetClientRect(ctypes.c_void_p(user32.WindowFromDC(handles[0])), box):
            return box[2], box[3]
    gl.GetIntegerv(GL.VIEWPORT, box)
    return box[0] + box[2], box[1] + box[3]
