"""What has no rewrite is refused by name, and nothing in a node is ignored."""

import onnx
import pytest
from contrib_cases import CASES, MICROSOFT, i32, real, single, stored
from onnxruntime.capi.onnxruntime_pybind11_state import (
    get_all_operator_schema,
    get_all_opkernel_def,
)

from webgl_engine.errors import ModelError, UnsupportedError
from webgl_engine.graph.contrib.refusals import REFUSED
from webgl_engine.graph.contrib.registry import REWRITES
from webgl_engine.graph.load.model import load_model


def test_every_operator_of_the_cpu_provider_is_rewritten_or_refused_with_a_reason():
    theirs = {
        (kernel.domain, kernel.op_name)
        for kernel in get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider" and kernel.domain in ("", MICROSOFT)
        if not onnx.defs.has(kernel.op_name, kernel.version_range[0], kernel.domain)
    }
    refused = [(MICROSOFT, name) for names in REFUSED.values() for name in names]
    assert sorted([*REWRITES, *refused]) == sorted(theirs)


def test_every_rewrite_has_a_case_and_knows_all_of_its_schema():
    tested = {(node.domain, node.op_type) for c in CASES.values() for node in c.model.graph.node}
    assert tested == REWRITES.keys()
    for schema in get_all_operator_schema():
        rewrite = REWRITES.get((schema.domain, schema.name))
        if rewrite and schema.since_version == 1:
            assert len(rewrite.inputs) + rewrite.variadic == len(schema.inputs), schema.name
            assert schema.attributes.keys() <= rewrite.attribute_types.keys(), schema.name


def test_one_error_lists_all_that_is_missing():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "com.microsoft": 1, "com.acme": 3]>
        g (bool c, float[1, 2, 4] x, float[4, 12] w) => (y, z, t) {
            a = com.microsoft.MatMulFpQ4(x, w, w)
            b = com.microsoft.Gelu(a)
            d = com.microsoft.MatMulFpQ4(b, w, w)
            e = Relu(d)
            f = com.microsoft.SparseAttention(e)
            y = If(c) <then_branch = t () => (p) { p = com.acme.Warp<table = float {1}>(f) },
                       else_branch = e () => (q) { q = com.microsoft.nchwc.ReorderInput(x) }>
            z = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w)
            s = com.microsoft.BeamSearch<decoder = body (u) => (v) { v = Neg(u) }>(x)
            t = Frobnicate(s)
        }""")
    with pytest.raises(UnsupportedError) as caught:
        load_model(model)
    lines = dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])
    advice = {
        "com.microsoft.MatMulFpQ4": "float file",
        "com.microsoft.SparseAttention": "standard operators",
        "com.acme.Warp, Frobnicate": "standard operators",
        "com.microsoft.nchwc.ReorderInput": "ORT_ENABLE_EXTENDED",
        "com.microsoft.Attention": "do_rotary",
        "com.microsoft.BeamSearch": "search in Python",
    }
    assert lines.keys() == advice.keys()
    assert all(words in lines[names] for names, words in advice.items())


X, W, LENGTH = real(1, 2, 4), stored(4, 12), i32([1])


@pytest.mark.parametrize(
    ("made", "error", "message"),
    [
        (single("Gelu", X, slope=1.0), UnsupportedError, "attribute 'slope'"),
        (single("Gelu", X, X), UnsupportedError, "input 1"),
        (single("Gelu", X, outputs="y z"), UnsupportedError, "output 1"),
        (single("Attention", X, W, *[None] * 4, LENGTH, num_heads=2), UnsupportedError, "past_seq"),
        (single("Attention", X, W, None, i32([[[[1]]]]), num_heads=2), UnsupportedError, "4 axes"),
        (single("MultiHeadAttention", X, num_heads=2), UnsupportedError, "packed"),
        (single("FusedConv", X, W, activation="Exp"), UnsupportedError, "activation is 'Exp'"),
        (single("RotaryEmbedding", X, LENGTH, W, W, scale=2.0), UnsupportedError, "scale is 2"),
        (single("GatedAdd", X, X, X, W), UnsupportedError, "gate_weight"),
        (single("BiasGelu", X), ModelError, "BiasGelu 'y'.*required input 'bias'"),
        (single("BiasGelu", X, LENGTH), ModelError, "BiasGelu 'y' is invalid"),
        (single("Attention", X, W), ModelError, "required attribute 'num_heads'"),
        (single("Attention", X, W, num_heads=0), ModelError, "must be positive"),
        (single("QuickGelu", X, alpha="1); main("), ModelError, "attribute 'alpha'"),
        (single("FusedConv", X, W, activation="Clip"), ModelError, "min and max"),
        (single("FusedConv", X, W, pads=[0.5]), ModelError, "attribute 'pads'"),
        (single("FusedGemm", X, W, activation_beta=1.0), ModelError, "has no beta"),
        (single("QLinearConcat", X, X, X, axis=0), ModelError, "a scale and a zero point"),
        (single("Crop", X, border=[1], domain="", opset=8), ModelError, "no rectangle"),
    ],
)
def test_nodes_that_cannot_be_honoured(made, error, message):
    with pytest.raises(error, match=message):
        load_model(made[0])


def test_a_later_version_of_the_domain_is_not_guessed_at():
    model, _ = single("Gelu", X)
    model.opset_import[1].version = 2
    with pytest.raises(UnsupportedError, match="opset 1 of its domain, not 2"):
        load_model(model)
