"""An optimised graph on a device: from feeds to output values."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

from webgl_engine.errors import UnsupportedError
from webgl_engine.graph.ir import Node
from webgl_engine.graph.loading import Model
from webgl_engine.graph.optimize import optimize
from webgl_engine.kernels.context import Context
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.feeds import Inputs
from webgl_engine.runtime.placement import ShaderSupport
from webgl_engine.runtime.runner import GraphRunner, Shared

Fallback = Literal["cpu", "error"]


class FallbackWarning(UserWarning):
    """Some nodes have no shader and run on the CPU."""


class FallbackPolicy:
    """Refuses nodes without a shader, or warns of each once."""

    def __init__(self, fallback: Fallback) -> None:
        self._fallback = fallback
        self._announced: set[str] = set()

    def announce(self, labels: list[str]) -> None:
        labels = [label for label in labels if label not in self._announced]
        if not labels:
            return
        if self._fallback == "error":
            raise UnsupportedError(f"no shader runs these nodes: {', '.join(labels)}")
        self._announced.update(labels)
        message = f"these nodes have no shader and run on the CPU: {', '.join(labels)}"
        warnings.warn(message, FallbackWarning, stacklevel=6)

    def __call__(self, node: Node, reason: UnsupportedError) -> None:
        if self._fallback == "error":
            raise reason
        self.announce([node.label])


class Engine:
    def __init__(self, model: Model, ctx: Context, policy: FallbackPolicy, *, fuse: bool) -> None:
        self.model, self.ctx = model, ctx
        support = ShaderSupport(ctx.capabilities.doubles)
        optimize(model.graph, support, fuse=fuse)
        self.placements = list(support.placements(model.graph))
        policy.announce([item.node for item in self.placements if item.place == "cpu"])
        self._inputs = Inputs(model.inputs)
        self._shared = Shared(ctx, support, policy)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the recordings, and the layouts in which they wanted the weights."""
        self._runner = GraphRunner(self.model.graph, self._shared)

    def run(self, feeds: Mapping[str, Any]) -> list[Value]:
        """All the outputs, still on the GPU. The handler must be active."""
        values = self._inputs.prepare(feeds)
        self.ctx.handler.pool.begin_run()
        results = self._runner.run(values)
        # The weights are in textures now.
        self.model.release_weights()
        return results
