"""What a release promised still holds: its interface, and the files that users stored with it."""

import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import check, make_model, node, normal

import webgl_engine as we
from webgl_engine.kernels import tuning

FOLDER = Path(__file__).parent


@pytest.fixture(scope="module")
def interface():
    """Listed in a process of its own, since it stands in for onnxruntime."""
    script = [sys.executable, FOLDER / "interface.py"]
    return json.loads(subprocess.run(script, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("listing", sorted(FOLDER.glob("interface-*.json")), ids=lambda p: p.stem)
def test_every_released_name_takes_the_same_calls(interface, listing):
    released = json.loads(listing.read_text())
    assert released.keys() - interface.keys() == set()
    for name, then in released.items():
        if then is not None:
            now = interface[name]
            assert [parameter for parameter in now if parameter in then] == then, name
            # A new parameter is optional, and takes no position that an old one had.
            for index, (_, kind, default) in enumerate(now):
                if now[index] not in then:
                    is_last = not any(parameter in then for parameter in now[index:])
                    assert default and (kind == "KEYWORD_ONLY" or is_last), name


def test_a_pickle_without_a_format_number_opens_whole():
    with pickle.loads((FOLDER / "session-abe9c0e.pickle").read_bytes()) as session:
        assert type(session) is we.InferenceSession
        for twin in (session, pickle.loads(pickle.dumps(session))):
            assert twin.run(None, {"x": [[1, 2]]})[0].tolist() == [[10, 200]]
            assert twin.device.stage == "fragment"
            assert twin.get_providers() == ["OpenGLExecutionProvider"]
            level = we.GraphOptimizationLevel.ORT_ENABLE_BASIC
            assert twin.get_session_options() == we.SessionOptions(level)


def test_a_pickle_that_holds_a_path_opens(tmp_path):
    model = make_model(node("Mul", "x gain"), {"x": normal(1, 2)}, {"gain": np.float32([10, 100])})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)

    class Relocating(pickle.Unpickler):
        """The model was in another folder when the pickle was made."""

        def find_class(self, module, name):
            if name == "PosixPath":
                return lambda *parts: tmp_path / parts[-1]
            return super().find_class(module, name)

    with (FOLDER / "session-with-path-abe9c0e.pickle").open("rb") as file:
        session = Relocating(file).load()
    for twin in (pickle.loads(pickle.dumps(session)), session):
        assert twin.run(None, {"x": [[1, 2]]})[0].tolist() == [[10, 200]]


def test_a_tuning_cache_of_format_1_is_followed(compute_device, monkeypatch):
    path = FOLDER / "tilings-abe9c0e.json"
    monkeypatch.setattr(tuning, "cache_path", lambda driver: path)
    context, driver = compute_device.context, json.loads(path.read_text())["driver"]
    then = dataclasses.replace(context.capabilities, driver=driver, is_software=True)
    monkeypatch.setattr(context, "capabilities", then)
    monkeypatch.delattr(tuning.tilings, "rank")
    check(compute_device, node("MatMul", "a w"), {"a": normal(32, 64)}, {"w": normal(64, 32)})
