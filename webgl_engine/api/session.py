"""The session: what most users call."""

import copy
import functools
import logging
import numbers
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, cast

import numpy as np

from webgl_engine.api.device import Device, checked
from webgl_engine.api.io_binding import IOBinding
from webgl_engine.api.node_arg import NodeArg
from webgl_engine.api.options import (
    GraphOptimizationLevel,
    ProviderOptions,
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
    get_available_providers,
    given_weights,
    without_weights,
)
from webgl_engine.api.ort_value import OrtValue
from webgl_engine.api.tensor import Tensor, device_of
from webgl_engine.errors import EngineError, InvalidArgumentError, ModelError, UnsupportedError
from webgl_engine.graph.load.model import ModelMetadata
from webgl_engine.graph.load.source import ModelSource
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.engine import Engine, Started
from webgl_engine.runtime.placement import Fallback, Placement
from webgl_engine.runtime.profile import Profile
from webgl_engine.runtime.spec import Precision, SessionSpec
from webgl_engine.tensors.dtypes import TEXTURE_TYPES
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tensor import Storage, View
from webgl_engine.textures.timing import Timing
from webgl_engine.textures.verdicts import Verdict

logger = logging.getLogger(__name__)

# A pickle of format 1 has no number.
PICKLE_FORMAT = 2
_FORMAT, _SPEC, _ENGINE, _OPTIONS = (
    f"_InferenceSession__{name}" for name in ("format", "spec", "engine", "options")
)
_ONNXRUNTIME_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
# Its threads start when `run_async` first needs them, and finish their runs before Python exits.
_BACKGROUND = ThreadPoolExecutor(thread_name_prefix="webgl_engine")


class InferenceSession:
    """An ONNX model (a path, bytes or a ModelProto), ready to run on a GPU.

    `fallback="error"` refuses a model with a node that no shader runs; "cpu" runs such nodes on
    the CPU, with a warning. `precision="float16"` keeps weights and many results in half floats.
    The other arguments are onnxruntime's, whose name for `model` is `path_or_bytes`.
    """

    # Private in onnxruntime, but libraries read it.
    _model_path: str | None = None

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
        level = getattr(sess_options or SessionOptions, "graph_optimization_level", None)
        if level is None:
            raise InvalidArgumentError(f"sess_options must be SessionOptions, not {sess_options!r}")
        check_providers(providers, provider_options)
        if isinstance(source, str | os.PathLike):
            self._model_path = os.fspath(source)
        self.__options = sess_options or SessionOptions()
        self.__spec = SessionSpec(
            source,
            fallback,
            precision,
            fuse=int(level) != GraphOptimizationLevel.ORT_DISABLE_ALL,
            device_settings={} if device is None else checked(device).settings,
        )
        self.__spec.snapshot(given_weights(self.__options))
        self.__engine = _open(self.__spec, device)

    @functools.cached_property
    def __engine(self) -> Engine:
        """Unpickled sessions open on first use: an error while unpickling hangs a process pool."""
        settings = self.__spec.device_settings
        return _open(self.__spec, Device(**settings) if settings else None)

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
        engine, feeds = self.__engine, self.__within_reach(input_feed)
        with engine.active():
            return engine.finish(engine.start(output_names, feeds))

    def run_tensors(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]:
        """As `run`, but the outputs are Tensors that stay on the GPU until they are dropped."""
        engine, feeds = self.__engine, self.__within_reach(input_feed)
        with engine.active():
            values, verdicts = engine.compute(output_names, feeds, keep=True)
            return _handed_over(engine.handler, verdicts, values)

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
        if not isinstance(depth, numbers.Real) or depth < 1:
            raise InvalidArgumentError(f"depth must be at least 1, not {depth!r}")
        if isinstance(input_feeds, Mapping):
            raise InvalidArgumentError("stream takes an iterable of feeds, not a single dict")
        if not (isinstance(input_feeds, Iterable) or hasattr(input_feeds, "__getitem__")):
            raise InvalidArgumentError(f"stream takes an iterable of feeds, not {input_feeds!r}")
        engine, feeds, under_way = self.__engine, iter(input_feeds), deque[Started]()

        def oldest() -> list[Any]:
            with engine.active():
                return engine.finish(under_way.popleft())

        failure = None
        while True:
            try:
                feed = self.__within_reach(next(feeds))
                with engine.active():
                    under_way.append(engine.start(output_names, feed))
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
        engine, feeds, timings = self.__engine, self.__within_reach(input_feed), list[Timing]()
        with engine.active():
            engine.compute(None, feeds)
            engine.handler.timings = timings
            try:
                engine.compute(None, feeds)
            finally:
                engine.handler.timings = None
        return Profile(timings, self.device.renderer)

    def tune(self, input_feed: Mapping[str, Any]) -> None:
        """Time the candidate tilings for these feeds' shapes, and keep the winners on disk."""
        engine, feeds = self.__engine, self.__within_reach(input_feed)
        with engine.active():
            engine.tune(feeds)

    # Describing

    @property
    def device(self) -> Device:
        return cast(Device, self.__engine.handler.device)

    def placement(self) -> list[Placement]:
        """Where each node of the optimised graph runs."""
        return list(self.__engine.placements)

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg, self.__engine.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg, self.__engine.model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a feed may replace."""
        return list(map(NodeArg, self.__engine.model.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self.__engine.model.metadata)

    # The rest of onnxruntime's interface

    def get_session_options(self) -> SessionOptions:
        return self.__options

    def get_providers(self) -> list[str]:
        """This engine, then the CPU unless the fallback is refused."""
        return get_available_providers()[: 2 if self.__spec.fallback == "cpu" else 1]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    # These too are private in onnxruntime, and read by libraries.
    @functools.cached_property
    def _providers(self) -> list[str]:
        return self.get_providers()

    @functools.cached_property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return self.get_provider_options()

    @functools.cached_property
    def _sess_options(self) -> SessionOptions:
        return self.__options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """In onnxruntime, this retries a failed run on another provider. Here there is none."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty if none was asked for."""
        if self.__options.enable_profiling:
            raise UnsupportedError("end_profiling has no file to give: use session.profile(feeds)")
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`run` in another thread, which then calls `callback(results, user_data, error)`.

        `error` is "" or, with no results, a message. Fed arrays are in use until that call.
        """
        names, feeds = copy.copy(output_names), dict(self.__within_reach(input_feed))

        def work() -> None:
            try:
                results, message = self.run(names, feeds, run_options), ""
            except Exception as error:
                results, message = [], str(error) or repr(error)
            try:
                callback(results, user_data, message)
            except Exception:
                logger.exception("the callback of run_async failed")

        _BACKGROUND.submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        _check_not_terminated(run_options)
        if not iobinding.outputs:
            raise InvalidArgumentError("no output is bound")
        iobinding.receive(self.run_tensors(list(iobinding.outputs), iobinding.feeds))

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
        self.__engine.close()
        self.device.frames.free_idle()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The model, the options and a subclass's attributes, but nothing on the device."""
        state = {name: value for name, value in vars(self).items() if name != _ENGINE}
        state[_OPTIONS] = without_weights(self.__options)
        return state | {_SPEC: self.__spec.portable(), _FORMAT: PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop(_FORMAT, 1)) > PICKLE_FORMAT:
            raise ModelError(
                f"the pickled session has format {version}, but this release of webgl-engine "
                f"reads only up to {PICKLE_FORMAT}"
            )
        if version == 1:
            state[_SPEC] = state.pop("_InferenceSession__recipe")
        vars(self).update(state)

    def __within_reach(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        """The feeds, with Tensors of other devices read back.

        It comes before the device is taken: threads that held one and awaited another would hang.
        """
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise InvalidArgumentError(
                f"the feeds must be a dict from input names to arrays, not a {type(feeds).__name__}"
            )
        feeds, device = dict(feeds), self.device
        if _are_within_reach(feeds.values(), device):
            return feeds
        return {name: _fetched(data, device) for name, data in feeds.items()}


def _handed_over(
    handler: InferenceHandler, verdicts: list[Verdict], values: list[Value]
) -> list[Any]:
    kept: list[Any] = []
    for value in values:
        if not isinstance(value, View):
            kept.append(None if value is None else _handed_over(handler, verdicts, value))
        elif value.storage.home or (value.dtype in TEXTURE_TYPES and value.size):
            kept.append(handler.hand_over(value, verdicts))
        else:
            for verdict in verdicts:
                verdict.enforce()
            kept.append(Tensor(value.on_host()))
    return kept


def _open(spec: SessionSpec, device: Device | None) -> Engine:
    return Engine(spec, InferenceHandler(device, buffer_textures=True))


def _are_within_reach(feeds: Iterable[Any], device: Device) -> bool:
    """Whether all are arrays, or Tensors on the device, as a decoder's dozens of caches are."""
    for data in feeds:
        if type(data) is Tensor and type(data.storage) is Storage:
            home = data.storage.home
            if home and home.lease and home.lease.device is not device:
                return False
        elif type(data) is not np.ndarray:
            return False
    return True


def _fetched(data: Any, device: Device) -> Any:
    if isinstance(data, Tensor):
        is_elsewhere = data.location == "gpu" and device_of(data) is not device
        return data.numpy() if is_elsewhere else data
    if isinstance(data, OrtValue):
        return _fetched(data.content, device)
    if isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data):
        return [_fetched(item, device) for item in data]
    return data


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise EngineError("the run was cancelled: RunOptions.terminate is set")
