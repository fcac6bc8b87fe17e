import functools
import os

import pytest

import webgl_engine as we
from webgl_engine.errors import UnsupportedError
from webgl_engine.kernels import tuning
from webgl_engine.plans import inlining
from webgl_engine.plans.capabilities import Capabilities

# onnxruntime, the tests' reference, otherwise reports its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODES = {
    "compute": {"stage": "compute"},
    "fragment": {"stage": "fragment"},
    "limited": {"stage": "fragment", "float_readback": False, "max_texture_size": 1024},
}

# The modes that are left to the slow tests, by folder or file. The limited mode runs the fragment
# mode's shaders again, and outside kernels/ most shaders are the same on both stages. Of the two
# forms of a reduction, the quick tests take the one that real GPUs do.
BOTH = ("fragment", "limited")
SLOW_MODES = {
    "api": BOTH,
    "contrib": BOTH,
    "decoders": BOTH,
    "frames": BOTH,
    "kernels": ("limited",),
    "ops": (*BOTH, "passes"),
    "plans": BOTH,
    "runtime": BOTH,
    "test_fault_cases.py": BOTH,
    "test_generated_graphs.py": BOTH,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        mode = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        is_left = any(mode in SLOW_MODES.get(name, ()) for name in item.path.parts[-2:])
        if is_left and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.other_mode)


@functools.cache
def has_doubles():
    with we.Device() as opened:
        return opened.context.capabilities.doubles


@pytest.fixture(autouse=True)
def refusal_of_doubles(request):
    """On OpenGL ES, a test that computes in float64 may be refused. It may not be wrong."""
    test = request.node
    if ("float64" in test.name or test.get_closest_marker("doubles")) and not has_doubles():
        request.applymarker(pytest.mark.xfail(reason="no doubles", raises=UnsupportedError))


@pytest.fixture(scope="session", params=MODES)
def device(request):
    """A real device, in each of the three modes."""
    with we.Device(**MODES[request.param]) as opened:
        yield opened


@pytest.fixture(scope="session")
def compute_device():
    with we.Device(stage="compute") as opened:
        yield opened


@pytest.fixture
def work_groups(monkeypatch):
    """Take the path of a real GPU on any compute device."""
    monkeypatch.setattr(Capabilities, "uses_work_groups", property(lambda c: c.stage == "compute"))


@pytest.fixture
def force_tiling(compute_device, monkeypatch):
    """A tiling is halved if it needs over 32 KB of shared memory, and the device has too little."""
    room = max(compute_device.context.capabilities.shared_memory_bytes, 1 << 15)

    def force(tiling):
        if 16 * tiling.shared_quads > room:
            halved = ("slices", "step") if tiling.slices > 1 else ("rows",)
            tiling = tiling._replace(**{name: getattr(tiling, name) // 2 for name in halved})
        monkeypatch.setattr(tuning.Chooser, "choose", lambda *arguments: tiling)

    return force


@pytest.fixture
def no_inlining(monkeypatch):
    """For counting dispatches: which steps are inlined depends on the device."""
    monkeypatch.setattr(inlining, "_pays", lambda *arguments: False)
