"""Running a graph: record each stretch of it once for each kind of input, then replay."""

from collections import ChainMap, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from webgl_engine.errors import UnsupportedError
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.context import Context
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.instruction import Instruction
from webgl_engine.runtime.layers import find_layers
from webgl_engine.runtime.placement import ShaderSupport
from webgl_engine.runtime.recording import Recording, signature, stand_ins
from webgl_engine.runtime.values import map_tensors
from webgl_engine.tensors.dtypes import TEXTURE_TYPES
from webgl_engine.textures.copies import starts_with
from webgl_engine.textures.tape import NeedsResults, Tape
from webgl_engine.textures.tensor import Origin, Storage, Tensor

MAX_RECORDINGS = 32


@dataclass
class Shared:
    """What a model's graph and its subgraphs have in common."""

    ctx: Context
    support: ShaderSupport
    on_fallback: Callable[[Node, UnsupportedError], None]


class Recordings:
    """The most recently used recordings that start at one node."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Recording]] = {}
        self._keys: OrderedDict[Recording, Hashable] = OrderedDict()

    def find(self, key: Hashable, storages: list[Storage]) -> Recording | None:
        for recording in self._by_key.get(key, ()):
            if recording.holds_for(storages):
                self._keys.move_to_end(recording)
                return recording
        return None

    def add(self, key: Hashable, recording: Recording) -> None:
        self._keys[recording] = key
        self._by_key.setdefault(key, []).append(recording)
        if len(self._keys) > MAX_RECORDINGS:
            oldest, oldest_key = self._keys.popitem(last=False)
            others = [other for other in self._by_key.pop(oldest_key, ()) if other is not oldest]
            if others:
                self._by_key[oldest_key] = others


class GraphRunner:
    """A node that needs computed values on the host ends a stretch, and runs unrecorded."""

    def __init__(
        self, graph: Graph, shared: Shared, outer: ChainMap[str, Tensor] | None = None
    ) -> None:
        self.graph = graph
        self._ctx = shared.ctx
        self._is_main = outer is None
        own = {
            name: Storage(c.dtype, c.shape, Origin.MODEL, c.load, name=name).tensor()
            for name, c in graph.constants.items()
        }
        self._constants = ChainMap(own) if outer is None else outer.new_child(own)
        self._instructions = [self._bind(node, shared) for node in graph.nodes]
        self._recordings: dict[int, Recordings] = {}

        alike: dict[Hashable, list[Instruction]] = {}
        for instruction in self._instructions:
            alike.setdefault(instruction.describe(), []).append(instruction)
        for group in alike.values():
            kind = object() if len(group) > 1 else None
            for instruction in group:
                instruction.kind = kind

        needed = set(graph.outputs)
        for instruction in reversed(self._instructions):
            touched = {*instruction.reads, *instruction.node.outputs}
            instruction.last_reads = list(touched - needed)
            needed.update(instruction.reads)
        self._needed = needed
        self._layers = find_layers(self._instructions)

    def run(self, values: dict[str, Value]) -> list[Value]:
        values = {name: value for name, value in values.items() if name in self._needed}
        if self._ctx.handler.tape is not None:
            # A subgraph becomes part of the recording that is under way.
            for instruction in self._instructions:
                instruction.run(values)
        else:
            values = self._replay(values)
        return [values[n] if n in values else self._constants[n] for n in self.graph.outputs]

    def _bind(self, node: Node, shared: Shared) -> Instruction:
        operator = shared.support.operator(node, self.graph)
        bodies = {
            name: GraphRunner(attribute, shared, self._constants)
            for name, attribute in node.attributes.items()
            if operator and isinstance(attribute, Graph)
        }
        return Instruction(shared.ctx, node, operator, self._constants, bodies, shared.on_fallback)

    def _replay(self, values: dict[str, Value]) -> dict[str, Value]:
        position = 0
        while True:
            key, storages = signature(values)
            known = self._recordings.get(position) or self._recordings.setdefault(
                position, Recordings()
            )
            recording = known.find(key, storages)
            if recording is None:
                recording = self._record(position, values, storages)
                known.add(key, recording)
            values = recording.replay(self._ctx.handler, storages)
            if recording.end == len(self._instructions):
                return values
            self._instructions[recording.end].run(values)
            position = recording.end + 1

    def _record(
        self, position: int, values: dict[str, Value], storages: list[Storage]
    ) -> Recording:
        handler, tape = self._ctx.handler, Tape()
        values, inputs = stand_ins(values, storages, tape)
        try:
            handler.tape = tape
            while position < len(self._instructions):
                if layer := self._layers.get(position):
                    for count in layer.record(handler, values):
                        position += count
                else:
                    self._instructions[position].run(values)
                    position += 1
            if self._is_main:
                handler.label = "outputs"
                values = {name: map_tensors(self._unpacked, x) for name, x in values.items()}
        except NeedsResults:
            pass
        finally:
            handler.tape = None
        return Recording(handler, tape, inputs, values, position)

    def _unpacked(self, tensor: Tensor) -> Tensor:
        """An output, ready to be read back as it lies."""
        storage = tensor.storage
        if storage.origin is not Origin.RUN or tensor.dtype not in TEXTURE_TYPES:
            return tensor
        if storage.slot and starts_with(storage.slot, tensor.desc):
            return tensor
        return self._ctx.copy(tensor)
