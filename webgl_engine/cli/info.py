"""List the OpenGL devices, the one that would be used and its limits.

When there is no GPU, it says why and what to install. On an untried one, run it with --test."""

import argparse
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

from webgl_engine.api.device import Device
from webgl_engine.cli import common, self_test
from webgl_engine.errors import DeviceError
from webgl_engine.gl.platform import native, selection
from webgl_engine.plans.capabilities import AVOID_VARIABLE

_VARIABLES = (
    selection.DEVICE_VARIABLE,
    selection.API_VARIABLE,
    selection.STAGE_VARIABLE,
    AVOID_VARIABLE,
    selection.CUDA_VARIABLE,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--test", action="store_true", help="check every family of kernels against the host"
    )
    common.add_json_argument(parser)
    common.add_device_arguments(parser)


def main(args: argparse.Namespace) -> int:
    # Its warning would only point to this command.
    native.logger.setLevel(logging.ERROR)
    data: dict[str, Any] = {
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "devices": [],
        "chosen": None,
        "advice": None,
    }
    try:
        data["devices"] = [_survey(adapter) for adapter in native.adapters()]
        with common.open_device(args) as device:
            data["chosen"] = _describe(device)
            if args.test:
                data["test"] = self_test.run(device)
        if device.is_software and _is_automatic(args):
            data["advice"] = f"Only a software renderer is usable. {native.driver_advice()}"
    except DeviceError as error:
        data["advice"] = str(error)
    common.report(args, data, _lines(data))
    if not data["chosen"] or (args.test and "test" not in data):
        return common.Exit.NO_DEVICE
    return (
        common.Exit.RESULTS_DIFFER
        if args.test and data["test"]["failures"]
        else common.Exit.SUCCESS
    )


def _is_automatic(args: argparse.Namespace) -> bool:
    return args.device is None and selection.index_from_environment() is None


def _survey(adapter: selection.Adapter) -> dict[str, Any]:
    try:
        opened = native.open_device(adapter.number)
    except DeviceError as error:
        return {"index": adapter.number, "uuid": adapter.uuid, "error": str(error)}
    opened.release()
    return {
        "index": adapter.number,
        "uuid": adapter.uuid,
        "renderer": opened.renderer,
        "is_software": opened.is_software,
    }


def _describe(device: Device) -> dict[str, Any]:
    return {
        "index": device.context.native.number,
        "renderer": device.renderer,
        "version": device.context.driver.name,
        **dataclasses.asdict(device.context.capabilities),
    }


def _lines(data: dict[str, Any]) -> Iterator[str]:
    chosen = data["chosen"] or {}
    yield "Devices:" if data["devices"] else "Devices: none"
    yield from common.table(
        (
            f"{'*' if item['index'] == chosen.get('index') else ' '} {item['index']}",
            item.get("renderer") or f"does not open: {item['error']}",
            "software" if item.get("is_software") else item["uuid"] or "",
        )
        for item in data["devices"]
    )
    if chosen:
        yield "Chosen:"
        shown = chosen | {"avoided": ", ".join(chosen["avoided"]) or "nothing"}
        yield from common.table((key.replace("_", " "), value) for key, value in shown.items())
    if data["environment"]:
        yield "Environment:"
        yield from (f"  {name}={value}" for name, value in data["environment"].items())
    if data["advice"]:
        yield data["advice"]
    if "test" in data:
        yield from self_test.lines(data["test"])
