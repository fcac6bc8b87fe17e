"""The command line. Only what needs a process of its own gets one."""

import json
import os
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from cli_support import command, save_identity, save_model
from support import assert_same, normal

from webgl_engine.cli import comparison

A, B = normal(2, 3), normal(2, 3, seed=1)
SUBTRACT = "(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Sub(a, b) }"


def test_info(cli, compute_device):
    info = cli("info --json --stage fragment")
    chosen = info["chosen"]
    assert (chosen["renderer"], chosen["stage"]) == (compute_device.renderer, "fragment")
    assert info["devices"][chosen["index"]]["renderer"] == chosen["renderer"]
    assert bool(info["advice"]) == compute_device.is_software
    assert f"* {chosen['index']}  {chosen['renderer']}" in cli("info")


def test_info_without_a_driver_says_what_to_install():
    done = command("info", status=5, __EGL_VENDOR_LIBRARY_FILENAMES="missing.json")
    assert "Devices: none" in done.stdout
    assert "10_nvidia.json" in done.stdout


def test_check_lists_inputs_outputs_and_places(cli):
    save_model("""(float[n, 3] x, string[1] s) => (float[n, 3] y, string[1] t) {
        y = Relu(x)  t = StringConcat(s, s) }""")
    report = cli("check m.onnx --json")
    assert report["inputs"][0] == {"name": "x", "type": "tensor(float)", "shape": ["n", 3]}
    assert [(n["op_type"], n["place"]) for n in report["nodes"]] == [
        ("Relu", "gpu"),
        ("StringConcat", "cpu"),
    ]
    assert "cpu   1  StringConcat 't'" in cli("check m.onnx")
    assert "gpu  Relu 'y'" in cli("check m.onnx --nodes")
    assert "StringConcat 't'" in cli("check m.onnx --fallback error", 4)


def test_check_names_the_first_node_that_diverges(cli):
    # Two engines draw different random numbers.
    save_model("""(float[n, 30] x) => (float[n, 30] y) {
        a = Relu(x)  [noise] b = RandomUniformLike(a)  y = Add(a, b) }""")
    found = cli("check m.onnx --compare --json", 1)["comparison"]
    assert found["first_divergence"]["node"] == "RandomUniformLike 'noise'"
    assert "diverge is RandomUniformLike 'noise'" in cli("check m.onnx --compare", 1)
    save_model(SUBTRACT)
    assert "outputs match" in cli("check m.onnx --compare --axis n=5")


def test_check_keeps_onnxruntime_from_reporting_its_use(cli, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    save_model(SUBTRACT)
    cli("check m.onnx --compare", 2)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_check_needs_onnxruntime_only_to_compare(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    save_model(SUBTRACT)
    cli("check m.onnx")
    assert "pip install onnxruntime" in cli("check m.onnx --compare", 2)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([np.nan, np.inf, 4], [np.nan, np.inf, 2], 1),
        ([np.nan, 1], [1.0, 1], np.inf),
        ([1.0, 1], [np.nan, 1], np.inf),
        ([1.0], [[1.0]], np.inf),
        ([2**60 + 1], [2**60], np.inf),
        ([0.0], [0.0], 0),
    ],
)
def test_special_values_hide_no_difference(actual, expected, error):
    assert comparison.relative_error(np.array(actual), np.array(expected)) == error


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy",
        "b=b.npy a.npy",
        "b.npy a=a.npy",
        "doubles.npy fortran=big-endian.npy",
        "named.npz",
        "positional.npz",
        "a=named.npz b=single.npz",
        "b.pb unnamed.pb",
        f"a.npy b={json.dumps(B.tolist(), separators=',:')}",
    ],
)
def test_run_reads_arrays_as_people_save_them(cli, inputs):
    save_model(SUBTRACT)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("doubles.npy", A.astype(np.float64))
    np.save("fortran=big-endian.npy", np.asfortranarray(B, ">f4"))
    np.savez_compressed("named.npz", b=B, labels=[1, 2], a=A)
    np.savez("positional.npz", A, B)
    np.savez("single.npz", data=B)
    onnx.save_tensor(onnx.numpy_helper.from_array(B, "b"), "b.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(A), "unnamed.pb")
    report = cli(f"run m.onnx -o out.npz {inputs} --json")
    assert_same(np.load("out.npz")["y"], A - B)
    assert report["outputs"][0]["values"] == (A - B).ravel().tolist()


def test_run_saves_every_kind_of_output_without_pickle(cli):
    save_model("""(float[2] x, string[1] s) => (bfloat16[2] file, string[1] t, seq(float[2]) q) {
        file = Cast<to=16>(x)  t = Identity(s)  q = SequenceConstruct(x, x) }""")
    cli('run m.onnx x=[1.7,NaN] s=["é"] -o out.npz --json')
    saved = np.load("out.npz")
    assert list(saved) == ["file", "t", "q.0", "q.1"]
    assert_same(saved["file"], np.float32([ml_dtypes.bfloat16(1.7), np.nan]))
    assert saved["t"].tolist() == ["é"]
    cli('run m.onnx x=[1,2] s=["a"] --only t -o t.npy')
    assert np.load("t.npy").tolist() == ["a"]


def test_run_saves_no_other_output_in_place_of_an_empty_first(cli, tmp_path):
    save_model("(float[2] x) => (seq(float) q, float[2] y) { q = SequenceEmpty()  y = Neg(x) }")
    assert "['q', 'y'] holds no array" in cli("run m.onnx x=[1,2] -o y.npy", 2)
    assert not (tmp_path / "y.npy").exists()


def test_run_summarises_scores(cli):
    save_identity("float[1, 10]")
    line = cli("run m.onnx x=[[0,9,1,8,2,7,3,6,4,5]]").splitlines()[3]
    assert line == "  y  float32  [1, 10]  min 0, max 9, mean 4.5, largest at [1, 3, 5, 7, 9]"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run missing.onnx", 3, "missing.onnx"),
        ("run a.npy", 3, "not an ONNX model"),
        ("run m.onnx a.npy", 2, "['b'] are missing"),
        ("run m.onnx a.npy a.npy a.npy", 2, "all given already"),
        ("run m.onnx a=a.npy a=a.npy", 2, "given twice"),
        ("run m.onnx c=a.npy", 2, "none of the inputs ['a', 'b']"),
        ("run m.onnx a.npy gone.npy", 2, "'gone.npy': No such file"),
        ("run m.onnx a.npy empty.npy", 2, "'empty.npy'"),
        ("run m.onnx a.npy objects.npy", 2, "'objects.npy'"),
        ("run m.onnx a.npy junk.pb", 2, "'junk.pb'"),
        ("run m.onnx a.npy junk.npz", 2, "'junk.npz'"),
        ("run m.onnx a.npy junk.txt", 2, "no .npy, .npz, .pb or image file"),
        ("run m.onnx other.npz", 2, "holds ['p', 'q']"),
        ("run m.onnx a.npy b=[1]", 2, "'b' expects shape ['n', 3]"),
        ("run m.onnx a.npy a.npy -o out.txt", 2, "must end in"),
        ("run m.onnx a.npy a.npy -o no/out.npz", 2, "no folder 'no'"),
        ("run m.onnx a.npy a.npy -o a.npy", 2, "will not be overwritten"),
        ("run m.onnx a.npy a.npy --only z", 2, "['y']"),
        ("run m.onnx --device 99", 5, "no OpenGL device 99"),
        ("bench m.onnx --axis batch=2", 2, "['n']"),
        ("bench m.onnx --shape c=2,3", 2, "['a', 'b']"),
        ("bench m.onnx --axis n=99999999999", 4, "limit"),
        ("exec", 2, "name a script"),
        ("run m.onnx torn.npy a.npy", 2, "cannot feed 'torn.npy'"),
        ("run m.onnx a.npy a.npy -o grey.blp", 2, "cannot save L as .blp"),
        ("bench m.onnx a.npy --trace a.npy", 2, "will not be overwritten"),
    ],
)
def test_an_error_is_one_line_and_an_exit_code(cli, tmp_path, line, status, message):
    save_model(SUBTRACT)
    np.save("a.npy", A)
    np.save("objects.npy", np.array([{}]))
    np.savez("other.npz", p=A, q=B)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "torn.npy").write_bytes((tmp_path / "a.npy").read_bytes().replace(b"), }", b"(, {"))
    for name in ("junk.pb", "junk.npz", "junk.txt"):
        (tmp_path / name).write_text("PK\x03\x04 not what it seems")
    (said,) = [text for text in cli(line, status).splitlines() if "software" not in text]
    assert said.startswith("webgl-engine: error: ")
    assert message in said
    assert_same(np.load("a.npy"), A)


def test_a_name_cannot_drive_the_terminal(cli):
    save_identity("float[1]")
    model = onnx.load("m.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "\x1b[2Jx"
    onnx.save(model, "m.onnx")
    assert r"  \x1b[2Jx" in cli("check m.onnx")


def test_bench(cli, tmp_path):
    save_model("(float[n, t] a, float[n, ?] b) => (float[n, t] y) { y = Sub(a, b) }")
    report = cli("bench m.onnx --seconds 0 --trace trace.json --json")
    assert report["inputs"] == {"a": [1, 64], "b": [1, 64]}
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert [kernel["node"] for kernel in report["kernels"]] == ["Sub 'y'"]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    text = cli("bench m.onnx --seconds 0.01 --axis t=5 --axis n=2 --shape b=2x1")
    assert "a [2, 5], b [2, 1]" in text
    assert "GFLOP/s" in text


@pytest.mark.slow
def test_exec_stands_in_for_the_program_and_its_children(tmp_path):
    save_model(SUBTRACT)
    (tmp_path / "app.py").write_text("""if __name__ == "__main__":
    import subprocess, sys
    import onnxruntime
    session = onnxruntime.InferenceSession("m.onnx")
    print(sys.argv[1:], session.device.stage, flush=True)
    child = "import onnxruntime.capi; print(onnxruntime.InferenceSession.__module__)"
    subprocess.run([sys.executable, "-c", child])
    sys.exit(7)""")
    done = command("exec", "--stage", "fragment", "app.py", "--json", "--", "a b", status=7)
    assert done.stdout == "['--json', '--', 'a b'] fragment\nwebgl_engine.api.session\n"
    assert "usage" in command("exec", "-m", "json.tool", "--help").stdout
