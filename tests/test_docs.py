"""The manual's code runs, its links lead somewhere, and it keeps up with the interface."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import webgl_engine as we
from webgl_engine import errors, limits
from webgl_engine.cli import main
from webgl_engine.graph.load.functions import MAX_INLINED_NODES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
API = (ROOT / "docs" / "api.md").read_text("utf-8")


def python_in(page):
    """A page's Python blocks as one program, each line where it is in the page."""
    inside, lines = False, []
    for line in page.read_text("utf-8").splitlines():
        inside = inside and line != "```"
        lines.append(line if inside else "")
        inside = inside or line == "```python"
    return "\n".join(lines)


@pytest.mark.parametrize("page", [p for p in PAGES if python_in(p).strip()], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path):
    """In an empty folder."""
    (tmp_path / "page.py").write_text(python_in(page), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", prose_of(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_public_name_is_described():
    kinds = [name for name in vars(errors) if name.endswith("Error")]
    assert [name for name in (*we.__all__, *kinds) if name not in API] == []


def test_the_limits_are_stated():
    values = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    for value in (*values, MAX_INLINED_NODES):
        assert f"| {value:,}" in API or f"| {value >> 20} MiB" in API, value


@pytest.mark.parametrize("command", ["info", "check", "run", "bench", "exec", "export"])
def test_every_option_is_described(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    assert [option for option in re.findall(r"\[(--?\w+)", usage) if option not in page] == []
