"""Running a graph: record each stretch of it, then replay."""

import collections
import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable

from webgl_engine.errors import UnsupportedError
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.history import History
from webgl_engine.runtime.instruction import Instruction
from webgl_engine.runtime.placement import ShaderSupport
from webgl_engine.runtime.prologue import Prologue
from webgl_engine.runtime.recording import Recording
from webgl_engine.runtime.signatures import Numbers, RunSignature
from webgl_engine.runtime.stretches import Stretch
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.dtypes import TEXTURE_TYPES
from webgl_engine.tensors.sizes import is_symbolic, symbols_in_use
from webgl_engine.tensors.symbols import Trace
from webgl_engine.textures.tape import NeedsResults, Tape
from webgl_engine.textures.tensor import Origin, Storage, View


class GraphRunner:
    """A node that needs computed values on the host ends a stretch, and runs unrecorded."""

    def __init__(
        self,
        graph: Graph,
        ctx: OpContext,
        on_fallback: Callable[[Node, UnsupportedError], None],
        outer: ChainMap[str, View] | None = None,
    ) -> None:
        self.graph = graph
        self._ctx, self._on_fallback = ctx, on_fallback
        self._is_main = outer is None
        own = {
            name: Storage(c.dtype, c.shape, Origin.MODEL, c.load, name=name).view()
            for name, c in graph.constants.items()
        }
        self._constants = ChainMap(own) if outer is None else outer.new_child(own)
        self._prologue = Prologue(graph, ctx) if self._is_main else None
        nodes = (self._prologue.rest if self._prologue else graph).nodes
        self.instructions = list(map(self._bind, nodes))
        # By the position of their first node.
        self._stretches = collections.defaultdict[int, Stretch](Stretch)

        needed = set(graph.outputs)
        for instruction in reversed(self.instructions):
            touched = {*instruction.reads, *instruction.node.outputs}
            instruction.last_reads = list(touched - needed)
            needed.update(instruction.reads)
        self._needed = needed

    def run(self, values: dict[str, Value]) -> list[Value]:
        values = values | self._prologue.run(values) if self._prologue else values.copy()
        for name in set(values) - self._needed:
            del values[name]
        if self._ctx.handler.tape is not None:
            # A subgraph becomes part of the recording that is under way.
            for instruction in self.instructions:
                instruction.run(values)
        else:
            values = self._replay(values)
        return self.outputs_among(values)

    def outputs_among(self, values: dict[str, Value]) -> list[Value]:
        return [values[n] if n in values else self._constants[n] for n in self.graph.outputs]

    def _bind(self, node: Node) -> Instruction:
        operator = ShaderSupport(self._ctx.capabilities.doubles).operator(node, self.graph)
        bodies = {
            name: GraphRunner(attribute, self._ctx, self._on_fallback, self._constants)
            for name, attribute in node.attributes.items()
            if operator and isinstance(attribute, Graph)
        }
        return Instruction(self._ctx, node, operator, self._constants, bodies, self._on_fallback)

    def _replay(self, values: dict[str, Value]) -> dict[str, Value]:
        position = 0
        while True:
            signature, record = RunSignature(values), functools.partial(self.record, position)
            recording, sized = self._stretches[position].find(signature, record)
            values = recording.replay(self._ctx, sized, signature.storages)
            if recording.end == len(self.instructions):
                return values
            self.instructions[recording.end].run(values)
            position = recording.end + 1

    def record(
        self, position: int, numbers: Numbers, history: History, symbolic: bool
    ) -> Recording:
        """The stretch from a node on. It needs no device, and runs nothing."""
        handler = self._ctx.handler
        tape = Tape(handler.capabilities if self._ctx.fuses else None)
        handler.label = "the recording"
        with contextlib.closing(Trace(lambda: handler.label)) as trace:
            sizes = history.sizes(numbers, trace, symbolic=symbolic)
            with symbols_in_use(is_symbolic(*sizes)), handler.recording(tape):
                values, inputs = numbers.stand_ins(sizes, tape)
                with contextlib.suppress(NeedsResults):
                    while position < len(self.instructions):
                        self.instructions[position].run(values)
                        position += 1
                    if self._is_main:
                        handler.label = "outputs"
                        values = {k: map_tensors(self._unpacked, x) for k, x in values.items()}
                return Recording(tape, trace, inputs, values, position)

    def _unpacked(self, tensor: View) -> View:
        """An output, ready to be read back as it lies."""
        storage = tensor.storage
        if storage.origin is not Origin.RUN or tensor.dtype not in TEXTURE_TYPES:
            return tensor
        if (home := storage.home) and (home.starts_with(tensor.desc) or tensor.is_cache):
            return tensor
        return self._ctx.copy(tensor)
