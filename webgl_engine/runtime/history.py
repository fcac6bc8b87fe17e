"""Choosing which numbers of a signature become symbols."""

from collections.abc import Hashable

from webgl_engine.runtime.signatures import Numbers
from webgl_engine.tensors.symbols import Trace, code_of

# An axis of 0 is always a case of its own. Steps of 0 and 1 say which axes a view has.
_LEAST_SYMBOL = {"shape": 1, "stored_shape": 1, "steps": 2, "values": None}
_MAX_STORY = 16


class History:
    """What the numbers of one stretch were in its recordings, to tell which are worth a symbol.

    A number becomes one once it has changed. Numbers that were equal each time share theirs.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[int, ...]] = {}

    def sizes(self, numbers: Numbers, trace: Trace, *, symbolic: bool) -> list[int]:
        """A size for each number, with the guards that this choice needs."""
        sizes, shared = [], dict[Hashable, int]()
        stories = zip(numbers.meanings(), self._stories(numbers), numbers.numbers, strict=True)
        for place, ((_, part, _), story, number) in enumerate(stories):
            code, size, low = f"numbers[{place}]", number, _LEAST_SYMBOL[part]
            if symbolic and len(set(story)) > 1 and (low is None or number >= low):
                if (story, low) not in shared:
                    shared[story, low] = trace.unknown(code, number, low)
                    if low is not None:
                        trace.require(f"{code} >= {low}")
                    sizes.append(shared[story, low])
                    continue
                size = shared[story, low]
            trace.require(f"{code} == {code_of(size)}")
            sizes.append(size)
        return sizes

    def note(self, numbers: Numbers) -> None:
        self._seen.update(zip(numbers.meanings(), self._stories(numbers), strict=True))

    def _stories(self, numbers: Numbers) -> list[tuple[int, ...]]:
        pairs = list(zip(numbers.meanings(), numbers.numbers, strict=True))
        stories = [(*self._seen.get(meaning, ()), number) for meaning, number in pairs]
        # A number that is new here goes with one that has changed, if it is the same.
        changing = {story[-1]: story for story in stories if len(set(story)) > 1 and story[-1] > 1}
        stories = [story if story[1:] else changing.get(story[0], story) for story in stories]
        return [story if len(story) <= _MAX_STORY else _shortened(story) for story in stories]


def _shortened(story: tuple[int, ...]) -> tuple[int, ...]:
    return min(story), max(story), *story[3 - _MAX_STORY :]
