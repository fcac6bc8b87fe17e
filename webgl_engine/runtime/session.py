"""The session: what most users call."""

import copy
import functools
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from webgl_engine.errors import EngineError, InvalidArgumentError
from webgl_engine.gl.device import Device, settings_of
from webgl_engine.graph.loading import ModelMetadata
from webgl_engine.graph.source import ModelSource
from webgl_engine.kernels.tuning import tune
from webgl_engine.runtime.engine import Fallback
from webgl_engine.runtime.feeds import within_reach
from webgl_engine.runtime.io_binding import IOBinding, OrtValue
from webgl_engine.runtime.node_arg import NodeArg
from webgl_engine.runtime.open_model import OpenModel
from webgl_engine.runtime.options import (
    GraphOptimizationLevel,
    ProviderOptions,
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
    get_available_providers,
)
from webgl_engine.runtime.placement import Placement
from webgl_engine.runtime.profile import Profile
from webgl_engine.runtime.recipe import Precision, Recipe
from webgl_engine.runtime.values import map_tensors
from webgl_engine.textures.plan import Timing

logger = logging.getLogger(__name__)

_ONNXRUNTIME_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession:
    """An ONNX model (a path, bytes or a ModelProto), ready to run on a GPU.

    `fallback="error"` refuses a model with a node that no shader runs; "cpu" runs such nodes on
    the CPU, with a warning. `precision="float16"` keeps weights and activations in half floats.
    The other arguments are onnxruntime's, whose name for `model` is `path_or_bytes`.
    """

    # Libraries subclass sessions, so the attributes have names that theirs cannot clash with.
    def __init__(
        self,
        model: ModelSource | None = None,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        device: Device | None = None,
        fallback: Fallback = "cpu",
        precision: Precision = "float32",
        **keywords: Any,
    ) -> None:
        source = keywords.pop("path_or_bytes", None) if model is None else model
        if unknown := sorted(keywords.keys() - _ONNXRUNTIME_KEYWORDS):
            # onnxruntime ignores them, and programs have come to rely on that.
            logger.warning("InferenceSession ignores the unknown arguments %s", unknown)
        if device is not None and not isinstance(device, Device):
            raise InvalidArgumentError(f"device must be a Device, as in Device(0), not {device!r}")
        level = getattr(sess_options or SessionOptions, "graph_optimization_level", None)
        if level is None:
            raise InvalidArgumentError(f"sess_options must be SessionOptions, not {sess_options!r}")
        check_providers(providers, provider_options)
        self.__options = sess_options or SessionOptions()
        self.__recipe = Recipe(
            source,
            fallback,
            precision,
            fuse=int(level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
            device_settings=settings_of(device) if device else {},
        )
        self.__open = OpenModel(self.__recipe, device)

    @functools.cached_property
    def __open(self) -> OpenModel:
        """Unpickled sessions open on first use: an error while unpickling hangs a process pool."""
        settings = self.__recipe.device_settings
        return OpenModel(self.__recipe, Device(**settings) if settings else None)

    # Running

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all, as new numpy arrays."""
        if run_options is not None:
            _check_not_terminated(run_options)
        model = self.__open
        feeds = within_reach(input_feed, model.device)
        with model.active():
            return model.finish(model.start(output_names, feeds))

    def run_tensors(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]:
        """As `run`, but the outputs are Tensors that stay on the GPU until they are dropped."""
        model = self.__open
        feeds = within_reach(input_feed, model.device)
        with model.active():
            values = model.compute(output_names, feeds)
            return [map_tensors(model.hand_over, value) for value in values]

    def stream(
        self,
        output_names: Sequence[str] | None,
        input_feeds: Iterable[Mapping[str, Any]],
        *,
        depth: int = 2,
    ) -> Iterator[list[Any]]:
        """`run` for each of the feeds in order, with uploads, work and downloads overlapping.

        Up to `depth` runs are under way at once, so feeds are taken ahead of the results. Their
        arrays may be reused at once. An error comes after the results of all earlier feeds.
        """
        if depth < 1:
            raise InvalidArgumentError(f"depth must be at least 1, not {depth}")
        if isinstance(input_feeds, Mapping):
            raise InvalidArgumentError("stream takes an iterable of feeds, not a single dict")
        model, feeds, under_way = self.__open, iter(input_feeds), deque[list[Any]]()

        def oldest() -> list[Any]:
            with model.active():
                return model.finish(under_way.popleft())

        failure = None
        while True:
            try:
                feed = within_reach(next(feeds), model.device)
                with model.active():
                    under_way.append(model.start(output_names, feed))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(under_way) == depth:
                yield oldest()
        while under_way:
            yield oldest()
        if failure is not None:
            raise failure

    # Measuring

    def profile(self, input_feed: Mapping[str, Any]) -> Profile:
        """Run once to compile and record, and once more to time each kernel on the GPU."""
        model, timings = self.__open, list[Timing]()
        feeds = within_reach(input_feed, model.device)
        with model.active():
            model.compute(None, feeds)
            model.handler.timings = timings
            try:
                model.compute(None, feeds)
            finally:
                model.handler.timings = None
        return Profile(timings, self.device.renderer)

    def tune(self, input_feed: Mapping[str, Any]) -> None:
        """Time the candidate tilings for these feeds' shapes, and keep the winners on disk."""
        model = self.__open
        feeds = within_reach(input_feed, model.device)
        with model.active():
            engine = model.engine_for(feeds)
            engine.start_afresh()
            try:
                with tune(engine.ctx):
                    engine.run(feeds)
            finally:
                # The losers' copies of the weights go too.
                engine.start_afresh()

    # Describing

    @property
    def device(self) -> Device:
        return self.__open.device

    def placement(self) -> list[Placement]:
        """Where each node of the optimised graph runs."""
        return list(self.__open.main.placements)

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg, self.__open.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg, self.__open.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a feed may replace."""
        return list(map(NodeArg, self.__open.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self.__open.metadata)

    # The rest of onnxruntime's interface

    def get_session_options(self) -> SessionOptions:
        return self.__options

    def get_providers(self) -> list[str]:
        """This engine, then the CPU unless the fallback is refused."""
        return get_available_providers()[: 2 if self.__recipe.fallback == "cpu" else 1]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """In onnxruntime, this retries a failed run on another provider. Here there is none."""

    disable_fallback = enable_fallback

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        _check_not_terminated(run_options)
        if not iobinding.targets:
            raise InvalidArgumentError("no output is bound")
        iobinding.receive(self.run_tensors(list(iobinding.targets), iobinding.feeds))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        _check_not_terminated(run_options)
        return list(map(OrtValue, self.run_tensors(output_names, input_dict_ort_values)))

    # Lifetime

    def close(self) -> None:
        """Free all that the session holds on the GPU. Tensors that it returned stay valid."""
        self.__open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The model, the options and a subclass's attributes, but nothing on the device."""
        return {
            name: value.portable() if isinstance(value, Recipe) else value
            for name, value in vars(self).items()
            if not isinstance(value, OpenModel)
        }


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise EngineError("the run was cancelled: RunOptions.terminate is set")
