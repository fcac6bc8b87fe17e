"""Python environments with the `libraries` extra of setup.cfg, kept in build/ between runs."""

import shutil
import sys
import venv

from filelock import FileLock
from installed import ROOT, run

FOLDER = ROOT / "build" / "libraries"


def interpreters():
    """Two Pythons with the same packages, except that the second has no onnxruntime."""
    whole, bare = FOLDER / "with-onnxruntime", FOLDER / "without-onnxruntime"
    stamp, wanted = FOLDER / "installed", sys.version + (ROOT / "setup.cfg").read_text()
    with FileLock(FOLDER.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(FOLDER, ignore_errors=True)
            venv.create(whole, symlinks=True, with_pip=True)
            run(whole / "bin/pip", "install", "--no-compile", "--editable", f"{ROOT}[libraries]")
            venv.create(bare, symlinks=True)
            for package in whole.glob("lib/*/site-packages/*"):
                if not package.name.startswith("onnxruntime"):
                    (bare / package.relative_to(whole)).symlink_to(package)
            stamp.write_text(wanted)
    return whole / "bin/python", bare / "bin/python"


def builder_interpreter():
    """A Python with the `builder` extra, which borrows torch from the libraries."""
    (libraries,) = interpreters()[0].parents[1].glob("lib/*/site-packages")
    folder = FOLDER / "with-builder"
    with FileLock(FOLDER.with_suffix(".lock")):
        if not (folder / "installed").exists():
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            (packages,) = folder.glob("lib/*/site-packages")
            (packages / "libraries.pth").write_text(str(libraries))
            run(folder / "bin/pip", "install", "--no-compile", "--editable", f"{ROOT}[builder]")
            (folder / "installed").touch()
    return folder / "bin/python"
