"""The ways of tiling a matrix product, and a model of what each would cost."""

import functools
from typing import NamedTuple, Protocol

from webgl_engine.codegen.program import Glsl
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.tensors.sizes import ceil_div, divides


class Problem(NamedTuple):
    """`batches` products of `rows` x `depth` by `depth` x `quads`; the last two count quads."""

    batches: int
    rows: int
    quads: int
    depth: int
    taps: int = 1


class Tiling(NamedTuple):
    """A work group of `across` x `down` x `slices` threads.

    Each thread sums `rows` x `quads` texels of the output, over one of `slices` interleaved parts
    of the depth. With a `step`, that many quads of the depth are staged in shared memory at a time,
    in `stages` alternating buffers.
    """

    across: int
    down: int
    slices: int
    rows: int
    quads: int
    step: int = 0
    stages: int = 1

    @property
    def name(self) -> str:
        return "-".join(map(str, ("tiling", *self)))

    @property
    def method(self) -> Glsl:
        if self.threads == 1:
            return Glsl("blocks" if self.rows > 1 else "plain")
        return Glsl("staged" if self.step else "direct")

    @property
    def threads(self) -> int:
        return self.across * self.down * self.slices

    @property
    def tile_rows(self) -> int:
        return self.down * self.rows

    @property
    def tile_quads(self) -> int:
        return self.across * self.quads

    @property
    def row_stride(self) -> int:
        """Of A in shared memory. Padding keeps rows that are read together in different banks."""
        return self.step + (self.step > 4 or self.across < 8)

    @property
    def shared_quads(self) -> int:
        staged = self.stages * (self.tile_rows * self.row_stride + 4 * self.step * self.tile_quads)
        return max(staged, self.threads * self.rows * self.quads if self.slices > 1 else 0)

    def divides(self, depth: int) -> bool:
        """Whether the sum is a whole number of staged steps."""
        return self.step > 0 and divides(self.step, depth) and depth > 0

    def tiles(self, problem: Problem) -> tuple[int, int]:
        """How many tiles cover one product, across and down."""
        return ceil_div(problem.quads, self.tile_quads), ceil_div(problem.rows, self.tile_rows)


LAUNCH_CYCLES = 6700
# A GPU that is done sooner than this only waits for the host to issue the next dispatch.
ISSUE_CYCLES = 20_000

# For fragment shaders, which have no work groups.
PLAIN = Tiling(1, 1, 1, 1, 1)
BLOCKS = Tiling(1, 1, 1, 4, 1)

# The last of some groups need more than the 32 KB of shared memory that OpenGL promises.
GPU_TILINGS = (
    # Outputs with tiles enough to fill the GPU.
    Tiling(16, 16, 1, 8, 2, 4, 2),
    Tiling(16, 8, 1, 8, 2, 4, 2),
    Tiling(8, 16, 1, 8, 2, 4, 2),
    Tiling(16, 16, 1, 8, 1, 4, 2),
    Tiling(16, 8, 1, 8, 1, 4, 2),
    Tiling(4, 32, 1, 8, 1, 4, 1),
    Tiling(16, 8, 1, 4, 1, 4, 2),
    Tiling(8, 16, 1, 4, 1, 4, 2),
    Tiling(16, 16, 1, 16, 2, 4, 2),
    # Smaller outputs, whose sums are split among threads.
    Tiling(16, 8, 4, 4, 1, 16, 1),
    Tiling(8, 8, 4, 4, 1, 8, 2),
    Tiling(8, 8, 8, 4, 1, 16, 1),
    Tiling(8, 8, 2, 2, 1, 8, 1),
    Tiling(4, 4, 16, 4, 1, 32, 1),
    # Sides that are no powers of two, for when those would leave processors idle.
    Tiling(32, 8, 1, 5, 1, 8, 1),
    Tiling(24, 8, 2, 5, 1, 8, 1),
    Tiling(8, 8, 6, 5, 1, 24, 1),
    Tiling(8, 4, 4, 5, 1, 16, 1),
    Tiling(8, 8, 4, 7, 1, 16, 1),
    Tiling(4, 4, 16, 7, 1, 32, 1),
    Tiling(16, 16, 1, 7, 2, 4, 2),
    Tiling(16, 16, 1, 6, 1, 8, 1),
    Tiling(8, 2, 24, 5, 1, 48, 1),
    Tiling(24, 16, 1, 6, 2, 4, 2),
    Tiling(24, 8, 2, 6, 1, 8, 2),
    Tiling(32, 8, 2, 5, 1, 8, 2),
    Tiling(16, 4, 8, 6, 1, 32, 1),
    Tiling(8, 4, 16, 5, 1, 32, 1),
    Tiling(4, 2, 48, 7, 1, 48, 2),
    # Few columns or few rows, where threads have little to share.
    Tiling(4, 32, 1, 4, 1),
    Tiling(1, 128, 1, 4, 1),
    Tiling(4, 1, 64, 4, 1),
    Tiling(4, 1, 64, 1, 1),
    Tiling(8, 1, 64, 1, 1),
)

# For shaders/product/halves.glsl.
HALF_TILINGS = (Tiling(16, 8, 1, 8, 1, 8, 1),)

# A software renderer runs 8 threads as one vector, and a fetch costs it as much as 50 products.
# Fetches are quickest where the threads lie across, and so read neighbouring texels of B.
SOFTWARE_TILINGS = (
    Tiling(8, 1, 1, 14, 4),
    Tiling(8, 1, 1, 10, 4),
    Tiling(4, 2, 1, 14, 4),
    Tiling(1, 8, 1, 8, 4),
    Tiling(8, 1, 1, 1, 1),
    Tiling(1, 8, 1, 4, 1),
)


class _WorkGroup(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def threads(self) -> int: ...
    @property
    def shared_quads(self) -> int: ...


def is_usable(tiling: _WorkGroup, capabilities: Capabilities) -> bool:
    """Whether it fits the device and is not avoided."""
    return (
        tiling.threads <= capabilities.max_invocations
        and 16 * tiling.shared_quads <= capabilities.shared_memory_bytes
        and tiling.name not in capabilities.avoided
    )


def candidates(capabilities: Capabilities) -> tuple[Tiling, ...]:
    """Those that the compute stage can use."""
    tilings = GPU_TILINGS if capabilities.uses_work_groups else SOFTWARE_TILINGS
    return tuple(tiling for tiling in tilings if is_usable(tiling, capabilities)) or (PLAIN,)


def half_candidates(capabilities: Capabilities) -> tuple[Tiling, ...]:
    """None unless the device multiplies half floats more quickly."""
    if not (capabilities.half_arithmetic and capabilities.uses_work_groups):
        return ()
    return tuple(tiling for tiling in HALF_TILINGS if is_usable(tiling, capabilities))


def for_fragments(problem: Problem) -> Tiling:
    """Blocks fetch 2 texels for every 5 of the plain form, but take a second pass."""
    return BLOCKS if problem.rows >= 4 and problem.depth >= 4 and 0 not in problem else PLAIN


def gpu_cost(tiling: Tiling, problem: Problem, processors: int) -> float:
    """Estimated clock cycles. The weights are fitted to the timings of benchmarks/tilings.py."""
    across, down = tiling.tiles(problem)
    sums, step = tiling.rows * tiling.quads, tiling.step or tiling.slices
    groups_each = ceil_div(problem.batches * across * down, processors)
    registers = tiling.threads * min(56 + 9 * sums, 255)
    waves = ceil_div(groups_each, min(max(65_536 // registers, 1), 16))
    steps = ceil_div(problem.depth, step)
    depth, outputs = steps * step, tiling.tile_rows * tiling.tile_quads
    staged = tiling.tile_rows, 4 * tiling.tile_quads
    if tiling.step:
        fetching = 0.265 * sum(staged)
    else:
        fetching = 0.416 * tiling.across * tiling.down * (tiling.rows + 4 * tiling.quads)
    busy = depth * (0.132 * outputs + fetching) + 0.54 * outputs * (tiling.slices - 1)
    fetches_each = sum(ceil_div(tiling.step * lines, tiling.threads) for lines in staged)
    waiting = steps * (171 + 91 * fetches_each) + 720 * sums
    return LAUNCH_CYCLES + groups_each * busy + waves * waiting


def software_cost(tiling: Tiling, problem: Problem) -> float:
    across, down = tiling.tiles(problem)
    fetches = tiling.rows + 4 * tiling.quads
    return across * down * (50 * fetches + 16 * tiling.rows * tiling.quads)


@functools.lru_cache(maxsize=4096)
def rank(
    candidates: tuple[Tiling, ...], problem: Problem, processors: int
) -> list[tuple[float, Tiling]]:
    """The candidates with their estimated costs, the cheapest first."""
    if candidates[0] in SOFTWARE_TILINGS:
        return sorted((software_cost(tiling, problem), tiling) for tiling in candidates)
    return sorted((gpu_cost(tiling, problem, processors), tiling) for tiling in candidates)
