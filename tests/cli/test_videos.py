"""`run` on videos."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from cli_support import AVERAGE, INVERT, UPSCALER, files_in, lines_in, save_identity, save_model
from PIL import Image

CORNERS = np.uint8([[[200, 40, 40], [40, 180, 60]], [[50, 60, 210], [220, 210, 70]]])
# In milliseconds, as a phone or a screen recorder spaces them.
TIMES = [0, 33, 50, 200, 240, 700]


def save_video(
    name, times=TIMES, size=(48, 32), codec="libx264", sound=None, turn=None, **settings
):
    """Four coloured quarters, whose blue grows by 4 with each of six frames."""
    options = {"movflags": "faststart"} if name.endswith(".mp4") else {}
    with av.open(f"./{name}", "w", container_options=options) as container:
        container.metadata["title"] = "café"
        stream = container.add_stream(codec, 25, time_base=Fraction(1, 1000))
        encoder = stream.codec_context
        encoder.width, encoder.height = size
        for key, value in settings.items():
            setattr(encoder, key, value)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            track = container.add_stream(sound, 44100, layout="mono")
            track.metadata["language"] = "fra"
        for number, start in enumerate(times):
            image = Image.fromarray(corners(number)).resize(size, Image.Resampling.NEAREST)
            frame = av.VideoFrame.from_image(image)
            matrix = "ITU709" if settings.get("colorspace") == 1 or size[1] > 576 else "ITU601"
            full = settings.get("color_range", 1)
            frame = frame.reformat(
                format=encoder.pix_fmt, dst_colorspace=matrix, dst_color_range=full
            )
            frame.pts, frame.time_base = start, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if sound:
            tone = np.float32([np.sin(np.arange(44100) * (2 * np.pi * 440 / 44100)) / 2])
            second = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            second.sample_rate, second.pts = 44100, 0
            container.mux(track.encode(second) + track.encode(None))


def corners(number):
    return CORNERS + np.uint8([0, 0, number % 6 * 4])


def frames_in(name):
    with av.open(f"./{name}") as container:
        return list(container.decode(video=0))


def assert_corners(frame, meant):
    pixels = frame.to_ndarray(format="rgb24")
    rows, columns = (np.array([1, 3]) * side // 4 for side in pixels.shape[:2])
    np.testing.assert_allclose(pixels[np.ix_(rows, columns)], meant, atol=7)


def packets_in(name, **streams):
    with av.open(name) as container:
        packets = (packet for packet in container.demux(**streams) if packet.size)
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in packets]


@pytest.mark.parametrize(("stage", "sound"), [("compute", "aac"), ("fragment", "mp3")])
def test_a_video_is_enlarged_and_keeps_its_timing_and_sound(job, stage, sound):
    save_video("in.mp4", sound=sound, max_b_frames=0)
    shutil.copy(UPSCALER, "m.onnx")
    job(f"in.mp4 -o out.mp4 --stage {stage} --codec-option crf=10")
    frames = frames_in("out.mp4")
    assert [round(frame.time * 1000) for frame in frames] == TIMES
    assert (frames[0].width, frames[0].height) == (96, 64)
    for number, frame in enumerate(frames):
        assert_corners(frame, corners(number))
    assert packets_in("out.mp4", audio=0) == packets_in("in.mp4", audio=0)
    with av.open("in.mp4") as before, av.open("out.mp4") as after:
        assert after.streams.audio[0].language == "fra"
        assert after.streams.video[0].duration == before.streams.video[0].duration
    assert files_in() == ["in.mp4", "m.onnx", "out.mp4"]


@pytest.mark.parametrize(
    ("turn", "shown"),
    [
        ((-90,), np.rot90(CORNERS, -1)),
        ((90,), np.rot90(CORNERS)),
        ((180,), np.rot90(CORNERS, 2)),
        ((0, True), CORNERS[:, ::-1]),
    ],
)
def test_a_video_is_turned_as_players_show_it(job, turn, shown):
    save_video("in.mov", [0], turn=turn, sample_aspect_ratio=Fraction(4, 3))
    save_model(INVERT)
    job("in.mov -o out.mp4")
    (frame,) = frames_in("out.mp4")
    assert_corners(frame, 255 - shown)
    is_on_its_side = abs(turn[0]) == 90
    assert (frame.rotation, frame.width) == (0, 32 if is_on_its_side else 48)
    with av.open("out.mp4") as after:
        ratio = after.streams.video[0].sample_aspect_ratio
        assert ratio == (Fraction(3, 4) if is_on_its_side else Fraction(4, 3))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("odd.mkv", {"size": (47, 33), "codec": "ffv1", "pix_fmt": "yuv444p"}),
        ("bt709.mp4", {"colorspace": 1}),
        pytest.param(
            "untagged-hd.mkv", {"size": (640, 600), "codec": "mpeg4"}, marks=pytest.mark.slow
        ),
        ("full-range.mp4", {"color_range": 2}),
        ("10-bit.mkv", {"pix_fmt": "yuv420p10le"}),
        ("odd-10-bit.mkv", {"size": (47, 33), "codec": "ffv1", "pix_fmt": "yuv420p10le"}),
        ("alpha.mkv", {"codec": "ffv1", "pix_fmt": "bgra"}),
        ("raw.h264", {}),
        ("12:30 100%d.ts", {}),
    ],
)
def test_videos_as_programs_save_them(job, name, settings):
    save_video(name, range(0, 240, 40), **settings)
    save_model(INVERT)
    job([name, "-o", "out/", "--codec-option", "crf=10"])
    (result,) = Path("out").iterdir()
    first, second, *rest = frames_in(result)
    assert len(rest) == 4
    assert (first.width, first.height) == settings.get("size", (48, 32))
    assert second.time - first.time == pytest.approx(0.04)
    assert_corners(second, 255 - corners(1))


def test_a_spliced_recording_keeps_its_first_size_and_runs_on(job):
    save_video("a.ts", range(5000, 5240, 40))
    save_video("b.ts", range(0, 240, 40), (64, 48))
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    save_model(INVERT)
    job("in.ts -o out.mkv")
    frames = frames_in("out.mkv")
    assert [frame.width for frame in frames] == [48] * 12
    np.testing.assert_allclose(np.diff([frame.time for frame in frames]), 0.04)


def test_a_title_that_is_not_utf_8(job):
    save_video("in.mp4")
    Path("in.mp4").write_bytes(Path("in.mp4").read_bytes().replace("café".encode(), b"caf\xe9s"))
    save_model(INVERT)
    job("in.mp4 -o out.mp4")
    assert b"caf" in Path("out.mp4").read_bytes()


def test_16_bit_depths_reach_the_model(job):
    depths = np.arange(500, 548, dtype=np.uint16).reshape(6, 8)
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, width=8, height=6, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(depths, "gray16le")))
        container.mux(stream.encode(None))
    save_identity("uint16[h, w]")
    assert job("in.mkv")[0][0]["outputs"][0]["values"] == depths.ravel().tolist()


@pytest.mark.parametrize(("sound", "result"), [("aac", "out.webm"), ("pcm_u8", "out.mp4")])
def test_sound_that_the_container_cannot_hold_is_encoded_again(job, sound, result):
    save_video("in.mkv", sound=sound)
    save_model(INVERT)
    job(f"in.mkv -o {result}")
    with av.open(result) as container:
        tone = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])[0]
    assert len(tone) / 48000 == pytest.approx(1, abs=0.1)
    assert np.abs(np.fft.rfft(tone, 48000)).argmax() == 440
    assert len(frames_in(result)) == len(TIMES)


def test_a_line_for_each_frame(job):
    os.mkdir("in")
    save_video("in/a.mp4")
    Image.new("RGB", (5, 5)).save("in/b.png")
    save_model(AVERAGE)
    records, _ = job("in/a.mp4")
    assert [(r["frame"], round(r["time"] * 1000)) for r in records] == list(enumerate(TIMES))
    means = [record["outputs"][0]["values"] for record in records]
    np.testing.assert_allclose(means, [corners(n).mean((0, 1)) / 255 for n in range(6)], atol=0.015)
    job("in -o out")
    assert (files_in("out"), lines_in("out/a.jsonl")) == (["a.jsonl", "b.npz"], records)
    # A video that was interrupted is done again from its start.
    Path("r.jsonl.partial").write_text(
        "".join(Path("out/a.jsonl").read_text().splitlines(True)[:3])
    )
    job("in/a.mp4 -o r.jsonl --skip-existing")
    assert lines_in("r.jsonl") == records


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("junk.mp4 -o old.mp4", "cannot feed 'junk.mp4'"),
        ("gone.mp4 -o old.mp4", "No such file"),
        ("short.mp4 -o old.mp4", "cut short"),
        ("short.mkv -o old.mp4", "cut short"),
        ("in.mkv -o old.mp4 --codec h264_cuvid", "no video codec"),
        ("in.mkv -o in.mkv", "is an input"),
        ("in.mkv -o out.png", "or end in one of .mp4"),
        ("in.mkv -o old.mp4 --codec nothing", "no video codec 'nothing'"),
        ("in.mkv -o old.mp4 --codec aac", "no video codec 'aac'"),
        ("in.mkv -o out.webm --codec libx264", "does not support"),
        ("in.mkv -o old.mp4 --codec-option cfr=18", "no options ['cfr']"),
    ],
)
def test_a_failure_leaves_every_file_as_it_was(job, line, message):
    save_video("in.mkv", range(0, 2000, 40), codec="ffv1")
    Path("short.mkv").write_bytes(Path("in.mkv").read_bytes()[: Path("in.mkv").stat().st_size // 2])
    save_video("short.mp4", codec="mpeg4")
    os.truncate("short.mp4", os.path.getsize("short.mp4") - 20)
    Path("junk.mp4").write_text("not a video")
    Path("old.mp4").write_text("an earlier result")
    save_model(INVERT)
    before = {name: Path(name).read_bytes() for name in files_in()}
    assert message in job(line, 2)[1]
    assert {name: Path(name).read_bytes() for name in files_in()} == before


def test_without_pyav_the_error_names_the_extra(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "webgl_engine.cli.video_job", None)
    monkeypatch.delattr("webgl_engine.cli.video_job", raising=False)
    save_model(INVERT)
    assert "webgl-engine[video]" in job("in.mp4", 2)[1]


@pytest.fixture
def ctrl_c():
    """A shell's background jobs ignore Ctrl-C, and so would the processes that they start."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_broken_file(job, ctrl_c, how):
    save_video("in.mp4", range(0, 12_000, 40), (160, 120), "mpeg4")
    shutil.copy(UPSCALER, "m.onnx")
    line = [sys.executable, "-m", "webgl_engine", "run", "m.onnx", "in.mp4", "-o", "out.mp4"]
    # So that the first frame is written at once.
    line += ["--axis", "batch=1", "--codec-option", "tune=zerolatency"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path().glob(".*.partial")):
            time.sleep(0.05)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert "out.mp4" not in files_in()
    assert len(files_in()) == (2 if how == signal.SIGINT else 3)
    save_video("in.mp4")
    job("in.mp4 -o out.mp4 --skip-existing")
    assert files_in() == ["in.mp4", "m.onnx", "out.mp4"]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_video(job):
    save_model(INVERT)
    peaks = []
    for count in (300, 1500):
        save_video("in.mp4", range(0, 40 * count, 40), (96, 64), "mpeg4")
        tracemalloc.start()
        try:
            job("in.mp4 -o out.mp4")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.slow
def test_the_benchmark_runs():
    line = [sys.executable, "-m", "benchmarks.video", "--height", "72", "--seconds", "0.2"]
    done = subprocess.run(line, cwd=UPSCALER.parents[2], capture_output=True, text=True)
    assert "of the speed of" in done.stdout, done.stderr
