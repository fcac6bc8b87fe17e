"""The ways of tiling fused Winograd convolutions, and a model of what each would cost."""

from typing import NamedTuple

from webgl_engine.kernels.tilings import LAUNCH_CYCLES, is_usable
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.tensors.sizes import ceil_div

POINTS = 16
# Two work groups on a processor fill each other's waits. One alone takes this much longer.
_ALONE = 1.4


class WinogradTiling(NamedTuple):
    """A work group of 16 teams of `across` x `down` threads; see shaders/winograd/fused.glsl.

    Each thread sums `rows` tiles by `quads` quads. Shared memory holds `step` quads of the
    channels at a time.
    """

    across: int
    down: int
    rows: int
    quads: int
    step: int

    @property
    def name(self) -> str:
        return "-".join(map(str, ("winograd", *self)))

    @property
    def threads(self) -> int:
        return POINTS * self.across * self.down

    @property
    def tiles(self) -> int:
        return self.down * self.rows

    @property
    def tile_quads(self) -> int:
        return self.across * self.quads

    @property
    def patch_rows(self) -> int:
        return 4 * self.step * self.tiles

    @property
    def weight_quads(self) -> int:
        return POINTS * 4 * self.step * self.tile_quads

    @property
    def shared_quads(self) -> int:
        return max(4 * self.patch_rows + self.weight_quads, POINTS * self.tiles * self.across)


# Each has the cycles that a work group takes for a quad of the channels, and to finish, on an H200.
TILINGS = {
    # Tiles enough to fill the GPU.
    WinogradTiling(4, 4, 4, 2, 2): (570, 2800),
    # Fewer.
    WinogradTiling(4, 4, 2, 1, 4): (245, 2300),
}


def candidates(capabilities: Capabilities) -> list[WinogradTiling]:
    return [tiling for tiling in TILINGS if is_usable(tiling, capabilities)]


def cost(tiling: WinogradTiling, tiles: int, depth: int, quads: int, processors: int) -> float:
    """Estimated clock cycles, from `depth` quads of channels to `quads` quads."""
    groups = ceil_div(tiles, tiling.tiles) * ceil_div(quads, tiling.tile_quads)
    per_quad, finishing = TILINGS[tiling]
    depth = ceil_div(depth, tiling.step) * tiling.step
    return LAUNCH_CYCLES + max(ceil_div(groups, processors), _ALONE) * (
        depth * per_quad + finishing
    )
