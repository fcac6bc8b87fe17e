import ml_dtypes
import numpy as np
import onnx
import pytest
from support import check, make_model, node, normal, run_reference

import webgl_engine as we
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.movement import concat
from webgl_engine.tensors.dtypes import TEXTURE_TYPES, element_type

# ONNX's Concat leaves out the 8-bit floats and the types narrower than a byte.
SMALL_TYPES = {
    e.dtype for e in map(element_type, TEXTURE_TYPES) if e.bits < (9 if e.kind == "float" else 8)
}


def random_bits(dtype, *shape):
    """Every pattern of a type of up to 8 bits; NaNs and denormals among the wider floats."""
    bits = 1 if dtype.kind == "b" else element_type(dtype).bits
    words = np.random.default_rng(shape).integers(2**bits, size=shape, dtype=f"u{dtype.itemsize}")
    flat = words.reshape(-1)
    if bits <= 8:
        flat[: 2**bits] = np.arange(2**bits)[: flat.size]
    else:
        infinity = {16: 0x7C00, 32: 0x7F800000, 64: 0x7FF << 52}[bits]
        flat[:6] = [1, 2 ** (bits - 1), infinity, infinity + 1, 2**bits - 1, 2 ** (bits - 1) - 1]
    return words.view(dtype)


def run(device, nodes, feeds, weights=None, **options):
    model = make_model(nodes, feeds, weights, **options)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return session.run(None, feeds)


def packed(name, channels):
    """Nodes and weights that give the feed `name` as `name_packed`, as a convolution leaves it."""
    identity = np.eye(channels, dtype=np.float32).reshape(channels, channels, 1, 1)
    return [node("Conv", f"{name} {name}_eye", f"{name}_packed")], {f"{name}_eye": identity}


@pytest.mark.parametrize("dtype", sorted(TEXTURE_TYPES - SMALL_TYPES, key=str), ids=str)
@pytest.mark.parametrize("width", [7, 8])
def test_bit_patterns_survive_concat_and_transpose(device, dtype, width):
    a, b = random_bits(dtype, 3, 13, width), random_bits(dtype, 3, 5, width)
    nodes = [node("Concat", "a b", "c", axis=1), node("Transpose", "c", "t", perm=[2, 0, 1])]
    joined, turned = run(device, nodes, {"a": a, "b": b}, outputs="c t", opset=25)
    words = f"u{dtype.itemsize}"
    expected = np.concatenate([a.view(words), b.view(words)], 1)
    assert joined.dtype == turned.dtype == dtype
    np.testing.assert_array_equal(joined.view(words), expected)
    np.testing.assert_array_equal(turned.view(words), expected.transpose(2, 0, 1))


@pytest.mark.parametrize("dtype", sorted(SMALL_TYPES, key=str), ids=str)
def test_bit_patterns_of_small_types_survive_the_operator_itself(device, dtype):
    a, b = random_bits(dtype, 3, 13, 8), random_bits(dtype, 3, 5, 8)
    with we.InferenceHandler(device) as handler, handler.active():
        joined = concat(OpContext(handler), we.Tensor(a), we.Tensor(b), axis=1)
        turned = handler.read(joined.transpose([2, 0, 1]))
    assert turned.dtype == dtype
    assert turned.tobytes() == np.concatenate([a, b], 1).transpose(2, 0, 1).tobytes()


@pytest.mark.parametrize(
    ("axis", "first", "second"),
    [
        (1, (2, 8, 3, 5), (2, 4, 3, 5)),
        (1, (2, 5, 3, 5), (2, 6, 3, 5)),
        (0, (1, 5, 3, 2), (2, 5, 3, 2)),
        (2, (2, 5, 3, 2), (2, 5, 1, 2)),
        (-1, (2, 8, 3, 2), (2, 8, 3, 5)),
    ],
)
def test_concat_of_packed_images(device, axis, first, second):
    (a_nodes, a_weights), (b_nodes, b_weights) = packed("a", first[1]), packed("b", second[1])
    nodes = [*a_nodes, *b_nodes, node("Concat", "a_packed b_packed a", axis=axis)]
    check(device, nodes, {"a": normal(*first), "b": normal(*second)}, a_weights | b_weights)


@pytest.mark.usefixtures("no_inlining")
def test_concat_and_pad_keep_channels_packed(compute_device):
    nodes, weights = packed("x", 8)
    feeds = {"x": normal(1, 8, 5, 5)}
    last = node("Conv", "z w")
    plain = [*nodes, node("Conv", "x_packed w")]
    before = check(compute_device, plain, feeds, weights | {"w": normal(4, 8, 1, 1)})
    nodes += [
        node("Concat", "x_packed x_packed", "c", axis=1),
        node("Pad", "c p", "z", mode="edge"),
    ]
    weights |= {"w": normal(4, 16, 1, 1), "p": [0, 0, 1, 1, 0, 0, 1, 1]}
    assert check(compute_device, [*nodes, last], feeds, weights) == before + 2


def test_concat_of_more_inputs_than_samplers(device):
    feeds = {f"x{i}": normal(3, i % 3, seed=i) for i in range(50)}
    check(device, node("Concat", " ".join(feeds), axis=1), feeds)


def test_concat_of_empty_inputs(device):
    runs = [{"a": normal(2, m, 3), "b": normal(2, n, 3)} for m, n in [(0, 2), (0, 0), (1, 2)]]
    check(device, node("Concat", "a b", axis=1), runs)


def test_an_empty_input_that_would_lengthen_the_axis_must_fit(compute_device):
    with pytest.raises(we.EngineError, match="cannot join"):
        check(compute_device, node("Concat", "a b", axis=0), {"a": normal(2, 0), "b": normal(3, 4)})


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_the_largest_end_is_open_backwards_too(compute_device, end):
    weights = {"last": [-1], "end": [end], "axis": [0]}
    check(compute_device, node("Slice", "x last end axis last"), {"x": normal(4)}, weights)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("source", ["x", "x_packed"])
def test_pad(device, mode, source):
    nodes, weights = packed("x", 5)
    nodes.append(node("Pad", f"{source} pads value axes", mode=mode))
    weights |= {"value": np.float32(-np.inf), "axes": [1, -2, 3]}
    amounts = [[0, 2, 11, 0, 9, 1], [2, -1, 3, 1, 2, -2], [-1, 0, 0, -2, 0, 0]]

    def crop_then_pad(model, feeds):
        pairs = [(0, 0), *feeds["pads"].reshape(2, 3).T]
        crop = [slice(max(-a, 0), b if b < 0 else None) for a, b in pairs]
        fill = {"constant_values": -np.inf} if mode == "constant" else {}
        return [np.pad(feeds["x"][tuple(crop)], np.maximum(pairs, 0), mode, **fill)]

    runs = [{"x": normal(2, 5, 4, 5), "pads": np.array(pads)} for pads in amounts]
    check(device, nodes, runs, weights, reference=crop_then_pad)


def test_pad_by_attributes_and_of_nothing(device):
    runs = [{"x": normal(2, 3)}, {"x": normal(0, 3)}]
    check(device, node("Pad", "x", pads=[1, 0, 2, 1], value=1.5), runs, opset=7)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_tile(device, dtype):
    x = np.arange(15, dtype=dtype).reshape(3, 1, 5)
    runs = [{"x": x, "n": np.array(n)} for n in ([2, 3, 2], [1, 4, 1], [2, 0, 1])]
    check(device, [node("Transpose", "x", "t"), node("Tile", "t n")], runs)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("channels", [4, 12, 16])
def test_depth_and_space(device, mode, channels):
    nodes, weights = packed("x", channels)
    nodes += [
        node("DepthToSpace", "x_packed", "wide", blocksize=2, mode=mode),
        node("SpaceToDepth", "x", "deep", blocksize=3),
    ]
    check(device, nodes, {"x": normal(2, channels, 3, 6)}, weights, outputs="wide deep")


def test_depth_to_space_is_one_dispatch(compute_device):
    shuffle = node("DepthToSpace", "x", blocksize=2)
    assert check(compute_device, shuffle, {"x": normal(1, 12, 5, 3)}) == 1


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_reverse_sequence(device, batch_axis):
    reverse = node("ReverseSequence", "x n", batch_axis=batch_axis, time_axis=1 - batch_axis)
    check(device, reverse, {"x": normal(3, 3, 2, 5), "n": np.array([3, 1, 2])})


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(device, upper):
    runs = [{"x": normal(2, 3, 5), "k": np.array(k)} for k in (0, -1, 2, 2**40, -(2**40))]
    check(device, node("Trilu", "x k", upper=upper), runs)


def test_col2im(device):
    fold = node("Col2Im", "x image block", dilations=[2, 1], pads=[1, 0, 2, 1], strides=[1, 2])
    check(device, fold, {"x": normal(2, 18, 18)}, {"image": [5, 7], "block": [2, 3]})


@pytest.mark.parametrize(
    "types",
    [(np.float32, np.int32), (np.float64, np.uint64), (np.float16, ml_dtypes.bfloat16)],
)
def test_bit_cast_there_and_back(device, types):
    source, target = map(np.dtype, types)
    x = random_bits(source, 3, 13)
    numbers = [onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in (target, source)]
    nodes = [node("BitCast", "x", "y", to=numbers[0]), node("BitCast", "y", "z", to=numbers[1])]
    y, z = run(device, nodes, {"x": x}, outputs="y z", opset=26)
    assert (y.dtype, z.dtype) == (target, source)
    assert y.tobytes() == z.tobytes() == x.tobytes()


def test_center_crop_pad(device):
    crop = node("CenterCropPad", "x shape")
    check(device, crop, {"x": normal(7, 2)}, {"shape": [4, 5]}, reference=run_reference)


@pytest.mark.parametrize(
    ("bad", "feeds", "message"),
    [
        (node("Concat", "x z", axis=0), {"z": normal(2, 4)}, "cannot join"),
        (node("Pad", "x p"), {"p": np.array([1, 1])}, "need 4 pads"),
        (node("Pad", "x p"), {"p": np.array([-2, 0, -1, 0])}, "crop more"),
        (node("Pad", "x p", mode="edge"), {"p": np.array([-2, 0, 1, 0])}, "no values to repeat"),
        (node("Tile", "x n"), {"n": np.array([10**7, 10**7])}, "past the limit"),
        (node("ReverseSequence", "x n"), {"n": np.array([1, 3, 1])}, "3 in 'n'"),
    ],
)
def test_bad_input_is_named(compute_device, bad, feeds, message):
    with pytest.raises(we.EngineError, match=message):
        run(compute_device, bad, {"x": normal(2, 3), **feeds})


def test_an_empty_part_of_a_computed_tensor_keeps_its_type(device):
    nodes = [
        node("Neg", "x", "n"),
        node("Slice", "n four four", "s"),
        node("Split", "s zeros", "y z"),
    ]
    weights = {"four": np.int64([4]), "zeros": np.int64([0, 0])}
    check(device, nodes, [{"x": normal(size)} for size in (5, 6, 7)], weights)
