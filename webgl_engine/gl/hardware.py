"""How large a GPU is, as far as OpenGL tells."""

from webgl_engine.gl.gpu import Gpu

_SM_COUNT_NV = 0x933B
_INTEGRATED = ("intel", "apple", "mali", "adreno", "v3d", "radeon graphics", "radeon(tm) graphics")


def processor_count(gpu: Gpu) -> int:
    """The number of units of about 128 lanes. Only NVIDIA says; others get their class's usual."""
    if "GL_NV_shader_thread_group" in gpu.driver.context.extensions:
        return max(gpu.driver.gl.integer(_SM_COUNT_NV), 1)
    renderer = gpu.context.renderer.lower()
    return 6 if any(name in renderer for name in _INTEGRATED) else 24


def driver_identity(gpu: Gpu) -> str:
    """Changes with the GPU and with the driver's version."""
    info = gpu.driver.context.info
    return f"{info['GL_VENDOR']} / {info['GL_RENDERER']} / {info['GL_VERSION']}"
