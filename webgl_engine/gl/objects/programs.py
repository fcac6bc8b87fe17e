"""Compiling GLSL, once for each source text."""

import ctypes
import functools
from collections import deque
from typing import Any

from cachetools import LRUCache

from webgl_engine.codegen.render import Shader, vertex_source
from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.stats import Stats
from webgl_engine.gl.platform.functions import Functions

_MAX_CACHED_PROGRAMS = 1024


class CompiledProgram:
    """A program whose uniforms are one `ivec4 uniform_words[]` and samplers on units 0, 1, ...

    Nothing waits for the compiler until `finish`, so a driver can work on many programs at once.
    """

    def __init__(
        self, gl: Functions, blocking: Functions, deferred: deque[Any], shader: Shader
    ) -> None:
        self._gl, self._blocking, self._samplers = gl, blocking, shader.samplers
        self._words_location: int | None = None
        self.name: int = gl.CreateProgram()
        self._deferred, self._delete = deferred, functools.partial(gl.DeleteProgram, self.name)
        stages = {GL.COMPUTE_SHADER: shader.source}
        if not shader.is_compute:
            vertex = vertex_source(shader)
            stages = {GL.VERTEX_SHADER: vertex, GL.FRAGMENT_SHADER: shader.source}
        self._stages = [gl.CreateShader(kind) for kind in stages]
        for stage, text in zip(self._stages, stages.values(), strict=True):
            gl.ShaderSource(stage, 1, ctypes.byref(ctypes.c_char_p(text.encode())), None)
            blocking.CompileShader(stage)
            gl.AttachShader(self.name, stage)
            gl.DeleteShader(stage)  # It lives on for as long as it is attached.
        blocking.LinkProgram(self.name)

    def finish(self) -> int:
        """Wait for the compiler, and return the location of `uniform_words`."""
        if self._words_location is None:
            gl, linked = self._gl, ctypes.c_int()
            self._blocking.GetProgramiv(self.name, GL.LINK_STATUS, ctypes.byref(linked))
            if not linked.value:
                raise DeviceError(f"the driver could not compile a shader:\n{self._log()}")
            gl.UseProgram(self.name)
            for unit, sampler in enumerate(self._samplers):
                gl.Uniform1i(gl.GetUniformLocation(self.name, sampler.encode()), unit)
            self._words_location = gl.GetUniformLocation(self.name, b"uniform_words")
        return self._words_location

    def _log(self) -> str:
        gl, text = self._gl, ctypes.create_string_buffer(4096)
        logs = []
        for get_log, name in [
            *((gl.GetShaderInfoLog, stage) for stage in self._stages),
            (gl.GetProgramInfoLog, self.name),
        ]:
            get_log(name, len(text), None, text)
            logs.append(text.value.decode(errors="replace"))
        return "".join(logs).strip()

    def __del__(self) -> None:
        self._deferred.append(self._delete)


class ProgramCache:
    """The most recently used programs. An evicted one lives on while a command list uses it."""

    def __init__(
        self, gl: Functions, blocking: Functions, stats: Stats, deferred: deque[Any]
    ) -> None:
        self._compile = functools.partial(CompiledProgram, gl, blocking, deferred)
        self._stats = stats
        self._programs = LRUCache[Shader, CompiledProgram](_MAX_CACHED_PROGRAMS)

    def get(self, shader: Shader) -> CompiledProgram:
        if shader not in self._programs:
            self._programs[shader] = self._compile(shader)
            self._stats.programs_compiled += 1
        return self._programs[shader]
