"""The examples and benchmarks run as a user would run them, and say the right things."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import ExifTags, Image

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def python(*args, cwd, status=0):
    done = subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_upscaler_beats_bicubic_on_unseen_scenes(tmp_path):
    output = python(EXAMPLES / "upscale" / "upscale.py", "5", "6", cwd=tmp_path).stdout
    scores = re.findall(r"bicubic ([\d.]+) dB, network ([\d.]+) dB", output)
    assert len(scores) == 2
    assert all(float(network) > float(bicubic) + 1 > 20 for bicubic, network in scores)
    with Image.open(tmp_path / "upscaled.png") as picture:
        assert picture.width > 3 * 512


def test_upscaler_is_small():
    assert (EXAMPLES / "upscale" / "upscaler.onnx").stat().st_size < 300_000


def test_classify_names_a_file_that_is_no_photo(tmp_path):
    (tmp_path / "notes.txt").write_text("not a photo")
    error = python(EXAMPLES / "classify.py", "notes.txt", cwd=tmp_path, status=2).stderr
    assert "notes.txt" in error
    assert "Traceback" not in error


@pytest.mark.slow
def test_classify_sees_a_cat(tmp_path):
    lines = python(EXAMPLES / "classify.py", cwd=tmp_path).stdout.splitlines()
    assert "cat" in lines[0]
    assert sum("%" in line for line in lines) == 5
    assert re.fullmatch(r"Renderer: .+\nTime: [\d.]+ ms.*", "\n".join(lines[-2:]))


@pytest.mark.slow
def test_classify_takes_a_phone_photo_stored_on_its_side(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(EXAMPLES / "cat.jpg") as photo:
        photo.rotate(90, expand=True).convert("RGBA").save(tmp_path / "my cat.png", exif=exif)
    own, default = (
        python(EXAMPLES / "classify.py", *args, cwd=tmp_path).stdout.splitlines()[:5]
        for args in (["my cat.png"], [])
    )
    assert own == default


@pytest.mark.slow
def test_search_finds_the_sentence_with_the_same_meaning(tmp_path):
    best = python(EXAMPLES / "search.py", cwd=tmp_path).stdout.splitlines()[1::3]
    for line, word in zip(best, ["dough", "showers", "shader"], strict=True):
        assert word in line


@pytest.mark.slow
def test_cameras_agree_with_reading_back(tmp_path):
    options = ["--cameras", "2", "--seconds", "0"]
    output = python(EXAMPLES / "cameras.py", *options, cwd=tmp_path).stdout
    assert float(re.search(r"Logits \[2, 1000\] differ by at most ([\d.]+)", output)[1]) < 1e-3
    assert len(re.findall(r": [\d.]+ frames a second", output)) == 2


@pytest.mark.slow
def test_frame_input_benchmark_checks_and_times_each_case():
    output = python("-m", "benchmarks.frame_input", "--seconds", "0", cwd=ROOT).stdout
    assert re.search(r"4 samples, whole \|.*\| [\d.]+ \|", output)


@pytest.mark.slow
def test_frame_loop_benchmark_checks_and_times_the_engine(tmp_path):
    options = ["--paths", "engine", "--heights", "90", "--seconds", "0.1", "--output", tmp_path]
    python("-m", "benchmarks.frame_loop", *options, cwd=ROOT)
    (record,) = json.loads((tmp_path / "frame_loop.json").read_text())
    assert min(record["frame_ms"], record["upscale_ms"]) > 0


@pytest.mark.slow
def test_benchmark_reports_the_engine_beside_a_peer(tmp_path):
    # The benchmark exports with PyTorch only what its cache lacks.
    python(EXAMPLES / "resnet.py", "resnet18", "resnet50.onnx", cwd=tmp_path)
    options = ["--models", "resnet50", "--batches", "1", "--peers", "engine,cpu"]
    options += ["--extras", "startup,paced,streaming"]
    folders = ["--cache", tmp_path, "--output", tmp_path, "--timeout", "300"]
    output = python("-m", "benchmarks", *options, *folders, cwd=ROOT).stdout
    engine, cpu = json.loads((tmp_path / "results.json").read_text())["results"]
    assert engine.keys() >= {"resident_ms", "paced_ms", "stream_gain", "warm_start_s", "peak_mb"}
    assert f"({cpu['numpy_ms'] / engine['numpy_ms']:.3g}x)" in output
    assert (tmp_path / "results.png").exists()


def test_handler_tour_shows_the_cache_at_work(tmp_path):
    output = python(EXAMPLES / "handler_tour.py", cwd=tmp_path).stdout
    assert re.findall(r"(\d+) dispatches", output) == ["0", "0", "1", "1", "2", "3", "4"]
    assert "[[10. 20. 30.]\n [44. 55. 66.]\n [inf nan -0.]]" in output
    assert "leaves 0 bytes" in output


def test_chat_names_what_a_folder_lacks(tmp_path):
    assert "genai_config.json" in python(EXAMPLES / "chat.py", ".", cwd=tmp_path, status=2).stderr


@pytest.mark.slow
def test_the_benchmark_of_decoding_checks_its_results():
    arguments = "-m", "benchmarks.decode", "tiny", "--peers", "cpu", "--profile"
    output = python(*arguments, cwd=ROOT).stdout
    errors = re.findall(r"(?m)^tiny (?:engine|cpu) .* (\S+)$", output)
    assert [float(error) < 1e-4 for error in errors] == [True, True]
