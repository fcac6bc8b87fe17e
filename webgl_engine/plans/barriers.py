"""Working out which barriers must lie between dispatches. Each kind costs time."""

import enum
from collections.abc import Sequence


class Barrier(enum.Flag):
    """What has to wait for the dispatches before it."""

    NONE = 0
    FETCH = enum.auto()
    IMAGE = enum.auto()
    # Transfers and draws.
    OTHER = enum.auto()


class Hazards:
    """Follows the commands of a plan in order. Textures are given by number."""

    def __init__(self) -> None:
        self._not_fetchable: set[int] = set()
        self._not_writable: set[int] = set()
        # Nothing but a barrier orders an image store after a transfer, a draw or an earlier plan.
        self._follows_other_work = True

    def dispatch(self, reads: Sequence[int], writes: Sequence[int]) -> Barrier:
        barrier = Barrier.NONE
        if not self._not_fetchable.isdisjoint(reads):
            barrier |= Barrier.FETCH
            self._not_fetchable.clear()
        if self._follows_other_work or not self._not_writable.isdisjoint(writes):
            barrier |= Barrier.IMAGE
            self._not_writable.clear()
            self._follows_other_work = False
        self._not_fetchable.update(writes)
        self._not_writable.update(reads, writes)
        return barrier

    def settle(self) -> Barrier:
        """Before anything other than a dispatch."""
        barrier = ~Barrier.NONE if self._not_writable else Barrier.NONE
        self._not_fetchable.clear()
        self._not_writable.clear()
        self._follows_other_work = True
        return barrier
