"""`run` on folders and many files, with tiles and labels."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import (
    AVERAGE,
    INVERT,
    PIXELS,
    UPSCALER,
    files_in,
    levels_in,
    lines_in,
    save_identity,
    save_model,
)
from PIL import Image
from support import assert_same

from webgl_engine import InferenceSession
from webgl_engine.cli import outputs, tiles


def save_pictures(*names, pixels=PIXELS):
    """Each differs from the others. Whatever its name, it is a PNG file, so nothing is lost."""
    meant = {name: pixels + np.uint8(number) for number, name in enumerate(names)}
    for name, levels in meant.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(levels).save(name, "PNG")
    return meant


def assert_averages(records, meant):
    assert [record["file"] for record in records] == list(meant)
    for record, levels in zip(records, meant.values(), strict=True):
        assert record["outputs"][0]["shape"] == [1, 3]
        assert_same(np.array(record["outputs"][0]["values"]), levels.mean((0, 1)) / 255)


@pytest.fixture
def batches(monkeypatch):
    """The shape of each batch that the model gets."""
    shapes, stream = [], InferenceSession.stream

    def note(feeds):
        shapes.append(feeds["x"].shape)
        return feeds

    monkeypatch.setattr(InferenceSession, "stream", lambda s, n, f: stream(s, n, map(note, f)))
    return shapes


def test_a_folder_as_people_keep_one(job):
    odd = os.fsdecode(b"in/caf\xe9 \n-x=1.png")
    results = {
        "in/a.JPG": "a.JPG.png",
        "in/a.png": "a.png.png",
        "in/b.v2.jpg": "b.v2.png",
        odd: odd[3:],
        f"in/{'n' * 251}.jpg": f"{'n' * 251}.png",
        "in/sub/a.jpg": "sub/a.png",
    }
    meant = save_pictures(*results, "in/._a.JPG", "in/.thumbnails/a.png")
    Path("in/notes.txt").touch()
    Path("in/sub/back").symlink_to("..")
    save_model(INVERT)
    records, said = job("in -o out")
    assert records == [{"file": a, "saved": f"out/{b}", "version": 1} for a, b in results.items()]
    assert files_in("out") == list(results.values())
    for source, result in results.items():
        assert_same(levels_in(f"out/{result}"), 255 - meant[source])
    assert "left out: 1 .txt" in said
    assert "6 done, 0 skipped, 0 failed" in said


def test_files_of_one_name_keep_their_folders(job):
    meant = save_pictures("cats/1.png", "dogs/1.png")
    save_model(AVERAGE)
    assert_averages(job("cats/1.png dogs/1.png -o out")[0], meant)
    assert files_in("out") == ["cats/1.npz", "dogs/1.npz"]
    assert_same(
        np.load("out/dogs/1.npz")["y"][0], np.float32(meant["dogs/1.png"].mean((0, 1)) / 255)
    )


@pytest.mark.parametrize(
    ("axis", "options", "sizes"),
    [("n", "", [3, 1, 1]), ("n", "--axis n=2", [2] * 4), ("2", "", [2] * 4), ("1", "", [1] * 5)],
)
def test_neighbours_of_one_size_share_a_batch(job, batches, axis, options, sizes):
    meant = save_pictures("a.png", "b.png", "c.png", "d.png", "e.png")
    meant |= save_pictures("d.png", pixels=PIXELS[1:])
    save_model(AVERAGE.replace("[n,", f"[{axis},"))
    assert_averages(job([*meant, *options.split()])[0], meant)
    assert [shape[0] for shape in batches] == sizes


@pytest.mark.parametrize("declared", ["n", "found"])
def test_a_model_that_only_seems_to_take_batches(job, declared):
    meant = save_pictures("in/a.png", "in/b.png", "in/c.png")
    save_model(f"""(float[n, 3, h, w] x) => (float[{declared}, ?] y)
        <int64[2] axes = {{2, 3}}, int64[2] row = {{1, -1}}> {{
        means = ReduceMean(x, axes)  y = Reshape(means, row) }}""")
    assert_averages(job("in")[0], meant)


@pytest.mark.parametrize("stage", ["compute", "fragment"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("float[n, 3, 5, 5]", "--bgr --white 255 --mean 90,100,110 --std 0.9,1,1.1"),
        ("float16[h, w, 4]", "--bgr --std 0.5"),
        ("float[h, w]", "--mean 0.5"),
    ],
)
def test_a_job_gives_what_single_runs_give(cli, job, kind, options, stage):
    save_pictures("in/a.png", "in/b.png")
    save_identity(kind)
    for suffix, load in (("npy", np.load), ("png", levels_in)):
        cli(f"run m.onnx in/b.png {options} -o b.{suffix}")
        job(f"in {options} -o out --suffix {suffix} --stage {stage}")
        # The two round a value that lies halfway between two in their own ways.
        step = 1 if suffix == "png" else 1e-3 if "16" in kind else 1e-4
        assert_same(*(np.float32(load(f"{at}b.{suffix}")) for at in ("out/", "")), atol=step)


def test_a_bad_file_is_reported_and_the_rest_go_on(job):
    meant = save_pictures("a.png", "b.png", "c.png", "e.png")
    Path("b.png").write_bytes(Path("b.png").read_bytes()[:60])
    save_pictures("d.png", pixels=PIXELS[1:])
    # It takes only pictures of 24 pixels.
    save_model("""(float[n, 3, h, w] x) => (float[n, 3] y)
        <int64[1] axes = {2}, int64[3] flat = {0, 3, 24}> {
        rows = Reshape(x, flat)  y = ReduceMean<keepdims = 0>(rows, axes) }""")
    records, said = job("a.png b.png c.png d.png e.png gone.png", 2)
    assert [r["file"] for r in records if "error" in r] == ["b.png", "d.png", "gone.png"]
    del meant["b.png"]
    assert_averages([record for record in records if "error" not in record], meant)
    assert said.count("error:") == 3
    assert "3 done, 0 skipped, 3 failed" in said


def test_other_inputs_hold_for_every_file_and_nan_is_null(job):
    save_model("(float[1, 2] x, float k) => (float[1, 2] y) { y = Div(x, k) }")
    os.mkdir("in")
    np.save("in/a.npy", [[0, 1]])
    np.savez("in/b.npz", x=[[4, 6]])
    assert [r["outputs"][0]["values"] for r in job("x=in k=2")[0]] == [[0, 0.5], [2, 3]]
    assert job("in k=0")[0][0]["outputs"][0]["values"] == [None, None]


def test_a_rerun_skips_what_is_done(job, monkeypatch):
    meant = save_pictures("in/a.png", "in/b.png")
    save_model(INVERT)
    to_levels = outputs.to_levels

    def interrupting(array, source, *rest):
        if np.array_equal(source.levels, meant["in/b.png"]):
            raise KeyboardInterrupt
        return to_levels(array, source, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "to_levels", interrupting)
        job("in -o in/out", 130)
    assert files_in("in/out") == ["a.png"]
    records, said = job("in -o in/out --skip-existing")
    assert [record["file"] for record in records] == ["in/b.png"]
    assert "1 done, 1 skipped" in said
    assert_same(levels_in("in/out/b.png"), 255 - meant["in/b.png"])


def test_json_lines_go_on_where_they_stopped(job):
    meant = save_pictures("in/a.png", "in/b.png", "in/c.png", "in/d.png")
    save_model(AVERAGE)
    Path("in/b.png").rename("b.png")
    Path("in/b.png").touch()
    job("in -o r.jsonl", 2)
    Path("b.png").replace("in/b.png")
    # As a kill leaves it.
    Path("r.jsonl.partial").write_text(Path("r.jsonl").read_text()[:-20])
    assert "2 done, 2 skipped" in job("in -o r.jsonl --skip-existing")[1]
    assert_averages(sorted(lines_in("r.jsonl"), key=lambda record: record["file"]), meant)
    assert "0 done, 4 skipped" in job([os.path.abspath("in"), "-or.jsonl", "--skip-existing"])[1]
    assert len(lines_in("r.jsonl")) == 4
    assert not Path("r.jsonl.partial").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in -o in", "cannot take its own results"),
        ("in -o link", "cannot take its own results"),
        ("in/a.png -o in/", "is an input"),
        ("in/a.png -o link --skip-existing", "is an input"),
        ("in -o hard", "is an input"),
        ("in -o soft", "is an input"),
        ("in -o in/sub", "lies among the inputs"),
        ("in -o other.jsonl --skip-existing", "line 1 is no result of version 1"),
        ("in -o all.png", "must be a folder or a .jsonl file"),
        ("in -o all.csv", "must be a folder or a .jsonl file"),
        ("in -o m.onnx", "is a file, not a folder"),
        ("empty", "holds no pictures"),
        ("-o out/", "name the pictures"),
        ("in --mean 1,2", "take 1 or 3 values"),
        ("in --only z", "the outputs are ['y']"),
        ("in --letterbox", "needs a size"),
        ("in --tile 0", "must be positive"),
        ("in --tile 8 --overlap 4", "below half"),
        ("in --tile 8 --axis h=4", "--tile must be 4"),
        ("in --skip-existing", "needs -o"),
    ],
)
def test_a_mistake_stops_a_job_before_it_harms_anything(job, line, message):
    save_pictures("in/a.png", "in/sub/a.png")
    save_model(INVERT)
    for folder in ("hard", "soft", "empty"):
        os.mkdir(folder)
    os.symlink("in", "link")
    os.link("in/a.png", "hard/a.png")
    os.symlink("../in/sub/a.png", "soft/a.png")
    Path("other.jsonl").write_text('{"mine": 1}\n')
    before = {name: Path(name).read_bytes() for name in files_in()}
    records, said = job(line, 2)
    assert (records, said.count("error:")) == ([], 1)
    assert message in said
    assert {name: Path(name).read_bytes() for name in files_in()} == before


def test_tiles_cover_any_length_once_with_their_context():
    for length in range(1, 40):
        spans = tiles.spans(length, 10, 3)
        assert [i for span in spans for i in range(span.first, span.stop)] == list(range(length))
        for start, first, stop in spans:
            assert first == 0 or first - start >= 3
            assert stop == length or start + 10 - stop >= 3
            assert start + 10 <= max(length, 10)


def test_tiles_leave_no_seams(cli, job):
    save_pictures("in.png", pixels=np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8))
    shutil.copy(UPSCALER, "m.onnx")
    whole = cli("run m.onnx in.png -o whole.npy --json")
    # Five convolutions see five pixels far.
    tiled = cli("run m.onnx in.png --tile 24 --overlap 5 -o tiled.npy --json")
    assert tiled["inputs"] == whole["inputs"]
    assert_same(np.load("tiled.npy"), np.load("whole.npy"))
    job("in.png --tile 24 --overlap 5 -o out/")
    meant = np.load("whole.npy")[0].transpose(1, 2, 0).clip(0, 1) * 255
    np.testing.assert_allclose(levels_in("out/in.png"), meant, atol=0.501)


def test_a_model_of_a_fixed_size_tiles_any_picture(job):
    meant = save_pictures("a.png") | save_pictures("b.png", pixels=np.tile(PIXELS, (3, 2, 1)))
    save_identity("uint8[2, 5, 5, 3]")
    job("a.png b.png --tile 5 --overlap 1 -o out")
    for name, levels in meant.items():
        assert_same(levels_in(f"out/{name}"), levels)


def test_tiles_need_an_output_that_is_a_picture(cli):
    save_pictures("in.png")
    save_model(AVERAGE)
    assert "one has shape [1, 3]" in cli("run m.onnx in.png --tile 4", 2)


@pytest.mark.parametrize(
    "text", ["a, b\nc\nñ\n", "a, b\rc\rñ", "\ufeffa, b \r\nc\r\nñ\r\n\r\n"], ids=["lf", "cr", "bom"]
)
def test_labels_stand_beside_scores(cli, text):
    Path("names.txt").write_bytes(text.encode())
    save_identity("float[1, 3, 1, 1]")
    said = cli("run m.onnx x=[[[[1]],[[-1]],[[2.5]]]] --labels names.txt")
    assert "'ñ' 2.5, 'a, b' 1, 'c' -1\n" in said


def test_labels_in_a_job_and_for_a_batch(cli, job):
    Path("names.txt").write_text("red\ngreen\nblue")
    for colour in ("blue", "red"):
        Image.new("RGB", (5, 5), colour).save(f"{colour}.png")
    save_model(AVERAGE)
    first = job("blue.png red.png --labels names.txt")[0][0]["outputs"][0]["labels"][0]
    assert first == {"label": "blue", "score": pytest.approx(1), "index": 2}
    assert "\nred.png: y 'red' 1, " in cli("run m.onnx blue.png red.png --labels names.txt")
    assert "[1] 'red' 1" in cli("run m.onnx red.png --axis n=2 --labels names.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "holds no names"),
        (b"name\nr\ng\nb", "has 4 lines"),
        ("r\ng\nb".encode("utf-16"), "not UTF-8"),
    ],
)
def test_labels_that_do_not_fit_are_refused(job, content, message):
    Path("names.txt").write_bytes(content)
    save_pictures("a.png", "b.png")
    save_model(AVERAGE)
    records, said = job("a.png b.png --labels names.txt", 2)
    assert (records, said.count(message)) == ([], 1)
