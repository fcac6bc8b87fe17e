"""Run a Python program with this engine standing in for onnxruntime.

The processes that the program starts get the stand-in too. The exit code is the program's.

examples:
  webgl-engine exec ocr.py scan.png
  webgl-engine exec --device 1 -m piper --model voice.onnx"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from webgl_engine.cli import common
from webgl_engine.compat.stand_in import METADATA_FOLDER
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.platform.selection import DEVICE_VARIABLE, STAGE_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_device_arguments(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module's name")
    # One argument for both, or argparse would take a "--" out of the program's own.
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="as for `python`"
    )


def main(args: argparse.Namespace) -> int:
    if not args.program:
        raise InvalidArgumentError("name a script to run, as in `webgl-engine exec app.py`")
    stand_in = str(Path(__file__).with_name("stand_in"))
    folders = [stand_in, METADATA_FOLDER, os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    for name, value in ((DEVICE_VARIABLE, args.device), (STAGE_VARIABLE, args.stage)):
        if value is not None:
            environment[name] = str(value)
    command = [sys.executable, *(["-m"] if args.module else []), *args.program]
    if sys.platform == "win32":  # Windows cannot replace a process.
        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)
