"""Trained models agree with ONNX Runtime, with every node in shaders."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from real_models import (
    KOKORO,
    MINILM,
    PIPER,
    SENTENCES,
    file_ends,
    packaged_model,
    phonemes,
    printed,
    tokens,
)
from support import relative_error, run_onnxruntime

import webgl_engine as we

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGE = "\n".join(SENTENCES)
HELLO = "həlˈoʊ wˈɜːld."  # noqa: RUF001


@pytest.fixture(scope="module", params=["compute", "fragment"])
def device(request):
    """Devices of their own, so that no other test has compiled their programs."""
    with we.Device(stage=request.param) as opened:
        yield opened


def paired_outputs(model, feeds, device):
    """For each feed, the first output of this engine and of ONNX Runtime."""
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return [(session.run(None, feed)[0], run_onnxruntime(model, feed)[0]) for feed in feeds]


def assert_same_probabilities(actual, expected):
    """A saturated softmax hides errors, and its logarithm does not."""
    assert relative_error(actual, expected) < 1e-4
    assert relative_error(np.log(actual + 1e-30), np.log(expected + 1e-30)) < 1e-4


def assert_prepared_for(model, device, seen, unseen):
    """After the `seen` feeds, the `unseen` ones record and compile next to nothing."""
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for feed in seen:
            session.run(None, feed)
        before = device.stats()
        for feed in unseen:
            actual = session.run(None, feed)[0]
    assert relative_error(actual, run_onnxruntime(model, feed)[0]) < 1e-3
    assert device.stats().programs_compiled - before.programs_compiled <= 2
    assert device.stats().recordings - before.recordings <= 2


def test_minilm_is_prepared_for_new_lengths(device):
    model = hf_hub_download(MINILM, "onnx/model.onnx")
    seen, unseen = (
        [tokens([PAGE * 3], length) for length in lengths]
        for lengths in ((8, 17, 32, 63), (9, 12, 14, 16, 21, 26, 31, 33, 40, 50, 62))
    )
    assert unseen[-1]["input_ids"].shape == (1, 62)
    assert_prepared_for(model, device, seen, unseen)


# fmt: off
OCR_SIZES = {
    "detect": ([(64, 96), (96, 160), (128, 128), (192, 224)],
               [(64, 128), (64, 224), (96, 96), (96, 128), (96, 224), (128, 96), (128, 160),
                (128, 192), (160, 96), (160, 160), (192, 128)]),
    "read": ([(48, width) for width in (64, 136, 256, 503)],
             [(48, width) for width in (72, 96, 113, 128, 168, 210, 248, 264, 320, 401, 496)]),
}
# fmt: on


@pytest.mark.parametrize("name", OCR_SIZES)
def test_ocr_is_prepared_for_new_sizes(name, device):
    seen, unseen = ([printed([PAGE], *size) for size in sizes] for sizes in OCR_SIZES[name])
    assert_prepared_for(packaged_model(name), device, seen, unseen)


def test_minilm(device):
    model = hf_hub_download(MINILM, "onnx/model.onnx")
    for pair in paired_outputs(model, [tokens(SENTENCES[:1]), tokens(SENTENCES)], device):
        assert relative_error(*pair) < 1e-4


def test_quantised_minilm(device):
    """ONNX Runtime's own settings change this model's result, so only its direction is compared."""
    model = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    feeds = [tokens(SENTENCES[:1]), tokens(SENTENCES)]
    for feed, pair in zip(feeds, paired_outputs(model, feeds, device), strict=True):
        pooled = [(states * feed["attention_mask"][..., None]).sum(axis=1) for states in pair]
        actual, expected = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in pooled)
        assert (actual * expected).sum(axis=1).min() > 0.98


def test_piper(device):
    feeds = [phonemes("jˈɛs."), phonemes(HELLO)]  # noqa: RUF001
    for pair in paired_outputs(hf_hub_download(*PIPER), feeds, device):
        assert relative_error(*pair) < 1e-3


def test_piper_is_prepared_for_new_sentences(device):
    seen, unseen = (
        [phonemes((HELLO * 3)[:length]) for length in lengths]
        for lengths in ((10, 25, 14, 21, 12), (11, 17, 20, 24))
    )
    assert_prepared_for(hf_hub_download(*PIPER), device, seen, unseen)


def spectrogram(sound):
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 512)[::128]
    return abs(np.fft.rfft(frames * np.hanning(512)))


def test_kokoro(device):
    """It takes the phase of bins that hold only rounding noise, so samples cannot be compared.

    ONNX Runtime's own spectrogram moves by up to 1 dB when the style changes in its sixth digit.
    """
    styles = [np.random.default_rng(seed).standard_normal((1, 256)) * 0.1 for seed in (1, 2)]
    feed = {"input_ids": np.array([[0, 61, 156, 102, 53, 61, 4, 0]]), "speed": np.float32([1])}
    feeds = [feed | {"style": style.astype(np.float32)} for style in styles]
    for actual, expected in paired_outputs(hf_hub_download(*KOKORO), feeds, device):
        assert np.isfinite(actual).all()
        ours, theirs = spectrogram(actual), spectrogram(expected)
        floor = 1e-4 * theirs.max()
        decibels = 20 * np.log10((ours + floor) / (theirs + floor))
        assert abs(decibels).mean() < 2.2


def test_ocr_detection(device):
    feeds = [printed([PAGE], 160, 256), printed([PAGE, SENTENCES[1]], 96, 128)]
    for actual, expected in paired_outputs(packaged_model("detect"), feeds, device):
        assert 0.05 < (expected > 0.5).mean() < 0.95
        assert relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("name", ["orient", "read"])
def test_ocr_of_lines(name, device):
    feeds = [printed(SENTENCES[:1], 48, 320), printed(SENTENCES[1:], 48, 192)]
    for pair in paired_outputs(packaged_model(name), feeds, device):
        assert_same_probabilities(*pair)


def test_magika(device):
    paths = [Path(__file__), ROOT / "examples" / "cat.jpg", ROOT / "LICENSE"]
    feeds = [file_ends(paths[:1]), file_ends(paths)]
    for pair in paired_outputs(packaged_model("magika"), feeds, device):
        assert_same_probabilities(*pair)


@pytest.mark.parametrize(("rate", "chunk", "batch"), [(16000, 576, 1), (8000, 288, 2)])
def test_silero_with_its_state_fed_back(rate, chunk, batch, device):
    speech = run_onnxruntime(hf_hub_download(*PIPER), phonemes(HELLO))[0].ravel()
    samples = np.interp(np.arange(0, speech.size, 22050 / rate), np.arange(speech.size), speech)
    audio = np.stack([samples, samples[::-1]][:batch]).astype(np.float32)
    model = packaged_model("silero")

    def listen(run):
        state, probabilities = np.zeros((2, batch, 128), np.float32), []
        for start in range(0, 12 * chunk, chunk):
            feed = {"input": audio[:, start : start + chunk], "state": state, "sr": np.array(rate)}
            probability, state = run(feed)
            probabilities.append(probability)
        return np.stack(probabilities), state

    expected = listen(lambda feed: run_onnxruntime(model, feed))
    with we.InferenceSession(model, device=device, fallback="error") as session:
        actual = listen(lambda feed: session.run(None, feed))
    assert expected[0].max() > 0.9
    assert_same_probabilities(actual[0], expected[0])
    assert relative_error(actual[1], expected[1]) < 1e-4
