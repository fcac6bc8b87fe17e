"""onnxruntime's options and providers. Those that tune its CPU threads and arenas do nothing."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from webgl_engine.errors import InvalidArgumentError, UnsupportedError

PROVIDER = "OpenGLExecutionProvider"
# The fallback. Some libraries refuse to start unless it is listed.
CPU_PROVIDER = "CPUExecutionProvider"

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
    """As onnxruntime's, with its defaults. Only `graph_optimization_level` has an effect."""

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

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A hint that is not needed: every run is planned for its own sizes."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError("options cannot replace weights: feed overridable initializers")

    add_external_initializers = add_initializer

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
