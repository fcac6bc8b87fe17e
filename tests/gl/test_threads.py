"""Threads, forks, Ctrl-C, closing and exiting: a right answer or an error, never a hang."""

import ctypes
import gc
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import make_model, node, normal, texels_of

import webgl_engine as we
from webgl_engine.errors import ClosedError, DeviceError
from webgl_engine.gl.attach.application import is_released
from webgl_engine.gl.platform import egl
from webgl_engine.gl.platform.binding import current_binding

WEIGHTS = normal(8, 8)
MODEL = make_model(
    [node("MatMul", "x w", "a"), node("Relu", "a", "b"), node("MatMul", "b w")],
    {"x": normal(1, 8)},
    {"w": WEIGHTS},
)


def assert_answers(session, rows=3, seed=0):
    x = normal(rows, 8, seed=seed)
    (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, np.maximum(x @ WEIGHTS, 0) @ WEIGHTS, rtol=1e-4, atol=1e-4)


def on_new_thread(function, *arguments, **keywords):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments, **keywords).result(60)


def run_script(code, **variables):
    """Run in a process of its own, where a hang or a crash can be seen."""
    source = "from test_threads import *\n" + textwrap.dedent(code)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command, folder = [sys.executable, "-W", "ignore", "-c", source], Path(__file__).parent
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def hammer(sessions):
    def work(number):
        for seed in range(25):
            assert_answers(sessions[(number + seed) % len(sessions)], 1 + seed % 5, seed + number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_on_one_session(device):
    with we.InferenceSession(MODEL, device=device) as session:
        hammer([session])


def test_eight_threads_on_sessions_of_two_devices():
    with we.Device() as first, we.Device(stage="fragment") as second:
        hammer([we.InferenceSession(MODEL, device=device) for device in (first, second)])


def test_two_threads_feed_each_device_from_the_other():
    x = normal(3, 8)

    def work(device, other):
        session, foreign = we.InferenceSession(MODEL, device=device), we.Tensor(x).to(other)
        return [session.run(None, {"x": foreign})[0] for _ in range(200)]

    with we.Device() as first, we.Device() as second, ThreadPoolExecutor(2) as threads:
        results = np.array(list(threads.map(work, (first, second), (second, first))))
    assert np.abs(results - np.maximum(x @ WEIGHTS, 0) @ WEIGHTS).max() < 1e-4


def test_threads_that_wait_for_each_others_device_do_not_hang():
    both_inside = threading.Barrier(2)

    def read_across(device, foreign):
        with device.context:
            both_inside.wait(60)
            try:
                return foreign.numpy().tolist()
            except DeviceError as error:
                return str(error)

    with we.Device() as first, we.Device() as second, ThreadPoolExecutor(2) as threads:
        tensors = [we.Tensor([7]).to(device) for device in (second, first)]
        outcomes = list(threads.map(read_across, (first, second), tensors))
    assert any("each other" in outcome for outcome in outcomes)
    assert all(outcome == [7] or "each other" in outcome for outcome in outcomes)


def test_a_session_is_created_used_and_collected_on_different_threads():
    device = on_new_thread(we.Device)
    sessions = [on_new_thread(we.InferenceSession, MODEL, device=device)]
    on_new_thread(assert_answers, sessions[0])
    assert device.stats().texture_bytes > 0
    on_new_thread(lambda: (sessions.clear(), gc.collect()))
    assert device.stats().texture_bytes == 0
    on_new_thread(device.close)


def test_collecting_on_one_device_frees_nothing_of_another():
    """Both contexts number their textures from 1."""
    with we.Device() as first, we.Device() as second:
        dropped, kept = (we.InferenceSession(MODEL, device=device) for device in (first, second))
        assert_answers(dropped)
        assert_answers(kept)
        with second.context:
            del dropped
            gc.collect()
        assert_answers(kept)
        assert first.stats().texture_bytes == 0


def test_a_tensor_dropped_on_another_thread_is_deleted_in_its_context():
    with we.Device() as device:
        with we.InferenceSession(MODEL, device=device) as session:
            outputs = session.run_tensors(None, {"x": normal(2, 8)})
        gpu, name = device.context, outputs[0].storage.home.name
        on_new_thread(outputs.clear)
        device.finish()
        with gpu:
            assert not gpu.gl.IsTexture(name) & 1


def test_a_device_dropped_with_its_session_is_freed():
    device = we.Device()
    session = we.InferenceSession(MODEL, device=device)
    outputs = session.run_tensors(None, {"x": normal(2, 8)})
    context, reference = device.context.native.moderngl, weakref.ref(device)
    del device, session, outputs
    gc.collect()
    gc.collect()
    assert reference() is None
    assert is_released(context)


@pytest.mark.parametrize("stage", ["compute", "fragment"])
def test_waiting_for_the_gpu_lets_other_threads_run(stage):
    """With no forced switches, the watcher sees the main thread only where that gave up the GIL."""
    x, seen, done = normal(256, 256), set(), threading.Event()
    main, interval = threading.get_ident(), sys.getswitchinterval()

    def watch():
        while not done.wait(0.0002):
            seen.add(sys._current_frames()[main].f_code.co_qualname)

    waits = {"issue", "_read_pixels", "StagingBuffer._pass_marks"}
    with we.Device(stage=stage) as device:
        session = we.InferenceSession(make_model(node("MatMul", "x x"), {"x": x}), device=device)
        session.run(None, {"x": x})
        watcher = threading.Thread(target=watch)
        sys.setswitchinterval(100)
        try:
            watcher.start()
            for _ in range(2000):
                session.run(None, {"x": x})
                if seen & waits:
                    break
        finally:
            done.set()
            sys.setswitchinterval(interval)
            watcher.join()
    assert seen & waits


def test_no_fence_is_waited_for_with_the_gil_held(monkeypatch):
    """A software renderer has finished by then, so the watcher above cannot see this wait."""
    with we.Device() as device:
        driver, patience = device.context, []
        driver.maps_buffers, poll = True, driver.gl.ClientWaitSync

        def noting(fence, flags, nanoseconds):
            patience.append(nanoseconds.value)
            return poll(fence, flags, nanoseconds)

        monkeypatch.setattr(driver.gl, "ClientWaitSync", noting)
        session = we.InferenceSession(MODEL, device=device)
        for _ in range(2):
            assert_answers(session, rows=10_000)
    assert set(patience) == {0}


def test_use_after_close_raises():
    device = we.Device()
    session = we.InferenceSession(MODEL, device=device)
    (tensor,) = session.run_tensors(None, {"x": normal(2, 8)})
    device.close()
    device.close()
    for use in (
        lambda: assert_answers(session),
        lambda: assert_answers(we.InferenceSession(MODEL, device=device)),
        tensor.numpy,
        device.finish,
    ):
        with pytest.raises(ClosedError):
            use()
    session.close()
    assert device.stats().texture_bytes == 0


def test_closing_waits_for_the_run_under_way():
    device, started = we.Device(), threading.Event()
    session = we.InferenceSession(MODEL, device=device)

    def work():
        while True:
            assert_answers(session)
            started.set()

    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(work)
        started.wait(60)
        device.close()
        assert isinstance(worker.exception(60), ClosedError)


def test_closing_leaves_the_context_to_the_thread_that_is_using_it():
    device = we.Device()
    session = we.InferenceSession(MODEL, device=device)
    with ThreadPoolExecutor(1) as thread, device.context:
        closing = thread.submit(device.close)
        with pytest.raises(TimeoutError):
            closing.result(0.2)
        assert_answers(session)
    assert device.context.closed


def test_a_forked_child_is_refused_at_once_and_the_parent_goes_on():
    output = run_script("""
        session = we.InferenceSession(MODEL)
        assert_answers(session)
        if (child := os.fork()) == 0:
            for use in (lambda: assert_answers(session), we.Device, we.Device.attach,
                        lambda: we.InferenceSession(MODEL)):
                try:
                    use()
                except DeviceError as error:
                    print(error)
            session.close()
            session.device.close()
            sys.stdout.flush()
            os._exit(0)  # As multiprocessing does. Mesa's own exit handlers crash after a fork.
        assert (status := os.waitpid(child, 0)[1]) == 0, status
        assert_answers(session)
    """)
    assert output.count("'spawn' method") == 4


def interrupt_everywhere(session, next_rows, stride):
    """Send SIGINT at each `stride`th point at which Python takes signals, and see what is left."""
    for count, position in enumerate(itertools.count(1, stride)):
        points = itertools.count(1)

        def profile(frame, event, argument, points=points, position=position):
            if event in ("call", "c_return") and next(points) == position:
                # As the interpreter does on a signal. A real one would land inside this function.
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

        x = normal(next_rows(), 8)
        try:
            sys.setprofile(profile)
            session.run(None, {"x": x})
            sys.setprofile(None)
        except KeyboardInterrupt:
            pass
        else:
            assert next(points) <= position, "the interrupt was lost"
            return count
        finally:
            sys.setprofile(None)
        assert current_binding() is None
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        on_new_thread(assert_answers, session, len(x))


@pytest.mark.slow
@pytest.mark.parametrize("stride", [5, 1])
def test_ctrl_c_at_any_point_of_a_run_or_a_recording(stride):
    run_script(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = we.InferenceSession(MODEL)
        assert_answers(session)
        assert interrupt_everywhere(session, lambda: 3, {stride}) > 100 / {stride}
        fresh_rows = itertools.cycle(range(4, 60))
        from webgl_engine.runtime.stretches import Stretch
        Stretch._fitting = lambda *arguments: None  # So that every new size is recorded.
        assert interrupt_everywhere(session, fresh_rows.__next__, {5 * stride}) > 20
    """)


def test_real_ctrl_c_stops_a_long_run_and_leaves_the_session_usable():
    run_script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, random = we.InferenceSession(MODEL), np.random.default_rng(0)
        assert_answers(session)
        for _ in range(100):
            timer = threading.Timer(random.uniform(0, 0.004), os.kill, (os.getpid(), signal.SIGINT))
            ready = threading.Event()
            sender = threading.Thread(target=lambda: (ready.wait(), timer.run()))
            sender.start()
            try:
                ready.set()
                while True:
                    session.run(None, {"x": np.ones((random.integers(1, 60), 8), np.float32)})
            except KeyboardInterrupt:
                sender.join()
            on_new_thread(assert_answers, session)
    """)


def test_ctrl_c_reaches_a_thread_that_waits_for_its_turn():
    run_script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, taken, finished = we.InferenceSession(MODEL), threading.Event(), threading.Event()

        def occupy():
            with session.device.context:
                taken.set()
                finished.wait(0.2)
                os.kill(os.getpid(), signal.SIGINT)
                finished.wait()

        threading.Thread(target=occupy).start()
        with pytest.raises(KeyboardInterrupt):
            taken.wait()
            assert_answers(session)
        finished.set()
        assert_answers(session)
    """)


@pytest.mark.parametrize("stage", ["compute", pytest.param("fragment", marks=pytest.mark.slow)])
def test_the_interpreter_exits_with_sessions_open_and_threads_running(stage):
    script = """
        session, started = we.InferenceSession(MODEL), threading.Event()
        kept = session.run_tensors(None, {"x": normal(2, 8)})
        x = normal(3000, 8)

        def work():
            while True:
                session.run(None, {"x": x})
                started.set()

        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    run_script(script, WEBGL_ENGINE_STAGE=stage)


def occupy_for_ever(current, taken):
    with current:
        taken.set()
        threading.Event().wait()


def test_the_interpreter_exits_while_a_daemon_thread_has_the_device():
    run_script("""
        device, taken = we.Device(), threading.Event()
        arguments = device.context, taken
        threading.Thread(target=occupy_for_ever, args=arguments, daemon=True).start()
        taken.wait()
    """)


def test_a_context_destroyed_under_the_engine_is_an_error():
    with we.Device() as device:
        session = we.InferenceSession(MODEL, device=device)
        assert_answers(session)
        display, *_, context = map(ctypes.c_void_p, device.context.native.binding.handles)
        assert ctypes.CDLL("libEGL.so.1").eglDestroyContext(display, context)
        with pytest.raises(DeviceError, match="destroyed or lost"):
            assert_answers(session)


def test_the_context_asks_to_be_told_of_a_reset(device):
    reset_notification_strategy, lose_context_on_reset = 0x8256, 0x8252
    gpu = device.context
    with gpu:
        assert gpu.gl.integer(reset_notification_strategy) == lose_context_on_reset


def test_a_driver_that_cannot_tell_of_a_reset_still_opens(monkeypatch):
    monkeypatch.setattr(egl, "_LOSE_CONTEXT_ON_RESET", 1)  # Every driver refuses this strategy.
    with we.Device(stage="compute") as device:
        assert_answers(we.InferenceSession(MODEL, device=device))


def test_opening_a_device_leaves_the_threads_choice_of_api():
    library, opengl_es = ctypes.CDLL("libEGL.so.1"), 0x30A0

    def open_and_run():
        assert library.eglBindAPI(opengl_es)
        with we.Device() as device:
            assert_answers(we.InferenceSession(MODEL, device=device))
        return library.eglQueryAPI()

    assert on_new_thread(open_and_run) == opengl_es


def test_the_context_of_a_texture_can_be_entered_and_attached_to():
    with we.Device() as device:
        manager, values = we.TensorManager(device), np.arange(4, dtype=np.int32)
        tensor_id = manager.reserve()
        manager.upload(tensor_id, values)
        texture = manager.ensure(tensor_id, "int32", [4])
        with texture.ctx:
            assert texels_of(texture).tobytes().startswith(values.tobytes())
        with we.Device.attach(texture.ctx) as attached:
            assert_answers(we.InferenceSession(MODEL, device=attached))


def test_closing_a_device_destroys_its_context():
    with we.Device() as device:
        binding = device.context.native.binding
    with pytest.raises(DeviceError, match="destroyed"):
        on_new_thread(binding.bind)


@pytest.mark.parametrize("sign", ["reset status", "error flag", "failure to link"])
def test_a_reset_is_an_error_from_then_on(monkeypatch, sign):
    """No test can reset a GPU, so some entry points answer as they do after a reset."""
    pending, load = [], egl.EglContext.load_opengl_function
    status = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: pending.pop() if pending else 0)

    def address_of(context, name):
        is_status = name.startswith("glGetGraphicsResetStatus")
        return ctypes.cast(status, ctypes.c_void_p).value if is_status else load(context, name)

    monkeypatch.setattr(egl.EglContext, "load_opengl_function", address_of)
    with we.Device() as device:
        session, driver = we.InferenceSession(MODEL, device=device), device.context
        with monkeypatch.context() as patch:
            if sign == "failure to link":
                patch.setattr(driver.blocking, "GetProgramiv", lambda *arguments: None)
            else:
                assert_answers(session)
            if sign == "error flag":
                patch.setattr(driver.gl, "GetError", lambda: 0x0507)
            else:
                pending.append(0x8255)
            with pytest.raises(DeviceError, match="lost"):
                assert_answers(session)
        with pytest.raises(DeviceError, match="lost"):
            assert_answers(session)
        session.close()


def test_without_a_driver_the_error_says_what_to_install(tmp_path):
    script = """
        try:
            we.InferenceSession(MODEL)
        except DeviceError as error:
            print(error)
    """
    output = run_script(script, __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "no usable OpenGL driver" in output
    assert "libgl1-mesa-dri" in output or "libEGL_nvidia" in output
