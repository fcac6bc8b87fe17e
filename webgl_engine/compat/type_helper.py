"""`onnxruntime.transformers.io_binding_helper.TypeHelper`, which optimum calls on every run."""

import importlib
from typing import Any

import numpy as np

from webgl_engine.api.session import InferenceSession
from webgl_engine.tensors.dtypes import ElementType, element_type


class TypeHelper:
    """Translates between names such as "tensor(float)" and the types of numpy, ONNX and PyTorch."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return _element(ort_type).dtype.type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _element(ort_type).number

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(_element(ort_type).dtype.type)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: type[np.generic]) -> Any:
        return getattr(importlib.import_module("torch"), element_type(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type[np.generic]:
        return element_type(str(torch_type).removeprefix("torch.")).dtype.type

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _types(ort_session)[name]

    get_output_type = get_input_type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[np.generic]]:
        return {k: TypeHelper.ort_type_to_numpy_type(v) for k, v in _types(ort_session).items()}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {k: TypeHelper.ort_type_to_onnx_type(v) for k, v in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {k: TypeHelper.ort_type_to_torch_type(v) for k, v in _types(ort_session).items()}


def _element(ort_type: str) -> ElementType:
    return element_type(ort_type.removeprefix("tensor(").removesuffix(")"))


def _types(session: InferenceSession) -> dict[str, str]:
    return {item.name: item.type for item in (*session.get_inputs(), *session.get_outputs())}
