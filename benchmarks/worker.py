"""A process of its own for each peer, so that none can disturb, crash or hang another."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, Self

Fields = dict[str, Any]
Job = Callable[..., Iterator[Fields] | None]


class Worker:
    """Runs jobs in one child process, and in a new one after a crash."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.timed_out = False
        self._process: multiprocessing.process.BaseProcess | None = None

    def run(self, job: Job, *args: object) -> Iterator[Fields]:
        """What the job yields, as it comes. Any failure comes as a `failure` field."""
        if self.timed_out:  # A peer that hung once is not waited for again.
            yield {"failure": "skipped after a timeout"}
            return
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((job, args))
            while self._pipe.poll(self.timeout):
                if (fields := self._pipe.recv()) is None:
                    return
                yield fields
            self.timed_out = True
            yield {"failure": f"no answer in {self.timeout:g} s"}
        except (EOFError, OSError):
            self._process.join()
            yield {"failure": f"the process died with exit code {self._process.exitcode}"}
        self._stop()

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()  # Some GPU runtimes hang or crash when they shut down.
            self._process.join()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()


def _serve(pipe: Connection) -> None:
    while True:
        job, args = pipe.recv()
        try:
            for fields in job(*args) or ():
                pipe.send(fields)
        except Exception as error:
            if not isinstance(error, ModuleNotFoundError | Unavailable):
                traceback.print_exc()
            pipe.send({"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"})
        pipe.send(None)


class Unavailable(Exception):
    """A peer cannot run on this machine."""
