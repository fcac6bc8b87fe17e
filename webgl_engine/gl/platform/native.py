"""Opening a headless context on the best device there is."""

import contextlib
import functools
import logging
import os
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast

import _moderngl  # type: ignore[import-untyped]
import moderngl
from moderngl import Context as ModernglContext

from webgl_engine.errors import DeviceError
from webgl_engine.gl.platform import egl
from webgl_engine.gl.platform.binding import Binding, current_binding, switch, switch_back
from webgl_engine.gl.platform.driver import Driver
from webgl_engine.gl.platform.keeper import make_and_keep
from webgl_engine.gl.platform.selection import (
    API_VARIABLE,
    CUDA_VARIABLE,
    USES_EGL,
    Adapter,
    allowed_adapters,
    api_from_environment,
    index_from_environment,
    list_adapters,
)

logger = logging.getLogger(__name__)

_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swiftshader", "software", "basic render", "swr")
# NVIDIA gives exactly the version asked for, so the better ones come first.
_VERSIONS = (("desktop", 430), ("desktop", 330), ("es", 320), ("es", 310), ("es", 300))
_NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")
_PACKAGE_ADVICE = (
    "Install your GPU's OpenGL driver: on Debian or Ubuntu, `apt install libegl1 libopengl0 "
    "libgl1-mesa-dri` covers Intel, AMD and software rendering. A container needs `--device "
    "/dev/dri`, or for NVIDIA `--gpus all`, NVIDIA_DRIVER_CAPABILITIES=all and the vendor file "
    "/usr/share/glvnd/egl_vendor.d/10_nvidia.json."
)
_NVIDIA_ADVICE = (
    "There is an NVIDIA GPU, but EGL does not list it. Install the driver's libEGL_nvidia.so.0 "
    "(in a container: NVIDIA_DRIVER_CAPABILITIES=all). If the vendor file "
    "/usr/share/glvnd/egl_vendor.d/10_nvidia.json is missing, create it with "
    '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}'
)


class NativeContext(NamedTuple):
    """A context as the window system knows it."""

    moderngl: ModernglContext
    binding: Binding
    driver: Driver
    # The device's place in EGL's list.
    number: int | None = None
    after_release: Callable[[], None] = lambda: None

    @classmethod
    def of_current(cls, context: ModernglContext, number: int | None = None) -> "NativeContext":
        binding = current_binding()
        assert binding is not None
        return cls(context, binding, Driver(context.mglo._context.load_opengl_function), number)

    @property
    def renderer(self) -> str:
        return self.driver.renderer

    @property
    def is_software(self) -> bool:
        return any(name in self.renderer.lower() for name in _SOFTWARE_RENDERERS)

    def release(self) -> None:
        """Destroy the context once it is idle, and while no other is current on this thread.

        The garbage collector may call this in the middle of another context's work.
        """
        previous = current_binding()
        try:
            # A lost context cannot be bound, and has no work left.
            with contextlib.suppress(DeviceError):
                switch(previous, self.binding)
                self.moderngl.finish()
            switch(current_binding(), None)
            self.moderngl.release()
            self.after_release()
        finally:
            if not self.binding.shares_context_with(previous):
                switch_back(current_binding(), previous)


def adapters() -> list[Adapter]:
    try:
        return list_adapters()
    except OSError as error:
        raise DeviceError(f"no OpenGL driver: {error}. {driver_advice()}") from error


def open_context(index: int | None) -> NativeContext:
    """Open device `index`, or the one that the environment names, or else the best there is."""
    known = adapters()
    index = index_from_environment() if index is None else index
    if index is None or not known:
        context = _open_best([adapter.number for adapter in allowed_adapters(known)])
        if context.is_software:
            _warn_of_software(context.renderer)
        return context
    if index not in range(len(known)):
        raise DeviceError(
            f"there is no OpenGL device {index!r}: the devices are 0 to {len(known) - 1}"
        )
    return _open_best([index])


def driver_advice() -> str:
    """Why no GPU is to be had, as far as can be told, and what to do about it."""
    if not USES_EGL:
        return "Install your GPU's OpenGL driver; version 3.3 or later is needed."
    try:
        known = list_adapters()
    except OSError:
        return _PACKAGE_ADVICE
    if not any(adapter.is_nvidia for adapter in known):
        return _NVIDIA_ADVICE if _NVIDIA_DEVICE_FILE.exists() else _PACKAGE_ADVICE
    if not any(adapter.is_nvidia for adapter in allowed_adapters(known)):
        return f"{CUDA_VARIABLE}={os.environ[CUDA_VARIABLE]!r} names none of the NVIDIA GPUs."
    return "`webgl-engine info` shows why each device does or does not open."


@functools.cache
def _warn_of_software(renderer: str) -> None:
    """Cached, so that it is said once."""
    logger.warning(
        "no GPU is usable, so the slow software renderer %s is used; `webgl-engine info` says why",
        renderer,
    )


def _open_best(candidates: list[int]) -> NativeContext:
    """The first hardware device that opens, or else the first software renderer."""
    opened: list[NativeContext] = []
    failures = []
    for candidate in candidates:
        try:
            opened.append(open_device(candidate))
        except DeviceError as error:
            failures.append(f"device {candidate}: {error}")
        if opened and not opened[-1].is_software:
            break
    if not opened:
        reasons = "; ".join(failures) or "EGL offers no device"
        raise DeviceError(f"no usable OpenGL driver ({reasons}). {driver_advice()}")
    best = min(opened, key=lambda context: context.is_software)
    for context in opened:
        if context is not best:
            context.release()
    return best


def open_device(index: int) -> NativeContext:
    """Create a context, leaving the thread's binding and moderngl's default context as they are."""
    if sys.platform == "win32":
        context, let_go = make_and_keep(lambda: _open_here(index))
        return context._replace(after_release=let_go)
    return _open_here(index)


def _open_here(index: int) -> NativeContext:
    previous, store = current_binding(), moderngl._store  # type: ignore[attr-defined]
    default_context = store.default_context
    switch(previous, None)
    try:
        return NativeContext.of_current(_create(index), index)
    finally:
        store.default_context = default_context
        switch_back(current_binding(), previous)


def _create(index: int) -> moderngl.Context:
    wanted, failures = api_from_environment(), {}
    for api, version in _VERSIONS:
        if wanted not in (api, None) or (api == "es" and not USES_EGL):
            continue
        try:
            if USES_EGL:
                return _create_with_egl(index, version, api == "es")
            return moderngl.create_context(version, standalone=True)
        except Exception as error:  # glcontext raises nothing more specific.
            failures[api] = str(error)
    reasons = ", ".join(dict.fromkeys(failures.values()))
    raise DeviceError(reasons or f"{API_VARIABLE}=es needs EGL, which this system lacks")


def _create_with_egl(index: int, version: int, es: bool) -> moderngl.Context:
    context = egl.EglContext(egl.devices()[index], version, es=es)
    try:
        context.__enter__()
        return wrap_current(context)
    except BaseException:
        context.__exit__()
        context.release()
        raise


def wrap_current(loader: egl.EglContext | None = None) -> moderngl.Context:
    """A moderngl context on the current one, which does not become moderngl's default.

    Releasing it releases the `loader`, if one is given.
    """
    context: Any = moderngl.Context.__new__(moderngl.Context)
    create = moderngl.mgl.create_context  # type: ignore[attr-defined]
    context.mglo, context.version_code = create(context=loader or _moderngl.DefaultLoader())
    context._info = context._extensions = context._gc_mode = None
    context._screen = context.fbo = context.extra = None
    context._objects = deque()
    return cast(moderngl.Context, context)
