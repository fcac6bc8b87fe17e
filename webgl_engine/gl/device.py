"""The public face of a GPU."""

import contextlib
import dataclasses
import logging
import sys
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

import moderngl

from webgl_engine.errors import DeviceError, InvalidArgumentError
from webgl_engine.gl.activation import Activation, OwnActivation, claim_process
from webgl_engine.gl.context import open_context
from webgl_engine.gl.gpu import Gpu, Stage
from webgl_engine.gl.guest import GuestActivation
from webgl_engine.gl.selection import stage_from_environment
from webgl_engine.gl.stats import Stats

logger = logging.getLogger(__name__)

Service = TypeVar("Service")


class Device:
    """A headless OpenGL context on GPU `index`; by default, the first that is real hardware.

    `stage` is "compute" or "fragment", by default the better that works. `float_readback=False`
    forces floats to come back encoded as bytes. `max_texture_size` lowers the driver's limit.
    """

    def __init__(
        self,
        index: int | None = None,
        *,
        stage: Stage | None = None,
        float_readback: bool | None = None,
        max_texture_size: int | None = None,
    ) -> None:
        self._settings = _checked_settings(stage, float_readback, max_texture_size)
        claim_process()
        self._start(OwnActivation(open_context(index)), stage, float_readback, max_texture_size)

    @classmethod
    def attach(
        cls,
        context: moderngl.Context | None = None,
        *,
        stage: Stage | None = None,
        float_readback: bool | None = None,
        max_texture_size: int | None = None,
    ) -> Self:
        """Work in an application's moderngl context; with none, in the context that is current.

        Every call leaves the application's OpenGL state as it was, and `close` frees only what
        the engine made.
        """
        _checked_settings(stage, float_readback, max_texture_size)
        claim_process()
        device = cls.__new__(cls)
        device._settings = {}
        device._start(GuestActivation(context), stage, float_readback, max_texture_size)
        return device

    def _start(
        self, current: Activation, stage: Stage | None, readback: bool | None, side: int | None
    ) -> None:
        try:
            self._gpu = Gpu(current, stage or stage_from_environment(), readback, side)
        except BaseException:
            current.close()
            raise
        self._services: dict[Callable[[Device], Any], Any] = {}
        logger.info("using %r", self)

    @property
    def renderer(self) -> str:
        """The driver's name for the GPU."""
        return self._gpu.context.renderer

    @property
    def is_software(self) -> bool:
        return self._gpu.capabilities.is_software

    @property
    def stage(self) -> Stage:
        return self._gpu.capabilities.stage

    @property
    def float_readback(self) -> bool:
        """Whether floats are read back directly, not encoded as bytes."""
        return self._gpu.capabilities.float_readback

    @property
    def max_texture_size(self) -> int:
        return self._gpu.capabilities.max_texture_size

    def stats(self) -> Stats:
        """A snapshot of the counters."""
        gpu = self._gpu
        if gpu.driver.deferred and not gpu.current.closed:
            # Where the context cannot be reached, what was dropped is still held.
            with contextlib.suppress(DeviceError), gpu.current:
                gpu.driver.run_deferred()
        return dataclasses.replace(gpu.driver.stats)

    def finish(self) -> None:
        """Wait until the GPU has done all that it was given."""
        with self._gpu.current:
            self._gpu.driver.blocking.Finish()
            self._gpu.driver.gl.check("waiting for the GPU")

    def close(self) -> None:
        """Free all that the engine has on the GPU, and the context unless it is attached."""
        self._gpu.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Not weakref.finalize: deferred clean-ups refer to the device, and would keep it alive.
        if hasattr(self, "_gpu") and not is_finalizing():
            self._gpu.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        kind = "software" if self.is_software else "hardware"
        return f"<Device {self.renderer!r}, {kind}, {self.stage} stage>"


def _checked_settings(
    stage: Stage | None, float_readback: bool | None, max_texture_size: int | None
) -> dict[str, Any]:
    if stage not in (None, "compute", "fragment"):
        raise InvalidArgumentError(f"stage must be 'compute' or 'fragment', not {stage!r}")
    if max_texture_size is not None and max_texture_size < 4:
        raise InvalidArgumentError(f"max_texture_size {max_texture_size} is less than 4")
    given = {"stage": stage, "float_readback": float_readback, "max_texture_size": max_texture_size}
    return {name: value for name, value in given.items() if value is not None}


def settings_of(device: Device) -> dict[str, Any]:
    """The arguments that open a device like this one in another process."""
    return dict(device._settings)


def gpu_of(device: Device) -> Gpu:
    return device._gpu


def service_of(device: Device, create: Callable[[Device], Service]) -> Service:
    """The device's one instance of something that a higher layer defines."""
    service: Service = device._services.get(create) or device._services.setdefault(
        create, create(device)
    )
    return service


_default_lock = threading.Lock()
_default: Device | None = None


def default_device() -> Device:
    """The device shared by all sessions that name none."""
    global _default
    claim_process()  # A forked child may have inherited the lock while it was held.
    with _default_lock:
        if _default is None or _default._gpu.current.closed:
            _default = Device()
        return _default
