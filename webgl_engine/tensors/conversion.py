"""Turning what users hand over (arrays, lists, bytes) into arrays, with nothing lost silently."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array, ElementType, element_type, float_info, integer_info


def to_array(
    data: Any, dtype: npt.DTypeLike | None = None, shape: Sequence[int] | None = None
) -> Array:
    """A contiguous array of an ONNX type. It may share memory with `data`."""
    if isinstance(data, bytes | bytearray | memoryview):
        if dtype is None or shape is None:
            raise InvalidArgumentError("raw bytes need a dtype and a shape")
        return _from_bytes(bytes(data), element_type(dtype), tuple(shape))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InvalidArgumentError(f"the data is not a rectangular array: {error}") from error
    element = element_type(array.dtype.newbyteorder("=") if dtype is None else dtype)
    if element.kind in ("int", "uint") and not hasattr(data, "dtype"):
        # numpy would take [2**63, 1] through float64 and lose the low bits.
        array = np.array(data, object) if array.dtype.kind == "f" else array
    if array.dtype != element.dtype or element.kind == "string":
        array = _convert(array, element)
    if shape is not None:
        if prod(shape) != array.size or min(shape, default=0) < 0:
            raise InvalidArgumentError(f"{array.size} values do not fit shape {tuple(shape)}")
        array = array.reshape(shape)
    return np.asarray(array, order="C")


def _from_bytes(raw: bytes, element: ElementType, shape: tuple[int, ...]) -> Array:
    if element.kind == "string":
        raise InvalidArgumentError("strings cannot be built from raw bytes")
    expected = element.byte_count(prod(shape))
    if len(raw) != expected or min(shape, default=0) < 0:
        raise InvalidArgumentError(
            f"{element.name} of shape {shape} takes {expected} bytes, but {len(raw)} came"
        )
    if element.kind == "bool":
        return _convert(np.frombuffer(raw, np.uint8), element).reshape(shape)
    proto = onnx.TensorProto(data_type=element.number, dims=shape, raw_data=raw)
    return onnx.numpy_helper.to_array(proto)


def _convert(array: Array, element: ElementType) -> Array:
    if array.dtype == object and any(item is None for item in array.flat):
        raise InvalidArgumentError(f"None is not a value of {element.name}")
    holds_text = array.dtype.kind in "SUT" or (
        array.dtype.kind == "O" and all(isinstance(item, str | bytes) for item in array.flat)
    )
    if array.size and holds_text != (element.kind == "string"):
        raise InvalidArgumentError(f"{array.dtype} values cannot be held as {element.name}")
    if array.size and array.dtype.kind == "c" and element.kind != "complex":
        raise InvalidArgumentError(f"complex values cannot be held as {element.name}")
    try:
        with np.errstate(all="ignore"):
            misfits = _misfits(array, element)
            if not misfits.any():
                return array.astype(element.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"the values cannot be {element.name}: {error}") from error
    problem = "is not a boolean" if element.kind == "bool" else f"does not fit {element.name}"
    raise InvalidArgumentError(f"the value {array[misfits].flat[0]} {problem}")


def _misfits(array: Array, element: ElementType) -> Array:
    """Which values the type cannot hold. Floats may round, but not overflow."""
    if element.kind in ("string", "complex"):
        return np.zeros(array.shape, bool)
    if element.kind == "float":
        wide = array.astype(np.float64)
        narrow = wide.astype(element.dtype).astype(np.float64)
        # Types without infinity clamp, so allow their last rounding step and no more.
        info = float_info(element.dtype)
        clamped = np.isfinite(narrow) & ~(abs(wide) <= float(info.max) * (1 + float(info.eps)))
        overflowed = (np.isinf(narrow) & ~np.isinf(wide)) | (np.isnan(narrow) & ~np.isnan(wide))
        return np.asarray(clamped | overflowed)
    low, high = 0, 1
    if element.kind != "bool":
        low, high = integer_info(element.dtype).min, integer_info(element.dtype).max
    if array.dtype.kind in "iu":
        # numpy 2.0 can crash when it compares with a number that the array's type cannot hold.
        own = np.iinfo(array.dtype)
        return np.asarray((array < max(int(low), own.min)) | (array > min(int(high), own.max)))
    values = array if array.dtype.kind == "O" else array.astype(np.float64)
    return np.asarray((values < int(low)) | (values >= int(high) + 1) | (values % 1 != 0), bool)
