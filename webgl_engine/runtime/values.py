"""Between the runtime's values and the host's: arrays, lists for sequences, and dicts for maps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from webgl_engine.ops.registry import Value
from webgl_engine.tensors.conversion import to_array
from webgl_engine.textures.tensor import Storage, View


def from_host(data: Any, name: str = "") -> Value:
    """A map travels as a scalar tensor of objects, which only the CPU fallback can open."""
    if data is None:
        return None
    if isinstance(data, list):
        return [from_host(item, name) for item in data]
    if isinstance(data, dict):
        return Storage.holding(np.array(data, object), name=name).view()
    return Storage.holding(to_array(data), name=name).view()


def map_tensors(function: Callable[[View], Any], value: Value) -> Any:
    if isinstance(value, list):
        return [map_tensors(function, item) for item in value]
    return None if value is None else function(value)


def unwrap(array: Any) -> Any:
    is_map = array.dtype == object and array.ndim == 0 and isinstance(array.item(), dict)
    return array.item() if is_map else array
