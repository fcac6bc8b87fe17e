"""Every order in which a program can let go of the engine and of its own context.

Usage: endings.py HOST. It prints what goes wrong, so a clean run says nothing.
"""

import atexit
import builtins
import ctypes
import gc
import itertools
import os
import sys

import moderngl
import numpy as np
import onnx.parser

import webgl_engine as we
from webgl_engine.gl.platform.binding import current_binding

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    scale (float[1, 3, h, w] x) => (float[1, 3, h, w] y) <float[2] k = {2, 3}> { y = Mul(x, k) }""")
LIBRARIES = {"libegl": "libEGL.so.1", "libgl": "libOpenGL.so.0"}
PARTS = ("tensors", "session", "device", "context")


# A host makes a context current. It returns what to attach to, and a function that destroys it.


def by_moderngl():
    ctx = moderngl.create_context(330, standalone=True, backend="egl", **LIBRARIES)
    return ctx, ctx.release


def by_egl():
    moderngl.create_context(330, standalone=True, backend="egl", **LIBRARIES)
    binding, egl = current_binding(), ctypes.CDLL("libEGL.so.1")
    display, *_, context = map(ctypes.c_void_p, binding.handles)
    return None, lambda: (binding.unbind(), egl.eglDestroyContext(display, context))


def by_egl_terminated():
    by_egl()
    display, egl = ctypes.c_void_p(current_binding().handles[0]), ctypes.CDLL("libEGL.so.1")
    return None, lambda: egl.eglTerminate(display)


def by_glfw():
    import glfw

    glfw.init()
    glfw.make_context_current(glfw.create_window(8, 8, "", None, None))
    return None, glfw.terminate


def by_panda3d(settings=""):
    from direct.showbase.ShowBase import ShowBase
    from panda3d.core import load_prc_file_data

    quiet = "notify-level fatal\nnotify-level-device fatal\nprint-pipe-types 0\n"
    load_prc_file_data("", f"{quiet}audio-library-name null\nwindow-type offscreen\n{settings}")
    base = ShowBase()
    base.graphics_engine.render_frame()
    return None, base.destroy


def by_panda3d_headless():
    return by_panda3d("load-display p3headlessgl")


class Program:
    def __init__(self, host):
        given, self.context = host()
        self.device = we.Device.attach(given, stage="fragment")
        self.session = we.InferenceSession(MODEL, device=self.device)
        frame = we.Tensor(np.ones((1, 3, 2, 2), "f4")).to_texture(device=self.device)
        x = we.Tensor.from_texture(frame, device=self.device)
        (y,) = self.session.run_tensors(None, {"x": x})
        assert y.numpy().sum() == 30
        stream = self.session.stream(None, [{"x": x}] * 3)
        self.tensors = [x, y, frame, stream, next(stream)]
        self.cycle = self

    def end(self, parts, closes):
        for part in parts:
            held = vars(self).pop(part)
            if part == "context":
                held()
            elif closes and part != "tensors":
                held.close()


class TidyProgram(Program):
    def __del__(self):
        self.session.close()
        self.device.close()


def in_every_order(host):
    for order, closes in itertools.product(itertools.permutations(PARTS), (False, True)):
        # Tensors have no say in when anything is closed.
        if not closes or order[-1] == "tensors":
            Program(host).end(order, closes)


def by_the_cycle_collector(host):
    for kind, destroyed in itertools.product((Program, TidyProgram), ((), ("context",))):
        program = kind(host)
        program.end(destroyed, closes=False)
        destroy = vars(program).get("context", tuple)
        del program
        gc.collect()
        destroy()


def at_exit(host, kind, destroyed):
    # What builtins and sys hold, as they hold Panda3D's `base`, outlives the modules' globals.
    builtins.program = sys.program = kind(host)
    sys.modules_kept = list(sys.modules.values())
    builtins.program.end(destroyed, closes=False)


def in_an_exit_handler(host):
    programs = []
    atexit.register(lambda: programs[0].end(PARTS[::-1], closes=True))
    programs.append(Program(host))


def main(host):
    endings = [(in_every_order,), (by_the_cycle_collector,), (in_an_exit_handler,)]
    endings += itertools.product([at_exit], (Program, TidyProgram), ((), ("context",)))
    for ending, *arguments in endings:
        # OpenGL has not been opened here, so a child may use it, and need not import again.
        if not (child := os.fork()):
            return ending(host, *arguments)
        if status := os.waitpid(child, 0)[1]:
            print(ending.__name__, arguments, "ended with status", status, flush=True)


if __name__ == "__main__":
    main(globals()[f"by_{sys.argv[1]}"])
