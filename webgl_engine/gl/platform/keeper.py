"""A thread that lives as long as what it has made.

A context on Windows has a hidden window, which ends with the thread that created it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def make_and_keep(make: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
    """What `make` returns on a new thread, and the function that lets that thread end."""
    made, done = Future[Result](), threading.Event()

    def keep() -> None:
        try:
            made.set_result(make())
        except BaseException as error:
            made.set_exception(error)
        else:
            done.wait()

    threading.Thread(target=keep, name="webgl-engine-context", daemon=True).start()
    return made.result(), done.set
