"""Medians of wall-clock time, in milliseconds."""

import statistics
import time
from collections.abc import Callable

Work = Callable[[], object]

# Under OpenGL and Vulkan a GPU may drop to a fifth of its clock after about three seconds of
# light load, and need a second of steady work to recover.
SECONDS_TO_SLOW_DOWN = 3.5
SECONDS_TO_SPEED_UP = 1.0
FRAME_SECONDS = 1 / 30


def once_ms(work: Work) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def keep_busy(work: Work, seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        work()


def median_ms(work: Work, seconds: float, period: float = 0.0) -> float:
    """Call for `seconds` and at least three times, starting no more often than every `period`."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(once_ms(work))
        if (pause := period - samples[-1] / 1000) > 0:
            time.sleep(pause)
    return statistics.median(samples)
