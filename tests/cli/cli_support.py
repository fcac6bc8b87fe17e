import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
UPSCALER = Path(__file__).parents[2] / "examples" / "upscale" / "upscaler.onnx"
# The mean of each colour.
AVERAGE = """(float[n, 3, h, w] x) => (float[n, 3] y) <int64[2] axes = {2, 3}> {
    y = ReduceMean<keepdims = 0>(x, axes) }"""
INVERT = "(float[n, 3, h, w] x) => (float[n, 3, h, w] y) <float one = {1}> { y = Sub(one, x) }"


def save_model(text):
    header = '<ir_version: 10, opset_import: ["": 21]> g '
    onnx.save(onnx.parser.parse_model(header + text), "m.onnx")


def save_identity(kind):
    save_model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def command(*arguments, status=0, **variables):
    line = [sys.executable, "-m", "webgl_engine", *arguments]
    done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def levels_in(path):
    with Image.open(path) as image:
        return np.asarray(image)


def lines_in(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def files_in(folder="."):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in found)
