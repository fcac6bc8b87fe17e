"""The session behaves as onnxruntime's, side by side with it."""

import gc
import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, make_model, node, normal

import webgl_engine as we
from webgl_engine.api.ort_value import OrtValue
from webgl_engine.errors import ClosedError, InvalidArgumentError, LimitError, UnsupportedError

TEXT = """
<ir_version: 10, opset_import: ["": 18], producer_name: "tests", domain: "org.example",
 model_version: 7, doc_string: "scale and shift", metadata_props: ["labels": "a,b"]>
affine (float[batch, ?, 3] x, int64 count, float[3] scale, float[3] shift)
    => (float[batch, ?, 3] y, int64 twice)
    <float[3] scale = {1, 2, 3}, float[3] shift = {10, 20, 30}> {
    scaled = Mul(x, scale)
    y = Add(scaled, shift)
    twice = Add(count, count)
}"""
MODEL = onnx.parser.parse_model(TEXT).SerializeToString()
X = normal(2, 5, 3)
FEEDS = {"x": X, "count": np.array(2**40)}


@pytest.fixture
def ours(compute_device):
    with we.InferenceSession(MODEL, device=compute_device) as session:
        yield session


@pytest.fixture(scope="module")
def theirs():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("names", [None, [], ["twice"], ["twice", "y"], ("y",), ["y", "y"]])
def test_outputs_come_in_the_order_asked(ours, theirs, names):
    assert_same(ours.run(names, FEEDS), theirs.run(names, FEEDS))


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        [[[1, 2, 3]]],
        np.asfortranarray(X),
        normal(2, 10, 3)[:, ::-2],
        np.broadcast_to(X[:1], X.shape),
        read_only(X),
        X[:0],
        X[:, :0],
    ],
    ids=["lists", "ints", "fortran", "strided", "broadcast", "read-only", "no batch", "no rows"],
)
def test_feeds_in_any_form(ours, theirs, x):
    ours.run(None, FEEDS)
    feeds = FEEDS | {"x": x}
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))


@pytest.mark.parametrize("count", [5, np.int64(5), np.array(5, ">i8"), we.Tensor(5, "int64")])
def test_scalars_that_onnxruntime_refuses_are_taken_too(ours, count):
    assert_same(ours.run(["twice"], FEEDS | {"count": count}), [np.array(10)])


def test_initializers_are_overridden_for_one_run(ours, theirs):
    scale, shift = {"scale": normal(3)}, {"shift": normal(3, seed=1)}
    for extra in ({}, scale, {}, shift, scale | shift, {}):
        assert_same(ours.run(None, FEEDS | extra), theirs.run(None, FEEDS | extra))


def test_a_relative_path_holds_after_a_change_of_folder(compute_device, tmp_path, monkeypatch):
    (tmp_path / "affine.onnx").write_bytes(MODEL)
    monkeypatch.chdir(tmp_path)
    session = we.InferenceSession(path_or_bytes="affine.onnx", device=compute_device)
    monkeypatch.chdir("/")
    (y,) = session.run(["y"], FEEDS | {"shift": [0, 0, 0]})
    assert_same(y, X * np.float32([1, 2, 3]))


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_descriptions(ours, theirs, method):
    def described(session):
        return [(item.name, item.type, item.shape) for item in getattr(session, method)()]

    assert described(ours) == described(theirs)


def test_shapes_of_sequences_and_unknown_ranks_are_empty(compute_device):
    declare = onnx.helper.make_tensor_value_info
    inputs = [declare("x", 1, None), onnx.helper.make_tensor_sequence_value_info("s", 1, [2])]
    graph = onnx.helper.make_graph([node("Relu", "x")], "g", inputs, [declare("y", 1, None)])
    opsets = [onnx.helper.make_opsetid("", 18)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    sessions = (
        we.InferenceSession(model, device=compute_device),
        onnxruntime.InferenceSession(model),
    )
    got, wanted = ([(i.type, i.shape) for i in session.get_inputs()] for session in sessions)
    assert got == wanted


def test_quirks_of_exporters_do_not_constrain_a_run(compute_device):
    """Axes of one name need not agree, -1 is any size, and an output's declared shape is wrong."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[N, N, 1] x) => (float[7, 7, 7] y, int64[3] s) { y = Neg(x)  s = Shape(y) }""")
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = -1
    session = we.InferenceSession(model, device=compute_device)
    assert_same(session.run(None, {"x": X}), [-X, np.array(X.shape)])


def test_filling_in_a_shape_changes_nothing(ours):
    shape = ours.get_inputs()[0].shape
    shape[0] = 1
    assert ours.get_inputs()[0].shape == ["batch", None, 3]
    ours.run(None, FEEDS)


def test_metadata(ours, theirs):
    ours.get_modelmeta().custom_metadata_map.clear()
    for name in (name for name in dir(theirs.get_modelmeta()) if name[0] != "_"):
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(kind):
    got, wanted = getattr(we, kind)(), getattr(onnxruntime, kind)()
    for name in (name for name in dir(wanted) if name[0] != "_"):
        value = getattr(wanted, name)
        if not callable(value):
            assert getattr(got, name) == getattr(value, "value", value), name


@pytest.mark.parametrize("module", [we, onnxruntime])
def test_disabling_optimisation_turns_fusion_off(compute_device, module):
    def dispatches(options):
        session = we.InferenceSession(MODEL, options, device=compute_device)
        return len(session.profile(FEEDS).kernels)

    options = module.SessionOptions()
    fused = dispatches(options)
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert dispatches(options) == fused + 1


def test_options_that_would_change_results_are_refused():
    with pytest.raises(UnsupportedError, match=r"ops\.so"):
        we.SessionOptions().register_custom_ops_library("ops.so")


def test_terminate(ours):
    options = we.RunOptions()
    ours.run(None, FEEDS, options)
    options.terminate = True
    with pytest.raises(we.EngineError, match="terminate"):
        ours.run(None, FEEDS, options)


@pytest.mark.parametrize(
    "arguments",
    [
        (["CPUExecutionProvider"], None),
        ([("CUDAExecutionProvider", {"device_id": 3}), "CPUExecutionProvider"], None),
        (["OpenGLExecutionProvider"], [{}]),
        ([], []),
    ],
)
def test_whatever_the_providers_the_engine_runs(compute_device, arguments):
    session = we.InferenceSession(MODEL, None, *arguments, device=compute_device)
    session.set_providers(*arguments)
    before = compute_device.stats().dispatches
    session.run(None, FEEDS)
    assert compute_device.stats().dispatches > before
    assert session.get_providers() == ["OpenGLExecutionProvider", "CPUExecutionProvider"]
    assert list(session.get_provider_options()) == we.get_available_providers()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": "CPUExecutionProvider"}, "must be a list"),
        ({"providers": [("CPUExecutionProvider", 1)]}, "pair"),
        ({"providers": ["a", "b"], "provider_options": [{}]}, "1 provider_options came for 2"),
        ({"sess_options": ["CPUExecutionProvider"]}, "must be SessionOptions"),
        ({"device": 0}, r"Device\(0\)"),
        ({"fallback": "gpu"}, "'gpu'"),
        ({"precision": "half"}, "'half'"),
        ({"model": None}, "not NoneType"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        we.InferenceSession(**{"model": MODEL} | arguments)


def test_unknown_keywords_are_logged(compute_device, caplog):
    with caplog.at_level(logging.WARNING):
        we.InferenceSession(MODEL, device=compute_device, precison="float16", enable_fallback=0)
    assert [record.args for record in caplog.records] == [(["precison"],)]


def test_a_subclass_keeps_its_own_attributes(compute_device):
    class Counting(we.InferenceSession):
        def __init__(self, model):
            super().__init__(model, device=compute_device)
            self._open = self._options = self._recipe = self.calls = 0

        def run(self, *arguments):
            self.calls += 1
            return super().run(*arguments)

    session = Counting(MODEL)
    assert session.run(["twice"], FEEDS) == [2**41]
    assert session.calls == 1


def test_returned_arrays_belong_to_the_caller(compute_device):
    weights = {"w": normal(3)}
    nodes = [node("Identity", "x", "same"), node("Identity", "w", "weight"), node("Neg", "x")]
    model = make_model(nodes, {"x": X}, weights, "same weight y")
    session, x = we.InferenceSession(model, device=compute_device), X.copy()
    kept = session.run(None, {"x": x})
    for array in session.run(None, {"x": x}):
        array[...] = 0
    assert_same(session.run(None, {"x": x}), [X, weights["w"], -X])
    x[...] = 1
    session.close()
    gc.collect()
    assert_same(kept, [X, weights["w"], -X])


def test_an_array_changed_in_place_is_read_afresh(device):
    session, x = (
        we.InferenceSession(make_model(node("Neg", "x"), {"x": X}), device=device),
        X.copy(),
    )
    for _ in range(3):
        x += 1
        assert_same(session.run(None, {"x": x}), [-x])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, r"inputs \['count'\] are missing; \['x'\] came"),
        (FEEDS | {"z": X}, r"no input \['z'\]; its inputs are \['x', 'count'\]"),
        (FEEDS | {"x": np.float64(X)}, r"'x' expects tensor\(float\), but got tensor\(double\)"),
        (FEEDS | {"x": X.view(np.int32)}, r"'x' expects tensor\(float\), but got tensor\(int32\)"),
        (FEEDS | {"x": X[0]}, r"'x' expects shape \['batch', None, 3\], but got shape \[5, 3\]"),
        (FEEDS | {"x": normal(2, 5, 4)}, r"'x' expects shape .* but got shape \[2, 5, 4\]"),
        (FEEDS | {"x": None}, r"'x' expects tensor\(float\), but got None"),
        (FEEDS | {"x": {"a": 1}}, r"'x' expects tensor\(float\): a dict is not an array"),
        (FEEDS | {"x": b"1234"}, r"'x' expects tensor\(float\): a bytes is not an array"),
        (FEEDS | {"x": [[[1, 2, 3], [4]]]}, r"'x' expects .* not a rectangular array"),
        (FEEDS | {"x": [[["a", "b", "c"]]]}, r"'x' expects .* cannot be held as float32"),
        (FEEDS | {"x": [[[1, 2, None]]]}, r"'x' expects tensor\(float\)"),
        (FEEDS | {"x": X.astype("datetime64[s]")}, r"'x' expects .* unknown element type"),
        (FEEDS | {"count": 1.5}, r"'count' expects tensor\(int64\): the value 1.5 does not fit"),
        (FEEDS | {"count": 2**63}, r"'count' expects tensor\(int64\): .* does not fit"),
        (FEEDS | {"scale": normal(4)}, r"'scale' expects shape \[3\], but got shape \[4\]"),
        ([X], "must be a dict from input names to arrays, not a list"),
    ],
)
def test_a_bad_feed_is_named_and_harms_nothing(ours, theirs, feeds, message):
    ours.run(None, FEEDS)
    with pytest.raises(InvalidArgumentError, match=message):
        ours.run(None, feeds)
    assert_same(ours.run(None, FEEDS), theirs.run(None, FEEDS))


def test_a_feed_past_the_size_limit_is_not_copied(ours):
    with pytest.raises(LimitError, match="'x'"):
        ours.run(None, FEEDS | {"x": np.broadcast_to(X[:1, :1], (10**6, 10**6, 3))})


def test_a_disposed_tensor_is_named(ours):
    tensor = we.Tensor(X)
    tensor.dispose()
    with pytest.raises(ClosedError, match=r"'x'.*disposed"):
        ours.run(None, FEEDS | {"x": tensor})


@pytest.mark.parametrize(
    ("names", "message"), [(["z"], r"\['z'\].*\['y', 'twice'\]"), ("y", "list"), ([["y"]], "has")]
)
def test_bad_output_names(ours, names, message):
    with pytest.raises(InvalidArgumentError, match=message):
        ours.run(names, FEEDS)


def test_use_after_close(ours):
    ours.close()
    ours.close()
    for call in (ours.run, ours.run_tensors, lambda _, feeds: ours.profile(feeds)):
        with pytest.raises(ClosedError, match="session"):
            call(None, FEEDS)


def test_io_binding(ours, theirs):
    def through_binding(session, value_class):
        binding, x, twice = session.io_binding(), X.copy(), np.zeros((), np.int64)
        fed = value_class.ortvalue_from_numpy(x)
        binding.bind_ortvalue_input("x", fed)
        binding.bind_cpu_input("count", FEEDS["count"])
        binding.bind_output("y")
        binding.bind_ortvalue_output("twice", value_class.ortvalue_from_numpy(twice))
        fed.update_inplace(X * 2)
        session.run_with_iobinding(binding)
        y = binding.get_outputs()[0]
        assert (y.shape(), y.data_type(), y.is_tensor()) == ([2, 5, 3], "tensor(float)", True)
        feeds = {"x": y, "count": value_class.ortvalue_from_numpy(twice)}
        again = [value.numpy() for value in session.run_with_ort_values(None, feeds)]
        return [*binding.copy_outputs_to_cpu(), twice, *again]

    assert_same(through_binding(ours, OrtValue), through_binding(theirs, onnxruntime.OrtValue))
