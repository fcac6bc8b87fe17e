"""Standing in for onnxruntime, so that programs written for it run here unchanged."""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from webgl_engine.api.session import InferenceSession
from webgl_engine.compat import interface
from webgl_engine.compat.placeholders import attach_placeholder
from webgl_engine.errors import EngineError

# With this folder on the path, `importlib.metadata` reports onnxruntime as installed.
METADATA_FOLDER = str(Path(__file__).with_name("metadata"))


def install() -> None:
    """Make `import onnxruntime` give this engine, whether or not the real one is installed.

    It lasts for this process, and raises EngineError if the real one has been imported already.
    """
    if _is_installed():
        return
    if "onnxruntime" in sys.modules:
        raise EngineError(
            "it is too late to stand in for onnxruntime, which has already been imported: "
            "call webgl_engine.compat.install() before importing it or a library that uses it"
        )
    importer = _Importer()
    sys.meta_path.insert(0, importer)
    if METADATA_FOLDER not in sys.path:
        sys.path.insert(0, METADATA_FOLDER)
    for name in importer.contents:
        # The real package brings these along.
        if name.startswith("onnxruntime.capi."):
            importlib.import_module(name)


class _Importer:
    """Finds and loads the stand-in's modules."""

    def __init__(self) -> None:
        self.contents = interface.modules()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.contents and not _is_tool(name):
            return None
        # A test may have put the real package back.
        if name != "onnxruntime" and not _is_installed():
            return None
        return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own kind of module serves."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.contents.get(module.__name__, {}), __file__=__file__)
        if _is_tool(module.__name__):
            vars(module).update(__getattr__=functools.partial(attach_placeholder, module))


def _is_installed() -> bool:
    return getattr(sys.modules.get("onnxruntime"), "InferenceSession", None) is InferenceSession


def _is_tool(name: str) -> bool:
    return any(f"{name}.".startswith(f"onnxruntime.{tool}.") for tool in interface.TOOL_PACKAGES)
