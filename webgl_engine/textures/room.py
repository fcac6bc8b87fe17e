"""Textures with room to spare, in which a cache grows in place."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.layouts import UNPACKED
from webgl_engine.codegen.program import Access, Program
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.plans.plan import Plan, make_plan
from webgl_engine.plans.slots import Slot
from webgl_engine.plans.steps import Operand, build_step
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import DType
from webgl_engine.textures.manager import Lease

# The texel before which a cache's tokens lie. In a padded batch each entry has its own.
Ends: TypeAlias = tuple[int, ...]
# They travel as uniforms.
MAX_RAGGED_ENTRIES = 256


@dataclass(slots=True)
class Room:
    """The texels of a texture that several tensors share, each from the start.

    Those up to `filled` never change, so only the tensor that ends there may grow in place.
    """

    texture: int = 0
    capacity: int = 0
    filled: Ends = (0,)


class Growth(NamedTuple):
    """A result that starts with `kept` texels of a fed cache, and is zero from `filled` on."""

    kept: int
    filled: int


def copy_start(source: Lease, kept: Ends, target: Lease, slot: Slot) -> None:
    """Fill the target's slot with the source's first texels, and then with zeros."""
    context, manager = source.device.context, source.device.manager
    textures = [manager.texture(lease.id) for lease in (source, target)]
    held = TextureSpec(textures[0].format, textures[0].row_length, max(kept))
    each = slot.spec.texels // (slot.shape[0] * len(kept))
    plan = _copying(context.capabilities, slot.dtype, held, slot.spec, kept, each)
    CommandList(context, plan).run([texture.name for texture in textures])


# All the layers of a model run out of room together.
@functools.lru_cache(maxsize=8)
def _copying(
    capabilities: Capabilities,
    dtype: DType,
    held: TextureSpec,
    wanted: TextureSpec,
    kept: Ends,
    each: int,
) -> Plan:
    source, target = (Slot(dtype, (4 * spec.texels,), UNPACKED, spec) for spec in (held, wanted))
    inputs = {"x": Access(quads=True)}
    program = Program("movement/copy_start", inputs, dtype, target.shape, entry="quad")
    program.uniforms = {"ends": kept, "entry_texels": each}
    operand = Operand(TensorDesc(dtype, source.shape), source)
    return make_plan([build_step(capabilities, program, [operand], [target], "")], [target])[0]
