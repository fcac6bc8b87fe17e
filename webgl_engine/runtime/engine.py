"""A model on a device: from feeds to output values."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from cachetools import LRUCache

from webgl_engine.errors import ClosedError, InvalidArgumentError, LimitError
from webgl_engine.graph.load.model import load_model
from webgl_engine.graph.passes.optimize import optimize
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.feeds import Inputs
from webgl_engine.runtime.placement import FallbackPolicy, ShaderSupport
from webgl_engine.runtime.runner import GraphRunner
from webgl_engine.runtime.spec import SessionSpec
from webgl_engine.runtime.values import map_tensors, unwrap
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tensor import View
from webgl_engine.textures.verdicts import Verdict

# Each has a graph of its own, with its own copy of the weights.
_MAX_OVERRIDE_SETS = 4

# The downloads of a run that is under way, and its verdicts.
Started: TypeAlias = tuple[list[Any], list[Verdict]]


class Engine:
    """A model that is open on a handler. What computes or reads belongs inside `with active()`.

    Initializers are folded into the graph, so each set of `overridden` ones has its own engine.
    """

    def __init__(
        self,
        spec: SessionSpec,
        handler: InferenceHandler,
        overridden: frozenset[str] = frozenset(),
        policy: FallbackPolicy | None = None,
    ) -> None:
        self.handler, self._spec = handler, spec
        self.model = load_model(spec.snapshot(), overridden)
        self._policy = policy or FallbackPolicy(spec.fallback)
        self._ctx = OpContext(handler, half=spec.precision == "float16", fuses=spec.fuse)
        support = ShaderSupport(handler.capabilities.doubles)
        optimize(self.model.graph, support, fuse=spec.fuse, half=self._ctx.half)
        self.placements = list(support.placements(self.model.graph))
        self._policy.announce([item.node for item in self.placements if item.place == "cpu"])
        self._inputs = Inputs(self.model.inputs, overridden)
        self._output_numbers = {info.name: number for number, info in enumerate(self.model.outputs)}
        self._overridable = frozenset(info.name for info in self.model.overridable)
        self._with_overrides = LRUCache[frozenset[str], Engine](_MAX_OVERRIDE_SETS)
        self._runner: GraphRunner | None = self._new_runner()

    @property
    def runner(self) -> GraphRunner:
        if self._runner is None:
            raise ClosedError("the session has been closed")
        return self._runner

    def active(self) -> contextlib.AbstractContextManager[None]:
        if self._runner is None:
            raise ClosedError("the session has been closed")
        return self.handler.active()

    def compute(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], *, keep: bool = False
    ) -> tuple[list[Value], list[Verdict]]:
        """The named outputs, or all, still on the GPU, and the verdicts on which they depend."""
        if isinstance(names, str):
            raise InvalidArgumentError(f"output names come in a list, as in [{names!r}]")
        try:
            numbers = [self._output_numbers[name] for name in names or ()]
        except (KeyError, TypeError):
            raise InvalidArgumentError(
                f"the outputs {names} were asked for; the model has {list(self._output_numbers)}"
            ) from None
        engine = self._engine_for(feeds)
        values = engine._inputs.prepare(feeds)
        self.handler.begin_run(keeps_results=keep)
        verdicts = engine._ctx.verdicts = []
        for value in values.values():
            if not isinstance(value, View) or value.storage.verdicts:
                map_tensors(engine._ctx.inherit_verdicts, value)
        outputs = engine.runner.run(values)
        return [outputs[number] for number in numbers] if numbers else outputs, verdicts

    def start(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> Started:
        """Start a run and its downloads, for `finish`. The feeds are not needed afterwards."""
        try:
            outputs, verdicts = self.compute(names, feeds)
            return [map_tensors(self.handler.start_read, x) for x in outputs], verdicts
        except MemoryError as error:
            raise LimitError(f"the run needs more memory than the host has: {error}") from error

    def finish(self, started: Started) -> list[Any]:
        downloads, verdicts = started
        for verdict in verdicts:
            verdict.enforce()
        return [map_tensors(_wait, item) for item in downloads]

    def tune(self, feeds: Mapping[str, Any]) -> None:
        engine = self._engine_for(feeds)
        engine._runner = engine._new_runner()
        try:
            with engine._ctx.tilings.tuning():
                self.compute(None, feeds)
        finally:
            # The recordings go, and with them the losers' copies of the weights.
            engine._runner = engine._new_runner()

    def close(self) -> None:
        self._runner = None
        self._with_overrides.clear()
        self.handler.dispose()

    def _new_runner(self) -> GraphRunner:
        return GraphRunner(self.model.graph, self._ctx, self._policy)

    def _engine_for(self, feeds: Mapping[str, Any]) -> "Engine":
        names = self._overridable.intersection(feeds).union(self._inputs.scalars_with_axes(feeds))
        if not names:
            return self
        if names not in self._with_overrides:
            self._with_overrides[names] = Engine(self._spec, self.handler, names, self._policy)
        return self._with_overrides[names]


def _wait(download: Any) -> Any:
    return unwrap(download())
