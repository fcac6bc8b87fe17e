import numpy as np

from webgl_engine.textures.host_arrays import HostArrays

FLOAT = np.dtype(np.float32)


def test_memory_is_used_again_only_after_its_last_view_is_dropped():
    arrays = HostArrays()
    first = arrays.empty((1024, 1024), FLOAT)
    address, views = first.ctypes.data, [first[5:].T, memoryview(first[3]), np.from_dlpack(first)]
    del first
    while views:
        assert arrays.empty((1024, 1024), FLOAT).ctypes.data != address
        views.pop()
    later = [arrays.empty((1000, 1000), FLOAT) for _ in range(2)]
    assert address in [array.ctypes.data for array in later]
    assert all(array.flags.writeable and array.flags.c_contiguous for array in later)
