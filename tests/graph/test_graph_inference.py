"""Sizes and types that inference must not take on trust, and nodes that it refuses."""

import numpy as np
import pytest
from graph_interpreter import normal, parse

import webgl_engine as we
from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.load.model import load_model

WEIGHTS = {
    "one": [1],
    "three": [3],
    "no_axes": np.zeros(0, np.int64),
    "nothing": normal(0, 0),
    "w": normal(1, 1, 2),
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    ("opset", "call", "shapes", "expected"),
    [
        (7, "y = Mean(a, b)", [(3,), (2, 3)], (2, 3)),
        (10, "y = Slice(a, one, three)", [(4, 4)], (2, 4)),
        (10, "y = Squeeze<axes = [-1]>(a)", [(3, 1)], (3,)),
        (10, "y = Unsqueeze<axes = [-1]>(a)", [(3,)], (3, 1)),
        (18, "y = Squeeze(a, no_axes)", [(1, 3)], (3,)),
        (18, "y = Concat<axis = 0>(a, b)", [(0, 0), (3, 4)], (3, 4)),
        (18, "y = Concat<axis = 0>(nothing, a)", [(3, 4)], (3, 4)),
        (18, 'y = Einsum<equation = "ij,ij->ij">(a, b)', [(1, 3), (2, 3)], (2, 3)),
        (18, "y = Clip(a, b)", [(), (1,)], (1,)),
        (18, "p, y, q = Split<num_outputs = 3>(a)", [(1,)], (0,)),
        (18, "y = Conv<strides = [2]>(a, w)", [(1, 1, 1)], (1, 1, 0)),
        (18, 'y = Conv<auto_pad = "VALID", pads = [1, 1]>(a, w)', [(1, 1, 3)], (1, 1, 2)),
        (18, "y = ConvTranspose<output_shape = [2]>(a, w)", [(1, 1, 3)], (1, 1, 2)),
    ],
)
def test_shape_tells_the_real_shape(compute_device, declared, opset, call, shapes, expected):
    feeds = {name: np.asarray(normal(*shape)) for name, shape in zip("ab", shapes, strict=False)}
    inputs = ", ".join(
        f"float{list(x.shape) if declared else ['n'] * x.ndim} {name}" for name, x in feeds.items()
    ).replace("'", "")
    # The first Shape is there to be mistaken for the second.
    text = f"g ({inputs}) => (first, y, shape) {{ first = Shape(a)  {call}  shape = Shape(y) }}"
    model = parse(text.replace("float[]", "float"), opset, **WEIGHTS)
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        _, y, shape = session.run(None, feeds)
    assert y.shape == tuple(shape) == expected


def test_axes_of_unknown_rank_are_not_taken_for_omitted():
    text = "g (float[4, 4] x, int64[] axes) => (y) { y = Slice(x, one, three, axes) }"
    assert load_model(parse(text, **WEIGHTS)).graph.shapes["y"] == (None, None)


def test_an_input_of_unknown_rank_gives_no_rank():
    text = 'g (float[] q, float[1, 1, 2, 4] k) => (s) { y, "", "", s = Attention(q, k, k) }'
    assert "s" not in load_model(parse(text, 23)).graph.shapes


LOOP = 'y = Loop(one, "", x) <body = b (int64 i, bool c, {} v) => (c, r) {{ r = {}(v) }}>'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("y = ReduceSum<keepdims = 2>(x)", "keepdims of ReduceSum 'y' must be 0 or 1, not 2"),
        ("y = Flatten<axis = 4294967296>(x)", "axis 4294967296 of Flatten 'y' is out of range"),
        ("y = Conv<pads = [-1, 0]>(x, x)", "pads of Conv 'y' must not be negative"),
        ("y = MaxPool<kernel_shape = [1], pads = [0, -1]>(x)", "pads of MaxPool 'y' must not"),
        ("y = ConvTranspose<output_padding = [-1]>(x, x)", "output_padding of ConvTranspose 'y'"),
        ("y = RNN<clip = -1.0>(x, x, x)", "clip of RNN 'y' must be positive, not -1"),
        ("y = MaxPool<kernel_shape = [1], storage_order = 2>(x)", "storage_order of MaxPool 'y'"),
        ("y = CumSum<reverse = 2>(x, one)", "reverse of CumSum 'y' must be 0 or 1"),
        ("y = GRU<hidden_size = 0>(x, x, x)", "hidden_size of GRU 'y' is 0; the least is 1"),
        ("y = MaxUnpool<kernel_shape = [2], strides = [0]>(x, one)", "strides of MaxUnpool 'y'"),
        ("y = MaxUnpool<kernel_shape = [2], strides = [2, 2]>(x, one)", "do not fit kernel_shape"),
        ("y = ConvTranspose<output_padding = [1]>(x, x)", "below the stride or dilation"),
        ('y = Resize<keep_aspect_ratio_policy = "fit">(x, "", x)', "is 'fit', not one of"),
        ("y = GRU<layout = 2>(x, x, x)", "layout of GRU 'y' must be 0 or 1"),
        ("y = Transpose<perm = [4294967296]>(x)", "of Transpose 'y' is no order of 1 axes"),
        ("y, z = Split<num_outputs = 3>(x)", "num_outputs of Split 'y' is 3, not 2"),
        ('y = Concat<axis = 0>(w, "")', "Concat 'y' omits one of its 'inputs'"),
        (LOOP.format("double", "Neg"), "'v' is both float64 and float32"),
        (LOOP.format("float", "Cast<to = 7>"), "'y' is both int64 and float32"),
        (
            "y = If(go) <then_branch = t () => (x) {}, else_branch = e () => (one) {}>",
            "'y' is both float32 and int64",
        ),
    ],
)
def test_nodes_without_one_meaning_are_refused(call, message):
    with pytest.raises(ModelError, match=message):
        load_model(parse(f"g (float[2] x, bool go) => (y) {{ {call} }}", **WEIGHTS))


@pytest.mark.parametrize("call", ["Add<broadcast = 1, axis = 1>", "PRelu"])
def test_broadcasting_by_the_old_rules_is_refused_where_they_differ(call):
    text = f"g (float[1, 2, 2] x) => (y) {{ y = {call}(x, w) }}"
    load_model(parse(text, 6, w=normal(2, 1)))
    load_model(parse(text, 6, w=normal(1)))
    with pytest.raises(UnsupportedError, match="rules of opset 6"):
        load_model(parse(text, 6, w=normal(2)))
