"""Tiny transformers as PyTorch's two exporters write them (see exports/export.py)."""

from pathlib import Path

import numpy as np
import pytest
from support import normal, relative_error, run_onnxruntime

import webgl_engine as we

pytestmark = pytest.mark.slow


def text(batch, length):
    ids = np.random.default_rng(length).integers(0, 50, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


FEEDS = {
    "vit": [{"pixel_values": normal(batch, 3, 24, 24)} for batch in (1, 3)],
    "llama": [text(1, 5), text(3, 13)],
}


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", FEEDS)
def test_matches_onnxruntime(name, exporter, device):
    path = Path(__file__).parent / "exports" / f"{name}_{exporter}.onnx"
    with we.InferenceSession(path, device=device, fallback="error") as session:
        for feed in FEEDS[name]:
            assert relative_error(session.run(None, feed)[0], run_onnxruntime(path, feed)[0]) < 1e-4
