"""TensorDesc against numpy's strides, and the layouts' arithmetic against their arrangements."""

from math import prod

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import layouts, shapes, shapes_of_size, views

from webgl_engine import Layout, TensorDesc
from webgl_engine.errors import InvalidArgumentError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def addresses(desc):
    """Where each element lies, by the definition."""
    steps = [index * s for index, s in zip(np.indices(desc.shape), desc.strides, strict=True)]
    return np.asarray(desc.offset + sum(steps))


@seeded
@given(shapes(least=1))
def test_default_strides_are_numpys(shape):
    desc = TensorDesc("int8", shape)
    assert (desc.strides, desc.offset) == (np.empty(shape, np.int8).strides, 0)
    assert desc.size == desc.storage_size == prod(shape)


@seeded
@given(views(least=0))
def test_views_address_the_elements_that_numpy_does(view):
    storage, desc, expected = view
    np.testing.assert_array_equal(addresses(desc), expected, strict=False)
    np.testing.assert_array_equal(desc.view_of(storage), expected, strict=True)
    assert desc.shape == expected.shape
    assert desc.storage_size == expected.max(initial=-1) + 1
    assert desc.is_contiguous == expected.flags.c_contiguous


@seeded
@given(views(), st.data())
def test_reshape_is_a_view_exactly_when_numpy_needs_no_copy(view, data):
    storage, desc, array = view
    shape = data.draw(shapes_of_size(desc.size))
    reshaped, expected = desc.reshape(shape), array.reshape(shape)
    assert (reshaped is not None) == np.may_share_memory(expected, storage)
    if reshaped is not None:
        np.testing.assert_array_equal(addresses(reshaped), expected)


@seeded
@given(views(), st.integers(1, 3))
def test_flattening_reports_when_the_strides_forbid_it(view, rank):
    storage, desc, array = view
    merged = array.ndim - rank + 1
    expected = array.reshape(-1, *array.shape[merged:]) if merged > 1 else array
    flat = desc.flatten_leading(rank)
    assert (flat is not None) == np.may_share_memory(expected, storage)
    if flat is not None:
        np.testing.assert_array_equal(flat.view_of(storage), expected, strict=True)


@seeded
@given(views(), st.data())
def test_a_located_view_addresses_the_arranged_values(view, data):
    storage, desc, expected = view
    layout = data.draw(layouts(storage.ndim))
    if located := layout.locate(desc, storage.shape):
        np.testing.assert_array_equal(layout.arrange(storage).ravel()[addresses(located)], expected)


def test_the_layouts_are_as_drawn():
    matrix = np.arange(1, 10).reshape(3, 3)
    drawn = {
        Layout.packed(): [1, 2, 4, 5, 3, 0, 6, 0, 7, 8, 0, 0, 9, 0, 0, 0],
        Layout.packed(1): [1, 2, 3, 0, 4, 5, 6, 0, 7, 8, 9, 0],
        Layout.packed(0): [1, 4, 7, 0, 2, 5, 8, 0, 3, 6, 9, 0],
    }
    assert {layout: layout.arrange(matrix).ravel().tolist() for layout in drawn} == drawn


def test_broadcasting_can_leave_the_last_axes_alone():
    matrices = TensorDesc("float32", (3, 1, 4, 5)).broadcast_to((2, 3, 7), keep_last=2)
    assert matrices == TensorDesc("float32", (2, 3, 7, 4, 5), (0, 20, 0, 5, 1))


def test_axes_can_be_padded_and_placed():
    matrix = TensorDesc("float32", (2, 3))
    assert matrix.pad_to_rank(4).shape == (1, 1, 2, 3)
    assert matrix.pad_to_rank(3, "back").shape == (2, 3, 1)
    assert matrix.pad_to_rank(1) == matrix
    per_channel = TensorDesc("float32", (3,)).place_axes([1], 4).broadcast_to((2, 3, 4, 5))
    assert per_channel.strides == (0, 1, 0, 0)


def test_equality_covers_every_field():
    desc = TensorDesc("float32", (2, 2))
    assert {desc} == {TensorDesc(np.float32, [2, 2], [2, 1])}
    others = [TensorDesc("int32", (2, 2)), desc.transpose(), TensorDesc("float32", (2, 2), None, 1)]
    assert desc not in others


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, object])
def test_views_of_types_that_numpy_lacks(dtype):
    storage = np.arange(6).reshape(2, 3).astype(dtype)
    desc = TensorDesc(dtype, (2, 3)).slice(1, None, None, -2).transpose()
    assert desc.view_of(storage).tolist() == storage[:, ::-2].T.tolist()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda desc: TensorDesc("float32", (2, -1)),
        lambda desc: TensorDesc("float32", (2, 3), (1,)),
        lambda desc: desc.transpose([0, 0]),
        lambda desc: desc.transpose([0, 2]),
        lambda desc: desc.broadcast_to((2, 4)),
        lambda desc: desc.broadcast_to((3,)),
        lambda desc: desc.broadcast_to((2,), keep_last=3),
        lambda desc: desc.place_axes([1, 1], 3),
        lambda desc: desc.reshape((7,)),
        lambda desc: desc.flatten_leading(0),
        lambda desc: desc.slice(0, 0, 1, 0),
    ],
)
def test_impossible_views_are_refused(misuse):
    with pytest.raises(InvalidArgumentError):
        misuse(TensorDesc("float32", (2, 3)))
