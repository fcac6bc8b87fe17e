"""Imported as `onnxruntime`, this module puts the drop-in in its own place."""

import sys

from webgl_engine import compat

if __name__ == "onnxruntime":
    del sys.modules[__name__]
    compat.install()
