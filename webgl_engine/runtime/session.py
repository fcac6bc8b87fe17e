"""The session: what most users call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.gl.device import Device
from webgl_engine.graph.loading import ValueInfo, load_model
from webgl_engine.graph.source import ModelSource
from webgl_engine.kernels.context import Context
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.engine import Engine, Fallback
from webgl_engine.runtime.placement import Placement
from webgl_engine.runtime.values import map_tensors, unwrap
from webgl_engine.tensors.dtypes import TEXTURE_TYPES
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.plan import Timing
from webgl_engine.textures.tensor import Tensor

Precision = Literal["float32", "float16"]


class InferenceSession:
    """An ONNX model (a path, bytes or a ModelProto), ready to run on a GPU.

    `fallback="error"` refuses a model with a node that no shader runs; "cpu" runs such nodes on
    the CPU, with a warning. `precision="float16"` keeps weights and activations in half floats.
    """

    def __init__(
        self,
        model: ModelSource,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        device: Device | None = None,
        fallback: Fallback = "cpu",
        precision: Precision = "float32",
    ) -> None:
        if fallback not in ("cpu", "error"):
            raise InvalidArgumentError(f"fallback must be 'cpu' or 'error', not {fallback!r}")
        if precision not in ("float32", "float16"):
            raise InvalidArgumentError(
                f"precision must be 'float32' or 'float16', not {precision!r}"
            )
        loaded = load_model(model)
        self._handler = InferenceHandler(device)
        ctx = Context(self._handler, half=precision == "float16")
        self._inputs, self._outputs = loaded.inputs, loaded.outputs
        self._engine: Engine | None = Engine(loaded, ctx, fallback, fuse=True)

    @property
    def device(self) -> Device:
        return self._handler.device

    def get_inputs(self) -> list[ValueInfo]:
        return list(self._inputs)

    def get_outputs(self) -> list[ValueInfo]:
        return list(self._outputs)

    def placement(self) -> list[Placement]:
        """Where each node of the optimised graph runs."""
        return list(self._open_engine().placements)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Compute the named outputs, or all, as new numpy arrays."""
        engine = self._open_engine()
        with self._handler.active():
            return self._start(engine, output_names, input_feed)()

    def run_tensors(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]:
        """As `run`, but the outputs are Tensors that stay on the GPU until they are dropped."""
        engine = self._open_engine()
        with self._handler.active():
            values = self._compute(engine, output_names, input_feed)
            return [map_tensors(self._hand_over, value) for value in values]

    def profile(self, input_feed: Mapping[str, Any]) -> list[Timing]:
        """Run once, and return the GPU's time for each dispatch."""
        engine, timings = self._open_engine(), list[Timing]()
        with self._handler.active():
            self._handler.timings = timings
            try:
                engine.run(input_feed)
            finally:
                self._handler.timings = None
        return timings

    def close(self) -> None:
        """Free all that the session holds on the GPU. Tensors that it returned stay valid."""
        self._engine = None
        self._handler.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_engine(self) -> Engine:
        if self._engine is None:
            raise ClosedError("the session has been closed")
        return self._engine

    def _compute(
        self, engine: Engine, names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> list[Value]:
        known = [info.name for info in self._outputs]
        if unknown := [name for name in names or () if name not in known]:
            raise InvalidArgumentError(f"the model has no output {unknown}; it has {known}")
        outputs = engine.run(feeds)
        return [outputs[name] for name in names or known]

    def _start(
        self, engine: Engine, names: Sequence[str] | None, feeds: Mapping[str, Any]
    ) -> Callable[[], list[Any]]:
        """Start a run and its downloads, and return the function that waits for them."""
        values = self._compute(engine, names, feeds)
        downloads = [map_tensors(self._handler.start_read, value) for value in values]
        return lambda: [map_tensors(lambda wait: unwrap(wait()), item) for item in downloads]  # type: ignore[operator]

    def _hand_over(self, tensor: Tensor) -> Tensor:
        slot = tensor.storage.slot
        if slot is None:
            return tensor.to(self.device) if tensor.dtype in TEXTURE_TYPES else tensor
        self._handler.manager.disown(slot.live_id())
        return tensor.view(tensor.desc)
