"""onnxruntime's way of keeping values on a device, in terms of Tensors."""

from typing import Any, NoReturn

import numpy as np

from webgl_engine.api.tensor import Tensor
from webgl_engine.errors import InvalidArgumentError, UnsupportedError
from webgl_engine.runtime.values import map_tensors, unwrap
from webgl_engine.tensors.dtypes import Array, element_type


class OrtValue:
    """An array, which stays the caller's own, or an output that is still on the GPU."""

    def __init__(self, content: Any) -> None:
        self.content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(numpy_obj)

    def numpy(self) -> Any:
        if isinstance(self.content, np.ndarray):
            return self.content
        return map_tensors(lambda tensor: unwrap(np.asarray(tensor)), self.content)

    def update_inplace(self, array: Array) -> None:
        held = self.content
        if (array.dtype, array.shape) != (held.dtype, held.shape):
            raise InvalidArgumentError(
                f"{array.dtype}{list(array.shape)} cannot replace {held.dtype}{list(held.shape)}"
            )
        if isinstance(held, np.ndarray):
            held[...] = array
        else:
            self.content = Tensor(array)

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray | Tensor)

    def shape(self) -> list[int]:
        return list(self.content.shape)

    def data_type(self) -> str:
        return f"tensor({element_type(self.content.dtype).onnx_name})"

    def device_name(self) -> str:
        """Always "cpu": callers take any other name to mean CUDA."""
        return "cpu"


class IOBinding:
    """The feeds and the wanted outputs of `session.run_with_iobinding`."""

    def __init__(self) -> None:
        self.feeds: dict[str, Any] = {}
        # The value that each output is to be written into, if there is one.
        self.targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.feeds[name] = ortvalue

    def bind_input(self, name: str, *arguments: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(f"{name!r} cannot be bound to a pointer: bind an array or OrtValue")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is not None:
            self.bind_input(name)
        self.targets[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def receive(self, results: list[Any]) -> None:
        outputs = []
        for target, result in zip(self.targets.values(), results, strict=True):
            if target is not None:
                target.update_inplace(result.numpy())
            outputs.append(target or OrtValue(result))
        self._outputs = outputs

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.content.copy() if isinstance(value.content, np.ndarray) else value.numpy()
            for value in self._outputs
        ]

    def clear_binding_inputs(self) -> None:
        self.feeds.clear()

    def clear_binding_outputs(self) -> None:
        self.targets.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Nothing to wait for: a read waits by itself."""

    synchronize_outputs = synchronize_inputs
