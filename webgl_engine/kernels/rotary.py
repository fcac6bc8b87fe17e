"""Rotary position embeddings, for the shaders that include shaders/attention/rotary.glsl."""

from typing import NamedTuple

from webgl_engine.codegen.program import BY_AXES, Access
from webgl_engine.kernels.op_context import Input
from webgl_engine.textures.tensor import View


class Turn(NamedTuple):
    """What is compiled in. With `counts`, each token is one position past the one before."""

    pairs: int
    interleaved: bool
    counts: bool


class Rotary(NamedTuple):
    """The tables are (position, pair). `positions`, as (batch, tokens), add to `first_position`."""

    turn: Turn
    cosines: View
    sines: View
    first_position: int
    positions: View | None = None

    @property
    def inputs(self) -> dict[str, Input]:
        by_quads = Access(groups="axes", quads=True)
        tables: dict[str, Input] = {
            "cosines": (self.cosines, by_quads),
            "sines": (self.sines, by_quads),
        }
        return tables | ({"positions": (self.positions, BY_AXES)} if self.positions else {})
