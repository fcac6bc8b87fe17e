import numpy as np
import pytest

from webgl_engine.codegen.layouts import Layout


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(130, -1).T,
        lambda x: x.transpose(2, 3, 1, 0),
        lambda x: x[::-1, ::-1].transpose(3, 1, 2, 0)[None],
        lambda x: np.broadcast_to(x[:, :, :1], x.shape).transpose(2, 3, 1, 0),
    ],
)
def test_packing_an_axis_whose_stride_is_a_power_of_two(dtype, view):
    array = view(np.random.default_rng(0).integers(1, 255, (130, 128, 2, 4)).astype(dtype))
    stored = Layout.packed(array.ndim - 1).arrange(array)
    expected = np.pad(array.reshape(-1, 1, 130), [(0, 0), (0, 0), (0, 2)])
    np.testing.assert_array_equal(stored, expected, strict=True)


@pytest.mark.parametrize(("shape", "in_place"), [((3, 8), True), ((1, 7), False), ((3, 7), False)])
def test_rows_of_whole_texels_are_not_copied(shape, in_place):
    array, layout = np.ones(shape, np.float32), Layout.packed(1)
    assert layout.arrange(array).shape == layout.stored_shape(shape)
    assert np.shares_memory(layout.arrange(array), array) == in_place
