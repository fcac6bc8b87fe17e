"""A device as the engine's own layers see it."""

import copy
import weakref
from dataclasses import dataclass, replace
from typing import Literal

from webgl_engine.errors import DeviceError
from webgl_engine.gl import api
from webgl_engine.gl.activation import Activation
from webgl_engine.gl.pool import Pool
from webgl_engine.gl.probes import Probe
from webgl_engine.gl.programs import ProgramCache
from webgl_engine.gl.stats import Stats
from webgl_engine.gl.texture import Texture
from webgl_engine.gl.transfers import Download, EncodedDownload
from webgl_engine.tensors.dtypes import Array

Stage = Literal["compute", "fragment"]

_MAX_COMPUTE_SHARED_MEMORY_SIZE = 0x8262


@dataclass(frozen=True)
class Capabilities:
    """What programs must fit. `loop_limit` counts all the loop iterations of one invocation."""

    stage: Stage
    is_software: bool
    float_readback: bool
    doubles: bool
    max_texture_size: int
    # The most that a buffer texture holds; 0 where the engine cannot write or read back one.
    max_buffer_texels: int
    shared_memory_bytes: int
    loop_limit: int | None
    # OpenGL guarantees these two, and larger figures would only go untested.
    max_samplers: int = 16
    max_work_groups: int = 65_535


class Gpu:
    """A context, with its programs and pools. Use it inside `with gpu.current`."""

    def __init__(
        self,
        current: Activation,
        stage: Stage | None,
        float_readback: bool | None,
        max_texture_size: int | None,
    ) -> None:
        self.current, self.context, self.driver = current, current.context, current.driver
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        with self.current:
            self.programs = ProgramCache(self.driver)
            self.capabilities = self._probe(stage, float_readback, max_texture_size)
            self.driver.stats = Stats()

    def in_fragment_stage(self) -> "Gpu":
        """The same GPU, for a program that has to draw."""
        twin = copy.copy(self)
        twin.capabilities = replace(self.capabilities, stage="fragment")
        return twin

    def new_pool(self) -> Pool:
        pool = Pool(self.driver, self.capabilities.max_texture_size, self._free_memory)
        self._pools.add(pool)
        return pool

    def download(self, pool: Pool, texture: Texture, out: Array) -> Download:
        if texture.format.code == "f4" and not self.capabilities.float_readback:
            return EncodedDownload(self.driver, pool, texture, out, self.programs)
        return Download(self.driver, pool, texture, out)

    def close(self) -> None:
        self.current.close()
        self.driver.deferred.clear()
        self.driver.stats.texture_bytes = 0

    def _free_memory(self) -> None:
        self.driver.run_deferred()
        for pool in self._pools:
            pool.trim()

    def _probe(
        self, stage: Stage | None, float_readback: bool | None, side: int | None
    ) -> Capabilities:
        driver, renderer = self.driver, self.context.renderer
        largest = driver.gl.integer(api.MAX_TEXTURE_SIZE)
        pool = Pool(driver, largest, lambda: None)
        pool.close()
        probe = Probe(driver, pool, self.programs)
        encoded = float_readback is False or not probe.renders_floats(compute=False, encoded=False)
        version = driver.context.version_code
        has_compute = version >= 430 and driver.has_multi_bind
        compute = (
            stage != "fragment"
            and has_compute
            and probe.renders_floats(compute=True, encoded=encoded)
        )
        if stage == "compute" and not compute:
            reason = probe.failure if has_compute else "they need OpenGL 4.3"
            raise DeviceError(f"{renderer} has no working compute shaders: {reason}")
        if not compute and not probe.renders_floats(compute=False, encoded=encoded):
            raise DeviceError(f"{renderer} cannot render to float textures: {probe.failure}")
        shared_bytes = driver.gl.integer(_MAX_COMPUTE_SHARED_MEMORY_SIZE) if compute else 0
        return Capabilities(
            stage="compute" if compute else "fragment",
            is_software=driver.is_software,
            float_readback=not encoded,
            doubles=compute or "GL_ARB_gpu_shader_fp64" in driver.context.extensions,
            max_texture_size=min(side or largest, largest),
            max_buffer_texels=driver.max_buffer_texels if compute and not encoded else 0,
            shared_memory_bytes=shared_bytes,
            loop_limit=probe.loop_limit(compute=compute, encoded=encoded),
        )
