"""Compiled templates are kept between processes, but nothing depends on that."""

import subprocess
import sys

import pytest

SCRIPT = """
from webgl_engine.codegen.templates import environment
compiled, compile = [], environment.compile
environment.compile = lambda *arguments: compiled.append(1) or compile(*arguments)
assert "#version" in environment.get_template("stage/header").render(es=0, compute=1, source="")
print(len(compiled))
"""


def compilations():
    return int(subprocess.check_output([sys.executable, "-c", SCRIPT]))


@pytest.mark.slow
def test_a_second_start_compiles_no_template_unless_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [compilations(), compilations()] == [1, 0]
    (stored,) = tmp_path.glob("*/templates/*")
    stored.write_bytes(stored.read_bytes()[:20])
    assert [compilations(), compilations()] == [1, 0]


def test_the_cache_folder_need_not_be_writable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert compilations() == 1
