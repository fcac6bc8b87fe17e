"""Deciding which intermediate results share a texture. No OpenGL here."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from webgl_engine.gl.texture import TextureSpec

Value = TypeVar("Value", bound=Hashable)


def plan_memory(
    steps: Sequence[tuple[Sequence[Value], Sequence[Value]]], needs: Mapping[Value, TextureSpec]
) -> tuple[list[TextureSpec], dict[Value, int]]:
    """Place the values in `needs`, given each step's (reads, writes).

    Returns the textures to provide and each value's index among them. A texture is free again
    once its value's last reader has run.
    """
    last_read = {value: index for index, (reads, _) in enumerate(steps) for value in reads}
    textures: list[TextureSpec] = []
    places: dict[Value, int] = {}
    free: dict[TextureSpec, list[int]] = {}
    for index, (reads, writes) in enumerate(steps):
        for write in writes:
            if not (need := needs.get(write)):
                continue
            if best := _closest(free, need):
                place = free[best].pop()
                if not free[best]:
                    del free[best]
                textures[place] = need if need.texels > best.texels else best
            else:
                place = len(textures)
                textures.append(need)
            places[write] = place
        for value in dict.fromkeys(reads):
            if value in places and last_read[value] == index:
                free.setdefault(textures[places[value]], []).append(places[value])
    return textures, places


def _closest(free: Collection[TextureSpec], need: TextureSpec) -> TextureSpec | None:
    """The tightest fit; failing that, the one that has to grow least."""
    if need in free:
        return need
    alike = [spec for spec in free if spec[:2] == need[:2]]
    return min(
        alike, key=lambda s: (s.texels < need.texels, abs(s.texels - need.texels)), default=None
    )
