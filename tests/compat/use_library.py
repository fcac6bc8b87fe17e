"""Usage: use_library.py LIBRARY [FOLDER]. Uses it as its manual says, and prints JSON results.

The folder holds what make_models.py wrote. Nothing here asks for the engine: `webgl-engine exec`
brings it in.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[2]
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["Hello there.", "A longer sentence, which is about shaders."]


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

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    vectors = TextEmbedding(MINILM, cache_dir=f"{HF_HOME}/fastembed").embed(TEXTS)
    return {"vectors": [vector.tolist() for vector in vectors]}


def use_optimum(folder):
    import torch
    from optimum import onnxruntime as optimum
    from transformers import AutoTokenizer

    # It imports its parts on demand, and some of them import onnxruntime's tools.
    for name in optimum.__all__:
        getattr(optimum, name)

    words = AutoTokenizer.from_pretrained(folder / "minilm")(TEXTS, padding=True)
    words = words.convert_to_tensors("pt")
    ids = torch.tensor([[5, 17, 42, 8, 99], [3, 3, 64, 21, 7]])
    prompt = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    greedy = {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}

    extractor = optimum.ORTModelForFeatureExtraction.from_pretrained(
        folder / "minilm", subfolder="onnx"
    )
    classifier = optimum.ORTModelForSequenceClassification.from_pretrained(folder / "bert")
    generators = {
        "decoder": optimum.ORTModelForCausalLM.from_pretrained(folder / "gpt2"),
        "merged": optimum.ORTModelForSeq2SeqLM.from_pretrained(folder / "t5", use_merged=True),
    }
    assert "use_cache_branch" in generators["merged"].decoder.input_names

    results = {}
    for style, use_io_binding in (("arrays", False), ("pointers", True)):
        for model in (extractor, classifier, *generators.values()):
            model.use_io_binding = use_io_binding
        results[f"features, {style}"] = extractor(**words).last_hidden_state
        results[f"classes, {style}"] = classifier(**prompt, token_type_ids=ids % 2).logits
        for name, model in generators.items():
            generated = model.generate(**prompt, **greedy)
            results[f"{name} tokens, {style}"] = generated.sequences
            results[f"{name} logits, {style}"] = torch.stack(generated.logits)
    return {"tensors": {name: tensor.tolist() for name, tensor in results.items()}}


def use_sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder / "minilm"), backend="onnx")
    return {"vectors": model.encode(TEXTS).tolist()}


def use_insightface(folder):
    from insightface.app import FaceAnalysis

    analysis = FaceAnalysis(str(folder / "faces"))
    analysis.prepare(ctx_id=0, det_size=(160, 160))
    faces = analysis.get(np.asarray(Image.open(ROOT / "examples" / "cat.jpg")), max_num=3)
    return {key: [face[key].tolist() for face in faces] for key in ("bbox", "kps", "embedding")}


def use_rembg(folder):
    # It opens only the models in its own folder.
    os.environ["U2NET_HOME"] = str(folder)
    # Its import would spend a minute on compiling the alpha matting, which is not used.
    os.environ["NUMBA_DISABLE_JIT"] = "1"
    from rembg import new_session, remove

    session = new_session("u2net_custom", model_path=str(folder / "segmenter.onnx"))
    cutout = remove(Image.open(ROOT / "examples" / "cat.jpg"), session=session)
    return {"alpha": np.asarray(cutout.getchannel("A")).tolist()}


def use_faster_whisper(folder):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    sound = np.load(folder / "speech.npy")
    spans = get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=500))
    return {"spans": spans, "chances": get_vad_model()(sound[: 512 * 100]).tolist()}


def use_kokoro_onnx(folder):
    from kokoro_onnx import Kokoro
    from onnxruntime import InferenceSession

    model, voices = str(folder / "speaker.onnx"), str(folder / "voices.npz")
    speakers = Kokoro(model, voices), Kokoro.from_session(InferenceSession(model), voices)
    sounds = [one.create(text, "narrator")[0] for one, text in zip(speakers, TEXTS, strict=True)]
    return {"sounds": [sound.tolist() for sound in sounds]}


def dispatches():
    device = sys.modules.get("webgl_engine.api.device")
    return device.default_device().stats().dispatches if device else 0


def stay_offline(event, arguments):
    """An exit, because libraries catch the errors of a connection and carry on."""
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(f"{event}{arguments}: with local models, no network is needed", file=sys.stderr)
        os._exit(1)


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.addaudithook(stay_offline)
    report = globals()[f"use_{sys.argv[1]}"](*map(Path, sys.argv[2:]))
    native = [name for name in sys.modules if name.endswith("onnxruntime_validation")]
    print(json.dumps(report | {"dispatches": dispatches(), "real_onnxruntime": bool(native)}))
