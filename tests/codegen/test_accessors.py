"""Generated accessors read any view of any layout, and view operators dispatch nothing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import layouts, views
from support import check, node, normal

import webgl_engine as we
from webgl_engine import Access, Layout, Program, TensorDesc

BY_INDEX = "{{ T }} compute(int index) { return get_x(index); }"
BY_AXES = "{{ T }} compute(int at[RANK]) { return get_x(at); }"
BY_QUADS = "{{ T4 }} compute(int row, int quad) { return get4_x(row, quad); }"
POISON = "vec4 compute(int row, int quad) { return vec4(1.0, 2.0, NAN, INFINITY); }"


def stored_in(handler, array, layout):
    """A tensor that lies on the GPU in this layout and no other."""
    program = Program(BY_INDEX, {"x": Access()}, array.dtype, array.shape, layout)
    return handler.run(program, [we.Tensor(array)]).tensor


def read_a_random_view(device, data):
    storage, desc, expected = data.draw(views())
    dtype = np.dtype(data.draw(st.sampled_from(["float32", "int64", "uint8", "float16"])))
    rank = max(desc.rank, 1)
    shader, access, entry, layout = BY_INDEX, Access(), "index", data.draw(layouts(desc.rank))
    way = data.draw(st.sampled_from(["quads", "axes", "index"]))
    if way == "axes":
        shader, access, entry = BY_AXES, Access(groups="axes"), "coordinates"
    elif way == "quads" and dtype.itemsize <= 4:
        access = Access(groups=(rank - 1, 1), quads=True)
        shader, entry, layout = BY_QUADS, "quad", Layout.packed(-1)
    with we.InferenceHandler(device) as handler:
        tensor = stored_in(handler, storage.astype(dtype), data.draw(layouts(storage.ndim)))
        view = tensor.view(TensorDesc(dtype, desc.shape, desc.strides, desc.offset))
        before = device.stats().dispatches
        result = handler.run(
            Program(shader, {"x": access}, dtype, desc.shape, layout, entry), [view]
        )
        assert device.stats().dispatches == before + 1
        np.testing.assert_array_equal(handler.read(result), expected.astype(dtype), strict=True)
        np.testing.assert_array_equal(handler.read(view), expected.astype(dtype), strict=True)


@settings(derandomize=True, deadline=None, database=None, max_examples=5)
@given(data=st.data())
def test_random_views_in_every_layout(device, data):
    read_a_random_view(device, data)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(data=st.data())
def test_many_random_views_in_every_layout(device, data):
    read_a_random_view(device, data)


def test_unused_lanes_are_masked_even_if_they_hold_nan(device):
    total = "float compute(int index) { return dot(get4_x(index, 0), vec4(1.0)); }"
    with we.InferenceHandler(device) as handler:
        rows = handler.run(Program(POISON, {}, "float32", (3, 2), Layout.packed(1), "quad"), [])
        access = Access(groups=(1, 1), quads=True)
        sums = handler.run(Program(total, {"x": access}, "float32", (3,)), [rows])
        assert handler.read(sums).tolist() == [3, 3, 3]


def test_view_operators_leave_the_work_to_their_reader(device):
    numbers = {"zero": [0], "two": [2], "last": [-1], "far": [-99], "back": [-2]}
    weights = numbers | {"wide": [2, 1, 1, 1], "split": [2, 5, 1, 3, 7]}
    nodes = [
        node("Transpose", "x", "a", perm=[2, 0, 1]),
        node("Slice", "a last far two back", "b"),
        node("Unsqueeze", "b zero", "c"),
        node("Expand", "c wide", "d"),
        node("Reshape", "d split", "e"),
        node("Squeeze", "e two", "f"),
        node("Neg", "f"),
    ]
    dispatches = check(device, nodes, {"x": normal(3, 13, 5)}, weights)
    assert dispatches == check(device, node("Neg", "x"), {"x": normal(2, 5, 3, 7)})


def test_an_axis_may_be_longer_than_a_textures_side():
    with we.Device(max_texture_size=64) as device:
        check(device, [node("Transpose", "x", "t"), node("Neg", "t")], {"x": normal(3, 5003)})
