"""Usage: use_library.py LIBRARY. Uses it as its manual says, and prints the results as JSON.

Nothing here asks for the engine: `webgl-engine exec` brings it in.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[2]


def use_rapidocr():
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 200), "white")
    for row, text in enumerate(["Shaders read this", "Invoice 40275"]):
        font = ImageFont.load_default(44)
        ImageDraw.Draw(page).text((30, 30 + 80 * row), text, "black", font)
    result = RapidOCR()(np.asarray(page))
    return {"texts": result.txts, "scores": result.scores, "boxes": result.boxes.tolist()}


def use_magika():
    from magika import Magika

    files = [ROOT / "examples" / "cat.jpg", ROOT / "LICENSE", Path(__file__)]
    results = Magika().identify_paths(files)
    return {"labels": [r.output.label for r in results], "scores": [r.score for r in results]}


def use_piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json")]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(*files).synthesize("Hello there. Shaders speak.", without_noise)
    return {"sentences": [chunk.audio_float_array.tolist() for chunk in chunks]}


def use_fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub.constants import HF_HOME

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    texts = ["Hello there.", "A longer sentence, which is about shaders."]
    vectors = TextEmbedding(name, cache_dir=f"{HF_HOME}/fastembed").embed(texts)
    return {"vectors": [vector.tolist() for vector in vectors]}


def dispatches():
    device = sys.modules.get("webgl_engine.api.device")
    return device.default_device().stats().dispatches if device else 0


if __name__ == "__main__":
    report = globals()[f"use_{sys.argv[1]}"]()
    native = [name for name in sys.modules if name.endswith("onnxruntime_validation")]
    print(json.dumps(report | {"dispatches": dispatches(), "real_onnxruntime": bool(native)}))
