"""The block formats of GGUF files."""

from typing import NamedTuple


class Codebook(NamedTuple):
    """A table of runs of values, and how a block of `format` starts with one of them.

    The entry's low bits are the block's third byte, and the rest are in `high_byte`. With a scale
    of 1 and all other bits 0, the block's first values are `unit * run + shift`.
    """

    format: str
    entries: int
    run: int
    high_byte: int
    unit: float = 1.0
    shift: float = 0.0


class BlockFormat(NamedTuple):
    values: int
    bytes: int
    codebook: Codebook | None = None


_IQ1 = Codebook("iq1_s", 2048, 8, 34, shift=0.125)
FORMATS = {
    "q1_0": BlockFormat(128, 18),
    "q2_0": BlockFormat(64, 18),
    "q4_0": BlockFormat(32, 18),
    "q4_1": BlockFormat(32, 20),
    "q5_0": BlockFormat(32, 22),
    "q5_1": BlockFormat(32, 24),
    "q8_0": BlockFormat(32, 34),
    "q8_1": BlockFormat(32, 36),
    "q2_k": BlockFormat(256, 84),
    "q3_k": BlockFormat(256, 110),
    "q4_k": BlockFormat(256, 144),
    "q5_k": BlockFormat(256, 176),
    "q6_k": BlockFormat(256, 210),
    "q8_k": BlockFormat(256, 292),
    "tq1_0": BlockFormat(256, 54),
    "tq2_0": BlockFormat(256, 66),
    "mxfp4": BlockFormat(32, 17),
    "nvfp4": BlockFormat(64, 36),
    "iq4_nl": BlockFormat(32, 18),
    "iq4_xs": BlockFormat(256, 136),
    "iq1_s": BlockFormat(256, 50, _IQ1),
    "iq1_m": BlockFormat(256, 56, _IQ1),
    "iq2_xxs": BlockFormat(256, 66, Codebook("iq2_xxs", 256, 8, 3, 0.125)),
    "iq2_xs": BlockFormat(256, 74, Codebook("iq2_xs", 512, 8, 3, 0.125)),
    "iq2_s": BlockFormat(256, 82, Codebook("iq2_s", 1024, 8, 66, 0.125)),
    "iq3_xxs": BlockFormat(256, 98, Codebook("iq3_xxs", 256, 4, 3, 0.25)),
    "iq3_s": BlockFormat(256, 110, Codebook("iq3_s", 512, 4, 66)),
}
