"""Choosing a device from the environment, and sending sessions to other processes."""

import gc
import itertools
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import onnx
import pytest
from support import assert_same, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import DeviceError, ModelError
from webgl_engine.gl.platform import egl, native
from webgl_engine.gl.platform.binding import WindowSystem, current_binding
from webgl_engine.gl.platform.selection import Adapter, apply_visibility

# EGL lists an integrated GPU, three NVIDIA GPUs out of bus order, and a software renderer.
ADAPTERS = [
    Adapter(0),
    Adapter(1, True, "GPU-cc11"),
    Adapter(2, True, "GPU-aa11"),
    Adapter(3, True, "GPU-aa22"),
    Adapter(4),
]
BUS_ORDER = ["GPU-aa11", "GPU-aa22", "GPU-cc11", "GPU-without-graphics"]
X, W = normal(2, 2000), normal(2000)
MODEL = make_model(node("Mul", "x w"), {"x": X}, {"w": W})


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("0", [2]),
        ("2", [1]),
        ("2,0", [1, 2]),
        (" 1, 2", [3, 1]),
        ("3,0", [2]),
        ("GPU-aa22", [3]),
        ("GPU-CC", [1]),
        ("GPU-cc11,1", [1, 3]),
        ("0,-1,1", [2]),
        ("GPU-aa", []),
        ("GPU-ff", []),
        ("MIG-aa11", []),
        ("NoDevFiles", []),
        ("4", []),
        ("-1", []),
        ("", []),
    ],
)
def test_cuda_visible_devices(visible, expected):
    chosen = apply_visibility(ADAPTERS, visible, BUS_ORDER)
    assert [adapter.number for adapter in chosen] == [*expected, 0, 4]


def test_without_uuids_the_numbers_follow_egl():
    adapters = [Adapter(0), Adapter(1, True), Adapter(2, True)]
    assert apply_visibility(adapters, "1", BUS_ORDER) == [adapters[2], adapters[0]]
    assert apply_visibility(ADAPTERS, "0", [])[0].number == 1


def test_a_hidden_gpu_is_not_opened_and_the_error_says_why(monkeypatch):
    monkeypatch.setattr(native, "list_adapters", lambda: [Adapter(0, True, "GPU-aa11")])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with pytest.raises(DeviceError, match="CUDA_VISIBLE_DEVICES='1' names none"):
        we.Device()
    we.Device(0).close()


def test_a_gpu_that_egl_does_not_list_points_to_the_vendor_file(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "list_adapters", list)
    monkeypatch.setattr(native, "_NVIDIA_DEVICE_FILE", tmp_path)
    with pytest.raises(DeviceError, match=r"EGL does not list it.*10_nvidia\.json"):
        we.Device()


def test_the_environment_chooses_the_stage_unless_the_program_does(monkeypatch):
    monkeypatch.setenv("WEBGL_ENGINE_STAGE", "fragment")
    with we.Device() as default, we.Device(stage="compute") as chosen:
        assert (default.stage, chosen.stage) == ("fragment", "compute")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("WEBGL_ENGINE_STAGE", "vertex", "WEBGL_ENGINE_STAGE must be"),
        ("WEBGL_ENGINE_DEVICE", "best", "WEBGL_ENGINE_DEVICE must be"),
        ("WEBGL_ENGINE_DEVICE", "99", "no OpenGL device 99"),
    ],
)
def test_bad_variables(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(DeviceError, match=message):
        we.Device()


@pytest.mark.parametrize("variables", [{}, {"WEBGL_ENGINE_DEVICE": "0"}])
def test_falling_to_software_warns_once_and_choosing_it_does_not(variables):
    program = "import webgl_engine as we; we.Device(); print(we.Device().is_software)"
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    fell = done.stdout == "True\n" and not variables
    assert done.stderr.count("software renderer") == fell


class Labelled(we.InferenceSession):
    def __init__(self, model, label):
        super().__init__(model)
        self.label = label


def test_a_pickle_holds_the_model_and_the_options(tmp_path, device):
    path = tmp_path / "model.onnx"
    onnx.save(MODEL, path)
    options = we.SessionOptions()
    options.logid = "mine"
    session = we.InferenceSession(path, options, device=device, fallback="error")
    pickled = pickle.dumps(session)
    path.unlink()
    session.close()
    with pickle.loads(pickled) as twin:
        assert_same(twin.run(None, {"x": X}), [X * W])
        assert twin.get_session_options().logid == "mine"
        assert twin.get_providers() == ["OpenGLExecutionProvider"]
        for setting in ("stage", "float_readback", "max_texture_size"):
            assert getattr(twin.device, setting) == getattr(device, setting)


def test_a_model_with_external_data_pickles_as_its_path(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.ModelProto.FromString(MODEL.SerializeToString()), path, save_as_external_data=True
    )
    pickled = pickle.dumps(we.InferenceSession(path))
    assert len(pickled) < W.nbytes
    assert_same(pickle.loads(pickled).run(None, {"x": X}), [X * W])


def test_a_subclass_pickles_with_its_attributes():
    twin = pickle.loads(pickle.dumps(Labelled(MODEL, "first")))
    assert (type(twin), twin.label) == (Labelled, "first")
    assert_same(twin.run(None, {"x": X}), [X * W])


def test_a_spawned_pool_runs_a_session():
    session = we.InferenceSession(MODEL)
    session.run(None, {"x": X})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(session.run, [None, None], [{"x": X}, {"x": -X}]))
    assert_same(results, [[X * W], [-X * W]])


def test_threads_may_feed_each_others_devices():
    model, devices, finished = (
        make_model(node("Neg", "x"), {"x": X}),
        [we.Device(), we.Device()],
        [],
    )

    def work(session, foreign):
        for _ in range(100):
            assert_same(session.run(None, {"x": foreign}), [-X])
        finished.append(session)

    pairs = [
        (we.InferenceSession(model, device=own), we.Tensor(X).to(other))
        for own, other in (devices, devices[::-1])
    ]
    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert len(finished) == 2


def test_closing_a_device_leaves_another_current(compute_device):
    other = we.Device()
    with we.InferenceHandler(compute_device) as handler, handler.active():
        ours = current_binding()
        other.close()
        assert current_binding() == ours
        assert_same([handler.read(handler.texture_data(we.Tensor(X)))], [X])


@pytest.mark.parametrize("failing", ["gl.platform.native.wrap_current", "api.device.probe"])
def test_no_context_is_unbound_without_a_flush(compute_device, monkeypatch, failing):
    """Once it destroys such a context, NVIDIA's driver crashes or miscomputes in other ones."""
    unflushed, flush, bind = set(), egl.flush, WindowSystem.set

    def note(action):
        def noting(*arguments):
            before = current_binding()
            action(*arguments)
            if action is flush:
                unflushed.discard(before)
            else:
                assert before not in unflushed
                unflushed.update({current_binding()} - {None})

        return noting

    def fail(*arguments):
        raise DeviceError("it does not open")

    gc.collect()
    with monkeypatch.context() as patch:
        patch.setattr(egl, "flush", note(flush))
        patch.setattr(WindowSystem, "set", note(bind))
        patch.setattr(egl.EglContext, "__enter__", note(egl.EglContext.__enter__))
        patch.setattr(f"webgl_engine.{failing}", fail)
        with compute_device.context, pytest.raises(DeviceError, match="does not open"):
            we.Device(0)
    assert not unflushed
    for _ in range(3):
        with we.Device() as device:
            assert_same(we.InferenceSession(MODEL, device=device).run(None, {"x": X}), [X * W])


@pytest.mark.slow
def test_dropped_devices_may_be_collected_at_any_point_of_a_run(compute_device):
    for calls_first in range(1, 3000, 149):
        with we.InferenceSession(MODEL, device=we.Device()) as session:
            session.run_tensors(None, {"x": X})
        # Keep it in a cycle, so that only the collector frees it.
        session.itself = session
        del session
        calls = itertools.count()
        sys.setprofile(lambda *_, calls=calls, at=calls_first: next(calls) == at and gc.collect())
        try:
            results = we.InferenceSession(MODEL, device=compute_device).run(None, {"x": X})
        finally:
            sys.setprofile(None)
        assert_same(results, [X * W])


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("webgl_engine.api.session.PICKLE_FORMAT", 99)
        pickled = pickle.dumps(we.InferenceSession(MODEL))
    with pytest.raises(ModelError, match="format 99"):
        pickle.loads(pickled)
