"""The engine's own limits. Work past one is refused before anything large is allocated."""

# Shaders index with signed 32-bit integers.
MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 16
MAX_GRAPH_DEPTH = 32
MAX_LOOP_TRIPS = 100_000
# For a Loop that only its condition ends. Each trip waits for the GPU, so this takes seconds.
MAX_OPEN_LOOP_TRIPS = 16_384
# A constant larger than this, and larger than its inputs, is left for the GPU to compute.
MAX_FOLDED_BYTES = 16 << 20
