"""Hypothesis strategies for shapes, views and layouts."""

from math import prod

import numpy as np
from hypothesis import strategies as st

from webgl_engine import Layout, TensorDesc


def shapes(least):
    sizes = [size for size in (4, 3, 1, 2, 5, 8, 0) if size >= least]
    return st.lists(st.sampled_from(sizes), max_size=4).map(tuple)


def layouts(rank):
    along = [Layout.packed(axis) for axis in range(rank)]
    return st.sampled_from([*along, Layout.packed(), Layout.unpacked(), Layout.unpacked(1)])


@st.composite
def shapes_of_size(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


@st.composite
def views(draw, least=1):
    """An array of 0, 1, 2, ..., a description of a view of it, and the same view made by numpy."""
    shape = draw(shapes(least))
    storage = array = np.arange(prod(shape), dtype=np.int32).reshape(shape)
    desc = TensorDesc("int32", shape)
    for kind in draw(st.lists(st.sampled_from(["transpose", "slice", "expand", "reshape"]))):
        if kind == "transpose":
            axes = draw(st.permutations(range(array.ndim)))
            desc, array = desc.transpose(axes), array.transpose(axes)
        elif kind == "slice" and array.ndim:
            axis = draw(st.integers(0, array.ndim - 1))
            part = draw(st.slices(array.shape[axis] + 1))
            sliced = array[(slice(None),) * axis + (part,)]
            if sliced.size >= least:
                desc, array = desc.slice(axis, part.start, part.stop, part.step or 1), sliced
        elif kind == "expand" and array.ndim < 5 and array.size < 500:
            wider = (2, *(3 if size == 1 else size for size in array.shape))
            desc, array = desc.broadcast_to(wider), np.broadcast_to(array, wider)
        elif kind == "reshape" and array.size:
            desc = desc.reshape(draw(shapes_of_size(array.size))) or desc
            array = array.reshape(desc.shape)
    return storage, desc, array
