"""A model takes about as much memory as its file."""

import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import pytest
from quantized_weights import (
    MS,
    bnb4,
    decoder_layer,
    dequantized,
    dynamic,
    floats,
    model_of,
    n_bits,
)
from support import assert_same, check, node, normal, run_onnxruntime

import webgl_engine as we

pytestmark = pytest.mark.slow

FEEDS = {"ids": np.int64([[3, 1, 4, 1, 5, 9]])}
# By name: how to spell a product, and the type of the values.
SPELLINGS = {
    "4 bits": (partial(n_bits, extras="packed"), np.float32),
    "2 bits, half": (partial(n_bits, bits=2, extras="packed", dtype=np.float16), np.float16),
    "nf4": (partial(bnb4, kind=1), np.float32),
    "int4": (lambda k, n, **names: dequantized(k, n, "int4", 0, 32, **names), np.float32),
    "dynamic": (dynamic, np.float32),
    "half": (partial(floats, dtype=np.float16), np.float16),
}


def language_model(name, width, layers):
    """Its table is tied to its last product, as onnxruntime-genai does it."""
    (product, dtype), words = SPELLINGS[name], 8 * width
    (head,), weights = n_bits(width, words, x=f"h{layers}", dtype=dtype)
    weights["flat"] = np.int64([words, width // 2])
    nodes = [
        node("Reshape", "y_codes flat", "table"),
        node("GatherBlockQuantized", "table ids y_scales", "h0", domain=MS, block_size=32),
    ]
    for i in range(layers):
        more, matrices = decoder_layer(product, width, 2 * width, dtype, f"h{i}", f"h{i + 1}")
        nodes, weights = nodes + more, weights | matrices
    return model_of([*nodes, head], FEEDS, weights)


@pytest.mark.parametrize("stage", ["compute", "fragment"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_textures(name, stage):
    model = language_model(name, 1024, 1)
    with we.Device(stage=stage) as device, we.InferenceSession(model, device=device) as session:
        for length in (6, 1):
            session.run(None, {"ids": FEEDS["ids"][:, :length]})
        assert device.stats().peak_texture_bytes <= 1.3 * model.ByteSize()


# A small model goes first, which brings in the libraries and compiles the shaders.
MEASURE = """
import re, sys, numpy as np, webgl_engine as we
def size(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
device = we.Device()
for path in sys.argv[1:]:
    open("/proc/self/clear_refs", "w").write("5")
    before = size("VmRSS")
    session = we.InferenceSession(path, device=device)
    session.run(None, {"ids": np.int64([[1]])})
print(size("VmHWM") - before)
"""


@pytest.mark.parametrize("name", ["4 bits", "int4"])
def test_host_memory_up_to_the_first_result(name, tmp_path):
    """A software renderer's textures are host memory too, and count here."""
    paths = [tmp_path / "small.onnx", tmp_path / "large.onnx"]
    onnx.save(language_model(name, 1024, 1), paths[0])
    model = language_model(name, 1024, 12)
    size = model.ByteSize()
    onnx.save(model, paths[1], save_as_external_data=True)
    done = subprocess.run([sys.executable, "-c", MEASURE, *paths], capture_output=True, check=True)
    assert int(done.stdout) <= 2 * size


def peak_of(model, runs):
    """Over the file's size."""
    with we.Device() as device, we.InferenceSession(model, device=device) as session:
        for feeds in runs:
            assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), atol=1e-3)
        return device.stats().peak_texture_bytes / model.ByteSize()


def test_a_transposed_weight_that_is_the_result_of_a_branch(compute_device):
    turn = [node("Transpose", "w", "t")]
    branch = onnx.helper.make_graph(turn, "branch", [], [onnx.ValueInfoProto(name="t")])
    choice = node("If", "c", then_branch=branch, else_branch=branch)
    check(
        compute_device, choice, [{"c": np.array(c)} for c in (True, False)], {"w": normal(40, 30)}
    )


@pytest.mark.parametrize(
    ("table", "factor", "shape"), [("w", "t", (4001, 510)), ("t", "w", (510, 4001))]
)
def test_a_table_of_floats_that_is_tied_to_a_product(table, factor, shape):
    nodes = [
        node("Transpose", "w", "t"),
        node("Gather", f"{table} ids", "h"),
        node("MatMul", f"h {factor}"),
    ]
    assert peak_of(model_of(nodes, FEEDS, {"w": normal(*shape)}), [FEEDS]) <= 1.3


@pytest.mark.parametrize("product", [partial(n_bits, extras="packed"), floats])
def test_weights_that_both_branches_read(product):
    """As in a merged decoder."""
    nodes, weights = decoder_layer(product, 512, 1024, y="h")
    branch = onnx.helper.make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name="h")])
    runs = [{"x": normal(1, 1, 512), "c": np.array(c)} for c in (True, False)]
    choice = node("If", "c", then_branch=branch, else_branch=branch)
    assert peak_of(model_of([choice], runs[0], weights), runs) <= 1.3
