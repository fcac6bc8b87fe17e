"""A pytest plugin: every device has the least that OpenGL ES promises, and fails on any excess."""

import dataclasses
import re
from math import prod

import pytest

import webgl_engine as we
from webgl_engine.api import device
from webgl_engine.gl.objects.programs import ProgramCache
from webgl_engine.gl.objects.texture import Texture2D
from webgl_engine.kernels.attention_tilings import SHAPES, AttentionTiling
from webgl_engine.kernels.tilings import Tiling

INVOCATIONS, SHARED_BYTES, IMAGES, SAMPLERS, SIDE = 128, 16_384, 4, 16, 2048
IMAGE_FORMATS = re.compile(r"rgba(8|(8|16|32)u?i|(16|32)f)|r32(f|u?i)")
OPAQUE_TYPE = re.compile(r"uniform ([iu]?(?:sampler|image)\w+)")


def work_group(source):
    """The invocations and the bytes of shared memory that a shader declares."""
    constants = {}

    def value(text):
        return eval(text.replace("/", "//"), {}, constants)

    for declaration in re.findall(r"const int ([A-Z][^;]*);", source):
        for name, text in re.findall(r"(\w+) = ([^,]+)", declaration):
            constants[name] = value(text)
    arrays = re.findall(r"^shared \D+?(\d?) \w+\[(.*)\];", source, re.MULTILINE)
    assert len(arrays) == len(re.findall(r"^\s*shared ", source, re.MULTILINE))
    shared = sum(4 * int(n or 1) * prod(map(value, sides.split("]["))) for n, sides in arrays)
    return sum(map(value, re.findall(r"local_size_x = (.*)\) in;", source))), shared


def excesses(shader):
    source, (invocations, shared) = shader.source, work_group(shader.source)
    found = {
        "invocations": invocations > INVOCATIONS,
        "shared memory": shared > SHARED_BYTES,
        "images": len(shader.images) > IMAGES,
        "samplers": len(shader.samplers) > SAMPLERS,
        "image format": not all(IMAGE_FORMATS.fullmatch(x.image_qualifier) for x in shader.images),
        "precision": any(
            f"precision highp {kind};" not in source
            for kind in ("float", "int", *OPAQUE_TYPE.findall(source))
        ),
    }
    return [name for name, is_excess in found.items() if is_excess]


def capped(capabilities):
    return dataclasses.replace(
        capabilities,
        max_invocations=min(capabilities.max_invocations, INVOCATIONS),
        shared_memory_bytes=min(capabilities.shared_memory_bytes, SHARED_BYTES),
        max_texture_size=min(capabilities.max_texture_size, SIDE),
    )


def cap_devices(monkeypatch):
    probe, get, allocate = device.probe, ProgramCache.get, Texture2D.allocate

    def checked_get(cache, shader):
        assert not excesses(shader), shader.source
        return get(cache, shader)

    def checked_allocate(*arguments, **keywords):
        texture = allocate(*arguments, **keywords)
        assert max(texture.width, texture.height) <= SIDE
        return texture

    monkeypatch.setattr(device, "probe", lambda *arguments: capped(probe(*arguments)))
    monkeypatch.setattr(ProgramCache, "get", checked_get)
    monkeypatch.setattr(Texture2D, "allocate", checked_allocate)


def pytest_configure(config):
    cap_devices(pytest.MonkeyPatch())


def is_beyond(item, stage):
    """Whether a test is of another mode, or forces a tiling that such a device is never given."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    tiling, shape = parameters.get("tiling"), parameters.get("shape")
    if isinstance(tiling, Tiling):
        is_large = tiling.threads > INVOCATIONS or 16 * tiling.shared_quads > SHARED_BYTES
    elif isinstance(shape, tuple) and shape in SHAPES:
        tiling = AttentionTiling(*shape, parameters["head"] // 4, parameters["value"] // 4)
        is_large = tiling.threads > INVOCATIONS or tiling.shared_bytes > SHARED_BYTES
    else:
        is_large = item.get_closest_marker("desktop_limits") is not None
    needs_compute = stage == "fragment" and "compute_device" in item.fixturenames
    return is_large or needs_compute or parameters.get("device", stage) != stage


def pytest_collection_modifyitems(config, items):
    with we.Device() as opened:
        beyond = {item for item in items if is_beyond(item, opened.stage)}
    config.hook.pytest_deselected(items=list(beyond))
    items[:] = [item for item in items if item not in beyond]
