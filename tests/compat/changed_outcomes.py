"""Prints the ONNX tests that fare otherwise on the least device than known_failures.toml says."""

import json
import re
import warnings

import onnx.printer
import pytest
from compat.test_conformance import LISTED, cases, model_and_data, outcome
from least_device import cap_devices

import webgl_engine as we

# The type, its number in an attribute, or an integer to a real power.
DOUBLES = re.compile(r"double|(to|precision): int = 11\b|test_pow_types_int\d+_float")

warnings.simplefilter("ignore")
cap_devices(pytest.MonkeyPatch())
outcomes = {}
with we.Device() as device:
    for name, case in cases().items():
        found, _ = outcome(case, device)
        listed = LISTED.get(name, {"outcome": "passes"})
        if found != listed["outcome"] and not (found == "passes" and listed.get("random")):
            text = onnx.printer.to_text(model_and_data(case)[0])
            outcomes[name] = [found, "needs doubles" if DOUBLES.search(text) else "needs none"]
print(json.dumps(outcomes))
