import json

import pytest

from webgl_engine.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        assert main(line.split()) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out or err

    return call


@pytest.fixture
def job(capsys):
    """Runs m.onnx. Gives the JSON lines that were printed, and standard error."""

    def call(line, status=0):
        words = line.split() if isinstance(line, str) else line
        assert main(["run", "m.onnx", "--json", *words]) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return list(map(json.loads, out.splitlines())), err

    return call
