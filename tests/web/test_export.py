"""`webgl-engine export`: what it writes, what it refuses, and what it leaves alone."""

import json
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from installed import run
from support import make_model, node, normal

from webgl_engine.cli import main
from webgl_engine.export import planning
from webgl_engine.export.manifest import Manifest

LAYER = "(float[batch, 4] x) => (y) <float[4, 2] w = {1,2,3,4,5,6,7,8}> { y = MatMul(x, w) }"
DETECTOR = """(float[1, 9, 4] raw, float[1, 1, 9] logits, int64[1] most) => (found, bright) {
    boxes = Relu(raw)
    scores = Sigmoid(logits)
    [suppress] picked = NonMaxSuppression(boxes, scores, most)
    [count] found = NonZero(picked)
    text = Cast<to = 8>(scores)
    [words] bright = StringConcat(text, text)
}"""


@pytest.fixture
def export(tmp_path, capsys):
    """Gives the exit code and all that was printed."""

    def call(graph, *arguments):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {graph}')
        onnx.save(model, tmp_path / "model.onnx")
        status = main(["export", f"{tmp_path}/model.onnx", "-o", f"{tmp_path}/web", *arguments])
        return status, "".join(capsys.readouterr())

    return call


def plan_in(path):
    return json.loads((path / "web" / "plan.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_folder_holds_all_that_a_page_needs(export, tmp_path):
    status, printed = export(LAYER, "--shape", "x=3,4", "--json")
    plan, files = plan_in(tmp_path), contents(tmp_path / "web")
    assert status == 0 and json.loads(printed)["files"] == {k: len(x) for k, x in files.items()}
    assert files.keys() == {
        "plan.json",
        "player.js",
        "player.d.ts",
        "index.html",
        plan["weights"]["file"],
    }
    assert (plan["format"], plan["outputs"][0]["shape"]) == (1, [3, 2])
    assert all(shader["source"].startswith("#version 300 es") for shader in plan["shaders"])
    rows = np.frombuffer(files[plan["weights"]["file"]], np.float32).reshape(4, 4)
    assert rows[:, :2].ravel().tolist() == list(range(1, 9))


def test_half_precision_halves_the_weights(export, tmp_path):
    assert export(LAYER, "--axis", "batch=3", "--precision", "float16")[0] == 0
    assert (tmp_path / "web" / plan_in(tmp_path)["weights"]["file"]).stat().st_size == 32


def test_the_targets_of_one_draw_are_of_one_size():
    """WebGL draws to no others. Here a small product's could reuse a large tensor's texture."""
    nodes = [node("MatMul", "x w", "p"), node("Softmax", "p", "s"), node("MatMul", "s v")]
    model = make_model(nodes, {"x": normal(200, 40)}, {"w": normal(40, 300), "v": normal(300, 40)})
    plan = Manifest(planning.record(model, {"x": (200, 40)}, {})).data("weights")
    joint = [[plan["textures"][n] for n in x["writes"]] for x in plan["draws"] if x["writes"][1:]]
    assert len(joint) == 2
    assert all(target == targets[0] for targets in joint for target in targets)


def test_it_needs_no_driver(export, tmp_path):
    export(LAYER, "--axis", "batch=3")
    arguments = ["export", tmp_path / "model.onnx", "--axis=batch=3", "-o", tmp_path / "again"]
    nothing = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    run(sys.executable, "-m", "webgl_engine", *arguments, env=nothing)
    assert contents(tmp_path / "again") == contents(tmp_path / "web")


def test_a_shape_fixes_the_same_axis_of_other_inputs(export, tmp_path):
    assert export("(float[n] a, float[n, 1] b) => (y) { y = Add(a, b) }", "--shape=a=5")[0] == 0
    assert plan_in(tmp_path)["outputs"][0]["shape"] == [5, 5]


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ([], 4, "input 'x' is ['batch', 4]: give them with --shape"),
        (["--shape=x=3,5"], 2, "input 'x' has shape ['batch', 4], not [3, 5]"),
        (["--shape=x=4"], 2, "not [4]"),
        (["--shape=z=3,4"], 2, "the inputs are ['x']"),
        (["--axis=rows=3"], 2, "the axes are ['batch']"),
        (["--axis=batch=3,4"], 2, "give one size"),
        (["--axis=batch=3", "--only=z"], 2, "computes no value ['z']"),
        (["--axis=batch=20000000"], 4, "4096 x 4096"),
    ],
)
def test_wrong_sizes_and_names_are_refused(export, tmp_path, arguments, status, complaint):
    found, printed = export(LAYER, *arguments)
    assert found == status and complaint in printed
    assert not (tmp_path / "web").exists()


def test_every_obstacle_is_named_and_the_advice_works(export, tmp_path):
    status, printed = export(DETECTOR)
    assert status == 4
    assert "fed values in NonMaxSuppression 'suppress', NonZero 'count';" in printed
    assert "no shader runs Cast 'text', StringConcat 'words'" in printed
    assert "--only 'boxes' --only 'scores'" in printed
    assert export(DETECTOR, "--only=boxes", "--only=scores")[0] == 0
    plan = plan_in(tmp_path)
    assert [x["name"] for x in plan["inputs"] + plan["outputs"]] == [
        "raw",
        "logits",
        "boxes",
        "scores",
    ]


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("(float[6] x, int64[2] to) => (y) { y = Reshape(x, to) }", "make what it reads constant"),
        (
            "(bool c, float[2] x) => (y) { y = If<then_branch = a () => (p) { p = Neg(x) },"
            "else_branch = b () => (q) { q = Abs(x) }>(c) }",
            "a branch depends on computed or fed values in If 'y'",
        ),
        ("(double[2] x) => (y) { y = Sqrt(x) }", "no shader runs Sqrt 'y'"),
        ("(string[2] x) => (y) { y = Identity(x) }", "a texture cannot"),
        ("(seq(float[2]) x) => (y) { y = SequenceLength(x) }", "only tensors"),
        ("(float[2] x) => (y) { y = SequenceConstruct(x) }", "'y' is no tensor"),
    ],
)
def test_what_cannot_be_exported(export, graph, complaint):
    status, printed = export(graph)
    assert status == 4 and complaint in printed


def test_an_earlier_export_is_replaced_and_other_files_stay(export, tmp_path):
    export(LAYER, "--axis=batch=3")
    (tmp_path / "web" / "app.js").write_text("mine")
    assert export(LAYER.replace("{1,", "{9,"), "--axis=batch=5")[0] == 0
    files, plan = contents(tmp_path / "web"), plan_in(tmp_path)
    assert files.keys() == {"app.js", "plan.json", *plan["files"]} and files["app.js"] == b"mine"
    assert plan["inputs"][0]["shape"] == [5, 4]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("name", ["index.html", "player.js", "plan.json"])
def test_nothing_else_is_overwritten(export, tmp_path, name, exported):
    (tmp_path / "web").mkdir()
    if exported:
        export(LAYER, "--axis=batch=3")
    (tmp_path / "web" / name).write_text('{"mine": 1}')
    before = contents(tmp_path / "web")
    status, printed = export(LAYER, "--axis=batch=5")
    assert status == 2 and f"{name}' is not as an export wrote it" in printed
    assert contents(tmp_path / "web") == before


def test_a_file_is_no_folder(export, tmp_path):
    (tmp_path / "web").write_text("mine")
    assert export(LAYER, "--axis=batch=3")[0] == 2
    assert (tmp_path / "web").read_text() == "mine"
