"""What test_windows.py has Windows' Python run, in the folder that it has prepared."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import moderngl
import numpy as np

import webgl_engine as we

MODEL, FEEDS, EXPECTED = "модель 模型.onnx", {"x": np.load("вход 1.npy")}, np.load("expected.npy")


def check(session):
    np.testing.assert_allclose(session.run(None, FEEDS)[0], EXPECTED, atol=1e-5)


for stage in ("compute", "fragment"):
    # The thread that makes the device has ended before it is used.
    with ThreadPoolExecutor(1) as pool:
        device = pool.submit(we.Device, stage=stage).result()
    with device, we.InferenceSession(MODEL, device=device, fallback="error") as session:
        assert device.stage == stage
        check(session)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, [session] * 16))
        assert session.profile(FEEDS).seconds > 0
        with pickle.loads(pickle.dumps(session)) as again:
            check(again)

# Only the default device's thread may be left.
for thread in [each for each in threading.enumerate() if each.daemon]:
    thread.join(1)
assert threading.active_count() <= 2

application = moderngl.create_context(430, standalone=True)
pixels = np.random.default_rng(0).integers(256, size=(5, 6, 4), dtype=np.uint8)
frame = application.texture((6, 5), 4, pixels.tobytes())
for given in (application, None):
    with we.Device.attach(given) as device, we.InferenceSession(MODEL, device=device) as session:
        check(session)
        tensor = we.Tensor.from_texture(frame, device=device, channels=4)
        assert tensor.to_texture(into=application.texture((6, 5), 4)).read() == pixels.tobytes()
print(sys.platform, "passed")
