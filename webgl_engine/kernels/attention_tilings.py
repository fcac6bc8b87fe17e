"""The ways of tiling fused attention, and a model of what each would cost."""

import functools
from typing import NamedTuple

from webgl_engine.kernels.tilings import LAUNCH_CYCLES
from webgl_engine.tensors.sizes import ceil_div


class AttentionTiling(NamedTuple):
    """A work group of `across` x `down` threads; see shaders/attention/fused.glsl.

    Each thread scores four keys for `rows` queries. Shared memory holds about `step` quads for
    each of the group's keys at a time.
    """

    across: int
    down: int
    rows: int
    step: int
    head_quads: int
    value_quads: int

    @property
    def name(self) -> str:
        return "-".join(map(str, ("attention", *self[:4])))

    @property
    def threads(self) -> int:
        return self.across * self.down

    @property
    def queries(self) -> int:
        return self.down * self.rows

    @property
    def keys(self) -> int:
        return 4 * self.across

    @property
    def key_parts(self) -> int:
        return ceil_div(self.head_quads, self.step)

    @property
    def head_step(self) -> int:
        return ceil_div(self.head_quads, self.key_parts)

    @property
    def value_across(self) -> int:
        """How many threads lie across a row of the values."""
        return min(self.across, _power_of_two(self.value_quads))

    @property
    def value_columns(self) -> int:
        return ceil_div(self.value_quads, self.value_across)

    @property
    def slices(self) -> int:
        return self.across // self.value_across

    @property
    def value_parts(self) -> int:
        return min(_power_of_two(ceil_div(self.value_quads, self.step)), self.value_across)

    @property
    def key_shares(self) -> range:
        return range(0, self.keys * self.head_step, self.threads)

    @property
    def value_shares(self) -> range:
        return range(0, self.keys // self.value_parts * self.value_quads, self.threads)

    @property
    def tile_quads(self) -> int:
        return max(self.keys * (self.head_step | 1), self.value_shares.stop)

    @property
    def shared_bytes(self) -> int:
        quads = (self.key_parts * self.head_step | 1) + self.across + 1 + self.across // 4 + 1
        return 16 * (self.tile_quads + self.queries * quads)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


# As (across, down, rows, step).
SHAPES = (
    # Queries enough to fill the GPU.
    (8, 16, 2, 16),
    (8, 24, 3, 16),
    # Fewer, where a work group must keep a processor busy alone.
    (16, 16, 1, 16),
    (16, 20, 1, 16),
    (32, 10, 2, 8),
    # Only a few, as when a language model checks the tokens that a smaller one has drafted.
    (64, 2, 1, 4),
)
# Where heads are too wide for this many queries to share their keys, plain products are faster.
_FEWEST_QUERIES = 16


@functools.lru_cache(maxsize=256)
def candidates(
    head_quads: int, value_quads: int, shared_bytes: int, threads: int
) -> list[AttentionTiling]:
    tilings = (AttentionTiling(*shape, head_quads, value_quads) for shape in SHAPES)
    fitting = [t for t in tilings if t.shared_bytes <= shared_bytes and t.threads <= threads]
    return fitting if any(tiling.queries >= _FEWEST_QUERIES for tiling in fitting) else []


def cost(tiling: AttentionTiling, matrices: int, queries: int, keys: int, processors: int) -> float:
    """Estimated clock cycles, with weights fitted on an H200."""
    groups_each = ceil_div(matrices * ceil_div(queries, tiling.queries), processors)
    padded_keys = ceil_div(keys, tiling.keys) * tiling.keys
    per_quad = padded_keys * tiling.down * (0.054 * tiling.rows + 0.032) + 0.65 * keys
    # More rows take so many registers that fewer threads are at work.
    per_quad *= 1.35 if tiling.rows > 2 else 1
    quads = tiling.head_quads + tiling.value_quads
    return LAUNCH_CYCLES + groups_each * quads * per_quad + 1250 * tiling.rows
