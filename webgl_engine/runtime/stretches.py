"""Finding the recording that serves a run, and making one when none does."""

import itertools
import logging
from collections.abc import Callable, Hashable
from typing import TypeAlias

from cachetools import LRUCache

from webgl_engine.errors import EngineError
from webgl_engine.runtime.history import History
from webgl_engine.runtime.recording import Recording, Sized
from webgl_engine.runtime.signatures import Numbers, RunSignature
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.textures.tensor import View

logger = logging.getLogger(__name__)

MAX_RECORDINGS = 32
_MAX_KNOWN_SHAPES = 64

# It records the stretch, with symbols or without.
Recorder: TypeAlias = Callable[[Numbers, History, bool], Recording]


class Stretch:
    """The recordings that start at one node.

    The first is for its run's sizes alone, so a model with fixed shapes pays nothing for symbols.
    """

    def __init__(self) -> None:
        self._history = History()
        # With their values' kinds. The oldest that fits serves, so equal feeds give equal bits.
        self._recordings: dict[Recording, object] = {}
        self._last_used: dict[Recording, int] = {}
        self._clock = itertools.count()
        self._known = LRUCache[Hashable, tuple[Recording, Sized]](_MAX_KNOWN_SHAPES)

    def find(self, signature: RunSignature, record: Recorder) -> tuple[Recording, Sized]:
        # A decoder's caches have a new length in every run.
        key = None if signature.twins else signature.key()
        found = None if key is None else self._known.get(key)
        if found is None or not found[0].is_steered_alike(signature.storages):
            numbers = Numbers(signature)
            found = self._fitting(numbers) or self._new(numbers, record)
            if key is not None:
                self._known[key] = found
        self._last_used[found[0]] = next(self._clock)
        return found

    def _of_kinds(self, numbers: Numbers) -> list[Recording]:
        return [each for each, kinds in self._recordings.items() if kinds == numbers.kinds]

    def _fitting(self, numbers: Numbers) -> tuple[Recording, Sized] | None:
        for recording in self._of_kinds(numbers):
            if recording.is_steered_alike(numbers.signature.storages):
                sized = recording.fit(numbers.numbers)
                if type(sized) is Sized:
                    return recording, sized
        return None

    def _new(self, numbers: Numbers, record: Recorder) -> tuple[Recording, Sized]:
        if logger.isEnabledFor(logging.DEBUG):
            reasons = [each.objection(numbers) for each in self._of_kinds(numbers)]
            shapes = {name: map_tensors(_shape, x) for name, x in numbers.signature.values.items()}
            reason = "; ".join(reasons) or "no recording has inputs of these kinds"
            logger.debug("recording for %s, because: %s", shapes, reason)
        try:
            recording = record(numbers, self._history, True)
        except EngineError as error:
            if not self._recordings:
                raise
            # If the sizes are at fault, this raises what a first run would.
            recording = record(numbers, self._history, False)
            logger.debug("the recording is for these sizes alone, because: %s", error)
        sized = recording.fit(numbers.numbers)
        assert isinstance(sized, Sized), recording.objection(numbers)
        self._history.note(numbers)
        if len(self._recordings) == MAX_RECORDINGS:
            unused = min(self._last_used, key=self._last_used.__getitem__)
            del self._recordings[unused], self._last_used[unused]
            self._known.clear()
        self._recordings[recording] = numbers.kinds
        return recording, sized


def _shape(tensor: View) -> Shape:
    return tensor.shape
