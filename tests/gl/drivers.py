"""The environments in which Mesa is another driver, and running Python in them."""

import json
import os
import re
import sys
from pathlib import Path

from installed import ROOT, conda_environment, run

_DEBIANS = {"LIBGL_ALWAYS_SOFTWARE": "1", "GALLIUM_DRIVER": "llvmpipe"}
_DEBIANS["__EGL_VENDOR_LIBRARY_FILENAMES"] = "/usr/share/glvnd/egl_vendor.d/50_mesa.json"
# All that the engine would use, and that neither ES 3.0 nor 3.1 promises.
_OPTIONAL = """
    EXT_buffer_storage EXT_clip_cull_distance EXT_color_buffer_float EXT_color_buffer_half_float
    EXT_disjoint_timer_query EXT_draw_buffers_indexed EXT_geometry_shader EXT_gpu_shader5
    EXT_robustness EXT_sRGB_write_control EXT_texture_buffer KHR_parallel_shader_compile
    NV_image_formats OES_draw_buffers_indexed OES_gpu_shader5 OES_texture_buffer
    OES_texture_float_linear OES_viewport_array
"""


def _bare_es(version):
    return _DEBIANS | {
        "MESA_GL_VERSION_OVERRIDE": "2.1",
        "MESA_GLES_VERSION_OVERRIDE": version,
        "MESA_EXTENSION_OVERRIDE": " ".join(f"-GL_{name}" for name in _OPTIONAL.split()),
    }


def _mesa_26(driver):
    folder = conda_environment("mesalib=26")
    library = {"library_path": str(folder / "lib" / "libEGL_mesa.so.0")}
    vendor = folder / f"{driver}.json"
    vendor.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": library}))
    (vulkan,) = folder.glob("share/vulkan/icd.d/lvp_icd.*.json")
    return {
        "LIBGL_ALWAYS_SOFTWARE": "1",
        "GALLIUM_DRIVER": driver,
        "__EGL_VENDOR_LIBRARY_FILENAMES": str(vendor),
        "VK_ICD_FILENAMES": str(vulkan),
    }


DRIVERS = {
    "softpipe": lambda: _DEBIANS | {"GALLIUM_DRIVER": "softpipe"},
    "3.3": lambda: (
        _DEBIANS
        | {
            "MESA_GL_VERSION_OVERRIDE": "3.3",
            "MESA_GLSL_VERSION_OVERRIDE": "330",
            "MESA_EXTENSION_OVERRIDE": "-GL_ARB_compute_shader -GL_ARB_ES2_compatibility",
        }
    ),
    "ES 3.1": lambda: _bare_es("3.1"),
    "ES 3.0": lambda: _bare_es("3.0"),
    "Mesa 26": lambda: _mesa_26("llvmpipe"),
    "zink": lambda: _mesa_26("zink"),
}


def python_on(driver, *arguments):
    """What Python prints, run in the tests' folder."""
    environment = DRIVERS[driver]() | {
        # Mesa's cache does not know of the overrides.
        "MESA_SHADER_CACHE_DIR": str(ROOT / "build" / "shader-caches" / driver),
        "PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).parent, ROOT / "tests"))),
    }
    Path(environment["MESA_SHADER_CACHE_DIR"]).mkdir(parents=True, exist_ok=True)
    printed = run(sys.executable, *arguments, cwd=ROOT / "tests", env=environment).stdout
    # Mesa prints this of some extensions, and yet takes them off its list.
    return re.sub(r"Warning: extension '\w+' cannot be disabled\n", "", printed)


def pytest_on(driver, *arguments):
    python_on(driver, "-m", "pytest", "-q", "--tb=short", *arguments)
