"""Finding out what a driver can do, by asking it and by trying it."""

import numpy as np

from webgl_engine.codegen.formats import TexelFormat, TextureSpec
from webgl_engine.codegen.linker import read_shader
from webgl_engine.codegen.render import Shader
from webgl_engine.errors import DeviceError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.commands import CommandList
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.pool import Pool
from webgl_engine.gl.objects.transfers import Download, EncodedDownload
from webgl_engine.plans.capabilities import Capabilities, Stage
from webgl_engine.plans.plan import single_launch
from webgl_engine.plans.steps import Launch
from webgl_engine.tensors.dtypes import Array

# Out of range for a clamping readback, and too precise for a half-float one.
_TEST_VALUES = np.array([-1.2345678, 3e38, 1e-30], np.float32)
# Just over the 65,535 iterations after which some llvmpipe versions leave every loop.
_TEST_ITERATIONS = 66_000
_INTEGRATED = ("intel", "apple", "mali", "adreno", "v3d", "radeon graphics", "radeon(tm) graphics")


def probe(
    context: Context, stage: Stage | None, float_readback: bool | None, side: int | None
) -> Capabilities:
    """What the context offers, within the wishes that `Device` takes."""
    gl, renderer = context.gl, context.native.renderer
    encoded = float_readback is False or bool(_fault(context, compute=False, encoded=False))
    fault: str | None = "they need OpenGL 4.3"
    if stage != "fragment" and context.moderngl.version_code >= 430 and context.has_multi_bind:
        fault = _fault(context, compute=True, encoded=encoded)
    compute = not fault
    if stage == "compute" and not compute:
        raise DeviceError(f"{renderer} has no working compute shaders: {fault}")
    if not compute and (fault := _fault(context, compute=False, encoded=encoded)):
        raise DeviceError(f"{renderer} cannot render to float textures: {fault}")
    largest = gl.integer(GL.MAX_TEXTURE_SIZE)
    trips = int(_run(context, _TEST_ITERATIONS, compute, encoded)[3])
    return Capabilities(
        stage="compute" if compute else "fragment",
        is_software=context.native.is_software,
        float_readback=not encoded,
        doubles=compute or "GL_ARB_gpu_shader_fp64" in context.moderngl.extensions,
        max_texture_size=min(side or largest, largest),
        max_buffer_texels=context.max_buffer_texels if compute and not encoded else 0,
        shared_memory_bytes=gl.integer(GL.MAX_COMPUTE_SHARED_MEMORY_SIZE) if compute else 0,
        loop_limit=trips if trips < _TEST_ITERATIONS else None,
        processors=_processor_count(context),
        driver=" / ".join(map(gl.string, (GL.VENDOR, GL.RENDERER, GL.VERSION))),
    )


def _processor_count(context: Context) -> int:
    """Only NVIDIA says. Others get their class's usual."""
    if "GL_NV_shader_thread_group" in context.moderngl.extensions:
        return max(context.gl.integer(GL.SM_COUNT_NV), 1)
    return 6 if any(name in context.native.renderer.lower() for name in _INTEGRATED) else 24


def _fault(context: Context, *, compute: bool, encoded: bool) -> str | None:
    """What goes wrong when a shader writes floats and they are read back."""
    try:
        values = _run(context, 0, compute, encoded)[:3]
    except DeviceError as error:
        return str(error)
    return None if (values == _TEST_VALUES).all() else f"it returned {values} for {_TEST_VALUES}"


def _run(context: Context, iterations: int, compute: bool, encoded: bool) -> Array:
    """shaders/stage/probe.glsl writes three floats and a loop's trip count."""
    source = f"#version {430 if compute else 330} core\n{read_shader('stage/probe')}"
    words = (*_TEST_VALUES.view(np.int32).tolist(), iterations)
    launch = Launch(words, (1,) if compute else (0, 0, 1, 1))
    pool = Pool(context, context.gl.integer(GL.MAX_TEXTURE_SIZE))
    pool.close()
    texture = pool.texture(TextureSpec(TexelFormat("f4"), 1, 1))
    try:
        CommandList(context, single_launch(Shader(source, (), compute), launch)).run([texture.name])
        download = EncodedDownload if encoded else Download
        return download(context, pool, texture, np.zeros(4, np.float32)).result()
    finally:
        pool.give_back(texture)
