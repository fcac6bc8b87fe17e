"""The parts of onnxruntime that cannot work here. They can be imported, and fail when used.

Libraries import its quantiser and its optimiser at the top of files that only run models.
"""

from abc import ABCMeta
from typing import Any, NoReturn

from webgl_engine.errors import UnsupportedError


class _Placeholder(ABCMeta):
    """The type of classes, so that a placeholder can also be a base class or an annotation."""

    def __getattr__(cls, name: str) -> Any:
        # A program's own subclass has only the attributes that it defines.
        if any(isinstance(base, _Placeholder) for base in cls.__bases__):
            raise AttributeError(name)
        return attach_placeholder(cls, name)

    def __iter__(cls) -> NoReturn:
        _refuse(cls.__name__)

    def __getitem__(cls, key: object) -> NoReturn:
        _refuse(cls.__name__)


def placeholder(name: str) -> type:
    """Stands for the function, class or table of that full name, and for all its members."""
    return _Placeholder(name, (), {"__init__": lambda *arguments, **keywords: _refuse(name)})


def attach_placeholder(owner: Any, name: str) -> type:
    """A module's or a class's `__getattr__`. Each name is made once, so that it equals itself."""
    if name.startswith("_"):
        raise AttributeError(f"{owner.__name__} has no attribute {name!r}")
    made = placeholder(f"{owner.__name__}.{name}")
    setattr(owner, name, made)
    return made


def _refuse(name: str) -> NoReturn:
    raise UnsupportedError(
        f"{name} needs the real onnxruntime, for which webgl-engine is standing in: "
        "do this step in a process of its own, without the stand-in"
    )
