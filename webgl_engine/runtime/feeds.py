"""Checking what the caller feeds against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.device import Device
from webgl_engine.graph.loading import ValueInfo
from webgl_engine.ops.registry import Value
from webgl_engine.runtime.values import from_host
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.dtypes import STRING, element_type
from webgl_engine.textures.tensor import Storage, Tensor


def prepare_feeds(
    inputs: Sequence[ValueInfo], feeds: Mapping[str, Any], device: Device
) -> dict[str, Value]:
    names = [info.name for info in inputs]
    if unknown := [name for name in feeds if name not in names]:
        raise InvalidArgumentError(f"the model has no input {unknown}; its inputs are {names}")
    missing = [i.name for i in inputs if i.name not in feeds and not i.type.startswith("optional")]
    if missing:
        raise InvalidArgumentError(f"the inputs {missing} are missing; {list(feeds)} came")
    return {info.name: _value(info, feeds.get(info.name), device) for info in inputs}


def _value(info: ValueInfo, data: Any, device: Device) -> Value:
    if data is None and info.type.startswith("optional"):
        return None
    if "map(" in info.type:
        return from_host(data, info.name)
    if "seq(" not in info.type:
        return _tensor(info, data, device, info.shape)
    if not isinstance(data, list | tuple):
        raise _mismatch(info, f"{info.type}, as a list", type(data).__name__)
    return [_tensor(info, item, device, None) for item in data]


def _tensor(
    info: ValueInfo, data: Any, device: Device, declared: Sequence[int | str | None] | None
) -> Tensor:
    slot = data.storage.slot if isinstance(data, Tensor) else None
    if slot and slot.manager.device is device:
        tensor: Tensor = data
    else:
        try:
            array = data.numpy() if isinstance(data, Tensor) else data
            # Lists and Python numbers have no type of their own, so they take the declared one.
            typed = hasattr(array, "dtype") and info.dtype != STRING
            ready = type(array) is np.ndarray and typed and array.dtype == info.dtype
            if not (ready and array.flags.c_contiguous):
                array = to_array(array, None if typed else info.dtype)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"input {info.name!r}: {error}") from error
        tensor = Storage.holding(array, name=info.name).tensor()

    if info.dtype is not None and tensor.dtype != info.dtype:
        raise _mismatch(info, info.type, f"tensor({element_type(tensor.dtype).onnx_name})")
    if declared is not None and (
        len(declared) != tensor.rank
        or any(type(a) is int and a != b for a, b in zip(declared, tensor.shape, strict=True))
    ):
        raise _mismatch(info, f"shape {list(declared)}", f"shape {list(tensor.shape)}")
    return tensor


def _mismatch(info: ValueInfo, expected: str, got: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"input {info.name!r} expects {expected}, but got {got}")
