"""The inference handler: what it caches, converts, reads back and frees."""

import logging

import numpy as np
import pytest
from support import make_model, node, normal, texels_of

import webgl_engine as we
from webgl_engine import Access, Layout, Program
from webgl_engine.errors import ClosedError, DeviceError, InvalidArgumentError
from webgl_engine.gl.objects import transfers

PACKED = Layout.packed()
LAYOUTS = [Layout.unpacked(), Layout.unpacked(1), PACKED, Layout.packed(0), Layout.packed(-1)]
SPECIAL_BITS = [
    0x7FC00000, 0xFFC12345, 0x7F800001, 0x7F800000, 0xFF800000, 0x80000000, 0x00000000, 0x7F7FFFFF,
    0xFF7FFFFF, 0x00000001, 0x807FFFFF, 0x3F800001, 0x00800000,
]  # fmt: skip
SPECIAL_FLOATS = np.array(SPECIAL_BITS, np.uint32).view(np.float32)


def doubling(shape, reads=None, writes=LAYOUTS[0]):
    shader = "float compute(int index) { return 2.0 * get_x(index); }"
    return Program(shader, {"x": Access(reads)}, "float32", shape, writes)


class Since:
    """How much each of a device's counters has grown."""

    def __init__(self, device):
        self.device, self.start = device, device.stats()

    def __getattr__(self, counter):
        return getattr(self.device.stats(), counter) - getattr(self.start, counter)


@pytest.fixture
def handler(device):
    with we.InferenceHandler(device) as opened:
        yield opened


@pytest.mark.parametrize("shape", [(), (1,), (13,), (3, 5), (5, 1, 3), (2, 13, 3, 31)], ids=str)
def test_every_layout_holds_awkward_shapes(handler, shape):
    array = normal(*shape)
    for layout in LAYOUTS:
        uploaded = handler.texture_data(we.Tensor(array), layout)
        np.testing.assert_array_equal(handler.read(uploaded), array, strict=True)
        computed = handler.run(doubling(shape, writes=layout), [uploaded])
        np.testing.assert_array_equal(handler.read(computed), 2 * array, strict=True)


def test_packing_on_the_gpu_gives_the_documented_texels(handler):
    data = handler.texture_data(we.Tensor(np.arange(8).reshape(2, 4), "float32"))
    packed = handler.pack(data)
    with handler.active():
        texels = texels_of(packed.texture)
    assert texels[:8].tolist() == [0, 1, 4, 5, 2, 3, 6, 7]
    # That bound another framebuffer, which the engine must not draw to or read.
    doubled = handler.run(doubling((2, 4)), [data])
    np.testing.assert_array_equal(handler.read(doubled).ravel(), 2 * np.arange(8))


def test_a_tensor_is_uploaded_on_first_use_and_once(handler):
    tensor, since = we.Tensor(normal(3, 5)), Since(handler.device)
    assert not handler.is_cached(tensor)
    data = handler.texture_data(tensor)
    handler.run(doubling((3, 5)), [tensor])
    assert handler.texture_data(tensor) is data
    assert handler.is_cached(tensor) and not handler.is_cached(tensor, PACKED)
    assert since.bytes_uploaded == 60


def test_a_layout_is_converted_only_on_a_mismatch_and_once(handler):
    data, since = handler.texture_data(we.Tensor(normal(3, 5))), Since(handler.device)
    handler.run(doubling((3, 5), reads=Layout.unpacked()), [data])
    assert since.dispatches == 1
    handler.run(doubling((3, 5), reads=PACKED), [data])
    assert since.dispatches == 3
    result = handler.run(doubling((3, 5), reads=PACKED), [data])
    assert handler.unpack(handler.pack(data)) is data
    assert (since.dispatches, since.bytes_uploaded) == (4, 0)
    np.testing.assert_array_equal(handler.read(result), 2 * normal(3, 5))


def test_shapes_that_pack_to_the_same_size_are_not_confused(handler):
    for shape in [(2, 3), (2, 4), (2, 3)]:
        result = handler.run(doubling(shape, PACKED, PACKED), [we.Tensor(normal(*shape))])
        np.testing.assert_array_equal(handler.read(result), 2 * normal(*shape))
    with pytest.raises(InvalidArgumentError, match="the program writes"):
        handler.run(doubling((2, 4), writes=PACKED), [we.Tensor(normal(2, 4))], result)


def test_reshape_shares_a_texture_only_where_the_order_is_the_same(handler):
    array = normal(3, 4)
    data = handler.texture_data(we.Tensor(array))
    handler.pack(data)
    reshaped, since = data.tensor.reshape((2, 6)), Since(handler.device)
    assert handler.texture_data(reshaped).texture is data.texture
    assert (since.dispatches, since.bytes_uploaded) == (0, 0)
    assert not handler.is_cached(reshaped, PACKED)
    result = handler.run(doubling((2, 6), reads=PACKED), [reshaped])
    np.testing.assert_array_equal(handler.read(result), 2 * array.reshape(2, 6))


def test_a_given_output_must_have_the_programs_layout(handler):
    x, output = we.Tensor(normal(3, 5)), handler.texture_data(we.Tensor(normal(3, 5, seed=1)))
    with pytest.raises(InvalidArgumentError, match="the program writes"):
        handler.run(doubling((3, 5), writes=PACKED), [x], output)
    with pytest.raises(InvalidArgumentError, match="texture that it reads"):
        handler.run(doubling((3, 5)), [output], output)
    np.testing.assert_array_equal(handler.read(output), normal(3, 5, seed=1))


def test_overwriting_an_output_forgets_its_twins(handler):
    output = handler.texture_data(we.Tensor(normal(3, 5, seed=1)))
    handler.pack(output)
    assert handler.run(doubling((3, 5)), [we.Tensor(normal(3, 5))], output) is output
    result = handler.run(doubling((3, 5), reads=PACKED), [output])
    np.testing.assert_array_equal(handler.read(result), 4 * normal(3, 5))
    np.testing.assert_array_equal(output.tensor.numpy(), 2 * normal(3, 5))


def test_rearranged_data_is_bound_to_the_tensor(handler):
    weight, calls = we.Tensor(normal(3, 5)), []

    def reverse(values):
        calls.append(values)
        return values[::-1]

    for _ in range(2):
        result = handler.run(doubling((15,)), [handler.rearranged(weight, "up", (15,), reverse)])
    assert len(calls) == 1 and not handler.is_cached(weight)
    np.testing.assert_array_equal(handler.read(result), 2 * normal(3, 5)[::-1].ravel())


def test_nothing_is_read_back_until_it_is_asked_for(handler):
    since = Since(handler.device)
    result = handler.run(doubling((13,)), [handler.run(doubling((13,)), [we.Tensor(normal(13))])])
    assert since.bytes_downloaded == 0
    handler.read(result)
    assert since.bytes_downloaded == 52


def test_a_program_is_compiled_once_for_all_sizes(handler):
    handler.run(doubling((3,)), [we.Tensor(normal(3))])
    since = Since(handler.device)
    for size in (3, 5, 13, 4000):
        handler.run(doubling((size,)), [we.Tensor(normal(size))])
    assert since.programs_compiled == 0


def test_constants_that_are_equal_but_print_differently_get_their_own_programs(handler):
    shader = "float compute(int index) { return float({{ one }} / ({{ one }} + {{ one }})); }"
    programs = [Program(shader, {}, "float32", (), constants={"one": one}) for one in (1, 1.0)]
    assert [handler.read(handler.run(program, [])) for program in programs] == [0, 0.5]


@pytest.mark.parametrize("value", [0.5, np.float32(0.5), np.array(0.5)], ids=repr)
def test_a_float_uniform_is_never_truncated(handler, value):
    shader = "float compute(int index) { return float(value); }"
    program = Program(shader, {}, "float32", (), uniforms={"value": value})
    assert handler.read(handler.run(program, [])) == 0.5


def test_half_textures_round_alike_on_the_host_and_on_the_gpu(handler):
    array = np.array([1.0007, -3e38, 1e5, -np.inf, np.nan], np.float32)
    half = Layout.packed(0, half=True)
    uploaded = handler.run(doubling((5,), reads=half), [we.Tensor(array)])
    converted = handler.run(doubling((5,), reads=half), [we.Tensor(array).to(handler.device)])
    for result in (uploaded, converted):
        expected = [1 + 2**-10, -65504, 65504, -np.inf, np.nan]
        np.testing.assert_array_equal(handler.read(result) / 2, expected)
    with pytest.raises(InvalidArgumentError, match="half-float texture cannot hold int32"):
        handler.texture_data(we.Tensor([4097], "int32"), half)


def test_a_dropped_tensors_texture_is_reused(handler, caplog):
    x = we.Tensor(normal(5000))
    handler.run(doubling((5000,)), [x])
    since = Since(handler.device)
    with caplog.at_level(logging.DEBUG, "webgl_engine"):
        for _ in range(5):
            handler.run(doubling((5000,)), [x])
    assert since.texture_bytes == 0
    assert "reusing texture" in caplog.text and "created" not in caplog.text


def test_disposing_frees_everything(device):
    since, tensor = Since(device), we.Tensor(normal(13, 5))
    handler = we.InferenceHandler(device)
    result = handler.run(doubling((13, 5), reads=PACKED), [handler.texture_data(tensor)])
    assert since.texture_bytes > 0
    handler.dispose()
    handler.dispose()
    assert since.texture_bytes == 0
    with pytest.raises(ClosedError):
        handler.texture_data(tensor)
    with pytest.raises(ClosedError):
        result.tensor.numpy()
    np.testing.assert_array_equal(tensor.numpy(), normal(13, 5))


def test_mistakes_in_a_program_are_named(handler):
    with pytest.raises(InvalidArgumentError, match="0 inputs came"):
        handler.run(doubling((3,)), [])
    with pytest.raises(InvalidArgumentError, match="no/such"):
        handler.run(Program("no/such", {}, "float32", (3,)), [])
    with pytest.raises(InvalidArgumentError, match="negative"):
        handler.run(doubling((-3,)), [we.Tensor(normal(3))])
    with pytest.raises(DeviceError, match="missing_name"):
        handler.run(Program("float compute(int i) { return missing_name; }", {}, "float", (3,)), [])
    assert handler.read(handler.run(doubling(()), [we.Tensor(4, "float32")])) == 8


@pytest.mark.parametrize("size", [13, 513, 40_003])
def test_floats_come_back_bit_for_bit(device, size):
    array = np.resize(SPECIAL_FLOATS, size)
    assert we.Tensor(array).to(device).numpy().tobytes() == array.tobytes()


def test_a_driver_that_clamps_floats_on_readback_gets_the_encoding(monkeypatch):
    start = transfers.Download._start

    def clamping(download, texture):
        start(download, texture)
        np.clip(download.result(), 0, 1, out=download.result())

    monkeypatch.setattr(transfers.Download, "_start", clamping)
    with we.Device() as device:
        assert not device.float_readback
        assert we.Tensor(SPECIAL_FLOATS).to(device).numpy().tobytes() == SPECIAL_FLOATS.tobytes()


def test_a_tensor_in_a_buffer_texture_is_handed_out_in_a_moderngl_one(compute_device):
    values = np.arange(12, dtype=np.float32)
    with we.InferenceHandler(compute_device) as handler:
        data = handler.texture_data(we.Tensor(values).to(compute_device))
        with handler.active():
            np.testing.assert_array_equal(texels_of(data.texture)[:12], values)


def test_a_sessions_weights_are_texture_data_in_its_handlers_cache(device, monkeypatch):
    handlers, start = [], we.InferenceHandler.__init__

    def noting(handler, *arguments, **keywords):
        handlers.append(handler)
        start(handler, *arguments, **keywords)

    monkeypatch.setattr(we.InferenceHandler, "__init__", noting)
    feeds, weights = {"x": normal(3, 8)}, normal(8, 12)
    model = make_model(node("MatMul", "x w"), feeds, {"w": weights})
    with we.InferenceSession(model, device=device) as session:
        (y,) = session.run_tensors(None, feeds)
        (handler,) = handlers
        (data,) = {data for copies in handler._cache.values() for data in copies.values()}
        assert type(data) is we.TextureData and handler.is_cached(data.tensor, data.layout)
        np.testing.assert_array_equal(handler.manager.download(data.live_id).ravel(), weights.flat)
        assert y.id in handler.manager
