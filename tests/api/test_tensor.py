"""Tensors and their element types."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import make_model, node

import webgl_engine as we
from webgl_engine.errors import ClosedError, InvalidArgumentError
from webgl_engine.tensors.dtypes import ELEMENT_TYPES, TEXTURE_TYPES, element_type

# ONNX's Concat does not take these.
NARROW_TYPES = sorted((t for t in TEXTURE_TYPES if t.itemsize == 1 and t.isbuiltin != 1), key=str)
TYPES = sorted(TEXTURE_TYPES.difference(NARROW_TYPES), key=str)


def random_bits(dtype, *shape):
    """Any pattern that the type can hold: NaNs with payloads, denormals, the extremes."""
    element = element_type(dtype)
    rng = np.random.default_rng([element.number, *shape])
    top = 2 if element.kind == "bool" else 2 ** min(element.bits, 8)
    return rng.integers(0, top, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_every_onnx_type_is_known_by_name_and_number():
    for name, number in onnx.TensorProto.DataType.items():
        if number:
            element = element_type(number)
            assert element.dtype == onnx.helper.tensor_dtype_to_np_dtype(number)
            assert element is element_type(name.lower()) is element_type(element.name)
            assert element is element_type(element.dtype)


@pytest.mark.parametrize("element", [e for e in ELEMENT_TYPES if e.bits], ids=lambda e: e.name)
def test_raw_bytes_are_laid_out_as_in_onnx(element):
    array = random_bits(element.dtype, 3, 5)
    raw = onnx.numpy_helper.from_array(array).raw_data
    assert element.byte_count(15) == len(raw)
    assert_same_bits(we.Tensor(raw, element.name, [3, 5]).numpy(), array)


def test_four_bit_values_are_two_to_a_byte():
    assert we.Tensor(b"\x8f\x07", "int4", [3]).numpy().tolist() == [-1, -8, 7]
    assert we.Tensor(b"\x8f\x07", "uint4", [3]).numpy().tolist() == [15, 8, 7]


def test_lists_take_the_given_type_without_a_detour_through_floats():
    assert we.Tensor([[2**63 + 1, 1]], "uint64").numpy().tolist() == [[2**63 + 1, 1]]
    assert we.Tensor([1, 2.5], "bfloat16").numpy().dtype == ml_dtypes.bfloat16
    assert we.Tensor([1, 0], "bool").numpy().tolist() == [True, False]
    assert we.Tensor(np.array([1, 2], ">i4")).numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([256], "uint8"), "256 does not fit uint8"),
        (([-1], "uint32"), "-1 does not fit uint32"),
        (([8], "int4"), "8 does not fit int4"),
        (([2**63], "int64"), "does not fit int64"),
        ((np.array([2**40]), "int32"), "does not fit int32"),
        (([1.5], "int32"), "1.5 does not fit int32"),
        (([np.nan], "int32"), "nan does not fit int32"),
        (([1e5], "float16"), "does not fit float16"),
        (([1e39], "float32"), "does not fit float32"),
        (([np.inf], "float8_e4m3fn"), "inf does not fit"),
        (([100.0], "float4_e2m1fn"), "does not fit"),
        (([2], "bool"), "2 is not a boolean"),
        ((b"\x02", "bool", [1]), "2 is not a boolean"),
        (([1.0, None], "float32"), "None is not a value"),
        ((["1"], "float32"), "cannot be held as float32"),
        (([1], "string"), "cannot be held as string"),
        (([1j], "float32"), "complex"),
        ((b"12345", "float32", [1]), "takes 4 bytes, but 5 came"),
        ((b"1234",), "need a dtype and a shape"),
        (([1], "float33"), "unknown element type 'float33'"),
        (([1], 1.5), "unknown element type"),
        (([[1], [1, 2]],), "not a rectangular array"),
        (([1, 2, 3], None, [2, 2]), "3 values do not fit"),
    ],
)
def test_data_that_does_not_fit_is_refused(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        we.Tensor(*arguments)


def test_a_tensor_shares_no_memory_with_the_caller():
    array = np.arange(3)
    tensor = we.Tensor(array)
    array[0] = tensor.numpy()[1] = np.asarray(tensor)[2] = 9
    assert tensor.numpy().tolist() == [0, 1, 2]


def test_setting_the_shape_checks_the_count():
    tensor = we.Tensor(np.arange(6))
    tensor.shape = (2, 3)
    assert np.asarray(tensor).tolist() == [[0, 1, 2], [3, 4, 5]]
    for shape in [(4, 2), (-2, -3)]:
        with pytest.raises(InvalidArgumentError):
            tensor.shape = shape
    assert tensor.shape == (2, 3)


def test_a_tensor_tells_where_it_is_until_it_is_disposed(compute_device):
    tensor = we.Tensor([[1, 2, 3]], "float32")
    assert repr(tensor) == "<Tensor float32[1, 3] cpu>"
    before = compute_device.stats().texture_bytes
    placed = tensor.to(compute_device)
    assert (placed.location, placed.dtype, placed.shape) == ("gpu", np.float32, (1, 3))
    assert compute_device.stats().texture_bytes > before
    assert placed.numpy(release=True).tolist() == [[1, 2, 3]]
    assert compute_device.stats().texture_bytes == before
    tensor.dispose()
    for gone in (tensor, placed):
        assert gone.location == "disposed"
        with pytest.raises(ClosedError, match="disposed"):
            gone.numpy()


@pytest.mark.parametrize(("shape", "size"), [((), 1), ((0,), 0), ((3, 0, 5), 0)])
def test_scalars_and_empty_tensors(device, shape, size):
    array = np.full(shape, 7, np.float32)
    assert we.Tensor(array).size == size
    assert_same_bits(we.Tensor(array).to(device).numpy(), array)
    with we.InferenceHandler(device) as handler:
        packed = handler.pack(handler.texture_data(we.Tensor(array)))
        assert_same_bits(handler.read(packed), array)


def test_strings_stay_on_the_host(compute_device):
    tensor = we.Tensor([["a", "ü"]])
    assert tensor.transpose().numpy().tolist() == [["a"], ["ü"]]
    with pytest.raises(we.EngineError):
        tensor.to(compute_device)


@pytest.mark.parametrize("dtype", NARROW_TYPES, ids=str)
def test_random_bits_of_the_narrowest_types_survive_a_transposing_copy(device, dtype):
    array = random_bits(dtype, 13, 3, 45)
    actual = we.Tensor(array).to(device).transpose().numpy()
    assert_same_bits(actual, array.T)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_random_bits_survive_concat_and_transpose(device, dtype):
    feeds = {"a": random_bits(dtype, 13, 3, 45), "b": random_bits(dtype, 13, 5, 45)}
    nodes = [node("Concat", "a b", "c", axis=1), node("Transpose", "c", perm=[2, 0, 1])]
    model = make_model(nodes, feeds)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        before = device.stats().dispatches
        (actual,) = session.run(None, feeds)
    assert device.stats().dispatches > before
    assert_same_bits(actual, np.concatenate(list(feeds.values()), 1).transpose(2, 0, 1))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: we.Tensor([1]).to("cuda"),
        lambda: we.Tensor([1]).to(None),
        lambda: we.Tensor([[1.0]]).to_texture(device="cuda"),
        lambda: we.Tensor.from_texture(1, device=0),
        lambda: we.InferenceHandler("cuda"),
        lambda: we.TensorManager("cuda"),
        lambda: we.Device("cuda"),
        lambda: we.Device(max_texture_size="large"),
    ],
)
def test_what_is_no_device_is_an_engine_error(misuse):
    with pytest.raises(we.EngineError):
        misuse()
