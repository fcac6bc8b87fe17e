"""Timing commands on the GPU, with the best clock that the driver has."""

import ctypes
import itertools
import time
from collections.abc import Sequence

from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import Call, issue


def issue_timed(context: Context, commands: Sequence[list[Call]]) -> list[float]:
    """Issue the calls of each command, and return the seconds that the GPU spent on it."""
    if not context.driver.has(driver.TIMERS):
        return [_by_host_clock(context, calls) for calls in commands]
    gl = context.gl
    # A software renderer's timers do not wait for draws.
    wait: list[Call] = [(context.blocking.Finish, ())] * context.native.is_software
    queries = [gl.generate("Queries") for _ in range(len(commands) + 1)]
    try:
        gl.QueryCounter(queries[0], GL.TIMESTAMP)
        pairs = zip(queries[1:], commands, strict=True)
        # macOS answers every timestamp with zero, and ES may refuse them.
        if gl.GetError() or not _nanoseconds(context, queries[0]):
            for query, calls in pairs:
                gl.BeginQuery(GL.TIME_ELAPSED, query)
                issue(calls + wait)
                gl.EndQuery(GL.TIME_ELAPSED)
            return [_nanoseconds(context, query) * 1e-9 for query in queries[1:]]
        gl.QueryCounter(queries[0], GL.TIMESTAMP)
        for query, calls in pairs:
            issue(calls + wait)
            gl.QueryCounter(query, GL.TIMESTAMP)
        times = [_nanoseconds(context, query) for query in queries]
        return [(end - start) * 1e-9 for start, end in itertools.pairwise(times)]
    finally:
        for query in queries:
            gl.delete("Queries", query)


def _nanoseconds(context: Context, query: int) -> int:
    result = ctypes.c_uint64()
    context.blocking.GetQueryObjectui64v(query, GL.QUERY_RESULT, ctypes.byref(result))
    return result.value


def _by_host_clock(context: Context, calls: list[Call]) -> float:
    context.blocking.Finish()
    start = time.perf_counter()
    issue(calls)
    context.blocking.Finish()
    return time.perf_counter() - start
