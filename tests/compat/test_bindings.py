"""IOBinding, OrtValue and run_async. Each script runs here and on the real onnxruntime."""

import queue
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
import pytest
from support import assert_same, normal

import webgl_engine as we
from webgl_engine.api.io_binding import IOBinding
from webgl_engine.api.ort_value import OrtValue
from webgl_engine.errors import InvalidArgumentError, UnsupportedError

OURS = SimpleNamespace(IOBinding=IOBinding, OrtValue=OrtValue)
MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 18]>
    step (float[n] x, float[m] state)
        => (float[n] y, float[m] next, float[k] longer, float[n] same, seq(float) both) {
        y = Neg(x)
        next = Add(state, state)
        longer = Concat<axis = 0>(state, x)
        same = Identity(x)
        both = SequenceConstruct(x, state)
    }""").SerializeToString()
A, B, C = (normal(3, seed=seed) for seed in range(3))
SCRIPTS = []


def script(function):
    """A generator of (session, onnxruntime). What it yields is copied at once, and compared."""
    SCRIPTS.append(function)
    return function


def bound(session, *outputs):
    binding = session.io_binding()
    binding.bind_cpu_input("x", A.copy())
    binding.bind_cpu_input("state", B.copy())
    for name in outputs:
        binding.bind_output(name)
    return binding


def run(session, binding, **feeds):
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    session.run_with_iobinding(binding)
    return binding.get_outputs()


@script
def a_value_follows_every_run(session, rt):
    binding = bound(session, "y", "same")
    yield [value.has_value() for value in binding.get_outputs()]
    y, same = run(session, binding)
    for x in (B, C, A):
        run(session, binding, x=x)
        yield from binding.copy_outputs_to_cpu()
    yield from (y.numpy(), same)


@script
def memory_that_was_handed_out_follows_but_a_copy_does_not(session, rt):
    binding = bound(session, "y")
    (y,) = run(session, binding)
    (copied,), address, shared = binding.copy_outputs_to_cpu(), y.data_ptr(), y.numpy()
    (later,), own = binding.copy_outputs_to_cpu(), np.array(y)
    run(session, binding, x=B)
    yield from (copied, shared, later, own, y.data_ptr() == address)


@script
def binding_again_leaves_the_old_value(session, rt):
    binding = bound(session, "y", "next")
    first, _ = run(session, binding)
    binding.bind_output("y")
    second, _ = run(session, binding, x=B)
    binding.bind_output("y")
    yield from run(session, binding, x=normal(5))
    yield from (first, second)
    binding.clear_binding_outputs()
    yield from (len(binding.get_outputs()), second)


@script
def an_output_is_its_own_next_input(session, rt):
    binding = bound(session, "next")
    (state,) = run(session, binding)
    binding.bind_ortvalue_input("state", state)
    for _ in range(3):
        run(session, binding)
    yield state
    assert state.data_ptr()
    state.numpy()[0] = 5
    yield from run(session, binding)


@script
def a_growing_output_is_fed_back(session, rt):
    binding, history = bound(session), []
    for _ in range(3):
        binding.bind_output("longer")
        history += run(session, binding)
        binding.bind_ortvalue_input("state", history[-1])
    yield from history


@script
def two_values_take_turns(session, rt):
    binding = bound(session, "next")
    (first,) = run(session, binding)
    second = rt.OrtValue.ortvalue_from_shape_and_type([3], np.float32, "cpu", 0)
    for source, target in [(first, second), (second, first)] * 2:
        binding.bind_ortvalue_input("state", source)
        binding.bind_ortvalue_output("next", target)
        run(session, binding)
    yield from (first, second)


@script
def one_binding_feeds_another(session, rt):
    early, late = bound(session, "y"), bound(session, "next")
    late.bind_ortvalue_input("state", run(session, early)[0])
    run(session, early, x=C)
    yield from run(session, late)


@script
def memory_is_bound_by_address(session, rt):
    binding, x, y = rt.IOBinding(session), A.copy(), np.zeros(3, np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_input(
        name="state", device_type="cpu", device_id=0, element_type=1, shape=[0], buffer_ptr=0
    )
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("longer")
    for x[:] in (B, C):
        yield from run(session, binding)
        yield y


@script
def an_input_is_overwritten_by_its_output(session, rt):
    binding, x = bound(session), A.copy()
    binding.bind_output("y", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    for _ in range(3):
        run(session, binding, x=x)
        yield x


@script
def values_are_updated_and_copied(session, rt):
    binding, own = bound(session, "y", "next"), B.copy()
    y, following = run(session, binding)
    y.update_inplace(own[None])
    own[0] = 9
    following.update_inplace(y)
    y.update_inplace(C)
    yield from (y, following)
    rt.OrtValue.from_dlpack(own).update_inplace(y)
    yield from (own, np.from_dlpack(following))


@script
def values_answer_queries(session, rt):
    feeds = {name: rt.OrtValue.ortvalue_from_numpy(A) for name in ("x", "state")}
    y, both = session.run_with_ort_values(["y", "both"], feeds)
    tensors = [
        y,
        rt.OrtValue.ortvalue_from_shape_and_type([2, 0], np.longlong),
        rt.OrtValue.ortvalue_from_shape_and_type([], bool),
        rt.OrtValue.ortvalue_from_shape_and_type([3], onnx.TensorProto.INT4),
        rt.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), onnx.TensorProto.BFLOAT16),
    ]
    for value in (*tensors, both):
        yield [value.is_tensor(), value.is_tensor_sequence(), value.is_sparse_tensor()]
        yield from (value.has_value(), value.data_type(), value.element_type())
    for value in tensors:
        yield from (value.shape(), value.tensor_size_in_bytes(), value.device_name())


@script
def runs_call_back_from_another_thread(session, rt):
    arrived = queue.Queue()

    def callback(*arguments):
        arrived.put((*arguments, threading.get_ident()))

    for number, x in enumerate([A, np.int32([1]), B]):
        session.run_async(["y", "next"], {"x": x, "state": C}, callback, number)
        results, user_data, error, thread = arrived.get(timeout=60)
        yield from (*results, user_data, type(error).__name__, bool(error))
        yield thread == threading.get_ident()


@pytest.fixture
def session(device):
    with we.InferenceSession(MODEL, device=device, fallback="error") as opened:
        yield opened


@pytest.mark.parametrize("steps", SCRIPTS, ids=lambda steps: steps.__name__)
def test_as_in_onnxruntime(steps, session):
    options = onnxruntime.SessionOptions()
    # Its run_async needs a second thread.
    options.intra_op_num_threads = 2
    theirs = onnxruntime.InferenceSession(MODEL, options)
    expected = [np.array(item) for item in steps(theirs, onnxruntime)]
    assert expected
    assert_same([np.array(item) for item in steps(session, OURS)], expected)


def test_outputs_that_are_fed_back_stay_on_the_gpu(session):
    binding = bound(session, "next")
    binding.bind_ortvalue_input("state", run(session, binding)[0])
    before = session.device.stats().bytes_downloaded
    for _ in range(3):
        run(session, binding)
    assert session.device.stats().bytes_downloaded == before
    assert_same(binding.copy_outputs_to_cpu(), [B * 16])


def test_a_value_takes_a_new_shape_where_onnxruntime_refuses(session):
    binding = bound(session, "y", "both")
    y, both = run(session, binding)
    old, x = y.numpy(), normal(5)
    run(session, binding, x=x)
    assert_same([old, y.numpy(), both.numpy()], [-A, -x, [x, B]])


@pytest.mark.parametrize("misfit", [np.zeros(4, np.float32), np.zeros(3, np.int32), A[None]])
def test_a_preallocated_output_must_fit_or_nothing_is_written(session, misfit):
    binding, y = bound(session), np.zeros(3, np.float32)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("next", OrtValue.ortvalue_from_numpy(misfit))
    with pytest.raises(InvalidArgumentError, match=r"'next' is float32\[3\], but is bound to"):
        run(session, binding)
    assert not y.any()
    binding.bind_output("next")
    assert_same([value.numpy() for value in run(session, binding)], [-A, B * 2])


def test_memory_that_cannot_be_shared_is_refused():
    binding, address = IOBinding(), A.ctypes.data
    with pytest.raises(UnsupportedError, match="'cuda'"):
        binding.bind_input("x", "cuda", 0, np.float32, [3], address)
    with pytest.raises(UnsupportedError, match="int4"):
        binding.bind_input("x", "cpu", 0, onnx.TensorProto.INT4, [3], address)
    with pytest.raises(InvalidArgumentError, match="no address"):
        binding.bind_output("y", "cpu", 0, np.float32, [3], 0)
    with pytest.raises(InvalidArgumentError, match="element_type and a shape"):
        binding.bind_output("y", buffer_ptr=address)
    with pytest.raises(InvalidArgumentError, match="-3"):
        binding.bind_output("y", "cpu", 0, np.float32, [-3], address)
    with pytest.raises(InvalidArgumentError, match=r"int32\[3\] cannot replace float32\[3\]"):
        OrtValue(A.copy()).update_inplace(np.int32([1, 2, 3]))


def test_bits_are_read_as_an_onnx_type():
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3FC0]), 16)
    assert_same(value.numpy(), np.array([1.5], ml_dtypes.bfloat16))


def test_arrays_from_earlier_runs_keep_their_values(session):
    binding = bound(session, "y")
    assert_same([run(session, binding, x=x)[0].numpy() for x in (A, B, C)], [-A, -B, -C])
