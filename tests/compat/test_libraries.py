"""Libraries written for onnxruntime, unmodified, give the same results on the engine."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import relative_error

pytestmark = pytest.mark.slow


def on_both(library):
    def use(*launcher):
        command = [sys.executable, *launcher, Path(__file__).with_name("use_library.py"), library]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "FallbackWarning" not in done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    ours, theirs = use("-m", "webgl_engine", "exec"), use()
    assert ours["dispatches"] > 0 == theirs["dispatches"]
    assert (ours["real_onnxruntime"], theirs["real_onnxruntime"]) == (False, True)
    return ours, theirs


def test_rapidocr():
    ours, theirs = on_both("rapidocr")
    assert ours["texts"] == theirs["texts"] == ["Shaders read this", "Invoice 40275"]
    assert ours["boxes"] == theirs["boxes"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)


def test_magika():
    ours, theirs = on_both("magika")
    assert ours["labels"] == theirs["labels"] == ["jpeg", "txt", "python"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-4)


def test_piper():
    ours, theirs = on_both("piper")
    assert len(theirs["sentences"]) == 2
    for got, wanted in zip(ours["sentences"], theirs["sentences"], strict=True):
        assert relative_error(got, wanted) < 1e-3


def test_fastembed():
    ours, theirs = on_both("fastembed")
    assert relative_error(ours["vectors"], theirs["vectors"]) < 1e-4
