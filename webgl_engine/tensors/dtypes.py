"""ONNX's element types. The engine names a type by its numpy (or ml_dtypes) dtype."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.sizes import ceil_div

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Literal["float", "int", "uint", "bool", "complex", "string"]

# numpy's `finfo` and `iinfo`, for the types that it lacks too.
float_info: Callable[[DType], Any] = ml_dtypes.finfo
integer_info: Callable[[DType], Any] = ml_dtypes.iinfo


@dataclass(frozen=True)
class ElementType:
    """What ONNX says about a type. Sub-byte types take one byte a value in an array."""

    dtype: DType
    name: str
    onnx_name: str
    number: int
    kind: Kind
    bits: int

    def byte_count(self, elements: int) -> int:
        """The size of that many values as ONNX stores them, sub-byte types packed."""
        return ceil_div(elements * self.bits, 8)


def _describe(onnx_name: str, number: int) -> ElementType:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    if dtype.kind == "O":
        return ElementType(dtype, "string", "string", number, "string", 0)
    kind: Kind
    if dtype.name == "bool" or dtype.name.startswith("complex"):
        kind, bits = "bool" if dtype.name == "bool" else "complex", 8 * dtype.itemsize
    elif "float" in dtype.name:
        kind, bits = "float", float_info(dtype).bits
    else:
        kind, bits = "uint" if dtype.name[0] == "u" else "int", integer_info(dtype).bits
    return ElementType(dtype, dtype.name, onnx_name.lower(), number, kind, bits)


ELEMENT_TYPES = tuple(_describe(*item) for item in onnx.TensorProto.DataType.items() if item[1])
_BY_DTYPE = {element.dtype: element for element in ELEMENT_TYPES}
_BY_LABEL: dict[str | int, ElementType] = {
    label: element
    for element in ELEMENT_TYPES
    for label in (element.name, element.onnx_name, element.number)
}


def element_type(key: npt.DTypeLike | int) -> ElementType:
    """Look a type up by dtype, numpy name, ONNX name ("float" is float32) or ONNX number."""
    found = None
    if isinstance(key, np.dtype | type):
        dtype = np.dtype(key)
        found = _BY_DTYPE.get(np.dtype(object) if dtype.kind in "SUT" else dtype)
    elif isinstance(key, str):
        found = _BY_LABEL.get(key)
    elif isinstance(key, int | np.integer):
        found = _BY_LABEL.get(int(key))
    if found is None:
        names = ", ".join(element.name for element in ELEMENT_TYPES)
        raise InvalidArgumentError(f"unknown element type {key!r}; the types are {names}")
    return found


def as_dtype(key: npt.DTypeLike | int) -> DType:
    """The dtype that a name, an ONNX number or a numpy type stands for."""
    return element_type(key).dtype


def kind_of(dtype: DType) -> Kind:
    return _BY_DTYPE[dtype].kind


FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = map(as_dtype, ("float16", "bfloat16", "float32", "float64"))
INT8, INT16, INT32, INT64 = map(as_dtype, ("int8", "int16", "int32", "int64"))
UINT8, UINT16, UINT32, UINT64 = map(as_dtype, ("uint8", "uint16", "uint32", "uint64"))
BOOL, STRING = as_dtype("bool"), as_dtype("string")

# Sets of types, by which an operator says what its shaders compute.
FLOATS = frozenset(e.dtype for e in ELEMENT_TYPES if e.kind == "float") - {FLOAT64}
INTEGERS = frozenset(e.dtype for e in ELEMENT_TYPES if e.kind in ("int", "uint"))
NUMBERS = FLOATS | INTEGERS | {FLOAT64}
TEXTURE_TYPES = NUMBERS | {BOOL}
