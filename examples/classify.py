"""Name what is in a photo, with a trained ResNet-18 running in OpenGL shaders.

    python examples/classify.py [photo]

The default photo, cat.jpg, is "Chelsea the cat" by Stefan van der Walt (CC0), from scikit-image.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from resnet import load_photo, load_resnet

import webgl_engine as we


def imagenet_labels() -> dict[str, str]:
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    return dict(json.loads(config.read_bytes())["id2label"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Name what is in a photo.")
    parser.add_argument("photo", nargs="?", type=Path, default=Path(__file__).with_name("cat.jpg"))
    try:
        feeds = {"image": load_photo(parser.parse_args().photo)}
    except OSError as error:
        parser.error(str(error))
    model, labels = load_resnet("resnet18"), imagenet_labels()

    milliseconds = []
    with we.Device() as device, we.InferenceSession(model, device=device) as session:
        for _ in range(2):
            start = time.perf_counter()
            (logits,) = session.run(None, feeds)
            milliseconds.append(1000 * (time.perf_counter() - start))
        renderer = device.renderer

    odds = np.exp(logits[0] - logits.max())
    for index in np.argsort(-odds)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[str(index)]}")
    print(f"\nRenderer: {renderer}")
    print(f"Time: {milliseconds[1]:.1f} ms ({milliseconds[0]:.0f} ms at first, with compiling)")


if __name__ == "__main__":
    try:
        main()
    except we.EngineError as error:
        raise SystemExit(f"error: {error}") from None
