"""onnxruntime's options and providers. Those that tune its CPU threads and arenas do nothing."""

import copy
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.graph.load.source import GivenWeights
from webgl_engine.tensors.dtypes import Array

PROVIDER = "OpenGLExecutionProvider"
# The fallback. Some libraries refuse to start unless it is listed.
CPU_PROVIDER = "CPUExecutionProvider"

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_NO_WEIGHTS = GivenWeights()

T = TypeVar("T")
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """`ORT_DISABLE_ALL` turns fusion off. All the other levels mean the same."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """As onnxruntime's, with its defaults. Only the optimisation level and weights matter."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    # The class holds this default, so options from a pickle of format 1 have it too.
    _weights: GivenWeights = field(default=_NO_WEIGHTS, init=False, repr=False, compare=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A hint that is not needed: every run is planned for its own sizes."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *arguments: Any) -> None:
        """Takes a name and an OrtValue, which replaces that initializer if a model has it."""
        name, ort_value = _pair(arguments)
        added = _named([name], [_array(ort_value)], self._weights.initializers)
        self._weights = replace(self._weights, initializers=added)

    def add_external_initializers(self, *arguments: Any) -> None:
        """Takes a list of names and one of OrtValues, whose data files are then not needed."""
        names, ort_values = _pair(arguments)
        added = _named(names, list(map(_array, ort_values)), self._weights.external_initializers)
        self._weights = replace(self._weights, external_initializers=added)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The contents of data files, under the names that the model has for them."""
        if len(buffers) != len(lengths):
            raise InvalidArgumentError(f"{len(lengths)} lengths came for {len(buffers)} buffers")
        added = _named(names, list(map(_first_bytes, buffers, lengths)), self._weights.files)
        self._weights = replace(self._weights, files=added)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"the operators in {path!r} are onnxruntime's and cannot run here")

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Whichever is named, this engine runs the model."""

    def set_provider_selection_policy(self, policy: object) -> None:
        """As `add_provider`."""


@dataclass
class RunOptions:
    """As onnxruntime's. With `terminate` set, a run refuses to start."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("add_active_adapter: feed an adapter's weights as inputs instead")


def given_weights(options: Any) -> GivenWeights:
    """What these options, ours or onnxruntime's own, supply beside a model."""
    given: GivenWeights = getattr(options, "_weights", _NO_WEIGHTS)
    try:
        folder = options.get_session_config_entry(_DATA_FOLDER_ENTRY)
    except (InvalidArgumentError, RuntimeError, AttributeError):
        return given
    return replace(given, folder=Path(folder).absolute() if folder else None)


def without_weights(options: Any) -> Any:
    """The options of a session that has its own copy of the weights."""
    if isinstance(options, SessionOptions):
        options = copy.copy(options)
        vars(options).pop("_weights", None)
    return options


def _pair(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(arguments) != 2:
        raise InvalidArgumentError(f"names and values are two arguments, not {len(arguments)}")
    return arguments


def _named(names: Sequence[str], values: Sequence[T], earlier: Mapping[str, T]) -> dict[str, T]:
    if isinstance(names, str) or len(names) != len(values):
        raise InvalidArgumentError(f"{len(values)} values need a list of as many names: {names!r}")
    named = dict(earlier)
    for name, value in zip(names, values, strict=True):
        if name in named:
            raise InvalidArgumentError(f"the options have {name!r} already")
        named[name] = value
    return named


def _array(value: Any) -> Array:
    array = value.numpy() if hasattr(value, "numpy") else value
    if not isinstance(array, np.ndarray):
        raise InvalidArgumentError(f"an initializer is an OrtValue of a tensor, not {value!r}")
    return array


def _first_bytes(buffer: Any, length: int) -> Array:
    try:
        contents = np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise InvalidArgumentError(f"a file in memory must be a plain buffer: {error}") from None
    if not 0 <= length <= contents.size:
        raise InvalidArgumentError(f"a buffer of {contents.size} bytes cannot hold {length}")
    return contents[:length]


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgumentError(f"the options have no entry {key!r}")
    return entries[key]


def get_available_providers() -> list[str]:
    return [PROVIDER, CPU_PROVIDER]


def check_providers(providers: Providers | None, options: ProviderOptions | None) -> None:
    """Refuse what onnxruntime finds malformed. Whichever are named, this engine runs the model."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise InvalidArgumentError(f"providers must be a list, not {providers!r}")
    for provider in providers:
        match provider:
            case str():
                pass
            case (str(), Mapping()) if not options:
                pass
            case _:
                raise InvalidArgumentError(
                    "a provider is a name or, without provider_options, a (name, options) pair; "
                    f"not {provider!r}"
                )
    if options and len(options) != len(providers):
        raise InvalidArgumentError(
            f"{len(options)} provider_options came for {len(providers)} providers"
        )
