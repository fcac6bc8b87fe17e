"""Holding Ctrl-C back until the engine reaches a point at which it can stop cleanly.

Python raises KeyboardInterrupt between any two instructions, even on the way into an `__exit__`.
No `finally` can then keep a lock, a binding or a pool's accounts in order. So while the main
thread uses a device, an interrupt waits for `deliver`, for `call_interruptibly`, or for the end.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in slow enums.
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class _Thread(threading.local):
    """Signals reach only the main thread, so the others never owe one."""

    owed = False
    interruptible = False


_thread = _Thread()


def hold() -> bool:
    """Start to hold Ctrl-C back, unless the program handles it itself. If True, call `release`."""
    if _signal.getsignal(_signal.SIGINT) is not _signal.default_int_handler:
        return False
    try:
        _signal.signal(_signal.SIGINT, _on_interrupt)
    except ValueError:  # This is not the main thread.
        return False
    return True


def release() -> None:
    """Put Python's handler back, and raise the interrupt that is still owed, if any."""
    try:
        _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    finally:
        deliver()


def deliver() -> None:
    """Raise the interrupt that is owed, if any: the caller can stop here."""
    if _thread.owed:
        _thread.owed = False
        raise KeyboardInterrupt


def call_interruptibly(function: Callable[..., Result], *arguments: Any) -> Result:
    """For long work that can stop at any point, because it keeps no accounts."""
    try:
        _thread.interruptible = True
        deliver()
        return function(*arguments)
    finally:
        _thread.interruptible = False


def _on_interrupt(*signal: object) -> None:
    _thread.owed = True
    if _thread.interruptible:
        _thread.interruptible = False
        deliver()
