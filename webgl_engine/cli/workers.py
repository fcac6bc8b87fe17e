"""Threads that work a bounded way ahead of their consumer."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(ThreadPoolExecutor):
    """Leaving the `with` block drops the work that has not begun, and waits for the rest."""

    def __init__(self, most: int) -> None:
        count = min(most, os.cpu_count() or 1)
        super().__init__(count)
        self._ahead = count + 3

    def __exit__(self, *exception: object) -> None:
        self.shutdown(cancel_futures=True)

    def apply(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, which would take all the items at once."""
        under_way = deque[Future[Result]]()
        for item in items:
            under_way.append(self.submit(work, item))
            while under_way and (len(under_way) > self._ahead or under_way[0].done()):
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()

    def prefetch(self, items: Iterator[Item]) -> Iterator[Item]:
        """For a single worker, and items that are not None."""
        for item in self.apply(lambda _: next(items, None), itertools.count()):
            if item is None:
                return
            yield item
