"""Programs: plain data that tells the handler what to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from webgl_engine.codegen.layouts import UNPACKED, Layout
from webgl_engine.tensors.dtypes import DType, Shape

Uniform: TypeAlias = int | float | tuple[int, ...] | tuple[float, ...]
Entry: TypeAlias = Literal["index", "coordinates", "quad", "block", "work_group"]


# How many textures a "block" program writes.
MAX_TARGETS = 4


class Glsl(str):
    """Code written by the engine. A template can print this, but only compare a plain string."""

    __slots__ = ()


class Access(NamedTuple):
    """How a program reads an input `x`, whatever its type, view and layout.

    `groups` splits the axes into consecutive groups of that many axes. The shader passes one
    row-major index per group: `get_x(i, j)`, or `get_x(at)` with an array. `x_shape` holds the
    groups' sizes. The default is one group, a flat index; "axes" gives each axis its own.

    `quads` adds `get4_x(i, quad)`, which returns elements `4 * quad ...` of the last group: one
    fetch where the layout allows. `x_row(i)` and `x_quad(row, quad)` are its two halves, for loops.
    Lanes past the group's end are 0 if `masked`, and arbitrary if not. `any_length` costs a
    few instructions, and saves compiling again when rows no longer start at whole texels.

    With a `layout`, the handler first converts an input that is stored in another.
    """

    layout: Layout | None = None
    groups: tuple[int, ...] | Literal["axes"] | None = None
    quads: bool = False
    masked: bool = True
    any_length: bool = False


BY_INDEX = Access()
BY_AXES = Access(groups="axes")


@dataclass(slots=True)
class Program:
    """A shader, its inputs, and the type, shape and layout of its output.

    `shader` is the name of a file in shaders/, without ".glsl", or GLSL text. It is a Jinja
    template that sees `constants` (hashable; they are compiled in), `T` and `T4` (the output's
    GLSL type and its vector), and each input, as in `x.type`, `x.type4` and `x.rank`. `uniforms`
    become global variables. Functions of shaders/library/ are linked in by name.

    By `entry`, the shader defines:

    - "index": `T compute(int index)`, the value at a row-major index below `output_size`.
    - "coordinates": `T compute(int at[RANK])`, with `output_shape[RANK]`. Scalars have RANK 1.
    - "quad": `T4 compute(int row, int quad)`, a texel of an output packed along an axis. `row` is
      the row-major index over the other axes. An unpacked output is one row.
    - "block": `void compute(int row, int quad, out T4 values[4])`, the same texel of four such
      outputs. It is for the engine's own kernels, on the fragment stage.
    - "work_group": `void compute(int group)` and its own `local_size`, for the compute stage only.
      It runs for `work_groups` groups and calls `store(int texel, T4 values)`.

    `iterations` bounds the loop iterations of one call of `compute`. Work that would pass the
    driver's cap is refused, and work that would hold the GPU for long is split. `flops` is for
    profiles.

    A plan may compute one program inside another. One that allows it gives as its `weight` about
    how many instructions a texel takes. One that can take another in says in `visits` how often it
    reads an input in all; with a `weight`, the default is once for each call of `compute`.

    Two things are for the engine's caches. `texels` is the (start, stop) of the only texels that
    are written, less those for which `compute` sets `keeps_texel`.
    A "work_group" program has a further output, and `store_x`, for each name x in
    `also_stores`.
    """

    shader: str
    inputs: Mapping[str, Access]
    dtype: DType
    shape: Shape
    layout: Layout = UNPACKED
    entry: Entry = "index"
    constants: Mapping[str, Any] = field(default_factory=dict)
    uniforms: Mapping[str, Uniform] = field(default_factory=dict)
    work_groups: int = 0
    iterations: int = 0
    flops: int = 0
    texels: tuple[int, int] | None = None
    also_stores: tuple[str, ...] = ()
    weight: int = 0
    visits: Mapping[str, int] = field(default_factory=dict)
