"""Testing a driver against the host, and finding the setting that avoids each fault."""

import dataclasses
import math
import platform
import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from webgl_engine.api.device import Device
from webgl_engine.api.session import InferenceSession
from webgl_engine.cli import common
from webgl_engine.cli.self_test_cases import Case, Model, cases
from webgl_engine.errors import EngineError
from webgl_engine.gl.platform.selection import STAGE_VARIABLE
from webgl_engine.plans.capabilities import AVOID_VARIABLE, Capabilities
from webgl_engine.tensors.dtypes import Array

# Of the worst value, as a share of the largest.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def run(device: Device) -> dict[str, Any]:
    start, capabilities = time.perf_counter(), device.context.capabilities
    # On one processor, small cases take the kernels that large ones take on many.
    capabilities = dataclasses.replace(capabilities, processors=1)
    chosen, failures = cases(capabilities), []
    with common.progress("cases", len(chosen)) as bar:
        for case in chosen:
            if fault := _fault(device, case.model, _avoiding(capabilities, *case.rivals)):
                remedy = _remedy(device, case, capabilities)
                failures.append(
                    {"family": case.family, "case": case.name, "fault": fault, **remedy}
                )
            bar.update()
    avoided = [*capabilities.avoided, *(each["avoid"] for each in failures if each["avoid"])]
    settings = {AVOID_VARIABLE: ",".join(dict.fromkeys(avoided))} if failures and avoided else {}
    if any(each["stage"] for each in failures):
        settings[STAGE_VARIABLE] = "fragment"
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "packages": {name: version(name) for name in ("webgl-engine", "moderngl", "numpy", "onnx")},
        "seconds": round(time.perf_counter() - start, 1),
        "cases": Counter(case.family for case in chosen),
        "failures": failures,
        "settings": settings,
    }


def lines(report: dict[str, Any]) -> Iterator[str]:
    failures = report["failures"]
    failed = Counter(each["family"] for each in failures)
    yield f"Self-test, in {report['seconds']} s:"
    yield f"  {report['system']}"
    yield f"  {', '.join(map(' '.join, report['packages'].items()))}"
    yield from common.table(
        (family, f"{count - failed[family]} of {count} right")
        for family, count in report["cases"].items()
    )
    for each in failures:
        unavoidable = "" if each["avoid"] or each["stage"] else "; no setting avoids this"
        yield f"WRONG: {each['family']}, {each['case']}: {each['fault']}{unavoidable}"
    if report["settings"]:
        yield "To avoid the faulty kernels, set in the environment:"
        yield from (f"  {name}={value}" for name, value in report["settings"].items())
    yield "Please send all of this in a bug report." if failures else "All results are right."


def _avoiding(capabilities: Capabilities, *names: str) -> Capabilities:
    return dataclasses.replace(capabilities, avoided=(*capabilities.avoided, *names))


def _remedy(device: Device, case: Case, capabilities: Capabilities) -> dict[str, str | None]:
    """The least costly setting with which the case is seen to pass."""
    if case.kernel and not _fault(device, case.model, _avoiding(capabilities, case.kernel)):
        return {"avoid": case.kernel, "stage": None}
    for name in ("inlining", "epilogues", "buffer-textures"):
        if not _fault(device, case.model, _avoiding(capabilities, *case.rivals, name)):
            return {"avoid": name, "stage": None}
    drawing = dataclasses.replace(capabilities, stage="fragment")
    helps = capabilities.stage == "compute" and not _fault(device, case.model, drawing)
    return {"avoid": None, "stage": "fragment" if helps else None}


def _fault(device: Device, model: Model, capabilities: Capabilities) -> str | None:
    context = device.context
    own, context.capabilities = context.capabilities, capabilities
    try:
        with InferenceSession(
            model.proto, device=device, fallback="error", precision=model.precision
        ) as session:
            error = max(map(_error, session.run(None, model.feeds), model.expected))
    except EngineError as failure:
        if context.closed:
            raise
        return " ".join(str(failure).split())
    finally:
        context.capabilities = own
    return f"off by {error:.1e}" if error > _TOLERANCES[model.precision] else None


def _error(actual: Array, expected: Array) -> float:
    """A single wrong value counts in full. Integers, NaN and infinities must be exact."""
    if actual.shape != expected.shape:
        return math.inf
    inexact = np.isfinite(expected) & (expected.dtype.kind == "f")
    if not np.array_equal(actual[~inexact], expected[~inexact], equal_nan=True):
        return math.inf
    if not inexact.any():
        return 0.0
    error = float(abs(actual[inexact] - expected[inexact]).max() / abs(expected[inexact]).max())
    return math.inf if math.isnan(error) else error
