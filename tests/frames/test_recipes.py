"""Each recipe of docs/toolkits.md, as it is written there, against its toolkit's own readback."""

import configparser
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from application import run_script

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "toolkits.md").read_text("utf-8")
# They are marked `py`, since test_docs.py runs a page's `python` blocks as one program.
RECIPES = dict(re.findall(r"(?ms)^## (\w+)$.*?^```py$(.*?)^```$", PAGE))
HEADLESS = "MuJoCo", "pyrender"

# Each gives the frame as bytes of RGB, from the bottom row up.
READBACKS = {
    "GLFW": "return ctx.screen.read()",
    "pygame": "return GL.glReadPixels(0, 0, 320, 240, GL.GL_RGB, GL.GL_UNSIGNED_BYTE)",
    "pyglet": """
        image = pyglet.image.get_buffer_manager().get_color_buffer().get_image_data()
        return image.get_bytes("RGB", 3 * 320)""",
    "Qt": """
        image = view.grabFramebuffer()
        image = image.convertToFormat(image.Format.Format_RGB888)
        view.makeCurrent()
        return np.array(image.constBits()).reshape(240, -1)[::-1].tobytes()""",
    "MuJoCo": """
        pixels = np.empty((240, 320, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, mujoco.MjrRect(0, 0, 320, 240), context)
        return pixels.tobytes()""",
    "pyrender": """
        renderer = offscreen._renderer
        offscreen._platform.make_current()
        return type(renderer)._read_main_framebuffer(renderer, scene, 0)[0][::-1].tobytes()""",
    "Panda3D": """
        texture = buffer.get_screenshot()
        return bytes(texture.get_ram_image_as("RGB"))""",
}
COMPARE = """
pixels = np.frombuffer(read_back(), np.uint8).reshape(240, 320, 3)[::-1]
assert np.abs(np.diff(pixels, axis=0)).any() and (pixels != pixels[::-1]).any()
np.testing.assert_allclose(255 * x.numpy()[0].transpose(1, 2, 0), pixels, atol=1e-3)
"""
# Where a readback does not draw the frame again, the way out is checked too.
TARGETS = {"GLFW": "0", "pygame": "0", "pyglet": "0", "MuJoCo": "context.offFBO"}
TARGETS["pyrender"] = "offscreen._renderer._main_fb_ms"
DRAW = """
x.to_framebuffer({}, region=(0, 0, 320, 240), flip_y=False)
assert read_back() == pixels.tobytes()
"""


@pytest.fixture(scope="module")
def pyrender_packages(tmp_path_factory):
    folder, setup = tmp_path_factory.mktemp("pyrender"), configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    wanted = setup["options.extras_require"]["pyrender"].split()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
    subprocess.run([*pip, *wanted], check=True)
    return folder


def test_there_is_a_check_for_every_recipe():
    assert RECIPES.keys() == READBACKS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["compute", "fragment"])
@pytest.mark.parametrize("toolkit", READBACKS)
def test_recipe(toolkit, stage, monkeypatch, request):
    if toolkit == "pyrender":
        monkeypatch.syspath_prepend(request.getfixturevalue("pyrender_packages"))
    monkeypatch.setenv("WEBGL_ENGINE_STAGE", stage)
    readback = textwrap.indent(textwrap.dedent(READBACKS[toolkit]), "    ")
    script = f"{RECIPES[toolkit]}\nimport numpy as np\ndef read_back():\n{readback}\n{COMPARE}"
    script += DRAW.format(TARGETS[toolkit]) if toolkit in TARGETS else ""
    assert "Traceback" not in run_script("-c", script, window=toolkit not in HEADLESS)
