"""Deciding which intermediate results share a texture."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from webgl_engine.codegen.formats import TextureSpec

Value = TypeVar("Value", bound=Hashable)


def plan_memory(
    steps: Sequence[tuple[Sequence[Value], Sequence[Value]]], needs: Mapping[Value, TextureSpec]
) -> tuple[list[TextureSpec], dict[Value, int]]:
    """Place the values in `needs`, given each step's (reads, writes).

    Returns the textures to provide and each value's index among them. A texture is free again
    once its value's last reader has run.
    """
    last_read = {value: index for index, (reads, _) in enumerate(steps) for value in reads}
    ending: list[list[Value]] = [[] for _ in steps]
    for value in needs:
        if value in last_read:
            ending[last_read[value]].append(value)
    textures: list[TextureSpec] = []
    places: dict[Value, int] = {}
    free: dict[TextureSpec, list[int]] = {}
    for (_, writes), ended in zip(steps, ending, strict=True):
        for write in writes:
            if not (need := needs.get(write)):
                continue
            if best := need if need in free else _closest(free, need):
                place = free[best].pop()
                if not free[best]:
                    del free[best]
                textures[place] = need if need.texels > best.texels else best
            else:
                place = len(textures)
                textures.append(need)
            places[write] = place
        for value in ended:
            free.setdefault(textures[places[value]], []).append(places[value])
    return textures, places


def _closest(free: Collection[TextureSpec], need: TextureSpec) -> TextureSpec | None:
    """The tightest fit; failing that, the one that has to grow least."""
    alike = [spec for spec in free if spec[:2] == need[:2]]
    return min(
        alike, key=lambda s: (s.texels < need.texels, abs(s.texels - need.texels)), default=None
    )
