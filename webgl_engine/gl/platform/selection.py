"""Listing the machine's OpenGL devices, and the order in which to try them."""

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

from webgl_engine.errors import DeviceError
from webgl_engine.gl.platform import egl

DEVICE_VARIABLE = "WEBGL_ENGINE_DEVICE"
STAGE_VARIABLE = "WEBGL_ENGINE_STAGE"
API_VARIABLE = "WEBGL_ENGINE_API"
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
USES_EGL = sys.platform not in ("darwin", "win32")

Choice = TypeVar("Choice", bound=str)


class Adapter(NamedTuple):
    """A device before any context is open on it. `uuid` is spelt as nvidia-smi spells it."""

    number: int
    is_nvidia: bool = False
    uuid: str | None = None


def stage_from_environment() -> Literal["compute", "fragment"] | None:
    return _choice(STAGE_VARIABLE, "compute", "fragment")


def api_from_environment() -> Literal["desktop", "es"] | None:
    return _choice(API_VARIABLE, "desktop", "es")


def _choice(variable: str, first: Choice, second: Choice) -> Choice | None:
    text = os.environ.get(variable, "").strip().lower()
    if text not in ("", first, second):
        raise DeviceError(f"{variable} must be {first!r} or {second!r}, not {text!r}")
    return {first.lower(): first, second.lower(): second}.get(text)


def index_from_environment() -> int | None:
    text = os.environ.get(DEVICE_VARIABLE, "").strip()
    if text and not text.isdecimal():
        raise DeviceError(
            f"{DEVICE_VARIABLE} must be a number that `webgl-engine info` lists, not {text!r}"
        )
    return int(text) if text else None


def list_adapters() -> list[Adapter]:
    """The devices that EGL lists; OSError without EGL. Other platforms offer just their default."""
    if not USES_EGL:
        return [Adapter(0)]
    return [_describe(number, device) for number, device in enumerate(egl.devices())]


def _describe(number: int, device: egl.Handle) -> Adapter:
    if "EGL_NV_device_cuda" not in egl.extensions_of(device):
        return Adapter(number)
    uuid = egl.uuid_of(device)
    return Adapter(number, True, f"GPU-{uuid}" if uuid else None)


def allowed_adapters(adapters: Sequence[Adapter]) -> list[Adapter]:
    """The devices that this process may use, the preferred first."""
    visible = os.environ.get(CUDA_VARIABLE)
    if visible is None:
        return list(adapters)
    several = sum(adapter.is_nvidia for adapter in adapters) > 1
    return apply_visibility(adapters, visible, _uuids_in_bus_order() if several else [])


def apply_visibility(
    adapters: Sequence[Adapter], visible: str, bus_order: Sequence[str]
) -> list[Adapter]:
    """The NVIDIA GPUs that a value of CUDA_VISIBLE_DEVICES names, then the other makers' devices.

    Numbers count along `bus_order`, the GPUs' UUIDs, since EGL's own order can differ. As in CUDA,
    a UUID may be cut short, and the list ends at the first entry that names no GPU.
    """
    nvidia = [adapter for adapter in adapters if adapter.is_nvidia]
    by_uuid = {gpu.uuid: gpu for gpu in reversed(nvidia) if gpu.uuid}
    numbered = [by_uuid.get(name) for name in bus_order] if by_uuid and bus_order else [*nvidia]
    named: list[Adapter] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.isdecimal():
            matches = numbered[int(entry) :][:1]
        else:
            prefix = entry.lower() if entry.startswith("GPU-") else "no UUID"
            matches = [gpu for name, gpu in by_uuid.items() if name.lower().startswith(prefix)]
        if len(matches) != 1:
            break
        named += filter(None, matches)
    return [*dict.fromkeys(named), *(adapter for adapter in adapters if not adapter.is_nvidia)]


def _uuids_in_bus_order() -> list[str]:
    """From NVML, which comes with the driver and numbers GPUs as nvidia-smi and Ray do."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2():
        return []
    count, handle, uuids = ctypes.c_uint(), ctypes.c_void_p(), []
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for number in range(count.value):
        text = ctypes.create_string_buffer(96)
        if not nvml.nvmlDeviceGetHandleByIndex_v2(number, ctypes.byref(handle)):
            nvml.nvmlDeviceGetUUID(handle, text, len(text))
        uuids.append(text.value.decode())
    nvml.nvmlShutdown()
    return uuids
