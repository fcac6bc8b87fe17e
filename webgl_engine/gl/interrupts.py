"""Holding Ctrl-C back until the engine reaches a point at which it can stop cleanly.

Python raises KeyboardInterrupt between any two instructions, even on the way into an `__exit__`.
No `finally` can then keep a lock, a binding or a pool's accounts in order. So while the main
thread uses a device, a handler of ours looks at where it is before it raises.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in slow enums.
import _thread
import threading
import time
import traceback
from types import FrameType

# Code whose records outlast a run, by the start of its qualified name.
_BOOKKEEPERS = (
    "webgl_engine.gl.",
    "webgl_engine.textures.",
    "webgl_engine.runtime.runner.Recordings.",
)
_HELPERS_OF_BOOKKEEPERS = ("contextlib", "weakref")
# The bookkeepers' functions in which a run spends its time. They can stop at any point.
_INTERRUPTIBLE = ("CommandList.run", "StagingBuffer.is_idle")
_RETRY_SECONDS = 0.002

_owed = False


def hold() -> bool:
    """Start to hold Ctrl-C back, unless the program handles it itself. If True, call `release`."""
    if _signal.getsignal(_signal.SIGINT) is not _signal.default_int_handler:
        return False
    try:
        _signal.signal(_signal.SIGINT, _on_interrupt)
    except ValueError:  # Only the main thread gets signals.
        return False
    return True


def release() -> None:
    """Put Python's handler back, and raise the interrupt that is still owed, if any."""
    global _owed
    try:
        _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    finally:
        owed, _owed = _owed, False
    if owed:
        raise KeyboardInterrupt


def deliver() -> None:
    """Raise the interrupt that is owed, if any: the caller can stop here."""
    global _owed
    if _owed and threading.current_thread() is threading.main_thread():
        _owed = False
        raise KeyboardInterrupt


def _on_interrupt(signal_number: int, frame: FrameType | None) -> None:
    global _owed
    if frame is None or _can_stop(frame):
        _owed = False
        raise KeyboardInterrupt
    if not _owed:
        _owed = True
        _thread.start_new_thread(_repeat_while_owed, ())


def _repeat_while_owed() -> None:
    while _owed:
        _thread.interrupt_main()
        time.sleep(_RETRY_SECONDS)


def _can_stop(frame: FrameType) -> bool:
    if frame.f_code.co_qualname in _INTERRUPTIBLE:
        return True
    if frame.f_globals.get("__name__") in _HELPERS_OF_BOOKKEEPERS:
        return False
    return not any(_name(each).startswith(_BOOKKEEPERS) for each, _ in traceback.walk_stack(frame))


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
