"""The right to use a context: one thread at a time, with the context current."""

import os
import threading
from collections.abc import Callable

from webgl_engine.errors import ClosedError, DeviceError
from webgl_engine.gl.binding import Binding, current_binding, switch


class Activation:
    """Inside `with`, this thread alone may use the context, and it is current. Blocks nest."""

    def __init__(self, binding: Binding) -> None:
        self.closed = False
        self.before_leaving: Callable[[], None] = lambda: None
        self._binding = binding
        self._lock = threading.RLock()
        self._previous: list[Binding | None] = []
        self._process = os.getpid()

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "OpenGL cannot be used after a fork: start processes with the 'spawn' method"
            )
        self._lock.acquire()
        try:
            if self.closed:
                raise ClosedError("the device has been closed")
            previous = current_binding()
            switch(previous, self._binding)
            self._previous.append(previous)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if len(self._previous) == 1:
                self.before_leaving()
        finally:
            try:
                switch(self._binding, self._previous.pop())
            finally:
                self._lock.release()

    def close(self, release_context: Callable[[], None]) -> None:
        """Wait for the present user, then end all use. A forked child leaves the context alone."""
        if os.getpid() == self._process:
            with self._lock:
                self.closed = True
                release_context()
