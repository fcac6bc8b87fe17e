"""Deciding which intermediate results share a texture."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.tensors.sizes import estimate, maximum

Item = TypeVar("Item", bound=Hashable)
Uses = Sequence[tuple[Sequence[Item], Sequence[Item]]]
Placement = tuple[list[TextureSpec], dict[Item, int]]
Planner = Callable[[Uses[Item], Mapping[Item, TextureSpec], int], Placement[Item]]

_MAX_RESTING = 8


def plan_memory(
    steps: Uses[Item], needs: Mapping[Item, TextureSpec], spare_bytes: int = 0
) -> Placement[Item]:
    """Place the values in `needs`, given each step's (reads, writes).

    Returns the textures to provide and each value's index among them. A texture can be used again
    once its value's last reader has run, but writing over it takes a barrier. So up to
    `spare_bytes` of them rest, until one barrier frees them all.
    """
    exact = needs
    needs = {value: need._replace(texels=estimate(need.texels)) for value, need in needs.items()}
    last_read = {value: index for index, (reads, _) in enumerate(steps) for value in reads}
    ending: list[list[Item]] = [[] for _ in steps]
    for value in needs:
        if value in last_read:
            ending[last_read[value]].append(value)
    textures: list[TextureSpec] = []
    places: dict[Item, int] = {}
    free: dict[TextureSpec, list[int]] = {}
    resting: list[int] = []
    for (_, writes), ended in zip(steps, ending, strict=True):
        for write in writes:
            if write in places or not (need := needs.get(write)):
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
        resting += [places[value] for value in ended]
        held = sum(textures[place].texels * textures[place].format.texel_bytes for place in resting)
        if len(resting) >= _MAX_RESTING or held >= spare_bytes:
            for place in resting:
                free.setdefault(textures[place], []).append(place)
            resting.clear()
    # In another run, another of a texture's values may be the largest.
    sizes: list[list[int]] = [[] for _ in textures]
    for value, place in places.items():
        sizes[place].append(exact[value].texels)
    pairs = zip(textures, sizes, strict=True)
    return [spec._replace(texels=maximum(*texels)) for spec, texels in pairs], places


def plan_equal_targets(
    steps: Uses[Item], needs: Mapping[Item, TextureSpec], spare_bytes: int = 0
) -> Placement[Item]:
    """For WebGL, where the targets of one draw must be of one size. They share only together."""
    joint = {value: needs[value] for _, writes in steps if len(writes) > 1 for value in writes}
    textures, places = plan_memory(
        steps, {x: needs[x] for x in needs if x not in joint}, spare_bytes
    )
    targets, target_places = plan_memory(steps, joint)
    places |= {value: len(textures) + place for value, place in target_places.items()}
    for target in targets:
        textures.append(max(each for each in targets if each[:2] == target[:2]))
    return textures, places


def _closest(free: Collection[TextureSpec], need: TextureSpec) -> TextureSpec | None:
    """The tightest fit; failing that, the one that has to grow least."""
    alike = [spec for spec in free if spec[:2] == need[:2]]
    return min(
        alike, key=lambda s: (s.texels < need.texels, abs(s.texels - need.texels)), default=None
    )
