import contextlib

import numpy as np
import onnx
import onnxruntime
import pytest
import support
from graph_interpreter import interpret, normal, operators, optimized, parse
from onnx import TensorProto, helper

from webgl_engine.errors import InvalidArgumentError, LimitError, ModelError, UnsupportedError
from webgl_engine.graph.load.model import load_model
from webgl_engine.limits import MAX_GRAPH_DEPTH

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (parse(RELU).SerializeToString()[:-9], "truncated"),
        (b"\x08\x07", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "Git LFS"),
        (b"PK\x03\x04\x00\x00archive/data.pkl", "PyTorch"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"\x1c\x00\x00\x00TFL3\x14\x00", "TFLite"),
        (b'\x40\x00\x00\x00\x00\x00\x00\x00{"weight":{"dtype":"F32"}}', "safetensors"),
        (b"<!DOCTYPE html>", "web page"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    for source in (tmp_path / "m.onnx", content):
        with pytest.raises(ModelError, match=message):
            load_model(source)


def test_a_file_cut_or_changed_at_any_byte_loads_or_is_refused():
    text = "g (float[N, 2] x) => (y) { a = Add(x, w)  y = Softmax<axis = 1>(a) }"
    whole = parse(text, w=normal(2)).SerializeToString()
    for at in range(len(whole)):
        with pytest.raises(ModelError):
            load_model(whole[:at])
        for byte in (0, 0x7F, 0xFF):
            with contextlib.suppress(ModelError, UnsupportedError):
                load_model(whole[:at] + bytes([byte]) + whole[at + 1 :])


def test_missing_sources(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx.*No such file"):
        load_model(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="cannot read"):
        load_model(tmp_path)
    with pytest.raises(ModelError, match="no graph"):
        load_model(onnx.ModelProto())
    with pytest.raises(InvalidArgumentError, match="not int"):
        load_model(3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, ghost)", "undefined value 'ghost'"),
        ("a = Relu(x)", "undefined value 'y'"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined more than once"),
        ("y = Gelu(x)", "unknown operator.*opset 18"),
        ("y = Relu(x, x)", "2 inputs"),
        ("y, z = Relu(x)", "2 outputs"),
        ('y = Add(x, "")', "required input 'B'"),
        ("y = Relu<slope = 1.0>(x)", "unknown attribute 'slope'"),
        ('y = LeakyRelu<alpha = "1); main(">(x)', "'alpha'.*STRING, not FLOAT"),
        ("y = Concat(x, x)", "required attribute 'axis'"),
        ("n = Shape(x)  y = Add(x, n)", "Add 'y' is invalid"),
        ("y = Constant()", "exactly one value"),
        ("y = Cast<to = 999>(x)", "element type 999"),
        (
            "c = Constant<value = bool {1}>()  y = If(c) <then_branch = t () => (a, b) "
            "{ a = Neg(x) b = Neg(x) }, else_branch = e () => (d) { d = Neg(x) }>",
            "1 outputs",
        ),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(ModelError, match=message):
        load_model(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_unknown_opset():
    with pytest.raises(ModelError, match="opset 999"):
        load_model(parse(RELU, opset=999))


@pytest.mark.parametrize(
    "fields",
    [
        {"dims": [3], "raw_data": bytes(8)},
        {"dims": [10**9, 10**9], "raw_data": bytes(8)},
        {"dims": [-1], "raw_data": bytes(8)},
        {"dims": [2], "float_data": [1, 2, 3]},
        {"dims": [9], "raw_data": bytes(2), "data_type": TensorProto.INT4},
        {"dims": [2], "raw_data": bytes(8), "data_type": 999},
    ],
)
def test_weights_that_do_not_fit(fields):
    model = parse(RELU)
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(ModelError, match="weight 'w'"):
        load_model(model)


def nested_ifs(depth):
    model = parse("g (bool c, float[2] x) => (float[2] y) { }")
    graph, result = model.graph, "y"
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[result])
        result = f"v{level}"
        node.attribute.add(name="else_branch", type="GRAPH").g.output.add(name="x")
        graph = node.attribute.add(name="then_branch", type="GRAPH").g
        graph.output.add(name=result)
    graph.node.add(op_type="Neg", input=["x"], output=[result])
    return model


def test_nesting_limit():
    graph = load_model(nested_ifs(MAX_GRAPH_DEPTH)).graph
    assert interpret(graph, {"c": np.array(True), "x": np.ones(2, "f")})[0].tolist() == [-1, -1]
    for source in (nested_ifs(MAX_GRAPH_DEPTH + 1), nested_ifs(40).SerializeToString()):
        with pytest.raises(LimitError, match=str(MAX_GRAPH_DEPTH)):
            load_model(source)


def test_quirks_of_exporters_load():
    model = parse("g (float[N, N, 3] x) => (float[7, 7, 7] y) { y = Neg(a)  a = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [5]))
    model.opset_import[0].domain = "ai.onnx"
    model.opset_import.add(domain="com.unused", version=7)
    before = model.SerializeToString()
    loaded = load_model(model)
    assert operators(loaded.graph) == ["Relu", "Neg"]
    assert loaded.inputs[0].shape == [None, "N", 3]
    assert loaded.graph.shapes["a"] == loaded.graph.shapes["y"] == (None, None, 3)
    assert model.SerializeToString() == before


def test_descriptions_match_onnxruntime():
    model = parse(
        """g (float[N, 3] x, float[3] w, seq(int64[2]) s) => (float[N, 3] y, int64 n)
           { y = Add(x, w)  n = SequenceLength(s) }""",
        w=normal(3),
    )
    model.producer_name, model.doc_string, model.model_version = "maker", "about", 4
    helper.set_model_props(model, {"labels": "a,b"})
    ours, theirs = load_model(model), onnxruntime.InferenceSession(model.SerializeToString())
    for values, expected in [
        (ours.inputs, theirs.get_inputs()),
        (ours.outputs, theirs.get_outputs()),
        (ours.overridable, theirs.get_overridable_initializers()),
    ]:
        described = [(v.name, v.type, v.shape or []) for v in values]
        assert described == [(v.name, v.type, v.shape) for v in expected]
    for field, value in vars(ours.metadata).items():
        assert value == getattr(theirs.get_modelmeta(), field)


def test_overriding_an_initializer():
    model = parse("g (float[3] x, float[3] w) => (y) { y = Add(x, w) }", w=normal(3))
    assert load_model(model).graph.inputs == ["x"]
    graph = load_model(model, frozenset({"w"})).graph
    assert (graph.inputs, graph.constants) == (["x", "w"], {})
    model.ir_version = 3
    assert load_model(model).overridable == []
    with pytest.raises(InvalidArgumentError, match="'w'"):
        load_model(model, frozenset({"w"}))


def test_constants_and_identities_leave_no_nodes():
    model = parse(
        """g (float[2, 2] x) => (y, same, again) {
            c = Constant<value_floats = [1.0, 2.0]>()
            a = Identity(x)  b = Sum(a, c, flat, rows)  d = Identity(b)  y = Identity(d)
            same = Identity(x)  again = Identity(b)
        }"""
    )
    for name, indices in (("flat", [1, 2]), ("rows", [[0, 0], [1, 1]])):
        values = onnx.numpy_helper.from_array(np.float32([10, 20]), name)
        places = onnx.numpy_helper.from_array(np.int64(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    graph = load_model(model).graph
    assert operators(graph) == ["Sum", "Identity", "Identity"]
    y, same, again = interpret(graph, {"x": np.zeros((2, 2), "f")})
    assert y.tolist() == again.tolist() == [[11, 12], [21, 22]]
    assert not same.any()
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(ModelError, match="sparse weight 'flat'"):
        load_model(model)


def test_subgraphs_get_unique_names_and_sort_after_their_captures():
    model = parse(
        """g (bool c, float[2] x) => (float[2] y) {
            y = If(c) <then_branch = t () => (float[2] r) { r = Neg(late) },
                       else_branch = e () => (float[2] r) { r = Abs(late) }>
            late = Add(x, x)
        }"""
    )
    x = normal(2)
    graph = optimized(model, *({"c": np.array(c), "x": x} for c in (True, False)))
    first, second = graph.nodes[1].subgraphs()
    assert first.outputs != second.outputs
    assert first.dtypes["late"] == graph.dtypes["y"] == np.float32


def with_functions(call, *functions):
    header = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    text = f"g (float[3] x) => (float[3] y) {{ {call} }}"
    model = parse(text + "".join(f"\n{header} {function}" for function in functions))
    model.opset_import.add(domain="my", version=1)
    return model


def test_local_functions_are_inlined_with_their_arguments():
    model = with_functions(
        "a = my.Twice<slope = 0.5>(x)  y = my.Leak(a)",
        "Leak <slope: float = 0.25> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }",
        "Twice <slope> (v) => (r) { a = my.Leak<slope: float = @slope>(v)  r = Add(a, a) }",
    )
    graph = optimized(model, {"x": np.float32([-4, 0, 1])}, fuse=False)
    assert [node.attributes for node in graph.nodes] == [{"alpha": 0.5}, {}, {"alpha": 0.25}]


def test_functions_that_never_finish_inlining():
    with pytest.raises(ModelError, match="calls itself"):
        load_model(with_functions("y = my.F(x)", "F (v) => (r) { r = my.F(v) }"))
    doubling = [f"F{i} (v) => (r) {{ a = my.F{i + 1}(v)  r = my.F{i + 1}(a) }}" for i in range(30)]
    with pytest.raises(LimitError, match="expand to"):
        load_model(with_functions("y = my.F0(x)", *doubling, "F30 (v) => (r) { r = Neg(v) }"))


@pytest.mark.parametrize("calls_each", [False, True])
def test_functions_nest_to_the_limit(calls_each):
    """Calling the innermost first must not hide how deep the outermost goes."""

    def nested(depth):
        chain = [f"F{i} (v) => (r) {{ r = my.F{i - 1}(v) }}" for i in range(2, depth + 1)]
        calls = [f"v{i} = my.F{i}(x)" for i in range(1, depth) if calls_each]
        body = " ".join([*calls, f"y = my.F{depth}(x)"])
        return with_functions(body, "F1 (v) => (r) { r = Neg(v) }", *chain)

    load_model(nested(MAX_GRAPH_DEPTH))
    with pytest.raises(LimitError, match=f"{MAX_GRAPH_DEPTH} deep"):
        load_model(nested(MAX_GRAPH_DEPTH + 1))


def test_a_huge_sparse_weight_is_refused():
    model = parse(RELU)
    values = onnx.numpy_helper.from_array(np.float32([1]), "w")
    places = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [10**7] * 2))
    with pytest.raises(LimitError, match="sparse weight 'w'"):
        load_model(model)


@pytest.mark.parametrize(
    ("call", "sure"),
    [
        ("Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", (None, None, None)),
        ("MaxPool<kernel_shape = [2], strides = [3], ceil_mode = 1>(z)", (1, 2, None)),
        ("Slice(z, back, end, back, back)", (None, None, None)),
    ],
)
def test_sizes_that_onnx_may_get_wrong_stay_unknown(call, sure):
    text = f"g (float[B, S, D] x, float[1, 2, 6] z) => (y) {{ y = {call} }}"
    model = parse(text, opset=23, back=[-1], end=[2**63 - 1])
    assert load_model(model).graph.shapes["y"] == sure


def test_a_long_graph_in_reverse_order():
    steps = [f"v{i + 1} = {('Neg', 'Relu')[i % 2]}(v{i})" for i in range(3000)]
    model = parse(f"g (float[2] v0) => (float[2] v3000) {{ {' '.join(reversed(steps))} }}")
    graph = optimized(model)
    assert sum(len(node.attributes["chain"].links) for node in graph.nodes) == 3000


def test_a_deprecated_operator_runs(compute_device):
    weights = {"gain": support.normal(2), "shift": support.normal(2, seed=1)}
    norm = support.node("GroupNormalization", "x gain shift", num_groups=2)
    support.check(compute_device, norm, {"x": support.normal(2, 6, 5)}, weights, opset=18)
