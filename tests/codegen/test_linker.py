"""The linker hands a shader the library text that it needs, and no more."""

import re
import subprocess
from importlib import resources

import pytest

from webgl_engine.codegen.linker import inlined, link

FOLDER = resources.files("webgl_engine.shaders") / "library"
LIBRARY = "".join(path.read_text() for path in FOLDER.iterdir())
NAMES = sorted(set(re.findall(r"^(?:#define|const \w+|\w+) (\w+)", LIBRARY, re.MULTILINE)))


def validate(source, version=330):
    extension = "#extension GL_ARB_gpu_shader_fp64 : enable\n" if "double" in source else ""
    result = subprocess.run(
        ["glslangValidator", "--stdin", "-S", "frag"],
        input=f"#version {version} core\n{extension}{source}\nvoid main() {{}}\n",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


def test_a_source_that_names_nothing_gets_nothing():
    assert link("float adder(float exp_of_x) { return exp_of_x; } // add /* divide */") == ""


def test_dependencies_come_first_and_the_rest_stays_out():
    text = link("float f(float x) { return tanh_of(x); }")
    assert text.index("bool is_nan(") < text.index("float exp_excess(") < text.index("tanh_of(")
    assert "log_of" not in text


def test_inlining_counts_each_call_and_the_overload_that_fits():
    once, twice = inlined("divide(a, b)", "float"), inlined("divide(divide(a, b), b)", "float")
    assert twice.words == 2 * once.words - 1 > 200
    assert [inlined("floor_mod(a, b)", scalar).loops for scalar in ("float", "int")] == [1, 0]


def test_doubles_come_only_when_mentioned():
    assert "double" not in link("float f(float x) { return add(x, x); } // not a double")
    assert "double add(" in link("bool f(int x) { return is_nan(add(to_double(x), 1.0lf)); }")


@pytest.mark.parametrize(
    "source",
    [
        "float add(float a, float b) { return a + b; }",
        "const float PI = 3.0;",
        "uniform float minimum;",
        "#define power(x) x\nfloat f() { return power(1.0); }",
    ],
)
def test_a_name_that_the_source_defines_is_left_out(source):
    assert link(source) == ""


@pytest.mark.parametrize(
    "source",
    [
        "const float PI = 3.0;\nfloat f(float x) { return acos_of(x) * PI; }",
        "int is_nan(float x) { return 1; }\nfloat f(float x) { return exp_of(x); }",
        "float f(float maximum) { return maximum; }\nfloat g() { return maximum(1.0, 2.0); }",
        "#define COMBINE add\nint f() { return COMBINE(1, 2); }",
    ],
)
def test_a_source_may_reuse_the_library_s_names(source):
    validate(link(source) + source)


@pytest.mark.parametrize("version", [330, 430])
@pytest.mark.parametrize("doubles", [False, True])
def test_the_whole_library_is_valid_glsl(version, doubles):
    names = [name for name in NAMES if doubles or "double" not in name.lower()]
    text = link(";".join(names))
    assert set(names) <= set(re.findall(r"\w+", text))
    assert ("double" in text) == doubles
    validate(text, version)
