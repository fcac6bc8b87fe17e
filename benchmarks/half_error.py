"""What `precision="float16"` costs trained models: `python -m benchmarks.half_error`."""

from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import webgl_engine as we
from benchmarks.workloads import Feeds
from examples.resnet import load_photo, load_resnet

PHOTO = Path(__file__).parents[1] / "examples" / "cat.jpg"
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "Half-precision textures hold twice as many weights in the same memory."


def report(name: str, model: str | bytes, feeds: Feeds) -> None:
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = reference.run(None, feeds)[0]
    with we.Device() as device:
        actual = we.InferenceSession(model, device=device, precision="float16").run(None, feeds)[0]
        peak = device.stats().peak_texture_bytes / 1e6
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        print(f"{name} on {device.renderer}: error {error:.1e}, peak {peak:.0f} MB")


def main() -> None:
    for name in ("resnet18", "resnet50"):
        report(name, load_resnet(name).SerializeToString(), {"image": load_photo(PHOTO)})
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    ids = np.array([tokenizer.encode(SENTENCE).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    report("minilm", hf_hub_download(MINILM, "onnx/model.onnx"), feeds)


if __name__ == "__main__":
    main()
