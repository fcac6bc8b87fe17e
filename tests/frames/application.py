"""An application for the engine to live in: its context, a small network, and raw OpenGL."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import moderngl
import numpy as np
from support import make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.gl.platform.binding import current_binding, switch

MODES = {
    "compute": {"stage": "compute"},
    "fragment": {"stage": "fragment"},
    "limited": {"stage": "fragment", "float_readback": False, "max_texture_size": 64},
}
TEXTURE_2D = 0x0DE1
NETWORK = make_model(
    [node("Conv", "x w1", "a", pads=[1] * 4), node("Relu", "a", "b"), node("Conv", "b w2")],
    {"x": normal(1, 3, 1, 1)},
    {"w1": normal(8, 3, 3, 3) / 5, "w2": normal(3, 8, 1, 1) / 3},
)


class Gl:
    """`gl.Name(...)` calls glName in the current context, apart from the engine's own loader."""

    def __init__(self):
        self._address_of = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
        self._address_of.restype = ctypes.c_void_p

    def __getattr__(self, name):
        function = ctypes.CFUNCTYPE(ctypes.c_int)(self._address_of(f"gl{name}".encode()))
        setattr(self, name, function)
        return function

    def get(self, name, index=None):
        values = (ctypes.c_float * 4)()
        if index is None:
            self.GetFloatv(name, values)
        else:
            self.GetFloati_v(name, index, values)
        return tuple(values)

    def new(self, kind):
        name = ctypes.c_uint()
        getattr(self, f"Gen{kind}")(1, ctypes.byref(name))
        return name.value

    def live(self, kind):
        names = [name for name in range(1, 400) if getattr(self, f"Is{kind}")(name) & 0xFF]
        return [name for name in names if kind != "Program" or not self._is_deleted(name)]

    def _is_deleted(self, program):
        """Mesa keeps a deleted compute program until another is dispatched."""
        status = ctypes.c_int()
        self.GetProgramiv(program, 0x8B80, ctypes.byref(status))
        return status.value

    def texture(self, pixels, internal_format=0x8058):
        """An RGBA texture as raw OpenGL leaves it: asking for mipmaps that it lacks."""
        name, (height, width, _) = self.new("Textures"), pixels.shape
        self.BindTexture(TEXTURE_2D, name)
        data = pixels.tobytes()
        self.TexImage2D(TEXTURE_2D, 0, internal_format, width, height, 0, 0x1908, 0x1401, data)
        return name

    def pixels(self, name, shape):
        pixels = np.zeros(shape, np.uint8)
        self.BindTexture(TEXTURE_2D, name)
        self.GetTexImage(TEXTURE_2D, 0, 0x1908, 0x1401, ctypes.c_void_p(pixels.ctypes.data))
        return pixels


gl = Gl()


def new_context():
    libraries = {"libegl": "libEGL.so.1", "libgl": "libOpenGL.so.0"}
    return moderngl.create_context(430, standalone=True, backend="egl", **libraries)


@contextlib.contextmanager
def egl_application():
    previous, ctx = current_binding(), new_context()
    try:
        yield ctx
    finally:
        ctx.gc_mode = None  # Or its objects would later be deleted from another context.
        switch(current_binding(), previous)
        ctx.release()


def run_script(*arguments, window=False):
    """What a Python script in this folder prints, with an X server if it needs a `window`."""
    command, environment = [sys.executable, *arguments], {"PYTHONPATH": os.pathsep.join(sys.path)}
    if window:
        command = ["xvfb-run", "-a", "-s", "-screen 0 640x480x24 -noreset", *command]
        # Xvfb has no hardware driver, so it needs Mesa's whatever the machine prefers.
        environment |= {"__GLX_VENDOR_LIBRARY_NAME": "mesa", "SDL_VIDEODRIVER": "x11"}
    environment = os.environ | environment | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    folder = Path(__file__).parent
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # Xlib remarks on what Xvfb lacks.
    return re.sub(r"Xlib: .*\n", "", done.stdout + done.stderr)


def random_pixels(height, width, components=4, dtype=np.uint8, seed=0):
    values = np.random.default_rng(seed).random((height, width, components))
    return (values * 256 if dtype == np.uint8 else values * 6 - 3).astype(dtype)


def texture_of(ctx, pixels):
    height, width, components = pixels.shape
    return ctx.texture((width, height), components, pixels.tobytes(), dtype=f"f{pixels.itemsize}")


def pixels_of(texture):
    dtype = {"f1": np.uint8, "f2": np.float16, "f4": np.float32}[texture.dtype]
    return np.frombuffer(texture.read(), dtype).reshape(texture.height, texture.width, -1)


def as_batch(pixels):
    """What from_texture should give, with every channel."""
    values = pixels.astype(np.float32) / (255 if pixels.dtype == np.uint8 else 1)
    return np.ascontiguousarray(values[::-1].transpose(2, 0, 1)[None])


def assert_close(actual, expected, atol=1e-6):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def resized(batch, width, height):
    sizes = {"sizes": np.array([*batch.shape[:2], height, width])}
    model = make_model(node("Resize", "x _ _ sizes", mode="linear"), {"x": batch}, sizes)
    return run_onnxruntime(model, {"x": batch})[0]


def expected_from(pixels):
    return run_onnxruntime(NETWORK, {"x": as_batch(pixels)[:, :3].copy()})[0]


def infer(session, texture):
    tensor = we.Tensor.from_texture(texture, device=session.device)
    return session.run_tensors(None, {"x": tensor})[0]
