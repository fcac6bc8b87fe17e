"""The public face of a GPU."""

import dataclasses
import logging
import numbers
import threading
import weakref
from typing import Any, Self

import moderngl

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.frames.conversions import Frames
from webgl_engine.gl.attach.guest import GuestContext
from webgl_engine.gl.objects.context import Context
from webgl_engine.gl.objects.probes import probe
from webgl_engine.gl.objects.stats import Stats
from webgl_engine.gl.objects.turns import claim_process
from webgl_engine.gl.platform.native import open_context
from webgl_engine.gl.platform.selection import stage_from_environment
from webgl_engine.plans.capabilities import Stage
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.manager import TensorManager

logger = logging.getLogger(__name__)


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
        # The arguments that open a device like this one in another process.
        self.settings = _checked_settings(stage, float_readback, max_texture_size)
        claim_process()
        self._start(Context(open_context(index)), stage, float_readback, max_texture_size)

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
        device.settings = {}
        device._start(GuestContext(context), stage, float_readback, max_texture_size)
        return device

    def _start(
        self, context: Context, stage: Stage | None, readback: bool | None, side: int | None
    ) -> None:
        try:
            with context:
                stage = stage or stage_from_environment()
                context.capabilities = probe(context, stage, readback, side)
        except BaseException:
            context.close()
            raise
        vars(context.stats).update(vars(Stats()))
        self.context = context
        # They must not keep the device alive: dropping it closes it.
        self.manager = TensorManager(weakref.proxy(self))
        self.frames = Frames(weakref.proxy(self))
        logger.info("using %r", self)

    @property
    def renderer(self) -> str:
        """The driver's name for the GPU."""
        return self.context.native.renderer

    @property
    def is_software(self) -> bool:
        return self.context.capabilities.is_software

    @property
    def stage(self) -> Stage:
        return self.context.capabilities.stage

    @property
    def float_readback(self) -> bool:
        """Whether floats are read back directly, not encoded as bytes."""
        return self.context.capabilities.float_readback

    @property
    def max_texture_size(self) -> int:
        return self.context.capabilities.max_texture_size

    def stats(self) -> Stats:
        """A snapshot of the counters."""
        self.context.collect()
        return dataclasses.replace(self.context.stats)

    def finish(self) -> None:
        """Wait until the GPU has done all that it was given."""
        with self.context:
            self.context.blocking.Finish()
            self.context.gl.check("waiting for the GPU")

    def close(self) -> None:
        """Free all that the engine has on the GPU, and the context unless it is attached."""
        self.context.close()

    def __del__(self) -> None:
        if hasattr(self, "context"):
            self.context.close()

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
    side = 4 if max_texture_size is None else max_texture_size
    if not isinstance(side, numbers.Integral) or side < 4:
        raise InvalidArgumentError(f"max_texture_size {side!r} is no number, or less than 4")
    given = {"stage": stage, "float_readback": float_readback, "max_texture_size": max_texture_size}
    return {name: value for name, value in given.items() if value is not None}


def checked(device: Device) -> Device:
    if not isinstance(device, Device):
        raise InvalidArgumentError(f"device must be a Device, as in Device(0), not {device!r}")
    return device


_default_lock = threading.Lock()
_default: Device | None = None


def default_device() -> Device:
    """The device shared by all sessions that name none."""
    global _default
    claim_process()  # A forked child may have inherited the lock while it was held.
    with _default_lock:
        if _default is None or _default.context.closed:
            _default = Device()
        return _default


InferenceHandler.default_device = default_device
