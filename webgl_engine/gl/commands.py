"""A flat list of OpenGL calls that can be issued again and again, on other textures each time."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.gl import api
from webgl_engine.gl.driver import Driver
from webgl_engine.gl.programs import CompiledProgram

_FETCH_BARRIER, _IMAGE_BARRIER = 0x0008, 0x0020
# Also texture updates, buffer updates and framebuffer reads: whatever may follow the list.
_FINAL_BARRIER = _FETCH_BARRIER | _IMAGE_BARRIER | 0x0100 | 0x0200 | 0x0400
_TIMESTAMP, _QUERY_RESULT = 0x8E28, 0x8866
# Drivers hold commands back until they are flushed. Early flushes start the GPU on the first
# dispatches while Python still issues the later ones.
_FLUSH_AFTER = frozenset({3, 12, 40, 128, 256, 512})

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class Launch(NamedTuple):
    """One dispatch or draw, apart from its textures.

    `extent` is the number of work groups, or the viewport of a draw.
    """

    program: CompiledProgram
    uniform_words: bytes
    extent: tuple[int, ...]


class Command(NamedTuple):
    """A launch on textures given by their positions in the list that `CommandList.run` takes."""

    launch: Launch
    reads: Sequence[int]
    writes: Sequence[int]


class _Hazards:
    """Works out the barrier bits that must come before each command. Each bit costs time."""

    def __init__(self) -> None:
        self._not_fetchable: set[int] = set()
        self._not_writable: set[int] = set()

    def dispatch(self, reads: Sequence[int], writes: Sequence[int]) -> int:
        bits = 0
        if not self._not_fetchable.isdisjoint(reads):
            bits |= _FETCH_BARRIER
            self._not_fetchable.clear()
        if not self._not_writable.isdisjoint(writes):
            bits |= _IMAGE_BARRIER
            self._not_writable.clear()
        self._not_fetchable.update(writes)
        self._not_writable.update(reads, writes)
        return bits

    def settle(self) -> int:
        """Before anything other than a dispatch."""
        bits = _FINAL_BARRIER if self._not_writable else 0
        self._not_fetchable.clear()
        self._not_writable.clear()
        return bits


class CommandList:
    def __init__(self, driver: Driver, commands: Sequence[Command]) -> None:
        self._driver = driver
        self._commands = commands
        # The calls point into `_names`, so rebinding every texture is one array assignment.
        positions: list[int] = []
        for _, reads, writes in commands:
            positions += reads
            positions += writes
        self._positions = np.array(positions, np.intp)
        self._table = (ctypes.c_uint * len(positions))()
        self._names = np.frombuffer(memoryview(self._table), np.uint32)
        self._calls: list[Call] = []
        self._ends: list[int] = []
        self._encode()

    def run(self, texture_names: Sequence[int]) -> None:
        self._bind(texture_names)
        for function, arguments in self._calls:
            function(*arguments)
        self._finish()

    def run_timed(self, texture_names: Sequence[int]) -> list[float]:
        """Run, and return the seconds that the GPU spent on each command."""
        gl = self._driver.gl
        self._bind(texture_names)
        queries = [gl.generate("Queries") for _ in range(len(self._ends) + 1)]
        gl.QueryCounter(queries[0], _TIMESTAMP)
        for query, start, end in zip(queries[1:], [0, *self._ends], self._ends, strict=False):
            for function, arguments in self._calls[start:end]:
                function(*arguments)
            if self._driver.is_software:
                # Its timestamps do not wait for draws.
                self._driver.blocking.Finish()
            gl.QueryCounter(query, _TIMESTAMP)
        for function, arguments in self._calls[self._ends[-1] if self._ends else 0 :]:
            function(*arguments)
        times, nanoseconds = [], ctypes.c_uint64()
        for query in queries:
            self._driver.blocking.GetQueryObjectui64v(
                query, _QUERY_RESULT, ctypes.byref(nanoseconds)
            )
            times.append(nanoseconds.value)
            gl.delete("Queries", query)
        self._finish()
        return [float(elapsed) * 1e-9 for elapsed in np.diff(times)]

    def _bind(self, texture_names: Sequence[int]) -> None:
        self._names[:] = np.array(texture_names, np.uint32)[self._positions]

    def _finish(self) -> None:
        self._driver.stats.dispatches += len(self._commands)
        self._driver.gl.check("running shaders")

    def _encode(self) -> None:
        gl, calls = self._driver.gl, self._calls
        # A software renderer does the work inside the call.
        launcher = self._driver.blocking if self._driver.is_software else gl
        hazards = _Hazards()
        cursor, bound = 0, None
        uniforms: dict[CompiledProgram, bytes] = {}
        for count, ((program, words, extent), reads, writes) in enumerate(self._commands, 1):
            location = program.finish()
            if bits := hazards.dispatch(reads, writes) if program.is_compute else hazards.settle():
                calls.append((gl.MemoryBarrier, (bits,)))
            if program is not bound:
                calls.append((gl.UseProgram, (program.name,)))
                bound = program
            if uniforms.get(program) != words:
                calls.append((gl.Uniform4iv, (location, len(words) // 16, words)))
                uniforms[program] = words
            if program.is_compute:
                self._bind_for_dispatch(cursor, len(reads), len(writes))
                calls.append((launcher.DispatchCompute, (*extent, 1, 1)))
            else:
                self._draw(launcher, cursor, len(reads), len(writes), extent)
            cursor += len(reads) + len(writes)
            if count < len(self._commands) and (count in _FLUSH_AFTER or self._continues(count)):
                calls.append((gl.Flush, ()))
            self._ends.append(len(calls))
        if bits := hazards.settle():
            calls.append((gl.MemoryBarrier, (bits,)))

    def _continues(self, index: int) -> bool:
        """The parts of a split launch go to the GPU one by one, or its watchdog sees only one."""
        before, after = self._commands[index - 1 : index + 1]
        return before.writes == after.writes and before.launch != after.launch

    def _bind_for_dispatch(self, cursor: int, reads: int, writes: int) -> None:
        gl, table = self._driver.gl, self._table
        self._calls += [
            (gl.BindTextures, (0, reads, ctypes.byref(table, 4 * cursor))),
            (gl.BindImageTextures, (0, writes, ctypes.byref(table, 4 * (cursor + reads)))),
        ]

    def _draw(
        self, launcher: api.Functions, cursor: int, reads: int, writes: int, viewport: Sequence[int]
    ) -> None:
        gl, calls = self._driver.gl, self._calls
        count = reads + writes
        names = [ctypes.c_uint.from_buffer(self._table, 4 * (cursor + i)) for i in range(count)]
        if self._driver.has_multi_bind:
            # It also takes buffer textures, which exist only where it does.
            calls.append((gl.BindTextures, (0, reads, ctypes.byref(self._table, 4 * cursor))))
        else:
            for unit, name in enumerate(names[:reads]):
                calls.append((gl.ActiveTexture, (api.TEXTURE0 + unit,)))
                calls.append((gl.BindTexture, (api.TEXTURE_2D, name)))
        for attachment, name in enumerate(names[reads:], api.COLOR_ATTACHMENT0):
            calls.append((gl.FramebufferTexture, (api.FRAMEBUFFER, attachment, name, 0)))
        draw: list[Call] = [
            (gl.Viewport, (*viewport,)),
            (launcher.DrawArrays, (api.TRIANGLES, 0, 3)),
        ]
        if writes > 1:
            draw = [(self._driver.draw_to, (writes,)), *draw, (self._driver.draw_to, (1,))]
        calls += draw
