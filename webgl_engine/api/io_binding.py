"""onnxruntime's way of keeping a run's feeds and results in place."""

from collections.abc import Sequence
from typing import Any

from webgl_engine.api.ort_value import OrtValue, TypeKey, describe, value_at_address
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array


class IOBinding:
    """The feeds and the outputs of `session.run_with_iobinding`.

    Every run writes into the same `OrtValue` for an output, until that output is bound again.
    """

    def __init__(self, session: object = None) -> None:
        self.feeds: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue] = {}
        # The outputs whose values the caller brought, and whose types and shapes are thus fixed.
        self._preallocated: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.feeds[name] = ortvalue

    def bind_input(self, name: str, *arguments: Any, **keywords: Any) -> None:
        """Bind memory, given as `device_type, device_id, element_type, shape, buffer_ptr`."""
        self.feeds[name] = value_at_address(*arguments, **keywords)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: TypeKey | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"the memory for {name!r} needs an element_type and a shape")
        else:
            value = value_at_address(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise InvalidArgumentError(f"{name!r} needs an OrtValue, not {describe(ortvalue)}")
        self.outputs[name] = ortvalue
        if ortvalue.is_tensor():
            self._preallocated.add(name)
        else:
            self._preallocated.discard(name)

    def receive(self, results: list[Any]) -> None:
        """Take a run's results, or none of them if one does not fit."""
        named = dict(zip(self.outputs, results, strict=True))
        for name, value in self.outputs.items():
            if name in self._preallocated and not value.fits(named[name]):
                raise InvalidArgumentError(
                    f"output {name!r} is {describe(named[name])}, "
                    f"but is bound to {describe(value.content)}"
                )
        fed = set(map(id, self.feeds.values()))
        for name, value in self.outputs.items():
            value.assign(named[name], is_fed=id(value) in fed)

    def get_outputs(self) -> list[OrtValue]:
        return list(self.outputs.values())

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.copy_to_host() for value in self.outputs.values()]

    def clear_binding_inputs(self) -> None:
        self.feeds.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self._preallocated.clear()

    def synchronize_inputs(self) -> None:
        """Nothing to wait for: a read waits by itself."""

    synchronize_outputs = synchronize_inputs
