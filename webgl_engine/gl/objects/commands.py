"""A plan linked to a context: a flat list of OpenGL calls, to be issued again and again."""

import ctypes
import itertools
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.codegen.render import Shader
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects import interrupts
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.programs import CompiledProgram
from webgl_engine.gl.objects.texture import internal_format
from webgl_engine.gl.objects.timers import issue_timed
from webgl_engine.gl.platform.functions import Call, issue
from webgl_engine.plans.barriers import Barrier
from webgl_engine.plans.plan import Plan
from webgl_engine.tensors.dtypes import Array
from webgl_engine.tensors.resizing import Variable

_BARRIER_BITS = {
    Barrier.FETCH: GL.TEXTURE_FETCH_BARRIER_BIT,
    Barrier.IMAGE: GL.SHADER_IMAGE_ACCESS_BARRIER_BIT,
    Barrier.OTHER: GL.TEXTURE_UPDATE_BARRIER_BIT
    | GL.BUFFER_UPDATE_BARRIER_BIT
    | GL.PIXEL_BUFFER_BARRIER_BIT
    | GL.FRAMEBUFFER_BARRIER_BIT,
}


class _Calls(NamedTuple):
    """Command i is the `calls` from `starts[i]` on."""

    calls: list[Call]
    starts: list[int]
    launches: int


class CommandList:
    """Making one starts the compiler, and the first run waits for it.

    A dispatch whose number of work groups is a variable is left out of the runs in which that is 0.
    """

    def __init__(self, context: Context, plan: Plan) -> None:
        self._context, self.plan = context, plan
        shaders = dict.fromkeys(command.shader for command in plan.commands)
        self._programs = {shader: context.programs.get(shader) for shader in shaders}
        # The calls point into `_table`, so rebinding every texture is one array assignment.
        positions = [n for command in plan.commands for n in (*command.reads, *command.writes)]
        self._positions = np.array(positions, np.intp)
        self._table = (ctypes.c_uint * len(positions))()
        self._names = np.frombuffer(memoryview(self._table), np.uint32)
        # Likewise for uniforms and extents, and the plan's variables among them.
        numbers: list[Any] = [
            n for command in plan.commands for n in (*command.words, *command.extent)
        ]
        varying = [place for place, n in enumerate(numbers) if isinstance(n, Variable)]
        self._varying = np.array(varying, np.intp)
        self._variables = np.array([numbers[place].place for place in varying], np.intp)
        self._numbers = np.array([0 if isinstance(n, Variable) else n for n in numbers], np.int32)
        ends = itertools.accumulate(len(c.words) + len(c.extent) for c in plan.commands)
        self._last_extents = np.array(list(ends), np.intp) - 1
        # By the commands that are not left out.
        self._linked: dict[bytes, _Calls] = {}

    def run(self, texture_names: Sequence[int], words: Array | None = None) -> None:
        """The textures are in the plan's order, and the `words` are its variables' values."""
        calls, _, launches = self._bind(texture_names, words)
        interrupts.call_interruptibly(issue, calls)
        self._finish(launches)

    def run_timed(
        self, texture_names: Sequence[int], words: Array | None = None
    ) -> list[float | None]:
        """Run, and return the seconds that the GPU spent on each command that was not left out."""
        calls, starts, launches = self._bind(texture_names, words)
        parts = [calls[start:end] for start, end in itertools.pairwise(starts)]
        seconds = iter(issue_timed(self._context, list(filter(None, parts))))
        issue(calls[starts[-1] :])
        self._finish(launches)
        return [next(seconds) if part else None for part in parts]

    def _bind(self, texture_names: Sequence[int], words: Array | None) -> _Calls:
        # `array` converts a list three times as fast as numpy.
        self._names[:] = np.frombuffer(array("I", texture_names), np.uint32)[self._positions]
        wanted = b""
        if self._varying.size:
            assert words is not None
            self._numbers[self._varying] = words[self._variables]
            wanted = self._numbers[self._last_extents].astype(bool).tobytes()
        if wanted not in self._linked:
            self._linked[wanted] = self._link(wanted or b"\1" * len(self.plan.commands))
        return self._linked[wanted]

    def _finish(self, launches: int) -> None:
        self._context.stats.dispatches += launches
        self._context.gl.check("running shaders")

    def _link(self, wanted: bytes) -> _Calls:
        gl, calls, starts = self._context.gl, list[Call](), [0]
        cursor, first_word, bound, barrier = 0, 0, None, Barrier.NONE
        numbers = np.ctypeslib.as_ctypes(self._numbers)
        uniforms: dict[CompiledProgram, object] = {}
        for command, is_wanted in zip(self.plan.commands, wanted, strict=True):
            program, words = self._programs[command.shader], command.words
            reads, writes = len(command.reads), len(command.writes)
            interrupts.deliver()
            location = program.finish()
            # Later commands count on the barrier of one that is left out.
            barrier |= command.barrier
            if is_wanted:
                calls += self._barrier(barrier)
                if program is not bound:
                    calls.append((gl.UseProgram, (program.name,)))
                if uniforms.get(program, ()) != words:
                    address = ctypes.byref(numbers, 4 * first_word)
                    calls.append((gl.Uniform4iv, (location, len(words) // 4, address)))
                bound, uniforms[program], barrier = program, words, Barrier.NONE
                extent = [
                    ctypes.c_int.from_buffer(numbers, 4 * place) if isinstance(n, Variable) else n
                    for place, n in enumerate(command.extent, first_word + len(words))
                ]
                calls += self._sample(command.shader, cursor, reads)
                if command.shader.is_compute:
                    calls += self._dispatch(command.shader, cursor + reads, extent)
                else:
                    calls += self._draw(cursor + reads, writes, extent)
                calls += [(gl.Flush, ())] * command.flush
            cursor += reads + writes
            first_word += len(words) + len(command.extent)
            starts.append(len(calls))
        return _Calls(calls + self._barrier(barrier | self.plan.last_barrier), starts, sum(wanted))

    def _barrier(self, barrier: Barrier) -> list[Call]:
        bits = sum(_BARRIER_BITS[kind] for kind in barrier)
        return [(self._context.gl.MemoryBarrier, (bits,))] if bits else []

    # A `cursor` is the place in the table of the first texture that is meant.

    def _name_at(self, cursor: int) -> ctypes.c_uint:
        return ctypes.c_uint.from_buffer(self._table, 4 * cursor)

    def _sample(self, shader: Shader, cursor: int, count: int) -> list[Call]:
        gl, calls = self._context.gl, list[Call]()
        if self._context.has_multi_bind:
            return [(gl.BindTextures, (0, count, ctypes.byref(self._table, 4 * cursor)))]
        for unit, sampler in enumerate(shader.samplers[:count]):
            target = GL.TEXTURE_BUFFER if sampler in shader.buffers else GL.TEXTURE_2D
            calls.append((gl.ActiveTexture, (GL.TEXTURE0 + unit,)))
            calls.append((gl.BindTexture, (target, self._name_at(cursor + unit))))
        return calls

    def _dispatch(self, shader: Shader, cursor: int, groups: Sequence[Any]) -> list[Call]:
        gl, calls = self._context.gl, list[Call]()
        if self._context.has_multi_bind:
            names = ctypes.byref(self._table, 4 * cursor)
            calls.append((gl.BindImageTextures, (0, len(shader.images), names)))
        else:
            for unit, format in enumerate(shader.images):
                use = 0, False, 0, GL.WRITE_ONLY, internal_format(format)
                calls.append((gl.BindImageTexture, (unit, self._name_at(cursor + unit), *use)))
        return [*calls, (self._context.launcher.DispatchCompute, (*groups, 1, 1)[:3])]

    def _draw(self, cursor: int, writes: int, viewport: Sequence[Any]) -> list[Call]:
        context, gl, calls = self._context, self._context.gl, list[Call]()
        if writes:
            calls.append((gl.BindFramebuffer, (GL.FRAMEBUFFER, context.framebuffer)))
        for number in range(writes):
            image = GL.COLOR_ATTACHMENT0 + number, GL.TEXTURE_2D, self._name_at(cursor + number), 0
            calls.append((gl.FramebufferTexture2D, (GL.FRAMEBUFFER, *image)))
        draw: list[Call] = [
            (gl.Viewport, (*viewport,)),
            (context.launcher.DrawArrays, (GL.TRIANGLES, 0, 3)),
        ]
        if writes > 1:
            draw = [(context.draw_to, (writes,)), *draw, (context.draw_to, (1,))]
        return calls + draw
