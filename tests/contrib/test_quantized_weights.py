"""Quantised weights stay packed, and give onnxruntime's results through every kernel."""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from plans.test_plans import LARGE_GPU, plan_for
from quantized_weights import (
    MS,
    bnb4,
    codes,
    decoder_layer,
    dequantized,
    dynamic,
    floats,
    linear,
    model_of,
    n_bits,
    scales,
)
from support import assert_same, make_model, node, normal, run_reference

import webgl_engine as we
from webgl_engine.kernels import matvec
from webgl_engine.kernels.matvec import Shares
from webgl_engine.kernels.tilings import GPU_TILINGS
from webgl_engine.tensors.gguf import FORMATS


def run_unfused(model, feeds):
    """onnxruntime's fusions would round the activations to 8 bits."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def shaders_after_check(device, model, runs, reference=run_unfused, **limits):
    """The shaders of the last run."""
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for feeds in runs:
            assert_same(session.run(None, feeds), reference(model, feeds), **limits)
        return [kernel.shader for kernel in session.profile(runs[-1]).kernels]


def cases(table, *quick):
    assert set(quick) <= table.keys()
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in table]


def rows_of(depth, *counts, dtype=np.float32):
    return [{"x": normal(1, count, depth, dtype=dtype)} for count in counts]


# By name: K, N, and how to spell the product.
PRODUCTS = {
    "4 bits": (64, 6, n_bits),
    "4 bits, ragged": (70, 37, partial(n_bits, extras="packed bias")),
    "4 bits, float zero points": (48, 5, partial(n_bits, block=16, extras="float")),
    # With g_idx, onnxruntime overlooks zero points that are packed.
    "4 bits, g_idx": (96, 7, partial(n_bits, extras="float g_idx")),
    "4 bits, one value": (20, 1, partial(n_bits, block=256, extras="packed")),
    "2 bits": (200, 9, partial(n_bits, bits=2, block=64, extras="packed")),
    "2 bits, small blocks": (48, 8, partial(n_bits, bits=2, block=16)),
    "8 bits": (300, 9, partial(n_bits, bits=8, block=128, extras="packed")),
    "fp4": (128, 6, partial(bnb4, kind=0)),
    "nf4, blocks across rows": (40, 7, partial(bnb4, kind=1, block=16)),
    "nf4, odd": (33, 7, partial(bnb4, kind=1, block=16)),
    "int8 per tensor": (45, 30, lambda k, n: dequantized(k, n, "int8")),
    "uint8 per column": (64, 30, lambda k, n: dequantized(k, n, "uint8", 1)),
    "int8 per row": (45, 30, lambda k, n: dequantized(k, n, "int8", 0)),
    "int16": (45, 30, lambda k, n: dequantized(k, n, "int16", 1)),
    "int4 in blocks": (70, 30, lambda k, n: dequantized(k, n, "int4", 0, 32, zeros=False)),
    "uint4 in odd blocks": (70, 30, lambda k, n: dequantized(k, n, "uint4", 0, 6)),
    "int4 in blocks of columns": (45, 30, lambda k, n: dequantized(k, n, "int4", 1, 7)),
    "float8": (45, 30, lambda k, n: dequantized(k, n, "float8_e4m3fn", 1, zeros=False)),
}


@pytest.mark.parametrize("name", cases(PRODUCTS, "4 bits"))
def test_products(device, name):
    k, n, spell = PRODUCTS[name]
    (nodes, weights), runs = spell(k, n), rows_of(k, 3, 1, 0, 21)
    shaders = shaders_after_check(device, model_of(nodes, runs[0], weights), runs)
    assert "product/linear" in shaders


@pytest.mark.slow
@pytest.mark.parametrize("name", ["4 bits, one value", "4 bits, g_idx", "2 bits", "nf4, odd"])
@pytest.mark.usefixtures("no_inlining")
def test_weights_that_are_fed(device, name):
    k, n, spell = PRODUCTS[name]
    nodes, weights = spell(k, n)
    feeds = {"x": normal(k)} | weights
    assert "weights/rows" in shaders_after_check(device, model_of(nodes, feeds, {}), [feeds])


@pytest.mark.slow
def test_a_node_that_needs_all_the_weights_gets_them_expanded(compute_device):
    (forward,), weights = bnb4(64, 40, 1)
    identity = {"x": np.eye(64, dtype=np.float32)}
    (matrix,) = run_unfused(model_of([forward], identity, weights), identity)
    # onnxruntime's CPU provider gets this form wrong.
    forward.attribute.append(onnx.helper.make_attribute("transB", 0))
    feeds = {"x": normal(3, 40)}
    model = model_of([forward], feeds, weights)
    shaders_after_check(compute_device, model, [feeds], lambda *_: [feeds["x"] @ matrix.T])
    (dequantize,), weights = linear((40, 30), "int4", 0, 16)
    nodes = [dequantize, node("Transpose", "w", "t"), node("Mul", "t x")]
    feeds = {"x": normal(30, 40)}
    shaders_after_check(compute_device, model_of(nodes, feeds, weights), [feeds])


@pytest.mark.slow
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 1), (1, 0)])
def test_gemm(device, trans_a, trans_b):
    nodes, weights = linear((30, 45) if trans_b else (45, 30), "int8", 1 - trans_b)
    nodes.append(node("Gemm", "x w c", transA=trans_a, transB=trans_b))
    feeds = {"x": normal(45, 7) if trans_a else normal(7, 45)}
    model = model_of(nodes, feeds, weights | {"c": normal(30)})
    assert "product/linear" in shaders_after_check(device, model, [feeds])


def block_table(dtype, shape, grid, zeros=None, **attributes):
    weights = {"t": codes(dtype, *shape), "s": scales(*grid)}
    if zeros:
        weights["z"] = codes(dtype, *zeros)
    inputs = "t x s z" if zeros else "t x s"
    return [node("GatherBlockQuantized", inputs, domain=MS, **attributes)], weights


def linear_table(*form, gather_axis=0):
    nodes, weights = linear((37, 45), *form)
    return [*nodes, node("Gather", "w x", axis=gather_axis)], weights


TABLES = {
    "4 bits": lambda: block_table("uint8", (20, 32), (20, 2), block_size=32),
    "4 bits, ragged": lambda: block_table("uint8", (21, 19), (21, 3), (21, 2), block_size=16),
    "2 bits": lambda: block_table("uint8", (20, 20), (20, 5), (20, 2), block_size=16, bits=2),
    "8 bits": lambda: block_table("uint8", (20, 32), (20, 1), (20, 1), bits=8),
    "int4": lambda: block_table("int4", (30, 40), (30, 3), (30, 3), block_size=16),
    "uint4 by columns": lambda: block_table(
        "uint4", (40, 30), (3, 30), block_size=16, gather_axis=1, quantize_axis=0
    ),
    "float8": lambda: block_table("float8_e4m3fn", (30, 40), (1, 1), block_size=0),
    "float4": lambda: block_table("float4_e2m1fn", (30, 64), (30, 4), block_size=16),
    "per tensor": lambda: linear_table("uint8"),
    "per column": lambda: linear_table("int8", 1),
    "the last axis": lambda: linear_table("int4", 1, 16, gather_axis=-1),
}


@pytest.mark.parametrize("name", cases(TABLES, "4 bits"))
@pytest.mark.usefixtures("no_inlining")
def test_tables(device, name):
    (nodes, weights), runs = TABLES[name](), [{"x": np.int64(x)} for x in ([[4, 19, 0]], [[-3]])]
    model = model_of(nodes, runs[0], weights)
    assert "weights/rows" in shaders_after_check(device, model, runs)
    with pytest.raises(we.EngineError, match="index"):
        we.InferenceSession(model, device=device).run(None, {"x": np.int64([[45]])})


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [None, (5, 3, 1)])
def test_a_table_of_three_axes(compute_device, zeros):
    nodes, weights = block_table(
        "uint8", (5, 3, 16), (5, 3, 2), zeros, block_size=16, quantize_axis=2
    )
    feeds = {"x": np.int32([4, 1])}
    shaders_after_check(compute_device, model_of(nodes, feeds, weights), [feeds])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q4_k", "iq2_xxs"])
@pytest.mark.usefixtures("no_inlining")
def test_gguf_products_and_tables(device, name):
    block = FORMATS[name]
    k, data = 2 * block.values, codes("uint8", 18, block.bytes)
    # Small, finite scales.
    data[:, [1, 3]] = 0x10
    nodes = [
        node("DequantizePacked", "data", "w", format=f"gguf:{name}", shape=[9, k]),
        node("Gather", "w x", "rows"),
        node("Transpose", "w", "t"),
        node("MatMul", "rows t"),
    ]
    runs = [{"x": np.int64(x)} for x in ([8], [0, 3, 5, 8, 1, 1, 2])]
    model = make_model(nodes, runs[0], {"data": data.ravel()}, opset=29)
    model.ir_version = onnx.IR_VERSION
    shaders = shaders_after_check(device, model, runs, run_reference)
    assert {"weights/rows", "product/linear"} <= set(shaders)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_codes": codes("uint8", 6, 2, 15)}, "take 192 bytes"),
        ({"y_scales": scales(11)}, "take 12 scales"),
        ({"y_g_idx": np.full(64, 2, np.int32)}, "names no block"),
        ({"y_scales": np.ones(12, np.int32)}, "type of the scales"),
    ],
)
def test_parts_that_do_not_fit_are_refused(compute_device, change, message):
    nodes, weights = n_bits(64, 6, extras="g_idx")
    with pytest.raises(we.EngineError, match=message):
        we.InferenceSession(
            model_of(nodes, rows_of(64, 1)[0], weights | change), device=compute_device
        )


def test_an_omitted_projection_gives_its_bias(compute_device):
    (nodes, weights), runs = n_bits(64, 6, extras="bias"), rows_of(64, 2)
    weights["y_codes"] = codes("uint8", 0, 2, 16)
    shaders_after_check(compute_device, model_of(nodes, runs[0], weights), runs)


LAYERS = {
    "4 bits": n_bits,
    "8 bits": partial(n_bits, bits=8, block=16, extras="packed bias"),
    "int8": lambda k, n, **names: dequantized(k, n, "int8", 1, **names),
    "nf4": partial(bnb4, kind=1, block=16),
    "floats": floats,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_a_decoder_layer(device, name):
    (nodes, weights), runs = decoder_layer(LAYERS[name], 80, 44), rows_of(80, 9, 3, 1)
    shaders = shaders_after_check(device, model_of(nodes, runs[0], weights), runs, atol=1e-4)
    if device.stage == "compute":
        assert shaders == ["product/matvec", "movement/concat", *["product/matvec"] * 3]


@pytest.mark.slow
@pytest.mark.parametrize("product", [n_bits, floats])
def test_a_decoder_layer_in_half_floats(device, product):
    nodes, weights = decoder_layer(partial(product, dtype=np.float16), 80, 44, np.float16)
    runs = rows_of(80, 9, 1, dtype=np.float16)
    model = model_of(nodes, runs[0], weights)
    shaders = shaders_after_check(device, model, runs, rtol=1e-2, atol=1e-2)
    assert device.stage != "compute" or shaders[2:5] == ["product/matvec"] * 3


@pytest.mark.parametrize("name", cases(dict.fromkeys(("4 bits", "8 bits", "floats")), "4 bits"))
def test_a_token_with_the_work_groups_of_a_gpu(compute_device, work_groups, name):
    (nodes, weights), runs = decoder_layer(LAYERS[name], 560, 44), rows_of(560, 2)
    shaders = shaders_after_check(
        compute_device, model_of(nodes, runs[0], weights), runs, atol=1e-4
    )
    assert shaders.count("product/matvec") == 4 == len(shaders) - 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "shares", [(8, 16, 2, 32), (4, 128, 1, 8), (4, 7, 2, 4), (2, 43, 1, 16)], ids=str
)
@pytest.mark.parametrize(
    "product", [partial(n_bits, extras="packed bias"), floats], ids=["4 bits", "floats"]
)
def test_every_way_to_share_a_row(compute_device, monkeypatch, shares, product):
    monkeypatch.setattr(matvec, "share_out", lambda *arguments: Shares(*shares))
    (nodes, weights), runs = product(1101, 75), rows_of(1101, 3)
    shaders = shaders_after_check(
        compute_device, model_of(nodes, runs[0], weights), runs, atol=1e-4
    )
    assert shaders[-1] in ("product/matvec", "movement/copy") and "product/matvec" in shaders


@pytest.mark.slow
@pytest.mark.parametrize("tiling", GPU_TILINGS, ids=lambda t: "-".join(map(str, t)))
def test_the_tilings_of_a_gpu(compute_device, force_tiling, tiling):
    force_tiling(tiling)
    (nodes, weights), runs = n_bits(269, 133, extras="packed"), rows_of(269, 70)
    shaders_after_check(compute_device, model_of(nodes, runs[0], weights), runs)


def check_dynamic(device, form, *counts):
    (nodes, weights), runs = dynamic(45, 30, *form), rows_of(45, *counts)
    runs += [{"x": x} for x in (abs(runs[0]["x"]), -abs(runs[0]["x"]), 0 * runs[0]["x"])]
    return shaders_after_check(device, model_of(nodes, runs[0], weights), runs)


@pytest.mark.slow
@pytest.mark.parametrize("form", [("uint8", False), ("int8", True)], ids=str)
def test_the_dynamic_form_rounds_as_it_should(device, form):
    assert "product/linear" in check_dynamic(device, form, 7, 1)


@pytest.mark.slow
def test_the_dynamic_form_with_the_work_groups_of_a_gpu(compute_device, work_groups):
    assert check_dynamic(compute_device, (), 7, 3001).count("quantization/round") == 1


@pytest.mark.parametrize("product", [n_bits, floats, dynamic])
def test_dispatches_of_a_layer_on_a_gpu(product):
    nodes, weights = decoder_layer(product, 576, 1536)
    for feeds, products in zip(rows_of(576, 1, 64), (4, 5), strict=True):
        costs = plan_for(LARGE_GPU, model_of(nodes, feeds, weights), feeds).costs
        others = Counter(cost.shader for cost in costs if not cost.shader.startswith("product/"))
        assert len(costs) - others.total() == products
        norms = 2 * (products == 5 or product is dynamic)
        # A tiled product computes the Concat before it in place.
        joins = products == 4 or product is dynamic
        assert others.total() == joins + norms + 4 * (product is dynamic), others
