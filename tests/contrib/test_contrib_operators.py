"""Each operator outside the standard gives onnxruntime's results, in shaders alone."""

import copy

import numpy as np
import onnx
import pytest
from contrib_cases import CASES, i32, real, whole
from onnx import helper
from onnx.numpy_helper import from_array
from support import assert_same, node, relative_error, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError

# Compiling the shaders of all the others takes minutes.
QUICK = (
    "Attention after a past, ends and starts", "QLinearAdd on ties",
    "SkipLayerNormalization with its sum",
)  # fmt: skip
assert set(QUICK) <= CASES.keys()


def slow_except(*quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in CASES]


def assert_holds(case, model, device):
    with we.InferenceSession(model, device=device, fallback="error") as session:
        results = session.run(None, case.feeds)
    for actual, expected in zip(results, run_onnxruntime(case.model, case.feeds), strict=True):
        if case.ties and actual.shape == expected.shape:
            one_off = abs(actual.astype(int) - expected) == 1
            assert one_off.mean() <= case.ties
            actual = np.where(one_off, expected, actual).astype(actual.dtype)
        assert_same(actual, expected, atol=case.atol)


@pytest.mark.parametrize("name", slow_except(*QUICK))
def test_matches_onnxruntime(name, device):
    assert_holds(CASES[name], CASES[name].model, device)


@pytest.mark.parametrize("name", slow_except("FusedMatMul", QUICK[0]))
def test_with_inputs_of_unknown_rank(name, compute_device):
    model = copy.deepcopy(CASES[name].model)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    assert_holds(CASES[name], model, compute_device)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Attention after a past, ends", "BiasGelu", "EmbedLayerNormalization", "FusedMatMul",
        "MultiHeadAttention after a past", "QuickGelu", "RotaryEmbedding in part, by head",
        "SimplifiedLayerNormalization", "SkipLayerNormalization with its sum",
    ],
)  # fmt: skip
def test_in_half_floats(name, device):
    """Against onnxruntime on the same values, widened."""
    models = [copy.deepcopy(CASES[name].model) for _ in range(2)]
    feeds = []
    for model, dtype in zip(models, ("float16", "float32"), strict=True):

        def rounded(array, dtype=dtype):
            return array.astype(np.float16).astype(dtype) if array.dtype == np.float32 else array

        for weight in model.graph.initializer:
            array = rounded(onnx.numpy_helper.to_array(weight))
            weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
        feeds.append({key: rounded(array) for key, array in CASES[name].feeds.items()})
        for value in model.graph.input:
            element = onnx.helper.np_dtype_to_tensor_dtype(feeds[-1][value.name].dtype)
            value.type.tensor_type.elem_type = element
    with we.InferenceSession(models[0], device=device, fallback="error") as session:
        results = session.run(None, feeds[0])
    expected = run_onnxruntime(models[1], feeds[1])
    narrowed = [x.astype(np.float16) if x.dtype == np.float32 else x for x in expected]
    assert_same(results, narrowed, rtol=1e-2, atol=1e-2)


def test_a_cache_that_starts_empty_and_grows(compute_device):
    def step(tokens, past):
        mask = i32([[1] * (past.shape[3] + tokens)])
        return {"in0": real(1, tokens, 8), "in3": mask, "in4": past}

    model = CASES["Attention after a past, a mask of keys"].model
    past = np.zeros((2, 1, 2, 0, 4), np.float32)
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        for tokens in (3, 1, 1):
            feed = step(tokens, past)
            y, past = session.run(None, feed)
            assert_same([y, past], run_onnxruntime(model, feed))


def test_inside_a_branch_and_a_function(compute_device):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "com.microsoft": 1, "my": 1]>
        g (bool c, float[N] x) => (float[N] y) {
            y = If(c) <then_branch = t () => (float[N] a) { a = com.microsoft.Gelu(x) },
                       else_branch = e () => (float[N] b) { b = my.Gate<slope = 0.5>(x) }>
        }
        <domain: "my", opset_import: ["": 17, "com.microsoft": 1]>
        Gate <slope> (v) => (r) { r = com.microsoft.QuickGelu<alpha: float = @slope>(v) }""")
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        for condition in (True, False):
            feed = {"c": np.array(condition), "x": real(5)}
            assert_same(session.run(None, feed), run_onnxruntime(model, feed))


def test_an_id_out_of_range_is_an_error(compute_device):
    case = CASES["EmbedLayerNormalization without segments"]
    with we.InferenceSession(case.model, device=compute_device) as session:
        for ids in (i32([[20]]), i32([[0] * 10])):
            with pytest.raises(InvalidArgumentError):
                session.run(None, {"in0": ids})


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "length"), [("float32", 5), ("float16", 7), ("float32", 300)])
def test_attention_sees_as_many_keys_as_the_embedding_counted(dtype, length, device):
    own = {"domain": "com.microsoft"}
    nodes = [
        node("Cast", "fed", "mask", to=6),
        helper.make_node(
            "EmbedLayerNormalization",
            ["ids", "", "words", "places", "", "gain", "shift", "mask"],
            ["x", "lengths"],
            **own,
        ),
        helper.make_node("Attention", ["x", "w", "b", "lengths"], ["y"], num_heads=2, **own),
    ]
    shapes = {"words": (20, 8), "places": (300, 8), "gain": (8,), "shift": (8,), "w": (8, 24)}
    weights = {name: real(*shape) / 2 for name, shape in (shapes | {"b": (24,)}).items()}
    # Ones anywhere in a row count, other numbers do not, and the last row has none.
    feed = {"ids": whole(np.int32, 0, 20, 3, length), "fed": whole(np.int64, 0, 3, 3, length)}
    feed["fed"][-1] = 0

    def model(kind):
        info, output = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(kind)
        inputs = [info("ids", 6, ["B", "S"]), info("fed", 7, ["B", "S"])]
        stored = [from_array(x.astype(dtype).astype(kind), name) for name, x in weights.items()]
        graph = helper.make_graph(nodes, "bert", inputs, [info("y", output, ["B", "S", 8])], stored)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    with we.InferenceSession(model(np.dtype(dtype)), device=device, fallback="error") as session:
        for end in (length, 3, length - 1):
            part = {name: x[:, :end] for name, x in feed.items()}
            (ours,), (theirs,) = (
                session.run(None, part),
                run_onnxruntime(model(np.dtype("f4")), part),
            )
            assert relative_error(ours[:-1], theirs[:-1]) < (1e-3 if dtype == "float16" else 1e-5)
            # Beside -10,000, float32 keeps three decimals of a score.
            assert relative_error(ours[-1], theirs[-1]) < 1e-3
