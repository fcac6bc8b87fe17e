"""`info --test`, and the setting that it advises."""

import json
from pathlib import Path

import pytest
from support import check, node, normal

import webgl_engine as we
from webgl_engine.cli import main, self_test
from webgl_engine.errors import DeviceError
from webgl_engine.gl.objects import programs
from webgl_engine.kernels import expanded_tilings
from webgl_engine.kernels.tilings import GPU_TILINGS
from webgl_engine.plans import steps
from webgl_engine.plans.capabilities import AVOIDABLE

SHADERS = Path(__file__).parents[2] / "shaders"


def only(monkeypatch, *beginnings):
    cases = self_test.cases
    monkeypatch.setattr(
        self_test, "cases", lambda c: [x for x in cases(c) if x.name.startswith(beginnings)]
    )


def miscompile(monkeypatch, *marks):
    """A driver that gets one value wrong in each shader that has all the marks."""
    compile_it = programs.CompiledProgram.__init__

    def faulty(program, gl, blocking, deferred, shader):
        source = shader.source
        if all(mark in source for mark in marks):
            start = source.index("{", source.index("void store_texel(")) + 1
            source = f"{source[:start]} if (texel == 3) stored.y = stored.x; {source[start:]}"
        compile_it(program, gl, blocking, deferred, shader._replace(source=source))

    monkeypatch.setattr(programs.CompiledProgram, "__init__", faulty)


def report(capsys, *arguments):
    status = main(["info", "--test", "--json", *arguments])
    return status, json.loads(capsys.readouterr().out)["test"]


def test_a_sound_driver_passes(monkeypatch, capsys):
    only(monkeypatch, "MatMul", "Tanh", "rows of 77", "one query, 300")
    assert main(["info", "--test"]) == 0
    printed = capsys.readouterr().out
    assert "driver" in printed and "1 of 1 right" in printed
    assert printed.endswith("All results are right.\n")


@pytest.mark.usefixtures("compute_device")
@pytest.mark.parametrize(
    ("case", "marks", "settings"),
    [
        (
            "MatMul",
            ["ACROSS = 8, DOWN = 1,", "TILE_ROWS = 1,"],
            {"WEBGL_ENGINE_AVOID": "tiling-8-1-1-1-1-0-1"},
        ),
        ("float, 1 rows", ["THREADS = ACROSS * SLICES"], {"WEBGL_ENGINE_AVOID": "matvec"}),
        ("Tanh", ["local_size_x", "tanh_of"], {"WEBGL_ENGINE_STAGE": "fragment"}),
    ],
)
def test_a_fault_is_found_and_the_advice_works(case, marks, settings, monkeypatch, capsys):
    monkeypatch.setattr(steps.Capabilities, "uses_work_groups", False)
    only(monkeypatch, case)
    miscompile(monkeypatch, *marks)
    status, found = report(capsys)
    assert (status, found["settings"], len(found["failures"])) == (1, settings, 1)
    assert main(["info", "--test"]) == 1
    assert "{}={}".format(*next(iter(settings.items()))) in capsys.readouterr().out
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert report(capsys)[0] == 0


def test_a_fault_that_nothing_avoids_is_called_so(monkeypatch, capsys):
    only(monkeypatch, "Tanh")
    miscompile(monkeypatch, "tanh_of")
    assert main(["info", "--test"]) == 1
    assert "no setting avoids this" in capsys.readouterr().out


def test_an_unknown_kernel_is_refused(monkeypatch):
    monkeypatch.setenv("WEBGL_ENGINE_AVOID", "winograd, winogard")
    with pytest.raises(DeviceError, match="'winogard', which is none of attention"):
        we.Device()


def test_with_everything_avoided_the_plainest_kernels_run(work_groups, monkeypatch):
    monkeypatch.setenv("WEBGL_ENGINE_AVOID", ",".join([*AVOIDABLE, *(t.name for t in GPU_TILINGS)]))
    nodes = [node("MatMul", "x w", "p"), node("Relu", "p", "r"), node("Softmax", "r")]
    seen, get = [], programs.ProgramCache.get
    monkeypatch.setattr(programs.ProgramCache, "get", lambda c, s: seen.append(s) or get(c, s))
    with we.Device() as device:
        runs = [{"x": normal(rows, 40)} for rows in (1, 30)]
        check(device, nodes, runs, {"w": normal(40, 90)})
    assert not any("barrier()" in shader.source or shader.buffers for shader in seen)


@pytest.mark.slow
@pytest.mark.desktop_limits
def test_it_runs_every_kernel_of_a_gpu(compute_device, work_groups, monkeypatch, capsys):
    seen, build = set(), steps.render
    monkeypatch.setattr(steps, "render", lambda b: seen.add((b.shader, b.constants)) or build(b))
    status, found = report(capsys)
    assert (status, found["failures"]) == (0, [])
    names = {name for name, _ in seen}
    tilings = {dict(constants).get("tiling") for _, constants in seen}
    room = compute_device.context.capabilities.shared_memory_bytes
    assert tilings >= {tiling for tiling in GPU_TILINGS if 16 * tiling.shared_quads <= room}
    assert tilings >= set(expanded_tilings.TILINGS)
    in_work_groups = {
        path.relative_to(SHADERS).with_suffix("").as_posix()
        for path in SHADERS.glob("*/*.glsl")
        if "void compute(int group)" in path.read_text()
    }
    # Those of the products are parts of other shaders, and frames need an application.
    parts = {"product/direct", "product/halves", "product/staged", "frames/from_texture"}
    assert in_work_groups - names <= parts
