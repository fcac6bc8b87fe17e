"""Libraries written for onnxruntime, unmodified, give the same results on the engine."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from environments import interpreters
from huggingface_hub import hf_hub_download
from installed import run
from real_models import MINILM, PIPER, phonemes
from support import relative_error, run_onnxruntime

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
MINILM_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx")


def use(python, *arguments, stand_in):
    launcher = ["-m", "webgl_engine", "exec"] if stand_in else []
    done = run(python, *launcher, HERE / "use_library.py", *arguments)
    assert "FallbackWarning" not in done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert (report.pop("dispatches") > 0) == stand_in != report.pop("real_onnxruntime")
    return report


def on_both(library):
    return [use(sys.executable, library, stand_in=stand_in) for stand_in in (True, False)]


def speech():
    """Two phrases, each after a second of silence, at 16 kHz."""
    parts = []
    for phrase in ("həlˈoʊ ðˈɛɹ.", "ʃˈeɪdɚz spˈiːk."):  # noqa: RUF001
        sound = run_onnxruntime(hf_hub_download(*PIPER), phonemes(phrase))[0].ravel()
        times = np.arange(0, len(sound), 22050 / 16000)
        parts += [np.zeros(16000), np.interp(times, np.arange(len(sound)), sound)]
    return np.concatenate([*parts, np.zeros(16000)]).astype(np.float32)


@pytest.fixture(scope="module")
def on_local_models(tmp_path_factory):
    """As `on_both`, for the `libraries` extra. It must not matter if onnxruntime is installed."""
    whole, bare = interpreters()
    run(bare, "-c", "from importlib.util import find_spec; assert not find_spec('onnxruntime')")
    folder = tmp_path_factory.mktemp("models")
    run(whole, HERE / "make_models.py", folder)
    (folder / "minilm" / "onnx").mkdir(parents=True)
    for name in MINILM_FILES:
        shutil.copy(hf_hub_download(MINILM, name), folder / "minilm" / name)
    np.save(folder / "speech.npy", speech())

    def compare(library):
        ours = use(whole, library, folder, stand_in=True)
        assert use(bare, library, folder, stand_in=True) == ours
        return ours, use(whole, library, folder, stand_in=False)

    return compare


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


def test_optimum(on_local_models):
    ours, theirs = on_local_models("optimum")
    assert len(theirs["tensors"]) == 12
    for name, wanted in theirs["tensors"].items():
        if "tokens" in name:
            assert ours["tensors"][name] == wanted, name
        else:
            assert relative_error(ours["tensors"][name], wanted) < 1e-4, name


def test_sentence_transformers(on_local_models):
    ours, theirs = on_local_models("sentence_transformers")
    assert relative_error(ours["vectors"], theirs["vectors"]) < 1e-4


def test_insightface(on_local_models):
    ours, theirs = on_local_models("insightface")
    assert len(theirs["bbox"]) == 3
    for key in ("bbox", "kps"):
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-2)
    # A face is cut out as bytes, a few of which round the other way.
    assert relative_error(ours["embedding"], theirs["embedding"]) < 1e-3


def test_rembg(on_local_models):
    ours, theirs = on_local_models("rembg")
    assert np.std(theirs["alpha"]) > 10
    np.testing.assert_allclose(ours["alpha"], theirs["alpha"], atol=2)


def test_faster_whispers_voice_detector(on_local_models):
    ours, theirs = on_local_models("faster_whisper")
    assert len(theirs["spans"]) == 2
    assert ours["spans"] == theirs["spans"]
    np.testing.assert_allclose(ours["chances"], theirs["chances"], atol=1e-4)


def test_kokoro_onnx(on_local_models):
    ours, theirs = on_local_models("kokoro_onnx")
    for got, wanted in zip(ours["sounds"], theirs["sounds"], strict=True):
        assert relative_error(got, wanted) < 1e-4
