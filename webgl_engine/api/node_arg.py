"""A model's inputs and outputs as onnxruntime describes them."""

from webgl_engine.graph.load.model import ValueInfo
from webgl_engine.tensors.dtypes import DType


class NodeArg:
    """`type` is spelt as in "tensor(float)". An axis is a size, a name, or None if it has neither.

    `shape` is a new list each time, since callers fill in its axes. It is empty for a scalar, a
    sequence, or a tensor of unknown rank.
    """

    def __init__(self, info: ValueInfo) -> None:
        self.name: str = info.name
        self.type: str = info.type
        self.dtype: DType | None = info.dtype
        self._shape = info.shape or []

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"
