"""Deciding which intermediate results share a texture. No OpenGL here."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from webgl_engine.gl.texture import TextureSpec

Value = TypeVar("Value", bound=Hashable)


def plan_memory(
    steps: Sequence[tuple[Sequence[Value], Value]], needs: Mapping[Value, TextureSpec]
) -> tuple[list[TextureSpec], dict[Value, int]]:
    """Place the values in `needs`, given each step's (reads, write).

    Returns the textures to provide and each value's index among them. A texture is free again
    once its value's last reader has run.
    """
    last_read = {value: index for index, (reads, _) in enumerate(steps) for value in reads}
    textures: list[TextureSpec] = []
    places: dict[Value, int] = {}
    free: list[int] = []
    for index, (reads, write) in enumerate(steps):
        if need := needs.get(write):
            alike = [place for place in free if textures[place][:2] == need[:2]]
            if alike:
                # The tightest fit; failing that, the one that has to grow least.
                spare = {place: textures[place].texels - need.texels for place in alike}
                place = min(alike, key=lambda p: (spare[p] < 0, abs(spare[p])))  # noqa: B023
                free.remove(place)
                if spare[place] < 0:
                    textures[place] = need
            else:
                place = len(textures)
                textures.append(need)
            places[write] = place
        free += {places[value] for value in reads if value in places and last_read[value] == index}
    return textures, places
