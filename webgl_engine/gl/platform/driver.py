"""Which OpenGL a context is, desktop or ES, and which features it has."""

import ctypes
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from webgl_engine.gl import enums as GL
from webgl_engine.gl.platform.functions import Functions

_NEVER = 999
_INDEXED_SWITCHES = "Enablei Disablei IsEnabledi"


class Feature(NamedTuple):
    """The versions that promise it, and the extensions that bring it to others.

    Each extension has the suffix with which it names the `functions`.
    """

    desktop: int = _NEVER
    es: int = _NEVER
    extensions: Mapping[str, str] = {}
    functions: str = ""


# What the engine computes with.
COMPUTE = Feature(430, 310)
IMAGES = Feature(420, 310)
DOUBLES = Feature(430, _NEVER, {"GL_ARB_gpu_shader_fp64": ""})
HALF_ARITHMETIC = Feature(extensions={"GL_NV_gpu_shader5": "", "GL_AMD_gpu_shader_half_float": ""})
FLOAT_TARGETS = Feature(300, 320, {"GL_EXT_color_buffer_float": ""})
MULTI_BIND = Feature(440, _NEVER, {"GL_ARB_multi_bind": ""})
# Shaders for ES ask for the extension by name, so its version 3.2 alone will not do.
BUFFER_TEXTURES = Feature(310, _NEVER, {"GL_EXT_texture_buffer": "EXT"}, "TexBuffer")
BUFFER_STORAGE = Feature(
    440, _NEVER, {"GL_ARB_buffer_storage": "", "GL_EXT_buffer_storage": "EXT"}, "BufferStorage"
)
TIMERS = Feature(
    330, _NEVER, {"GL_EXT_disjoint_timer_query": "EXT"}, "QueryCounter GetQueryObjectui64v"
)
RESET_STATUS = Feature(
    450, 320, {"GL_ARB_robustness": "ARB", "GL_EXT_robustness": "EXT"}, "GetGraphicsResetStatus"
)
PARALLEL_COMPILING = Feature(
    extensions={"GL_ARB_parallel_shader_compile": "ARB", "GL_KHR_parallel_shader_compile": "KHR"},
    functions="MaxShaderCompilerThreads",
)

# State that an application may have set, and ways to ask about its objects.
VIEWPORT_ARRAYS = Feature(
    410,
    _NEVER,
    {"GL_ARB_viewport_array": "", "GL_OES_viewport_array": "OES"},
    f"ViewportIndexedfv {_INDEXED_SWITCHES}",
)
INDEXED_BLENDING = Feature(
    300,
    320,
    {"GL_OES_draw_buffers_indexed": "OES", "GL_EXT_draw_buffers_indexed": "EXT"},
    f"ColorMaski {_INDEXED_SWITCHES}",
)
INDEXED_BLEND_FACTORS = INDEXED_BLENDING._replace(desktop=400, functions="BlendFuncSeparatei")
POLYGON_MODE = Feature(100, _NEVER, {"GL_NV_polygon_mode": "NV"}, "PolygonMode")
CLIP_DISTANCES = Feature(300, _NEVER, {"GL_EXT_clip_cull_distance": ""})
SRGB_SWITCH = Feature(300, _NEVER, {"GL_EXT_sRGB_write_control": ""})
SAMPLE_MASK = Feature(320, 310)
FEEDBACK_FLAGS = Feature(400, 300, {"GL_ARB_transform_feedback2": ""})
LAYERED_ATTACHMENTS = Feature(320, 320, {"GL_EXT_geometry_shader": ""})
MULTISAMPLE_PARAMETERS = Feature(430, 310)
LEVEL_QUERIES = Feature(100, 310)

_WITH_FUNCTIONS = [each for each in globals().values() if type(each) is Feature and each.functions]


class Driver:
    """That of the current context. `version` is as in 430, and `name` is the driver's own text."""

    def __init__(self, address_of: Callable[[str], int]) -> None:
        self._address_of, gl = address_of, Functions(address_of, hold_gil=True)
        self.renderer, self.name = gl.string(GL.RENDERER), gl.string(GL.VERSION)
        self.is_es = self.name.startswith("OpenGL ES")
        number = re.search(r"(\d)\.(\d)", self.name)
        self.version = 100 * int(number[1]) + 10 * int(number[2]) if number else 0
        self.is_usable = self.version >= (300 if self.is_es else 330)
        count = gl.integer(GL.NUM_EXTENSIONS) if self.is_usable else 0
        names = (ctypes.string_at(gl.GetStringi(GL.EXTENSIONS, i)) for i in range(count))
        self.extensions = frozenset(map(bytes.decode, names))
        self._suffixes = {
            f"gl{function}": suffix
            for feature in _WITH_FUNCTIONS
            if not self._promises(feature)
            for extension, suffix in feature.extensions.items()
            if extension in self.extensions
            for function in feature.functions.split()
        }

    def has(self, feature: Feature) -> bool:
        return self._promises(feature) or not self.extensions.isdisjoint(feature.extensions)

    def functions(self, *, hold_gil: bool = False) -> Functions:
        """They go by their plain names, also where an extension brings them."""
        address_of, suffixes = self._address_of, self._suffixes
        return Functions(lambda name: address_of(name + suffixes.get(name, "")), hold_gil=hold_gil)

    def _promises(self, feature: Feature) -> bool:
        return self.version >= (feature.es if self.is_es else feature.desktop)
