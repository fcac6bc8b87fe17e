"""Prints the ONNX tests that fare otherwise on the least device than known_failures.toml says."""

import json
import warnings

import pytest
from compat.test_conformance import LISTED, cases, outcome
from least_device import cap_devices

import webgl_engine as we

warnings.simplefilter("ignore")
cap_devices(pytest.MonkeyPatch())
outcomes = {}
with we.Device() as device:
    for name, case in cases().items():
        found, _ = outcome(case, device)
        listed = LISTED.get(name, {"outcome": "passes"})
        if found != listed["outcome"] and not (found == "passes" and listed.get("random")):
            outcomes[name] = found
print(json.dumps({"outcomes": outcomes, "passing_on_desktop": len(cases()) - len(LISTED)}))
