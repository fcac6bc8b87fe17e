"""Building small models, and comparing the engine with an independent reference."""

import ctypes
import dataclasses
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import webgl_engine as we


def relative_error(actual, expected):
    """The norm of the difference over the norm of the result."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def resident_bytes():
    """The resident memory that the process has allocated.

    The kernel's own doings are left out: it pages libraries in and out, and fills in huge pages.
    """
    libc, disable_huge_pages = ctypes.CDLL(None), 41
    libc.prctl(disable_huge_pages, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.malloc_trim(0)
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def node(op_type, inputs, outputs="y", **attributes):
    """A node from space-separated names; "_" is an omitted input."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return onnx.helper.make_node(op_type, names, outputs.split(), **attributes)


def make_model(nodes, feeds, weights=None, outputs=None, opset=21):
    """A model that takes any sizes of the feeds' ranks. It returns the last node's outputs."""
    nodes = nodes if isinstance(nodes, list) else [nodes]
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
        )
        for name, array in feeds.items()
    ]
    names = outputs.split() if outputs else [name for name in nodes[-1].output if name]
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        inputs,
        [onnx.ValueInfoProto(name=name) for name in names],
        [onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items()],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(source, options, providers=providers).run(None, feeds)


def run_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def shaders_of(device, nodes, feeds, weights):
    with we.InferenceSession(make_model(nodes, feeds, weights), device=device) as session:
        return [kernel.shader for kernel in session.profile(feeds).kernels]


def stop_staging(context, monkeypatch):
    """Transfer without staging buffers. ES then cannot read buffer textures, and does without."""
    monkeypatch.setattr(context, "maps_buffers", False)
    if context.capabilities.es:
        limits = dataclasses.replace(context.capabilities, max_buffer_texels=0)
        monkeypatch.setattr(context, "capabilities", limits)


def texels_of(texture):
    """What `texture.read()` gives, which ES lacks. The texture's context must be current."""
    framebuffer = texture.ctx.framebuffer(texture)
    wide = np.frombuffer(framebuffer.read(components=4, dtype=texture.dtype), texture.dtype)
    framebuffer.release()
    # moderngl makes calls that ES lacks, which do no harm.
    while texture.ctx.error != "GL_NO_ERROR":
        pass
    return wide.reshape(-1, 4)[:, : texture.components].ravel()


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Types and shapes must match, integers exactly, and floats within the tolerances."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, rtol, atol)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        wide = [array.astype(np.float64) for array in (actual, expected)]
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(device, nodes, feeds, weights=None, *, outputs=None, opset=21, reference=None, **limits):
    """Run the nodes in shaders alone and compare with onnxruntime; return the dispatch count.

    `feeds` may be a list, for successive runs of one session.
    """
    runs = feeds if isinstance(feeds, list) else [feeds]
    model = make_model(nodes, runs[0], weights, outputs, opset)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for feed in runs:
            before = device.stats().dispatches
            actual = session.run(None, feed)
            assert_same(actual, (reference or run_onnxruntime)(model, feed), **limits)
    return device.stats().dispatches - before
