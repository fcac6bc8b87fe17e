"""Finding out what a driver can do by trying it."""

import struct

import numpy as np

from webgl_engine.errors import DeviceError
from webgl_engine.gl.commands import Command, CommandList, Launch
from webgl_engine.gl.driver import Driver
from webgl_engine.gl.pool import Pool
from webgl_engine.gl.programs import CompiledProgram, ProgramCache, read_shader
from webgl_engine.gl.texture import TexelFormat, TextureSpec
from webgl_engine.gl.transfers import Download, EncodedDownload
from webgl_engine.tensors.dtypes import Array

# Out of range for a clamping readback, and too precise for a half-float one.
_TEST_VALUES = np.array([-1.2345678, 3e38, 1e-30], np.float32)
# Just over the 65,535 iterations after which some llvmpipe versions leave every loop.
_TEST_ITERATIONS = 66_000


class Probe:
    """Runs shaders/stage/probe.glsl, which writes three floats and a loop's trip count."""

    def __init__(self, driver: Driver, pool: Pool, programs: ProgramCache) -> None:
        self._driver, self._pool, self._programs = driver, pool, programs
        self.failure = ""

    def renders_floats(self, *, compute: bool, encoded: bool) -> bool:
        """If not, `failure` says what went wrong."""
        try:
            values = self._run(0, compute, encoded)[:3]
        except DeviceError as error:
            self.failure = str(error)
            return False
        self.failure = f"it returned {values} for {_TEST_VALUES}"
        return bool((values == _TEST_VALUES).all())

    def loop_limit(self, *, compute: bool, encoded: bool) -> int | None:
        """How many loop iterations one invocation may make, if the driver cuts loops short."""
        trips = int(self._run(_TEST_ITERATIONS, compute, encoded)[3])
        return trips if trips < _TEST_ITERATIONS else None

    def _run(self, iterations: int, compute: bool, encoded: bool) -> Array:
        driver, pool = self._driver, self._pool
        source = f"#version {430 if compute else 330} core\n{read_shader('stage/probe')}"
        words = _TEST_VALUES.tobytes() + struct.pack("i", iterations)
        program = CompiledProgram(driver, source, [], compute)
        launch = Launch(program, words, (1,) if compute else (0, 0, 1, 1))
        texture = pool.texture(TextureSpec(TexelFormat("f4"), 1, 1))
        try:
            CommandList(driver, [Command(launch, [], [0])]).run([texture.name])
            out = np.zeros(4, np.float32)
            if encoded:
                return EncodedDownload(driver, pool, texture, out, self._programs).result()
            return Download(driver, pool, texture, out).result()
        finally:
            pool.give_back(texture)
