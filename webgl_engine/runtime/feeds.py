"""Checking what the caller feeds against what the model declares."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from webgl_engine.errors import EngineError, InvalidArgumentError
from webgl_engine.graph.load.model import ValueInfo
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import from_host
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import TensorDesc, check_size
from webgl_engine.tensors.dtypes import STRING, Array, DType, Shape, element_type
from webgl_engine.textures.tensor import Storage, View

_PLAIN_DATA = (list, tuple, range, int, float, complex, str)


class Inputs:
    """A model's inputs. A fed tensor must be on the host or on the session's device."""

    def __init__(self, infos: Sequence[ValueInfo], overridden: frozenset[str]) -> None:
        scalars = {info.name for info in infos if info.shape == []}
        self._scalars = scalars - overridden
        self._inputs = {
            info.name: _Input(
                replace(info, shape=None) if info.name in scalars & overridden else info
            )
            for info in infos
        }

    def scalars_with_axes(self, feeds: Mapping[str, Any]) -> list[str]:
        """The declared scalars that are fed another shape, which onnxruntime allows."""
        return [name for name in self._scalars if _has_axes(feeds.get(name))]

    def prepare(self, feeds: Mapping[str, Any]) -> dict[str, Value]:
        if feeds.keys() != self._inputs.keys():
            self._check_names(feeds)
        values: dict[str, Value] = {}
        # A decoder's dozens of caches are declared alike and share a description: one test serves.
        passed_as, passed = None, None
        for name, item in self._inputs.items():
            data = feeds.get(name)
            if not (isinstance(data, View) and type(data.storage) is Storage and data.storage.home):
                data = item.prepare(data)
            elif data.desc is not passed or item.declaration != passed_as:
                passed_as, passed, data = item.declaration, data.desc, item.prepare(data)
            values[name] = data
        return values

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        if unknown := [name for name in feeds if name not in self._inputs]:
            raise InvalidArgumentError(
                f"the model has no input {unknown}; its inputs are {list(self._inputs)}"
            )
        missing = [k for k, item in self._inputs.items() if k not in feeds and not item.optional]
        if missing:
            raise InvalidArgumentError(f"the inputs {missing} are missing; {list(feeds)} came")


class _Input:
    def __init__(self, info: ValueInfo) -> None:
        self._info = info
        self.optional = info.type.startswith("optional")
        self.declaration = f"{info.type} {info.shape}"
        self._fixed = [pair for pair in enumerate(info.shape or ()) if type(pair[1]) is int]
        # Of the last array that passed as it was. Another of its kind needs no second look.
        self._accepted: TensorDesc | None = None

    def prepare(self, data: Any) -> Value:
        info, known = self._info, self._accepted
        if (
            type(data) is np.ndarray
            and known is not None
            and data.dtype == known.dtype
            and data.flags.c_contiguous
        ):
            if data.shape != known.shape:
                known = self._accepted = self._resized(known.dtype, data.shape)
            return Storage.holding(data, name=info.name).view(known)
        if data is None:
            if self.optional:
                return None
            raise self._mismatch(info.type, "None")
        if "map(" in info.type:
            return self._maps(data)
        if "seq(" in info.type:
            if not isinstance(data, list | tuple):
                raise self._mismatch(f"{info.type}, as a list", type(data).__name__)
            return [self._tensor(item) for item in data]
        tensor = self._tensor(data)
        self._check_shape(tensor.shape)
        if type(data) is np.ndarray and tensor.dtype != STRING:
            self._accepted = tensor.desc
        return tensor

    def _resized(self, dtype: DType, shape: Shape) -> TensorDesc:
        try:
            check_size(shape)
        except EngineError as error:
            raise self._named(error) from error
        self._check_shape(shape)
        return TensorDesc(dtype, shape)

    def _check_shape(self, shape: Shape) -> None:
        if (declared := self._info.shape) is None:
            return
        if len(shape) != len(declared) or [n for axis, n in self._fixed if shape[axis] != n]:
            raise self._mismatch(f"shape {declared}", f"shape {list(shape)}")

    def _maps(self, data: Any) -> Value:
        items = data if "seq(" in self._info.type else [data]
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self._mismatch(f"{self._info.type}, maps as dicts", type(data).__name__)
        # Python's numbers have no type of their own, so they take the declared one.
        value_type = self._info.type.rpartition("tensor(")[2].rstrip(")")
        typed = [dict(zip(m, to_array(list(m.values()), value_type), strict=True)) for m in items]
        return from_host(typed if items is data else typed[0], self._info.name)

    def _tensor(self, data: Any) -> View:
        info = self._info
        try:
            if isinstance(data, View) and data.storage.home:
                tensor: View = data
            else:
                tensor = Storage.holding(self._array(data), name=info.name).view()
        except EngineError as error:
            raise self._named(error) from error
        if info.dtype is not None and tensor.dtype != info.dtype:
            raise self._mismatch(info.type, f"tensor({element_type(tensor.dtype).onnx_name})")
        return tensor

    def _array(self, data: Any) -> Array:
        if isinstance(data, View):
            return data.on_host()
        if isinstance(data, np.ndarray):
            # Before the copy: a broadcast array can be far larger than its memory.
            check_size(data.shape)
        if hasattr(data, "dtype") and self._info.dtype != STRING:
            return to_array(data)
        # Lists and Python numbers have no type of their own, so they take the declared one.
        if not isinstance(data, _PLAIN_DATA) and not hasattr(data, "__array__"):
            raise InvalidArgumentError(f"a {type(data).__name__} is not an array")
        return to_array(data, self._info.dtype)

    def _named(self, error: EngineError) -> EngineError:
        return type(error)(f"input {self._info.name!r} expects {self._info.type}: {error}")

    def _mismatch(self, expected: str, got: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"input {self._info.name!r} expects {expected}, but got {got}")


def _has_axes(data: Any) -> bool:
    return isinstance(data, list | tuple | range) or len(getattr(data, "shape", ())) > 0
