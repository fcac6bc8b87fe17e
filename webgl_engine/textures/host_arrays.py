"""Host memory for large results. Fresh pages cost more than the download that fills them."""

import weakref
from collections import deque
from math import prod

import numpy as np

from webgl_engine.gl.objects.texture import rounded_up
from webgl_engine.tensors.dtypes import Array, DType, Shape

_SMALLEST_BYTES = 1 << 21
# The caller may keep a result for good, and all of its block with it.
_MAX_OVERSIZE = 4
_MAX_IDLE_BLOCKS = 2


class HostArrays:
    """A block is used again once its array, and every view of that, has been dropped."""

    def __init__(self) -> None:
        self._idle = deque[Array](maxlen=_MAX_IDLE_BLOCKS)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        count = prod(shape)
        if (size := count * dtype.itemsize) < _SMALLEST_BYTES:
            return np.empty(shape, dtype)
        # Views of an array over a memoryview keep that array alive, and not the block behind it.
        block = self._block(size)
        array = np.frombuffer(block.data, dtype, count)
        weakref.finalize(array, _give_back, weakref.ref(self._idle), block)
        return array.reshape(shape)

    def _block(self, size: int) -> Array:
        for _ in range(len(self._idle)):
            block = self._idle.popleft()
            if size <= block.size <= _MAX_OVERSIZE * size:
                return block
            self._idle.append(block)
        return np.empty(rounded_up(size), np.uint8)


def _give_back(idle: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (blocks := idle()) is not None:
        blocks.append(block)
