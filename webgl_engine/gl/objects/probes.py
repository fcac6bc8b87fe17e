"""Finding out what a driver can do, by asking it and by trying it."""

import re
from typing import NamedTuple

import numpy as np

from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.codegen.render import fixed_shader
from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.gl.objects.transfers import start_download
from webgl_engine.gl.platform import driver
from webgl_engine.gl.platform.functions import queried
from webgl_engine.plans.capabilities import Capabilities, Stage, avoided_by_environment
from webgl_engine.plans.plan import single_launch
from webgl_engine.plans.steps import Launch
from webgl_engine.tensors.dtypes import Array

# Out of range for a clamping readback, and too precise for a half-float one.
_TEST_VALUES = np.array([-1.2345678, 3e38, 1e-30], np.float32)
# Just over the 65,535 iterations after which some llvmpipe versions leave every loop.
_TEST_ITERATIONS = 66_000
_INTEGRATED = ("intel", "apple", "mali", "adreno", "v3d", "radeon graphics", "radeon(tm) graphics")
_DATA_CENTRE = re.compile(r"nvidia g?[ahb][128]00\b")


class _Way(NamedTuple):
    """How floats are written, stored and read back."""

    compute: bool = False
    float_targets: bool = True
    float_readback: bool = True


def probe(
    context: Context, stage: Stage | None, float_readback: bool | None, side: int | None
) -> Capabilities:
    """What the context offers, within the wishes that `Device` takes."""
    gl, has, renderer = context.gl, context.driver.has, context.native.renderer
    ways = [_Way(), _Way(float_readback=False), _Way(float_targets=False, float_readback=False)]
    first = 2 if not has(driver.FLOAT_TARGETS) else int(float_readback is False)
    for way in ways[first:]:
        if not (fault := _fault(context, way)):
            break
    else:
        raise DeviceError(f"{renderer} cannot render to float or integer textures: {fault}")
    fault = "they need OpenGL 4.3 or OpenGL ES 3.1"
    if stage != "fragment" and has(driver.COMPUTE):
        fault = _fault(context, way._replace(compute=True))
    compute = not fault
    if stage == "compute" and not compute:
        raise DeviceError(f"{renderer} has no working compute shaders: {fault}")
    largest = gl.integer(GL.MAX_TEXTURE_SIZE)
    trips = int(_run(context, _TEST_ITERATIONS, way._replace(compute=compute))[3])
    # Buffer textures cannot be read through the encoding.
    has_buffers = compute and (way.float_readback or not way.float_targets)
    return Capabilities(
        stage="compute" if compute else "fragment",
        is_software=context.native.is_software,
        float_readback=way.float_readback,
        # Apple's GPUs have none, and one in a shader moves the whole context to software.
        doubles=has(driver.DOUBLES) and not renderer.startswith("Apple M"),
        max_texture_size=min(side or largest, largest),
        max_buffer_texels=context.max_buffer_texels if has_buffers else 0,
        shared_memory_bytes=gl.integer(GL.MAX_COMPUTE_SHARED_MEMORY_SIZE) if compute else 0,
        loop_limit=trips if trips < _TEST_ITERATIONS else None,
        processors=_processor_count(context),
        driver=" / ".join(map(gl.string, (GL.VENDOR, GL.RENDERER, GL.VERSION))),
        es=context.driver.is_es,
        float_targets=way.float_targets,
        max_invocations=_invocation_count(context) if compute else 0,
        half_arithmetic=has(driver.HALF_ARITHMETIC),
        avoided=avoided_by_environment(),
    )


def _invocation_count(context: Context) -> int:
    """Our work groups lie along their first axis, which has a limit of its own."""
    along = queried(context.gl.GetIntegeri_v, GL.MAX_COMPUTE_WORK_GROUP_SIZE, 0)
    return min(along, context.gl.integer(GL.MAX_COMPUTE_WORK_GROUP_INVOCATIONS))


def _processor_count(context: Context) -> int:
    """Only NVIDIA says, and only on desktop OpenGL. Others get their class's usual."""
    if "GL_NV_shader_thread_group" in context.driver.extensions:
        return max(context.gl.integer(GL.SM_COUNT_NV), 1)
    renderer = context.native.renderer.lower()
    if _DATA_CENTRE.search(renderer):
        return 132
    return 6 if any(name in renderer for name in _INTEGRATED) else 24


def _fault(context: Context, way: _Way) -> str | None:
    """What goes wrong when a shader writes floats and they are read back."""
    try:
        values = _run(context, 0, way)[:3]
    except DeviceError as error:
        return str(error)
    return None if (values == _TEST_VALUES).all() else f"it returned {values} for {_TEST_VALUES}"


def _run(context: Context, iterations: int, way: _Way) -> Array:
    """shaders/stage/probe.glsl writes three floats and a loop's trip count."""
    format = TexelFormat("f4" if way.float_targets else "u4")
    image = format if way.compute else None
    shader = fixed_shader("stage/probe", context.driver.is_es, (), image, bits=format.code == "u4")
    words = (*_TEST_VALUES.view(np.int32).tolist(), iterations)
    launch = Launch(words, (1,) if way.compute else (0, 0, 1, 1))
    pool = Pool(context, context.gl.integer(GL.MAX_TEXTURE_SIZE))
    pool.close()
    texture, out = pool.texture(TextureSpec(format, 1, 1)), np.zeros(4, np.float32)
    try:
        CommandList(context, single_launch(shader, launch)).run([texture.name])
        download = start_download(context, pool, texture, out, float_readback=way.float_readback)
        return download.result()
    finally:
        pool.give_back(texture)
