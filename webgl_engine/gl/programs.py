"""Compiling GLSL, once for each source text."""

import ctypes
import functools
from collections import OrderedDict
from collections.abc import Sequence
from importlib import resources

from webgl_engine.errors import DeviceError
from webgl_engine.gl.driver import Driver

_VERTEX_SHADER, _FRAGMENT_SHADER, _COMPUTE_SHADER = 0x8B31, 0x8B30, 0x91B9
_LINK_STATUS = 0x8B82
_MAX_CACHED_PROGRAMS = 1024


@functools.cache
def read_shader(name: str) -> str:
    """The text of shaders/`name`.glsl."""
    return resources.files("webgl_engine.shaders").joinpath(f"{name}.glsl").read_text("utf-8")


class CompiledProgram:
    """A program whose uniforms are one `ivec4 uniform_words[]` and samplers on units 0, 1, ...

    Nothing waits for the compiler until `finish`, so a driver can work on many programs at once.
    """

    def __init__(self, driver: Driver, source: str, samplers: Sequence[str], compute: bool) -> None:
        gl = driver.gl
        self._driver = driver
        self._samplers = samplers
        self._words_location: int | None = None
        self.source = source
        self.is_compute = compute
        self.name: int = gl.CreateProgram()
        stages = [(_COMPUTE_SHADER, source)]
        if not compute:
            stages = [(_VERTEX_SHADER, read_shader("stage/vertex")), (_FRAGMENT_SHADER, source)]
        self._shaders = []
        for kind, text in stages:
            shader = gl.CreateShader(kind)
            gl.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p(text.encode())), None)
            driver.blocking.CompileShader(shader)
            gl.AttachShader(self.name, shader)
            gl.DeleteShader(shader)  # It lives on for as long as it is attached.
            self._shaders.append(shader)
        driver.blocking.LinkProgram(self.name)
        driver.stats.programs_compiled += 1

    def finish(self) -> int:
        """Wait for the compiler, and return the location of `uniform_words`."""
        if self._words_location is None:
            gl, linked = self._driver.gl, ctypes.c_int()
            self._driver.blocking.GetProgramiv(self.name, _LINK_STATUS, ctypes.byref(linked))
            if not linked.value:
                raise DeviceError(f"the driver could not compile a shader:\n{self._log()}")
            gl.UseProgram(self.name)
            for unit, sampler in enumerate(self._samplers):
                gl.Uniform1i(gl.GetUniformLocation(self.name, sampler.encode()), unit)
            self._words_location = gl.GetUniformLocation(self.name, b"uniform_words")
        return self._words_location

    def _log(self) -> str:
        gl, text = self._driver.gl, ctypes.create_string_buffer(4096)
        logs = []
        for get_log, name in [
            *((gl.GetShaderInfoLog, shader) for shader in self._shaders),
            (gl.GetProgramInfoLog, self.name),
        ]:
            get_log(name, len(text), None, text)
            logs.append(text.value.decode(errors="replace"))
        return "".join(logs).strip()

    def __del__(self) -> None:
        self._driver.deferred.append(functools.partial(self._driver.gl.DeleteProgram, self.name))


class ProgramCache:
    """The most recently used programs. An evicted one lives on while a recording uses it."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._programs: OrderedDict[str, CompiledProgram] = OrderedDict()
        if "GL_ARB_parallel_shader_compile" in driver.context.extensions:
            driver.gl.MaxShaderCompilerThreadsARB(-1)

    def get(self, source: str, samplers: Sequence[str], *, compute: bool) -> CompiledProgram:
        program = self._programs.get(source)
        if program is None:
            program = CompiledProgram(self._driver, source, samplers, compute)
            self._programs[source] = program
            if len(self._programs) > _MAX_CACHED_PROGRAMS:
                self._programs.popitem(last=False)
        self._programs.move_to_end(source)
        return program

    def clear(self) -> None:
        self._programs.clear()
