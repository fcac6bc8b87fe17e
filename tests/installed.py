"""Programs and packages that slow tests install, in build/, where they stay between runs."""

import configparser
import os
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    # Python must keep what it compiles, or every process spends half a minute on its imports.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | options.pop("env", {})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
    return done


def requirements(*extras):
    """Those of setup.cfg."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    more = [config["options.extras_require"][extra] for extra in extras]
    return " ".join([config["options"]["install_requires"], *more]).split()


def installed(name, install):
    """The folder that `install(folder)` has filled since setup.cfg last changed."""
    folder = ROOT / "build" / re.sub(r"[^\w.]", "-", name)
    stamp, wanted = folder / "installed", (ROOT / "setup.cfg").read_text()
    with FileLock(f"{folder}.lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            stamp.write_text(wanted)
    return folder


def conda_environment(package, platform=None, then=lambda folder: None):
    def install(folder):
        target = ["--platform", platform] if platform else []
        run("micromamba", "create", "--yes", *target, "-p", folder, "-c", "conda-forge", package)
        then(folder)

    return installed(package, install)
