"""The fusing passes. `optimized` compares each result with onnxruntime."""

import numpy as np
import pytest
from graph_interpreter import census, interpret, normal, operators, optimized, parse

from webgl_engine.graph.passes.fuse_elementwise import MAX_INPUTS, MAX_LINKS

BATCH_NORM = "BatchNormalization<epsilon = 0.01>(c, gain, shift, mean, variance)"


def outline(graph):
    """Each operator, joined to those of its epilogue."""
    links = [node.epilogue.links if node.epilogue else () for node in graph.nodes]
    return [
        "+".join(item.op_type for item in (node, *epilogue))
        for node, epilogue in zip(graph.nodes, links, strict=True)
    ]


def convolutional(body, outputs="y", without=()):
    model = parse(
        f"g (float[N, 4, H, W] x) => ({outputs}) {{ {body} }}",
        w=normal(4, 4, 3, 3),
        point=normal(4, 4, 1, 1),
        grouped=normal(4, 2, 1, 1),
        **{name: normal(4) for name in ("bias", "gain", "shift", "mean")},
        variance=normal(4) ** 2,
        channels=normal(4, 1, 1),
        half=np.float32(0.5),
        spatial=[0, 0, 1, 2, 0, 0, 0, 1],
        batch=[1, 0, 0, 0, 0, 0, 0, 0],
        crop=[0, 0, -1, 0, 0, 0, 0, 0],
        last_pads=[2, 1],
        last=[-1],
    )
    return outline(optimized(model, {"x": normal(2, 4, 5, 4)}, without=without))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"c = Conv(x, w)  y = {BATCH_NORM}", ["Conv"]),
        (f"c = Conv<group = 2>(x, grouped, bias)  n = {BATCH_NORM}  y = Relu(n)", ["Conv+Relu"]),
        (f"c = ConvTranspose(x, w, bias)  y = {BATCH_NORM}", ["ConvTranspose"]),
        (
            f"c = ConvTranspose<group = 2>(x, grouped)  y = {BATCH_NORM}",
            ["ConvTranspose", "Elementwise"],
        ),
        (f"c = Conv(x, w)  n = {BATCH_NORM}  y = Add(n, c)", ["Conv+Sub+Mul+Add+Add"]),
        (f"w1 = Conv(x, w)  c = Relu(w1)  y = {BATCH_NORM}", ["Conv+Relu+Sub+Mul+Add"]),
        ("c = Conv(x, w, bias)  m = Mul(channels, c)  y = Add(m, half)", ["Conv"]),
        # A vector broadcasts along the width, whatever its length.
        ("c = Conv(x, point)  y = Mul(c, gain)", ["Conv+Mul"]),
        ("p = Pad(x, spatial)  y = Conv<pads = [1, 0, 0, 2]>(p, w)", ["Conv"]),
        ('p = Pad(x, last_pads, "", last)  y = Conv(p, w)', ["Conv"]),
        ("p = Pad(x, spatial, half)  y = Conv(p, w)", ["Pad", "Conv"]),
        ('p = Pad<mode = "edge">(x, spatial)  y = Conv(p, w)', ["Pad", "Conv"]),
        ("p = Pad(x, batch)  y = Conv(p, w)", ["Pad", "Conv"]),
        ("p = Pad(x, crop)  y = Conv(p, w)", ["Pad", "Conv"]),
        ('p = Pad(x, spatial)  y = Conv<auto_pad = "SAME_UPPER">(p, w)', ["Pad", "Conv"]),
        ("c = Conv(x, point)  s = Sigmoid(c)  y = Mul(c, s)", ["Conv+Sigmoid+Mul"]),
        (
            "a = Conv(x, point)  b = Conv<group = 2>(x, grouped)  s = Add(a, b)  y = Relu(s)",
            ["Conv", "Conv+Add+Relu"],
        ),
        ("c = Conv(x, point)  late = Softmax(x)  y = Add(c, late)", ["Softmax", "Conv+Add"]),
        ("c = Conv(x, point)  s = Softmax(c)  y = Add(c, s)", ["Conv", "Softmax", "Add"]),
        (
            "p = GlobalAveragePool(x)  c = Conv(p, point)  s = Sigmoid(c)  y = Mul(x, s)",
            ["GlobalAveragePool", "Conv", "Elementwise"],
        ),
    ],
)
def test_around_convolutions(body, expected):
    assert convolutional(body) == expected


def test_graph_outputs_and_nodes_without_shaders_are_left_alone():
    body = f"c = Conv(x, w)  n = {BATCH_NORM}  y = Tanh(n)"
    unfused = ["Conv", "Elementwise"]
    assert convolutional(body, outputs="c, y") == unfused
    assert convolutional(body, without=["Conv"]) == unfused
    assert convolutional(body, outputs="n, y") == ["Conv", "Tanh"]
    assert convolutional(body, without=["Tanh"]) == ["Conv", "Tanh"]


def test_batch_norm_in_training_mode_stays():
    text = """g (float[2, 1, 3] x) => (y) {
        c = Conv(x, w)  y, m, v = BatchNormalization<training_mode = 1>(c, p, p, p0, p1) }"""
    parameters = {name: np.float32([2]) for name in ("p", "p0", "p1")}
    graph = optimized(parse(text, w=normal(1, 1, 1), **parameters), {"x": normal(2, 1, 3)})
    assert operators(graph) == ["Conv", "BatchNormalization"]


@pytest.mark.parametrize(("kind", "channels"), [("float", "C"), ("float", 1), ("float16", 4)])
def test_batch_norm_stays_unless_float32_with_its_parameters_channels(kind, channels):
    text = f"g ({kind}[2, {channels}, 3] x) => (y) {{ y = BatchNormalization(x, p, p, p, p) }}"
    graph = optimized(parse(text, p=np.ones(4, "float32" if kind == "float" else kind)))
    assert "BatchNormalization" in operators(graph)


def test_batch_norm_keeps_its_digits_beside_a_large_mean():
    text = "g (float[N, 2] x) => (y) { y = BatchNormalization(x, one, zero, mean, variance) }"
    mean, variance = np.float32([1e6, -3e5]), np.float32([0.3, 0.7])
    model = parse(text, one=np.ones(2, "f"), zero=np.zeros(2, "f"), mean=mean, variance=variance)
    x = mean + normal(5, 2)
    (y,) = interpret(optimized(model), {"x": x})
    np.testing.assert_allclose(y, (x - mean) / np.sqrt(variance + 1e-5), rtol=1e-6)


def test_a_value_with_an_outside_reader_ends_a_group():
    text = """g (float[4] x) => (y) {
        a = Neg(x)  b = Exp(a)  s = Softmax(b)  c = Clip(b, "", top)  y = Add(c, s) }"""
    graph = optimized(parse(text, top=np.float32(1)), {"x": normal(4)})
    assert operators(graph) == ["Elementwise", "Softmax", "Elementwise"]
    assert graph.nodes[2].attributes["chain"].links[0].operands == (0, None, 1)


@pytest.mark.parametrize("operands", [1, 50])
def test_groups_keep_to_their_limits(operands):
    steps = " ".join(f"v{i + 1} = Add(v{i}, w{i % operands})" for i in range(50))
    weights = {f"w{i}": normal(3) for i in range(operands)}
    model = parse(f"g (float[3] v0) => (v50) {{ {steps} }}", **weights)
    graph = optimized(model, {"v0": normal(3)})
    chains = [node.attributes["chain"] for node in graph.nodes if node.attributes]
    assert 2 <= len(graph.nodes) <= 8
    assert all(c.arity <= MAX_INPUTS and len(c.links) <= MAX_LINKS and hash(c) for c in chains)


LAYER_NORM = """m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  p = Pow(d, two)
    v = ReduceMean<axes = [2]>(p)  e = Add(v, epsilon)  r = Sqrt(e)  n = Div(d, r)
    s = Mul(n, gain)  y = Add(s, shift)"""
RMS_NORM = """p = Mul(x, x)  v = ReduceMean<axes = [-1]>(p)  e = Add(epsilon, v)  r = Sqrt(e)
    i = Reciprocal(r)  n = Mul(x, i)  y = Mul(gain, n)"""


@pytest.mark.parametrize(
    ("body", "layer_norms", "rms_norms", "nodes"),
    [
        (LAYER_NORM, 1, 0, 1),
        (RMS_NORM, 0, 1, 1),
        (LAYER_NORM.replace("gain", "column"), 1, 0, 2),
        (LAYER_NORM.replace("[-1]", "[1]"), 0, 1, 4),
        (LAYER_NORM.replace("[2]", "[1]"), 0, 0, 5),
        (LAYER_NORM.replace("Pow(d, two)", "Pow(d, four)"), 0, 0, 5),
        (LAYER_NORM.replace("Div(d, r)", "Div(x, r)"), 0, 0, 4),
        (RMS_NORM.replace("[-1]", "[-1], keepdims = 0"), 0, 0, 3),
    ],
)
def test_normalization(body, layer_norms, rms_norms, nodes):
    numbers = {"two": np.float32(2), "four": np.float32(4), "epsilon": np.float32(0.1)}
    vectors = {"gain": normal(4), "shift": normal(4), "column": normal(4, 1)}
    model = parse(f"g (float[N, 4, 4] x) => (y) {{ {body} }}", 14, **numbers, **vectors)
    found = census(optimized(model, {"x": normal(4, 4, 4)}))
    assert (found["LayerNormalization"], found["RMSNormalization"]) == (layer_norms, rms_norms)
    assert found.total() == nodes


UNIT_LENGTH = """n = ReduceL2(x, last)  c = Clip(n, least)  s = Shape(x)  e = Expand(c, s)
    y = Div(x, e)"""


@pytest.mark.parametrize(
    ("old", "new", "fused"),
    [
        ("", "", True),
        ("last", "middle", True),
        ("Div(x, e)", "Div(x, c)", True),
        ("last", "both", False),
        ("ReduceL2", "ReduceL1", False),
        ("ReduceL2", "ReduceL2<keepdims = 0>", False),
        ("(n, least)", "(n, least, most)", False),
        ("(n, least)", '(n, "", most)', False),
        ("Div(x, e)", "Div(e, x)", False),
        ("Expand(c, s)", "Expand(c, larger)", False),
    ],
)
def test_scaling_to_unit_length(old, new, fused):
    numbers = {"least": np.float32(1.5), "most": np.float32(2), "larger": [2, 4, 4, 4]}
    axes = {"last": [-1], "middle": [1], "both": [1, 2]}
    text = f"g (float[N, 4, 4] x) => (y) {{ {UNIT_LENGTH.replace(old, new)} }}"
    found = operators(optimized(parse(text, **numbers, **axes), {"x": normal(4, 4, 4)}))
    assert found == ["UnitLength"] if fused else "UnitLength" not in found


@pytest.mark.parametrize(
    ("equation", "shapes", "lowered"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 1, 6, 5)], True),
        ("bihd,bjhd->hjbi", [(2, 4, 3, 5), (2, 6, 3, 5)], True),
        ("...di,...dj", [(2, 5, 4), (2, 5, 6)], True),
        ("ij,jk->ik", [(4, 1), (5, 6)], False),
        ("iij,ijk->ik", [(4, 4, 5), (4, 5, 6)], False),
        ("bij,jk->bik", [(2, 4, 5), (5, 6)], False),
        ("ij,ij->i", [(4, 5), (4, 5)], False),
    ],
)
def test_an_einsum_that_is_one_product(equation, shapes, lowered):
    a, b = map(list, shapes)
    text = f'g (float{a} a, float{b} b) => (y) {{ y = Einsum<equation = "{equation}">(a, b) }}'
    found = operators(optimized(parse(text), {"a": normal(*a), "b": normal(*b)}))
    assert ("MatMul" in found, "Einsum" in found) == (lowered, not lowered)


@pytest.mark.parametrize(("values", "fused"), [("x", True), ("other", False)])
def test_an_einsum_over_an_open_axis_must_be_seen_not_to_broadcast(values, fused):
    text = f"""g (float[N, 4] x, float[M, 4] other) => (y) {{
        s = Einsum<equation = "id,jd->ij">(x, x)  p = Softmax(s)
        y = Einsum<equation = "ij,jd->id">(p, {values}) }}"""
    graph = optimized(parse(text), {"x": normal(5, 4), "other": normal(1, 4)})
    assert ("Attention" in operators(graph)) == fused


EAGER = "s = MatMul(q, k)  t = Div(s, three)  m = Add(mask, t)  p = Softmax(m)  y = MatMul(p, v)"
SDPA = """a = Mul(q, f)  b = Mul(k, three)  s = MatMul(a, b)  m = Add(s, mask)  p = Softmax(m)
    bad = IsNaN(p)  safe = Where(bad, zero, p)  y = MatMul(safe, v)"""


def attention(body, outputs="y", masked=-1e4, opset=18):
    shapes = {"q": (2, 3, 5, 4), "k": (2, 1, 4, 6), "v": (2, 1, 6, 7), "mask": (5, 6), "f": (1,)}
    shapes |= {"by_head": (3, 1, 1), "bias": (3, 5, 6)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    numbers = {"three": np.float32(3), "zero": np.float32(0)}
    feed = {name: normal(*shape) for name, shape in shapes.items()}
    feed["mask"][1, 2:] = masked
    if np.isinf(masked):
        feed["mask"][2] = masked
    return optimized(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **numbers), feed)


def test_attention_as_exported():
    (node,) = attention(EAGER).nodes
    assert node.inputs == ["q", "k", "v", "mask"]
    assert node.attributes == {"scale": 1 / 3, "zero_masked_rows": 0}
    (node,) = attention(SDPA, masked=-np.inf).nodes
    assert node.inputs == ["q", "k", "v", "mask", "f"]
    assert node.attributes == {"scale": 3, "zero_masked_rows": 1}
    (node,) = attention("s = MatMul(q, k)  p = Softmax<axis = 3>(s)  y = MatMul(p, v)").nodes
    assert node.inputs == ["q", "k", "v", ""]


@pytest.mark.parametrize(
    ("old", "new", "beside"),
    [
        ("m = Add(mask, t)", "b = Add(t, bias)  m = Add(mask, b)", ["Add"]),
        ("Div(s, three)", "Mul(by_head, s)", ["Mul"]),
        ("t = Div(s, three)", "h = Mul(s, by_head)  t = Div(h, three)", ["Mul"]),
        ("MatMul(q, k)", 'Einsum<equation = "bhid,bhdj->bhij">(q, k)', []),
        ("MatMul(p, v)", 'Einsum<equation = "bhij,bhjd->bihd">(p, v)', ["Transpose"]),
    ],
)
def test_other_spellings_of_attention(old, new, beside):
    assert sorted(operators(attention(EAGER.replace(old, new)))) == sorted(["Attention", *beside])


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (EAGER, "y, p"),
        (EAGER.replace("Softmax", "Softmax<axis = 2>"), "y"),
        (EAGER.replace("Div(s, three)", "Div(three, s)"), "y"),
        (EAGER.replace("Div(s, three)", "Mul(s, mask)").replace("(mask, t)", "(f, t)"), "y"),
        (SDPA.replace("zero", "three"), "y"),
    ],
)
def test_lookalikes_of_attention(body, outputs):
    assert "Attention" not in operators(attention(body, outputs))


def test_scales_are_merged_past_the_range_of_half_floats():
    text = """g (float16[2, 2] q) => (y) {
        a = Mul(q, c)  s = MatMul(a, q)  t = Mul(s, c)  p = Softmax(t)  y = MatMul(p, q) }"""
    graph = optimized(parse(text, c=np.float16(2**-13)))
    assert operators(graph) == ["ReadAs", "Attention", "ReadAs"]
    assert graph.nodes[1].attributes["scale"] == 2**-26
    assert graph.dtypes[graph.nodes[1].outputs[0]] == np.float32


def test_an_old_softmax_defaults_to_another_axis():
    text = "g (float[2, 3, 3] q) => (y) { s = MatMul(q, q)  p = Softmax(s)  y = MatMul(p, q) }"
    assert "Attention" not in operators(optimized(parse(text, opset=11)))


def test_sibling_projections_become_one():
    text = """g (float[N, 40] x) => (q, k, v, gate) {
        a = MatMul(x, wq)  q = Add(bq, a)  b = MatMul(x, wk)  c = MatMul(x, wv)
        v = Add(c, bv)  k = Add(b, bk)  d = MatMul(x, wg)  e = Add(d, bq)  gate = Tanh(e) }"""
    widths = {"q": 30, "k": 3, "v": 5, "g": 30}
    weights = {f"w{name}": normal(40, width) for name, width in widths.items()}
    biases = {f"b{name}": normal(width) for name, width in widths.items()}
    graph = optimized(parse(text, **weights, **biases), {"x": normal(2, 40)})
    assert outline(graph) == ["MatMul+Add", "Split", "MatMul+Add+Tanh"]


def test_layers_that_share_weights_still_share_them():
    layer = """a{0} = Transpose(wa)  b{0} = Transpose(wb)  p{0} = MatMul(x{0}, a{0})
        q{0} = MatMul(x{0}, b{0})  x{1} = Concat<axis = 0>(p{0}, q{0}) """
    text = f"g (float[1, 40] x0) => (x2) {{ {layer.format(0, 1)} {layer.format(1, 2)} }}"
    graph = optimized(
        parse(text, wa=normal(40, 40) / 6, wb=normal(40, 40) / 6), {"x0": normal(1, 40)}
    )
    assert [c.shape for c in graph.constants.values() if len(c.shape) == 2] == [(40, 80)]


def test_a_projection_without_a_bias_and_a_scaled_one_join_the_others():
    text = """g (float[6, 40] x) => (y) {
        a = MatMul(x, wq)  b = Add(a, bq)  c = Mul(b, scale)  d = Reshape(c, heads)
        q = Transpose<perm = [1, 0, 2]>(d)
        e = MatMul(x, wk)  f = Reshape(e, heads)  k = Transpose<perm = [1, 2, 0]>(f)
        g = MatMul(x, wv)  h = Add(g, bv)  i = Reshape(h, heads)  v = Transpose<perm = [1, 0, 2]>(i)
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    weights = {f"w{name}": normal(40, 8) / (6 + n) for n, name in enumerate("qkv")}
    numbers = {"bq": normal(8), "bv": -normal(8), "scale": np.float32(0.25), "heads": [6, 2, 4]}
    graph = optimized(parse(text, **weights, **numbers), {"x": normal(6, 40)})
    assert outline(graph)[:2] == ["MatMul+Add", "Split"]
    assert graph.nodes[-1].attributes["scale"] == 0.25


TURNED = "c = Conv(x, point)  t = Transpose<perm = [0, 2, 3, 1]>(c)"


@pytest.mark.parametrize(
    ("body", "outputs", "host"),
    [
        (f"{TURNED}  a = Add(gain, t)  m = Mul(a, half)  y = Relu(m)", "y", "Conv+Add+Mul+Relu"),
        (f"{TURNED}  r = Transpose<perm = [0, 2, 3, 1]>(x)  y = Sub(r, t)", "y", "Conv+Sub"),
        (f"{TURNED}  y = Mul(t, t)", "y", "Conv"),
        (f"{TURNED}  y = Relu(t)", "y, t", "Conv"),
        (f"{TURNED}  y = Relu(t)", "y, c", "Conv"),
    ],
)
def test_an_epilogue_reaches_past_a_transpose(body, outputs, host):
    assert [step for step in convolutional(body, outputs) if step.startswith("Conv")] == [host]
