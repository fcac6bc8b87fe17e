"""onnxruntime's wrapper for a value, which here lies on the host or on the GPU."""

import ctypes
from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from webgl_engine.api.tensor import Tensor
from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.runtime.values import map_tensors, unwrap
from webgl_engine.tensors import dtypes
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import Array, DType

# A numpy type, or ONNX's number for a type.
TypeKey: TypeAlias = npt.DTypeLike | int


class OrtValue:
    """An array, which stays the caller's own, or an output that is still on the GPU.

    A tensor moves to the host, and stays there, when `data_ptr` or DLPack asks for its memory.
    """

    def __init__(self, content: Any) -> None:
        self.content = content
        # Whether the content is an array that the caller has never seen.
        self._is_private = False

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """The array's memory, read as another type of the same size."""
        dtype = _addressable(onnx_element_type)
        if dtype.itemsize != data.dtype.itemsize:
            raise InvalidArgumentError(f"{data.dtype} and {dtype} differ in size")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: TypeKey,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> Self:
        desc = TensorDesc(dtypes.as_dtype(element_type), shape)
        value = cls(np.zeros(desc.shape, desc.dtype))
        value._is_private = True
        return value

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """The host memory of another library's tensor."""
        try:
            return cls(np.from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError) as error:
            raise UnsupportedError(f"from_dlpack takes what numpy's takes: {error}") from error

    def as_sparse_tensor(self) -> NoReturn:
        raise UnsupportedError("as_sparse_tensor: this engine has no sparse tensors")

    # Queries

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray | Tensor) and not _is_map(self.content)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list) and not any(map(_is_map, self.content))

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def element_type(self) -> int:
        """ONNX's number for the type of a tensor, or of a sequence's tensors."""
        item = self.content[0] if self.is_tensor_sequence() and self.content else self._tensor()
        return dtypes.element_type(item.dtype).number

    def data_type(self) -> str:
        tensor = f"tensor({dtypes.element_type(self.element_type()).onnx_name})"
        return tensor if self.is_tensor() else f"seq({tensor})"

    def tensor_size_in_bytes(self) -> int:
        return dtypes.element_type(self._tensor().dtype).byte_count(self._tensor().size)

    def device_name(self) -> str:
        """Always "cpu": callers take any other name to mean CUDA."""
        return "cpu"

    # The values

    def numpy(self) -> Any:
        """The array that the value holds, or else a copy, which later runs leave alone."""
        self._is_private = False
        return self.content if isinstance(self.content, np.ndarray) else self.copy_to_host()

    def data_ptr(self) -> int:
        _addressable(self._tensor().dtype)
        self.content, self._is_private = np.asarray(self.content, order="C"), False
        return int(self.content.ctypes.data)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        self.content, self._is_private = np.asarray(self._tensor()), False
        return self.content.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def copy_to_host(self) -> Any:
        return map_tensors(lambda tensor: unwrap(np.array(tensor)), self.content)

    def update_inplace(self, array: "Array | OrtValue") -> None:
        """Replace the values by as many of the same type. The shape stays."""
        held, data = self._tensor(), array.content if isinstance(array, OrtValue) else array
        if not OrtValue(data).is_tensor() or (data.dtype, data.size) != (held.dtype, held.size):
            raise InvalidArgumentError(f"{describe(data)} cannot replace {describe(held)}")
        data = data.reshape(held.shape)
        needs_copy = isinstance(held, Tensor) and isinstance(data, np.ndarray)
        self.assign(Tensor(data) if needs_copy else data)

    def fits(self, data: Any) -> bool:
        """Whether this is a tensor of the type and the shape of `data`."""
        tensors = type(data) is type(self.content) is Tensor
        both = tensors or (self.is_tensor() and OrtValue(data).is_tensor())
        return both and (data.dtype, data.shape) == (self.content.dtype, self.content.shape)

    def assign(self, data: Any, *, is_fed: bool = False) -> None:
        """Take on a result: in the memory that has been handed out, if there is any and it fits.

        A value that `is_fed` to the next run moves to the GPU, unless the caller holds its array.
        """
        stays = isinstance(self.content, np.ndarray) and not (is_fed and self._is_private)
        if not (stays and self.fits(data)):
            self.content = data
        elif self.content.flags.writeable:
            self.content[...] = np.asarray(data)
        else:
            raise InvalidArgumentError("the OrtValue's array is read-only")

    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise InvalidArgumentError(f"the OrtValue holds {describe(self.content)}, no tensor")
        return self.content


def value_at_address(
    device_type: str, device_id: int, element_type: TypeKey, shape: Sequence[int], buffer_ptr: int
) -> OrtValue:
    """A value in the caller's memory, which the caller keeps alive."""
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"only host memory can be bound by address, not {device_type!r}'s")
    desc = TensorDesc(_addressable(element_type), shape)
    size = desc.size * desc.dtype.itemsize
    if not size:
        return OrtValue(np.empty(desc.shape, desc.dtype))
    if buffer_ptr <= 0:
        raise InvalidArgumentError(f"{buffer_ptr} is no address")
    memory = (ctypes.c_byte * size).from_address(buffer_ptr)
    return OrtValue(np.frombuffer(memoryview(memory), desc.dtype).reshape(desc.shape))


def describe(content: Any) -> str:
    if OrtValue(content).is_tensor():
        return f"{content.dtype}{list(content.shape)}"
    return "nothing" if content is None else f"a {type(content).__name__}"


def _addressable(key: TypeKey) -> DType:
    """The type, if an array lays its values out as onnxruntime does."""
    element = dtypes.element_type(key)
    if element.bits != 8 * element.dtype.itemsize:
        raise UnsupportedError(f"{element.name} values cannot be shared as raw memory")
    return element.dtype


def _is_map(item: Any) -> bool:
    return bool(item.dtype == object and not item.shape) and type(np.asarray(item).item()) is dict
