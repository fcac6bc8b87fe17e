import os

import pytest

import webgl_engine as we
from webgl_engine.plans.capabilities import Capabilities

# onnxruntime, the tests' reference, otherwise reports its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODES = {
    "compute": {"stage": "compute"},
    "fragment": {"stage": "fragment"},
    "limited": {"stage": "fragment", "float_readback": False, "max_texture_size": 1024},
}

# The modes that are left to the slow tests, by folder or file. The limited mode runs the fragment
# mode's shaders again, and the operators' shaders are the same on both stages.
SLOW_MODES = {
    "ops": ("fragment", "limited"),
    "test_fault_cases.py": ("limited",),
    "test_generated_graphs.py": ("limited",),
    "test_new_shapes.py": ("limited",),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        mode = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if any(mode in SLOW_MODES.get(name, ()) for name in item.path.parts[-2:]):
            item.add_marker(pytest.mark.slow)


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
