"""Trained ResNets agree with ONNX Runtime, with every node in shaders."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import relative_error

import webgl_engine as we
from examples.resnet import load_photo, load_resnet

pytestmark = pytest.mark.slow

PHOTO = Path(__file__).parents[1] / "examples" / "cat.jpg"
CATS = range(281, 286)


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def model(request):
    return load_resnet(request.param).SerializeToString()


def test_matches_onnxruntime(model, device):
    photo = load_photo(PHOTO)
    images = {
        "batch 1": photo,
        "batch 1, replayed on another image": -photo,
        "batch 2": np.concatenate([photo, photo[..., ::-1, :]]),
        "odd size": load_photo(PHOTO, (181, 131)),
    }
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    with we.InferenceSession(model, device=device, fallback="error") as session:
        logits = {name: session.run(None, {"image": image})[0] for name, image in images.items()}
    for name, image in images.items():
        (expected,) = reference.run(None, {"image": image})
        assert logits[name].shape == expected.shape, name
        assert relative_error(logits[name], expected) < 1e-4, name
    assert logits["batch 1"].argmax() in CATS
