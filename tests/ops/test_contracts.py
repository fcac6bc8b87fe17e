"""Operands are checked, whether a shader, a function body or the fallback runs the operator."""

import numpy as np
import onnx
import pytest
from support import assert_same, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, ModelError


def floats(**shapes):
    return {name: normal(*shape) for name, shape in shapes.items()}


HEADS = floats(q=(2, 4, 3, 4), k=(2, 2, 5, 4), v=(2, 2, 5, 6))
PAST = floats(mask=(3, 7), past_k=(2, 2, 2, 4), past_v=(2, 2, 2, 6))
LENGTHS = {"lengths": np.int64([5, 2])}
PACKED = floats(q=(2, 3, 8), k=(2, 3, 4), v=(2, 3, 6))
HEAD_COUNTS = {"q_num_heads": 4, "kv_num_heads": 2}

# The node, feeds that fit it, and values that do not.
CASES = {
    "capped attention": (
        node("Attention", "q k v mask past_k past_v", "y ks vs", softcap=2.0),
        HEADS | PAST,
        {},
    ),
    "plain attention": (node("Attention", "q k v mask past_k past_v", "y ks vs"), HEADS | PAST, {}),
    "packed attention": (node("Attention", "q k v", softcap=2.0, **HEAD_COUNTS), PACKED, {}),
    "padded attention": (
        node("Attention", "q k v _ _ _ lengths", softcap=2.0),
        HEADS | LENGTHS,
        {"lengths": [[6, 2], [5, -1]]},
    ),
    "flex attention": (node("FlexAttention", "q k v", domain="ai.onnx.preview"), HEADS, {}),
    "linear attention": (
        node("LinearAttention", "q k v state decay beta", "y next", **HEAD_COUNTS),
        PACKED | floats(state=(2, 2, 2, 3), decay=(2, 3, 4), beta=(2, 3, 1)),
        {},
    ),
    "rotary": (
        node("RotaryEmbedding", "q cos sin"),
        floats(q=(2, 1, 3, 4), cos=(2, 3, 2), sin=(2, 3, 2)),
        {},
    ),
    "rotary by position": (
        node("RotaryEmbedding", "q cos sin at", num_heads=2),
        floats(q=(2, 2, 8), cos=(5, 2), sin=(5, 2)) | {"at": np.int64([[0, 1], [3, 4]])},
        {"at": [[[0, 1], [-1, 4]], [[0, 5], [3, 4]]]},
    ),
    "causal convolution": (
        node("CausalConvWithState", "x w bias state", "y next"),
        floats(x=(2, 3, 1), w=(3, 1, 3), bias=(3,), state=(2, 3, 2)),
        {},
    ),
    "swiglu": (node("SwiGLU", "a b"), floats(a=(2, 3), b=(2, 3)), {}),
    "geglu": (node("GeGLU", "a b"), floats(a=(2, 3), b=(2, 3)), {}),
    "grouped product": (
        node("GroupedMatMul", "x w at bias"),
        floats(x=(2, 3), w=(4, 3, 5), bias=(4, 5)) | {"at": np.int64([[0], [3]])},
        {"at": [[[0], [4]], [[-1], [3]]]},
    ),
    "crop": (
        node("CenterCropPad", "x sizes"),
        floats(x=(1, 1)) | {"sizes": np.int64([2, 3])},
        {"sizes": [[2, -1]]},
    ),
    "window": (node("HannWindow", "size"), {"size": np.array(4)}, {"size": [-1]}),
    "pack": (node("Pack", "x", bits=3), {"x": np.uint8([7])}, {"x": [[8]]}),
    "unpack": (
        node("Unpack", "x count", bits=3),
        {"x": np.uint8([136, 198, 250]), "count": np.array(6)},
        {"count": [5, 9, -1]},
    ),
}


def misfits(feeds, values):
    """Each axis of each operand in turn shrinks to 1, where a body would broadcast it."""
    for name, array in feeds.items():
        for axis in np.flatnonzero(np.array(array.shape) > 1):
            yield name, axis, feeds | {name: array.take([0], axis)}
        for value in values.get(name, ()):
            yield name, value, feeds | {name: np.array(value, array.dtype)}


# What is free to be 1: the number of queries, a mask's axes, or a head's width.
FREE = {
    "capped attention": {("q", 2), ("mask", 0), ("mask", 1)},
    "plain attention": {("q", 2), ("mask", 0), ("mask", 1)},
    "packed attention": {("q", 1)},
    "padded attention": {("q", 2), ("v", 3)},
    "flex attention": {("q", 2), ("v", 3)},
}


def model_of(name):
    call, feeds, _ = CASES[name]
    model = make_model(call, feeds, opset=29)
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    return model


def open_session(name, device):
    if name != "causal convolution":
        return we.InferenceSession(model_of(name), device=device, fallback="error")
    # ONNX has a body for it only where the sizes are fixed.
    with pytest.warns(UserWarning, match="run on the CPU"):
        return we.InferenceSession(model_of(name), device=device)


@pytest.mark.parametrize("name", CASES)
def test_operands_that_do_not_fit_are_refused(compute_device, name):
    call, feeds, values = CASES[name]
    with open_session(name, compute_device) as session:
        for operand, change, bad in misfits(feeds, values):
            if (operand, str(change)) not in {(n, str(axis)) for n, axis in FREE.get(name, ())}:
                with pytest.raises(InvalidArgumentError, match=f"{call.op_type} 'y'"):
                    session.run(None, bad)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_operands_that_fit_are_taken(device, name):
    model, feeds = model_of(name), CASES[name][1]
    with open_session(name, device) as session:
        assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_shapes_that_are_known_to_fit_need_no_check(compute_device):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 29]>
        g(float[n, 2] x) => (y) <float[2, 2] w = {1, 2, 3, 4}, float[2, 2] u = {4, 3, 2, 1}> {
            a = MatMul(x, w) b = MatMul(x, u) y = SwiGLU(a, b)}""")
    placed = we.InferenceSession(model, device=compute_device).placement()
    assert "CheckOperands" not in [item.op_type for item in placed]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fixed_shapes_and_weights_that_do_not_fit_are_refused(device, dtype):
    weights = {name: array.astype(dtype) for name, array in HEADS.items()}
    weights["v"] = weights["v"][:, :, :1]
    model = make_model(node("Attention", "q k v", softcap=2.0), {}, weights, opset=25)
    with pytest.raises(InvalidArgumentError, match="do not fit"):
        we.InferenceSession(model, device=device).run(None, {})


IMAGE, EMPTY = normal(1, 1, 2, 2), normal(1, 1, 0, 2)
BOXES = floats(boxes=(1, 2, 4), scores=(1, 1, 2)) | {"most": np.int64([2])}


@pytest.mark.parametrize(
    ("call", "feeds"),
    [
        (node("Reshape", "x to"), {"x": IMAGE, "to": np.int64([[2, 2]])}),
        (node("ReduceSum", "x axes"), {"x": IMAGE, "axes": np.array(2)}),
        (node("Slice", "x a b"), {"x": IMAGE, "a": np.int64([0]), "b": np.int64([[1]])}),
        (node("Unsqueeze", "x axes"), {"x": IMAGE, "axes": np.int64([[0]])}),
        (node("Pad", "x pads v"), {"x": normal(2), "pads": np.int64([1, 1]), "v": normal(2)}),
        (node("GlobalAveragePool", "x"), {"x": EMPTY}),
        (node("MaxPool", "x", kernel_shape=[2, 2], pads=[0, 0, 2, 0]), {"x": IMAGE}),
        (
            node("MaxUnpool", "x at to", kernel_shape=[1, 1]),
            {"x": IMAGE, "at": np.zeros(IMAGE.shape, int), "to": np.int64([2, 1, 2, 2])},
        ),
        (
            node("QLinearMatMul", "a s z a rows z s z"),
            {"a": np.eye(2, dtype="u1"), "s": normal(1), "z": np.uint8([0]), "rows": normal(2, 1)},
        ),
        (node("GlobalLpPool", "x"), {"x": normal(2, 2)}),
        (node("GridSample", "x grid"), {"x": EMPTY, "grid": normal(1, 1, 1, 2)}),
        (
            node("QuantizeLinear", "x s z"),
            {"x": normal(1, 2), "s": normal(1), "z": np.uint8([1, 2])},
        ),
        (node("NonMaxSuppression", "boxes scores most iou"), BOXES | {"iou": np.float32([1.5])}),
        (node("Attention", "q k v", q_num_heads=2), HEADS),
        (node("Attention", "q k v", scale=-1.0), HEADS),
        (node("Attention", "q k v", left_window_size=-2), HEADS),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_what_onnxruntime_refuses_is_refused(compute_device, call, feeds):
    model = make_model(call, feeds, opset=25 if "window" in str(call) else 23)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnxruntime(model, feeds)
    with pytest.raises((InvalidArgumentError, ModelError), match=f"{call.op_type} 'y'"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)


def test_an_output_of_another_type_than_declared_is_refused():
    text = '<ir_version: 10, opset_import: ["": 21]> g(float[2] x) => (int64[2] y) {y = Neg(x)}'
    with pytest.raises(ModelError, match="'y' is declared as int64, but is float32"):
        we.InferenceSession(onnx.parser.parse_model(text))
