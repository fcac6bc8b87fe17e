"""A node, bound to its operator and its constants."""

import functools
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple, Protocol

from webgl_engine.errors import EngineError, InvalidArgumentError, LimitError, UnsupportedError
from webgl_engine.gl.objects import interrupts
from webgl_engine.graph.contracts import contract_of
from webgl_engine.graph.evaluate.host import HostFunction, host_function
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.evaluate.symbolic import MAX_HOST_ELEMENTS, Words, evaluate_symbols
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.contracts import enforce
from webgl_engine.ops.registry import Operator, Value
from webgl_engine.runtime.values import from_host, map_tensors, unwrap
from webgl_engine.tensors.dtypes import INT64
from webgl_engine.tensors.words import has_words
from webgl_engine.textures.tensor import Origin, Storage, View

# What operators and the reference evaluator raise for inputs that make no sense to them.
_REFUSALS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError)

# The host checks indices that it has worked out once, where a shader would in every run.
_MAX_HOST_INDICES = 1 << 14


class Runner(Protocol):
    graph: Graph

    def run(self, values: dict[str, Value]) -> list[Value]: ...


class BoundBody(NamedTuple):
    """A subgraph with the values that it captures."""

    runner: Runner
    captured: dict[str, Value]

    @property
    def graph(self) -> Graph:
        return self.runner.graph

    def __call__(self, *inputs: Value) -> list[Value]:
        return self.runner.run(self.captured | dict(zip(self.graph.inputs, inputs, strict=True)))


class Instruction:
    """`on_fallback` is told when a node turns out, while running, to have no shader."""

    def __init__(
        self,
        ctx: OpContext,
        node: Node,
        operator: Operator | None,
        constants: Mapping[str, View],
        bodies: Mapping[str, Runner],
        on_fallback: Callable[[Node, UnsupportedError], None],
    ) -> None:
        self.node = node
        self._ctx, self._operator, self._bodies = ctx, operator, bodies
        self._on_fallback = on_fallback
        self._label, self._contract = node.label, contract_of(node)
        self._captures = [name for graph in node.subgraphs() for name in graph.captures()]
        names = [*node.inputs, *node.epilogue_inputs, *self._captures]
        self._arguments: list[Any] = [constants.get(name) for name in names]
        self._variables = [(i, n) for i, n in enumerate(names) if n and n not in constants]
        self.reads = [name for _, name in self._variables]
        # The values that nothing reads after this node; the runner fills it in.
        self.last_reads: list[str] = []
        supplied = {"node": node, "opset": node.opset, "output_count": len(node.outputs)}
        wanted = operator.supplied if operator else ()
        self._keywords = node.attributes | {k: v for k, v in supplied.items() if k in wanted}

    def run(self, values: dict[str, Value]) -> None:
        interrupts.deliver()
        self._ctx.handler.label = self._label
        arguments = self._arguments.copy()
        for index, name in self._variables:
            arguments[index] = values[name]
        try:
            if self._contract is not None:
                operands = arguments[: len(self.node.inputs)]
                enforce(self._ctx, self._contract, operands, self.node.attributes)
            results = self._on_host(arguments) or self._on_device(arguments)
        except EngineError as error:
            if error.names_node or str(error).startswith(self._label):
                raise
            raise type(error)(f"{self._label}: {error}") from error
        except MemoryError as error:
            raise LimitError(f"{self._label} needs more memory than the host has") from error
        except _REFUSALS as error:
            shapes = [list(x.shape) if isinstance(x, View) else x for x in arguments]
            raise InvalidArgumentError(
                f"{self._label} cannot take inputs of shapes {shapes}: {error}"
            ) from error
        outputs = self.node.outputs
        if len(results) < len(outputs) and any(outputs[len(results) :]):
            raise UnsupportedError(f"{self._label} has only {len(results)} outputs here")
        values.update(zip(outputs, results, strict=False))
        for name in self.last_reads:
            values.pop(name, None)

    @functools.cached_property
    def _host_function(self) -> HostFunction | None:
        return host_function(self.node)

    @functools.cached_property
    def _reference_function(self) -> Callable[..., list[Any]]:
        return reference_function(self.node)

    def _on_host(self, arguments: list[Any], *, pin: bool = False) -> list[Value] | None:
        """Shape arithmetic: a small node whose inputs follow from shapes and constants alone.

        Unless told to `pin` them, it leaves tensors of symbolic shapes to the GPU.
        """
        given = [x for x in arguments if x is not None]
        for x in given:
            if not isinstance(x, View) or x.storage.origin is Origin.RUN:
                return None
        if self._host_function is None or (not pin and any(x.desc.is_symbolic for x in given)):
            return None
        are_indices = all(x.dtype == INT64 and x.storage.words is None for x in given)
        most = _MAX_HOST_INDICES if are_indices else MAX_HOST_ELEMENTS
        if any(max(x.size, prod(x.storage.shape)) > most for x in given):
            return None
        try:
            if not pin and any(x.storage.words is not None for x in given):
                return self._on_symbols(self._host_function, arguments)
            arrays = [x and x.on_host() for x in arguments]
            results = self._host_function(*arrays, max_elements=most)
        except EngineError:
            # The reference evaluator lacks some opsets. The operator names a real fault itself.
            if self._operator is None:
                raise
            return None
        return [self._ctx.constant(result) for result in results] if results else None

    def _on_symbols(self, function: HostFunction, arguments: list[Any]) -> list[Value] | None:
        if not all(x is None or has_words(x.dtype) for x in arguments):
            return self._on_host(arguments, pin=True)
        operands = [x and Words(x.dtype, x.words()) for x in arguments]
        results = evaluate_symbols(self.node, function, operands) or ()
        storages = [Storage.of_words(dtype, x.shape, [*x.flat]) for dtype, x in results]
        return [storage.view() for storage in storages] or None

    def _on_device(self, arguments: list[Any]) -> list[Value]:
        node, count = self.node, len(self.node.inputs)
        inputs, epilogue = arguments[:count], NO_EPILOGUE
        if node.epilogue is not None:
            epilogue = Epilogue(node.epilogue, tuple(arguments[count:][: node.epilogue.arity - 1]))
        captured = arguments[count + len(node.epilogue_inputs) :]
        self._ctx.half_results = node.half_results
        try:
            return self._call_operator(inputs, epilogue, captured)
        except UnsupportedError as error:
            if self._bodies:
                raise
            if results := self._on_host(arguments, pin=True):
                return results
            self._on_fallback(node, error)
        host_values = [
            map_tensors(lambda tensor: unwrap(self._ctx.download(tensor)), value)
            for value in (*inputs, *captured)
        ]
        self._ctx.stop_recording()
        computed = interrupts.call_interruptibly(self._reference_function, *host_values)
        results = [from_host(result) for result in computed]
        if isinstance(results[0], View):
            results[0] = epilogue.apply(self._ctx, results[0])
        return results

    def _call_operator(
        self, inputs: list[Any], epilogue: Epilogue, captured: list[Value]
    ) -> list[Value]:
        ctx, operator, keywords = self._ctx, self._operator, self._keywords
        if operator is None:
            raise UnsupportedError("no shader runs it")
        dtypes = [x.desc.dtype if isinstance(x, View) else None for x in inputs]
        if not operator.takes(dtypes, [], ctx.capabilities.doubles):
            raise UnsupportedError(f"no shader takes inputs of types {list(map(str, dtypes))}")
        inputs = inputs[: operator.max_inputs]
        read = ctx.host_sizes if operator.takes_symbols else ctx.host_value
        for index in operator.host_inputs:
            if index < len(inputs) and inputs[index] is not None:
                inputs[index] = read(inputs[index])
        if epilogue is not NO_EPILOGUE:
            keywords = keywords | {"epilogue": epilogue}
        if self._bodies:
            scope = dict(zip(self._captures, captured, strict=True))
            keywords = keywords | {k: BoundBody(body, scope) for k, body in self._bodies.items()}
        results = operator.function(ctx, *inputs, **keywords)
        return list(results) if isinstance(results, tuple) else [results]
