"""The right to use a context: one thread at a time, with the context current."""

import abc
import os
import threading

from webgl_engine.errors import ClosedError, DeviceError
from webgl_engine.gl import interrupts
from webgl_engine.gl.api import lost_context_error
from webgl_engine.gl.binding import Binding, current_binding, switch
from webgl_engine.gl.context import Context
from webgl_engine.gl.driver import Driver

_PATIENCE_SECONDS = 0.05

_opengl_process: int | None = None
# For each thread that has been kept waiting, the context that it waits for.
_awaited: dict[int | None, "Activation"] = {}


def claim_process() -> None:
    """Refuse a forked child: the driver's threads are gone, so even a new context would hang."""
    global _opengl_process
    if _opengl_process is None:
        _opengl_process = os.getpid()
    elif _opengl_process != os.getpid():
        raise DeviceError(
            "OpenGL cannot be used after a fork: start processes with the 'spawn' method, "
            "as in multiprocessing.get_context('spawn')"
        )


class Activation(abc.ABC):
    """Inside `with`, this thread alone may use the context, and it is current. Blocks nest."""

    context: Context
    driver: Driver

    def __init__(self, binding: Binding) -> None:
        self._closed = False
        self._binding = binding
        self._lock = threading.RLock()
        self._user: int | None = None
        # For each open block: the binding to go back to, and whether it holds Ctrl-C back.
        self._blocks: list[tuple[Binding | None, bool]] = []

    @property
    def closed(self) -> bool:
        """Whether all use has ended, so that there is nothing left to free piece by piece."""
        return self._closed or self.driver.gl.is_lost or os.getpid() != _opengl_process

    def __enter__(self) -> None:
        claim_process()
        holds, locked = interrupts.hold(), False
        try:
            locked = self._lock.acquire(False) or self._wait_for_turn()
            self._user = threading.get_ident()
            if self.closed:
                lost = self.driver.gl.is_lost
                raise lost_context_error() if lost else ClosedError("the device has been closed")
            previous = current_binding()
            self._arrive(previous)
            self._blocks.append((previous, holds))
        except BaseException:
            if locked:
                self._lock.release()
            if holds:
                interrupts.release()
            raise

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if len(self._blocks) == 1:
                self.driver.settle(after_failure=error_type is not None)
        finally:
            previous, holds = self._blocks.pop()
            try:
                self._depart(previous)
            finally:
                self._lock.release()
                if holds:
                    interrupts.release()

    def close(self) -> None:
        """Wait for the present user, then end all use. A forked child leaves the context alone."""
        if os.getpid() == _opengl_process:
            with self._lock:
                if not self._closed:
                    self._closed = True
                    self._release()

    @abc.abstractmethod
    def _release(self) -> None:
        """Free all that the engine has in the context."""

    def _wait_for_turn(self) -> bool:
        thread = threading.get_ident()
        _awaited[thread] = self
        try:
            while not self._lock.acquire(timeout=_PATIENCE_SECONDS):
                interrupts.deliver()
                if self._is_held_up_by(thread):
                    raise DeviceError(
                        "threads on two devices are waiting for each other's tensors: "
                        "move a tensor with tensor.to(device) before using it on another device"
                    )
        finally:
            del _awaited[thread]
        return True

    def _is_held_up_by(self, thread: int) -> bool:
        """Whether this context's user waits, perhaps through others, for one that `thread` has."""
        held = self
        for _ in range(len(_awaited)):
            wanted = _awaited.get(held._user)
            if wanted is None or wanted is held or not wanted._blocks:
                return False
            if wanted._user == thread:
                return True
            held = wanted
        return False

    def _arrive(self, previous: Binding | None) -> None:
        try:
            switch(previous, self._binding)
        except BaseException:
            switch(current_binding(), previous)
            raise

    def _depart(self, previous: Binding | None) -> None:
        switch(self._binding, previous)


class OwnActivation(Activation):
    """For a context that the engine made, and whose state is therefore set once."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.binding)
        self.context = context
        previous = current_binding()
        self._arrive(previous)
        try:
            self.driver = Driver(context.moderngl, context.is_software)
            self.driver.set_up_state()
        finally:
            self._depart(previous)

    def _release(self) -> None:
        self.context.release()
