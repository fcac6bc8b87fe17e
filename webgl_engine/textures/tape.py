"""What the handler notes down while a run is being recorded."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array
from webgl_engine.textures.slots import Slot
from webgl_engine.textures.steps import Step
from webgl_engine.textures.tensor import Storage

# A value up to this size may steer a recording; a larger one is data.
MAX_STEERING_ELEMENTS = 64


class NeedsResults(Exception):
    """Raised while recording by work that cannot go on without computed values.

    The runtime ends the recording before that node, runs it, and then runs the node directly.
    """


@dataclass
class Tape:
    """Nothing on a tape has run yet: its slots have no textures."""

    steps: list[Step] = field(default_factory=list)
    # The host data of this run, by the stand-in that operators see in its place.
    fed: dict[Storage, Storage] = field(default_factory=dict)
    # Host data that differs in every run, and the slot to which each run uploads it.
    uploads: dict[Slot, Storage] = field(default_factory=dict)
    # Fed values that steered the recording, which is valid only while they stay the same.
    guards: dict[Storage, bytes] = field(default_factory=dict)
    # Tests of fed values, such as indices, to repeat in every run.
    checks: list[tuple[Storage, TensorDesc, Callable[[Array], None]]] = field(default_factory=list)
    # What earlier nodes recorded, for the runtime to copy for later nodes of the same kind.
    precedents: dict[Hashable, Any] = field(default_factory=dict)
    # Counts the times that an operator went by more than its inputs' shapes and steering values.
    particulars: int = 0
    # How often the unrolled loops around the present node repeat it.
    copies: int = 1
