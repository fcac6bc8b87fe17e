"""Folding, expanding and shape arithmetic. `optimized` compares each result with onnxruntime."""

import numpy as np
import pytest
from graph_interpreter import census, normal, operators, optimized, parse

INDICES = {"zero": 0, "one": 1, "first": [0], "second": [1], "rest": [-1]}


def test_constants_fold_and_dead_nodes_go():
    text = """g (float[3] x) => (y, fixed) {
        a = Sqrt(w)  fixed = Add(a, a)  y = Mul(x, fixed)  dead = Add(x, spare) }"""
    model = parse(text, w=np.float32([1, 4, 9]), spare=normal(3))
    graph = optimized(model, {"x": normal(3)}, fuse=False)
    assert (operators(graph), list(graph.constants)) == (["Mul"], ["fixed"])


@pytest.mark.parametrize(
    "call", ["Expand(w, huge)", "Gather(w, outside)", "RandomUniformLike(w)", "MatMul(w, w)"]
)
def test_huge_faulty_random_and_costly_nodes_are_not_folded(call):
    model = parse(f"g () => (y) {{ y = {call} }}", w=normal(1), huge=[10**7, 10**7], outside=[5])
    assert operators(optimized(model)) == [call.partition("(")[0]]


@pytest.mark.parametrize("call", ["CumSum(w, second)", "ReduceSum(w, twice)"])
def test_what_only_shaders_take_is_not_folded_however_large(call):
    model = parse(f"g () => (y) {{ y = {call} }}", w=normal(1100, 2), twice=[1, 1], **INDICES)
    assert operators(optimized(model)) == [call.partition("(")[0]]


def test_a_node_without_outputs_goes():
    model = parse("g (float[1, 1, 1] x) => (y) { h = RNN<hidden_size = 1>(x, x, x)  y = Neg(x) }")
    del model.graph.node[0].output[:]
    assert operators(optimized(model)) == ["Neg"]


def test_known_sizes_fold_and_unknown_ones_do_not():
    text = """g (float[N, 6] x) => (width, rows) {
        s = Shape(x)  width = Gather(s, one)  rows = Gather(s, zero) }"""
    graph = optimized(parse(text, **INDICES), {"x": normal(2, 6)}, fuse=False)
    assert operators(graph) == ["Shape", "Gather"]
    assert graph.constants["width"].load() == 6


def test_a_constant_condition_takes_its_branch():
    text = """g (float[2] x) => (y) { y = If(c) <
        then_branch = t () => (float[2] r) { k = Constant<value_float = 2.0>()  r = Mul(x, k) },
        else_branch = e () => (float[2] r) { r = Abs(x) }> }"""
    assert operators(optimized(parse(text, c=True), {"x": normal(2)})) == ["Mul"]


def test_subgraphs_fold_outer_constants_and_keep_their_captures():
    text = """g (int64 n, float[2] x) => (y, all) {
        a = Neg(x)  b = Abs(a)
        y, all = Loop(n, go, b) <body = body (int64 i, bool c, float[2] v) =>
                                            (bool c2, float[2] next, float[2] seen) {
            c2 = Identity(c)  k = Sqrt(w)  m = Mul(v, k)  next = Add(m, a)  seen = Identity(v) }>
    }"""
    model = parse(text, go=True, w=np.float32([4, 9]))
    graph = optimized(model, {"n": np.array(3), "x": normal(2)})
    assert operators(graph) == ["Neg", "Abs", "Loop"]
    assert "w" not in graph.constants
    assert census(graph)["Elementwise"] == 1


@pytest.mark.parametrize(
    ("call", "without"),
    [
        ("HardSwish(x)", ["HardSwish", "HardSigmoid", "CastLike"]),
        ("Elu<alpha = 0.3>(x)", ["Elu"]),
        ("Selu(x)", ["Selu"]),
        ("Softmax<axis = 0>(x)", ["Softmax"]),
        ("LayerNormalization(x, w)", ["LayerNormalization", "Size", "Shape"]),
        ('Clip(x, "", top)', ["Clip"]),
    ],
)
def test_operators_without_a_shader_are_expanded(call, without):
    text = f"g (float[3, 5] x) => (y) {{ y = {call} }}"
    model = parse(text, w=normal(5), top=np.float32(0.5))
    graph = optimized(model, {"x": normal(3, 5)}, without=without, fuse=False)
    assert not set(operators(graph)) & set(without)


def test_an_expansion_that_does_not_help_is_undone():
    model = parse("g (float[3] x) => (y) { y = Elu(x) }")
    graph = optimized(model, without=["Elu", "Exp"])
    assert (operators(graph), graph.constants) == (["Elu"], {})


def heads(source):
    return parse(
        f"""g (float[B, S, 6] x, float[B, S, 6] other) => (y) {{
            p = MatMul(x, w)  s = Shape({source})  b = Gather(s, zero)  n = Gather(s, one)
            b1 = Unsqueeze(b, first)  n1 = Unsqueeze(n, first)
            target = Concat<axis = 0>(b1, n1, rest, size)  y = Reshape(p, target) }}""",
        w=normal(6, 6),
        size=[2],
        **INDICES,
    )


def test_a_reshape_to_the_same_leading_sizes_needs_no_arithmetic():
    feed = {"x": normal(2, 5, 6), "other": normal(2, 5, 6)}
    assert operators(optimized(heads("x"), feed)) == ["MatMul", "Reshape"]


def test_axes_of_one_name_are_not_taken_to_be_equal():
    graph = optimized(heads("other"), {"x": normal(2, 5, 6), "other": normal(5, 2, 6)})
    assert "Shape" in operators(graph)


def test_a_size_that_may_be_zero_is_not_taken_for_the_reshaped_size():
    text = "g (float[N] x, float[M] z) => (y) { t = Shape(z)  r = Reshape(x, t)  y = Shape(r) }"
    graph = optimized(parse(text), {"x": normal(5), "z": normal(0)})
    assert operators(graph) == ["Shape", "Reshape", "Shape"]


def test_a_broadcast_size_is_not_taken_for_an_operands():
    text = """g (float[N] x, float[M] z) => (a, b, c) {
        s = Add(x, z)  t = Mul(s, x)  a = Shape(x)  b = Shape(s)  c = Shape(t) }"""
    graph = optimized(parse(text), {"x": normal(1), "z": normal(4)})
    assert operators(graph) == ["Add", "Shape", "Shape", "Identity"]


@pytest.mark.parametrize("batch", [0, 2])
def test_pytorchs_roundabout_transpose(batch):
    text = """g (float[B, 3, S, 4] x) => (y) {
        lead = Shape<end = 2>(x)  rows = Shape<start = 2, end = 3>(x)  cols = Shape<start = 3>(x)
        flat = Concat<axis = 0>(rest, rows, cols)  full = Concat<axis = 0>(lead, cols, rows)
        a = Reshape(x, flat)  b = Transpose<perm = [0, 2, 1]>(a)  y = Reshape(b, full) }"""
    graph = optimized(parse(text, rest=[-1]), {"x": normal(batch, 3, 5, 4)})
    assert operators(graph) == ["Transpose"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Cast<to = 1>(x)  b = Dropout(a)  y = Exp(b)", ["Exp"]),
        ("a = Slice(x, first, end)  b = Mul(a, unit)  y = Exp(b)", ["Exp"]),
        ("y = Slice(x, second, end)", ["Slice"]),
        ("y = Slice(x, first, end, rest)", ["Identity"]),
        ("y = Mul(x, deep_unit)", ["Mul"]),
        ("a = Transpose<perm = [1, 2, 0]>(x)  y = Transpose<perm = [0, 2, 1]>(a)", ["Transpose"]),
        ("a = Transpose<perm = [1, 2, 0]>(x)  y = Transpose<perm = [2, 0, 1]>(a)", ["Identity"]),
        (
            "a = Unsqueeze(x, second)  b = Unsqueeze(a, rest)  y = Unsqueeze(b, first)",
            ["Unsqueeze"],
        ),
        ("s = Shape(x)  a = Expand(x, s)  b = Reshape(a, s)  y = Exp(b)", ["Exp"]),
        ("a = Expand(x, wide)  y = Sub(unit, a)", ["Sub", "Expand"]),
        ("a = Softmax(x)  b = Softmax(x)  y = Add(a, b)", ["Softmax", "Add"]),
        ("a = Softmax(x)  b = Softmax<axis = 0>(x)  y = Add(a, b)", ["Softmax", "Softmax", "Add"]),
    ],
)
def test_redundant_nodes(body, left):
    units = {"unit": np.float32(1), "deep_unit": np.ones((1, 1, 1, 1), "f")}
    text = f"g (float[N, 3, 4] x) => (y) {{ {body} }}"
    model = parse(text, end=[2**63 - 1], wide=[5, 1, 1, 1], **units, **INDICES)
    assert operators(optimized(model, {"x": normal(2, 3, 4)})) == left


@pytest.mark.parametrize(
    "call", ["Expand(x, fed)", "Slice(x, zeros, end)", "Slice(x, first, end, fed)"]
)
def test_a_node_that_may_be_faulty_is_not_dropped_as_redundant(call):
    text = f"g (float[3, 2] x, int64[2] fed) => (y) {{ y = {call} }}"
    model = parse(text, zeros=[0, 0], end=[2**63 - 1], **INDICES)
    assert operators(optimized(model)) == [call.partition("(")[0]]


def test_random_nodes_and_signed_zeros_are_no_duplicates():
    text = """g (float[2] x) => (y) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  c = Div(x, plus)  d = Div(x, minus)
        y = Concat<axis = 0>(a, b, c, d) }"""
    assert len(optimized(parse(text, plus=np.float32(0), minus=np.float32(-0.0))).nodes) == 5


@pytest.mark.parametrize(("scale", "last"), [(0.3, "Transpose"), ([0.3, 0.7], "QuantizeLinear")])
def test_quantising_with_one_scale_moves_before_a_view(scale, last):
    text = """g (int8[2, 3] x) => (y) {
        a = DequantizeLinear(x, step)  b = Transpose(a)  y = QuantizeLinear(b, scale) }"""
    model = parse(text, step=np.float32(2), scale=np.float32(scale))
    graph = optimized(model, {"x": np.int8([[1, 2, 3], [-4, 50, 6]])})
    assert operators(graph)[-1] == last


@pytest.mark.parametrize(
    ("flattened", "summed", "like", "bare"),
    [(2, -1, "x", True), (-1, 1, "x", True), (1, -1, "x", False), (2, 0, "x", False),
     (2, -1, "other", False)],
)  # fmt: skip
def test_a_softmax_over_the_last_axis_needs_no_flattening(flattened, summed, like, bare):
    text = f"""g (float[N, M, K] x, float[M, N, K] other) => (y) {{
        s = Shape({like})  f = Flatten<axis = {flattened}>(x)
        p = Softmax<axis = {summed}>(f)  y = Reshape(p, s) }}"""
    graph = optimized(parse(text), {"x": normal(2, 3, 4), "other": normal(3, 2, 4)})
    assert (operators(graph) == ["Softmax"]) == bare
