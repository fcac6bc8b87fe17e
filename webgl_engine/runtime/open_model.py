"""A model that is open on a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from webgl_engine.errors import ClosedError, InvalidArgumentError, LimitError
from webgl_engine.gl.device import Device
from webgl_engine.graph.loading import Model, load_model
from webgl_engine.kernels.context import Context
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.engine import Engine, FallbackPolicy
from webgl_engine.runtime.recipe import Recipe
from webgl_engine.runtime.values import map_tensors, unwrap
from webgl_engine.tensors.dtypes import TEXTURE_TYPES, Array
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.interop import free_idle_frames
from webgl_engine.textures.tensor import Tensor

# Each set of overridden initializers needs a graph of its own, with its own copy of the weights.
_MAX_OVERRIDE_SETS = 4


class OpenModel:
    """Whatever computes or reads belongs inside `with model.active()`."""

    def __init__(self, recipe: Recipe, device: Device | None) -> None:
        model = load_model(recipe.source)
        self.inputs, self.outputs = model.inputs, model.outputs
        self.overridable, self.metadata = model.overridable, model.metadata
        self.handler = InferenceHandler(device)
        self.handler.use_buffer_textures()
        self.device = self.handler.device
        self._recipe = recipe
        self._policy = FallbackPolicy(recipe.fallback)
        self._output_numbers = {info.name: number for number, info in enumerate(model.outputs)}
        self._overridable_names = frozenset(info.name for info in model.overridable)
        self._main: Engine | None = self._new_engine(model)
        self._with_overrides: dict[frozenset[str], Engine] = {}

    @property
    def main(self) -> Engine:
        engine = self._main
        if engine is None:
            raise ClosedError("the session has been closed")
        return engine

    def active(self) -> AbstractContextManager[None]:
        if self._main is None:
            raise ClosedError("the session has been closed")
        return self.handler.active()

    def engine_for(self, feeds: Mapping[str, Any]) -> Engine:
        """Initializers are folded into the graph, so feeding some calls for another graph."""
        engine = self.main
        if self._overridable_names.isdisjoint(feeds):
            return engine
        names, known = self._overridable_names.intersection(feeds), self._with_overrides
        if names not in known:
            known[names] = self._new_engine(load_model(self._recipe.source_again(), names))
        # The most recently used goes last.
        engine = known[names] = known.pop(names)
        if len(known) > _MAX_OVERRIDE_SETS:
            del known[next(iter(known))]
        return engine

    def compute(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Value]:
        """The named outputs, or all, still on the GPU."""
        if not names:
            return self.engine_for(feeds).run(feeds)
        if isinstance(names, str):
            raise InvalidArgumentError(f"output names come in a list, as in [{names!r}]")
        try:
            numbers = [self._output_numbers[name] for name in names]
        except (KeyError, TypeError):
            raise InvalidArgumentError(
                f"the outputs {names} were asked for; the model has {list(self._output_numbers)}"
            ) from None
        outputs = self.engine_for(feeds).run(feeds)
        return [outputs[number] for number in numbers]

    def start(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """Start a run and its downloads, for `finish`. The feeds are not needed afterwards."""
        try:
            return [map_tensors(self._start_read, value) for value in self.compute(names, feeds)]
        except MemoryError as error:
            raise LimitError(f"the run needs more memory than the host has: {error}") from error

    def finish(self, started: list[Any]) -> list[Any]:
        return [map_tensors(_wait, item) for item in started]

    def hand_over(self, tensor: Tensor) -> Tensor:
        """An output that outlives the session and does not follow later changes to a feed."""
        slot = tensor.storage.slot
        if slot is None:
            on_gpu = tensor.dtype in TEXTURE_TYPES
            return tensor.to(self.device) if on_gpu else Tensor(tensor.numpy())
        self.handler.manager.disown(slot.live_id())
        tensor.storage.mirror = None
        return tensor.view(tensor.desc)

    def close(self) -> None:
        self._main = None
        self._with_overrides = {}
        self.handler.dispose()
        free_idle_frames(self.device)

    def _new_engine(self, model: Model) -> Engine:
        ctx = Context(self.handler, half=self._recipe.precision == "float16")
        return Engine(model, ctx, self._policy, fuse=self._recipe.fuse)

    def _start_read(self, tensor: Tensor) -> Callable[[], Array]:
        if self.handler.existing_home(tensor.storage) is not None:
            return self.handler.start_read(tensor)
        # It may be a view of a feed, which the caller is free to overwrite next.
        array = tensor.numpy()
        return lambda: array


def _wait(download: Any) -> Any:
    return unwrap(download())
