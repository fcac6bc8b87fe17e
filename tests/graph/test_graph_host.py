import ml_dtypes
import numpy as np
import pytest
from graph_interpreter import normal, optimized, parse, run_onnxruntime
from onnx import helper

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.evaluate.host import host_function
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import Node
from webgl_engine.graph.load.model import load_model

X = np.arange(12).reshape(3, 4)
HUGE = [10**7, 10**7]


def single(call, operands, opset=18):
    """A one-node model, its node and its operands. None is an omitted operand."""
    arrays = [None if item is None else np.asarray(item) for item in operands]
    names = ['""' if array is None else f"v{i}" for i, array in enumerate(arrays)]
    model = parse(f"g () => (y) {{ y = {call}({', '.join(names)}) }}", opset)
    for name, array in zip(names, arrays, strict=True):
        if array is not None:
            number = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, number, array.shape))
    return model, load_model(model).graph.nodes[0], arrays


@pytest.mark.parametrize(
    ("opset", "call", "operands"),
    [
        (18, "Div", ([7, -7, 7, -7, 2**62 + 1], [2, 2, -2, -2, 1])),
        (18, "Div", (np.float32([1, 0]), np.float32(0))),
        (18, "Add", (2, 3)),
        (18, "Mod", ([7, -7], [-3, 3])),
        (18, "Max", (X, 5, [[7]])),
        (18, "Where", (X > 4, X, -1)),
        (18, "Cast<to = 7>", (np.float32([-1.9, 1.9]),)),
        (18, "Cast<to = 9>", (np.float32([0, 0.1, np.nan]),)),
        (18, "Cast<to = 1>", (np.array(["1.5", "-INF"], object),)),
        (18, "Gather<axis = -1>", (X, [[-1, 0]])),
        (18, "Gather", ([4, 5], 1)),
        (18, "Concat<axis = -1>", (X, X[:, :0], X)),
        (18, "Unsqueeze", (X, [-1, 0])),
        (11, "Unsqueeze<axes = [3, 1]>", (X,)),
        (18, "Squeeze", (X[None, :1],)),
        (11, "Squeeze<axes = [0]>", (X[None, :1],)),
        (18, "Reshape", (X, [0, -1, 2])),
        (18, "Reshape<allowzero = 1>", (X[:0], [7, 0])),
        (18, "Slice", (X, [-1], [-(2**63)], [1], [-2])),
        (18, "Slice", (X, [-9], [-9], None, [-1])),
        (18, "Slice", (X, [1, -9], [2**63 - 1, -1])),
        (9, "Slice<starts = [1], ends = [3], axes = [1]>", (X,)),
        (18, "ConstantOfShape", ([2, 0],)),
        (18, "ConstantOfShape<value = int64[1] {7}>", ([2, 3],)),
        (18, "Expand", (X[:, :1], [2, 1, 5])),
        (18, "Expand", (X, [1])),
        (18, "Range", (9, -2, -4)),
        (18, "Range", (3, 1, 1)),
        (18, "Range", (np.float32(0.5), np.float32(2), np.float32(0.25))),
        (11, "ReduceProd<keepdims = 0>", ([2, 3, 4],)),
        (18, "Clip", (X, None, 5)),
        (18, "Tile", (X, [2, 1])),
    ],
)
def test_host_agrees_with_onnxruntime(opset, call, operands):
    model, node, arrays = single(call, operands, opset)
    feeds = {f"v{i}": array for i, array in enumerate(arrays) if array is not None}
    (expected,), (result,) = run_onnxruntime(model, feeds), host_function(node)(*arrays)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("call", "operands"),
    [
        ("Expand", (1, HUGE)),
        ("ConstantOfShape", (HUGE,)),
        ("Tile", (X, HUGE)),
        ("Range", (0, 2**62, 1)),
        ("Add", (np.arange(40)[:, None], np.arange(40))),
        ("Mod", (np.arange(40)[:, None], np.arange(40))),
        ("Gather", (X, np.zeros(300, int))),
        ("ReduceSum", (np.zeros((0, *HUGE)), [0])),
    ],
)
def test_a_result_past_the_limit_is_declined(call, operands):
    _, node, arrays = single(call, operands)
    assert host_function(node)(*arrays, max_elements=1000) is None


@pytest.mark.parametrize(
    ("call", "operands"),
    [
        ("Gather", (X, 3)),
        ("Reshape", (X, [5])),
        ("Range", (0, 1, 0)),
        ("Mod", (X, [1, 2])),
        ("Split", (X, [2])),
        ("Flatten<axis = 3>", (X,)),
        ("GatherElements<axis = 2>", (X, [[0] * 4])),
        ("ScatterElements", (X, [[0]], X)),
        ("ScatterND", (X, [[0]], [7])),
        ("Tile", (X, [2])),
        ("Trilu", (X[0],)),
        ("EyeLike", (X[0],)),
        ("Slice", (X, [0, 0], [1, 2], [1, -1])),
        ("Unsqueeze", (X, [0, 0])),
    ],
)
def test_bad_operands_name_the_node(call, operands):
    _, node, arrays = single(call, operands)
    with pytest.raises(InvalidArgumentError, match=f"{node.op_type} 'y'"):
        host_function(node)(*arrays)


@pytest.mark.parametrize("op_type", ["MatMul", "Conv", "RandomUniformLike", "NonZero"])
def test_costly_and_random_operators_are_not_for_the_host(op_type):
    assert host_function(Node(op_type, ["x"], ["y"], opset=18)) is None


def test_a_fused_chain_runs_on_the_host():
    text = "g (float[5] x) => (y) { c = Clip<min = 0.0>(x)  y = Mul(c, x) }"
    (node,) = optimized(parse(text, opset=10)).nodes
    x = normal(5)
    np.testing.assert_array_equal(host_function(node)(x)[0], np.maximum(x, 0) * x)


def test_the_reference_takes_sequences_and_keeps_omitted_outputs():
    insert = Node("SequenceInsert", ["s", "x"], ["y"], opset=18)
    assert [a.tolist() for a in reference_function(insert)([X[0]], X[1])[0]] == X[:2].tolist()
    unique = Node("Unique", ["x"], ["y", "", "inverse"], opset=18)
    values, omitted, inverse = reference_function(unique)(np.array([5, 2, 5]))
    assert (values.tolist(), omitted, inverse.tolist()) == ([2, 5], None, [1, 0, 1])


@pytest.mark.parametrize("opset", [10, 13])
def test_weights_of_early_opsets_are_dequantised(opset):
    operands = [np.int8([[1, -2], [3, 4]]), np.float32(0.5), np.int8(1)]
    _, node, arrays = single("DequantizeLinear", operands, opset)
    np.testing.assert_array_equal(host_function(node)(*arrays), [[[0, -1.5], [1, 1.5]]])


def test_the_zero_point_of_float4_is_subtracted():
    x, zero_point = (np.array(values, ml_dtypes.float4_e2m1fn) for values in ([1, 3], 1))
    _, node, arrays = single("DequantizeLinear", [x, np.float32(2), zero_point], 23)
    np.testing.assert_array_equal(host_function(node)(*arrays)[0], np.float32([0, 4]), strict=True)
