"""The engine beside its peers. Start with `python -m benchmarks --help`."""

import os

# onnxruntime, the reference and a peer, otherwise reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
