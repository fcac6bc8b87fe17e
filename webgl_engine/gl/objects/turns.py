"""Taking turns with a context: one thread at a time, in the process that opened OpenGL."""

import os
import threading

from webgl_engine.errors import DeviceError
from webgl_engine.gl.objects import interrupts

_PATIENCE_SECONDS = 0.05

_opengl_process: int | None = None
# For each thread that has been kept waiting, the turn that it waits for.
_awaited: dict[int | None, "Turn"] = {}


def is_forked() -> bool:
    return _opengl_process not in (None, os.getpid())


def claim_process() -> None:
    """Refuse a forked child: the driver's threads are gone, so even a new context would hang."""
    global _opengl_process
    if is_forked():
        raise DeviceError(
            "OpenGL cannot be used after a fork: start processes with the 'spawn' method, "
            "as in multiprocessing.get_context('spawn')"
        )
    _opengl_process = os.getpid()


class Turn:
    """A re-entrant lock. Waiting for it lets Ctrl-C through, and fails where it would never end."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.user: int | None = None

    def wait(self) -> None:
        thread = threading.get_ident()
        _awaited[thread] = self
        try:
            while not self.lock.acquire(timeout=_PATIENCE_SECONDS):
                interrupts.deliver()
                if self._is_held_up_by(thread):
                    raise DeviceError(
                        "threads on two devices are waiting for each other's tensors: "
                        "move a tensor with tensor.to(device) before using it on another device"
                    )
        finally:
            del _awaited[thread]

    def _is_held_up_by(self, thread: int) -> bool:
        """Whether this turn's user waits, perhaps through others, for one that `thread` has."""
        held = self
        for _ in range(len(_awaited)):
            wanted = _awaited.get(held.user)
            if wanted is None or wanted is held:
                return False
            if wanted.user == thread:
                return True
            held = wanted
        return False
