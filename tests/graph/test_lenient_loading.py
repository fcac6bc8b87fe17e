"""Files that break ONNX's rules, and that onnxruntime runs all the same."""

import numpy as np
import onnx
import pytest
from support import assert_same, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.errors import ModelError
from webgl_engine.runtime.placement import FallbackWarning

X = normal(1, 2, 4, 4)
TWO = "c = Constant<value = float {2}>()"


def model_of(body, inputs="", imports='"": 13', **weights):
    signature = f"g (float[1, 2, 4, 4] x {inputs}) => (y)"
    text = f"<ir_version: 8, opset_import: [{imports}]> {signature} {{ {body} }}"
    model = onnx.parser.parse_model(text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def assert_matches(model, device, *feeds, fallback="error"):
    with we.InferenceSession(model, device=device, fallback=fallback) as session:
        for feed in feeds or [{"x": X}]:
            assert_same(session.run(None, feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize(
    "imports",
    ['"ai.onnx.ml": 1', '"": 11, "": 13', '"": 13, "": 11', '"": 13, "ai.onnx": 11'],
)
def test_missing_and_doubled_imports(imports, device):
    """Softmax's default axis shows which opset holds."""
    assert_matches(model_of("y = Softmax(x)", imports=imports), device)


def test_other_domains_need_no_import(device):
    assert_matches(model_of("y = com.microsoft.Gelu(x)"), device)
    model = model_of("s = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x)  y = Relu(s)")
    with pytest.warns(FallbackWarning):
        assert_matches(model, device, fallback="cpu")


def test_a_file_without_any_import_is_refused(compute_device):
    model = model_of("y = Softmax(x)")
    del model.opset_import[:]
    with pytest.raises(ModelError, match="imports no opset"):
        we.InferenceSession(model, device=compute_device)


def test_the_last_constant_of_a_name_holds(device):
    five = np.float32(5)
    assert_matches(model_of(f"{TWO}  y = Add(x, c)", c=five), device)
    assert_matches(model_of(f"{TWO}  c = Constant<value = float {{3}}>()  y = Add(x, c)"), device)
    for weights in ({}, {"c": five}):
        model = model_of(f"{TWO}  y = Add(x, c)", ", float c", **weights)
        assert_matches(model, device, {"x": X}, {"x": X, "c": np.array(9, np.float32)})


def test_a_computed_value_cannot_shadow_a_weight(compute_device):
    model = model_of("c = Neg(x)  y = Add(x, c)", c=np.float32(5))
    with pytest.raises(ModelError, match="'c' is defined more than once"):
        we.InferenceSession(model, device=compute_device)


def test_a_scalar_fed_as_a_vector(device):
    body = """is = Equal(rate, usual)
        y = If(is) <then_branch = t () => (a) { a = Tanh(x) },
                    else_branch = e () => (b) { b = Abs(x) }>"""
    model = model_of(body, ", int64 rate", '"": 16', usual=np.int64(16000))
    rates = np.array([16000]), np.array(8000), [8000]
    assert_matches(model, device, *({"x": X, "rate": rate} for rate in rates))


def test_a_scalar_that_means_any_shape(device):
    """Graph editors write an empty shape for an unknown one. No rank may be folded in."""
    model = model_of("r = Relu(z)  y = Mul(r, one)", ", float z", one=np.float32(1))
    feeds = [{"x": X, "z": z} for z in (X, np.array(-1, np.float32), normal(3))]
    assert_matches(model, device, *feeds)
    with we.InferenceSession(model, device=device) as session:
        (on_gpu,) = session.run_tensors(None, feeds[0])
        assert_same(session.run(None, {"x": X, "z": on_gpu}), [np.maximum(X, 0)])
    with we.InferenceSession(model_of("y = Size(z)", ", float z"), device=device) as session:
        assert [session.run(None, feed)[0] for feed in feeds] == [32, 1, 3]


def test_names_that_are_no_utf_8(device):
    model = model_of("QQ1 = Neg(x)  y = Add(QQ1, QQ2)", QQ2=normal(70, 2, 4, 4))
    model.graph.node[0].name, model.graph.name, model.doc_string = "QQ3", "QQ4", "QQ5"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "QQ6"
    assert_matches(model.SerializeToString().replace(b"QQ", b"\xb5\xff"), device)


def test_an_input_that_nobody_could_name_is_refused(compute_device):
    source = model_of("y = Add(x, QQ)", ", float QQ").SerializeToString()
    with pytest.raises(ModelError, match="valid UTF-8"):
        we.InferenceSession(source.replace(b"QQ", b"\xb5\xff"), device=compute_device)


@pytest.mark.parametrize(
    "body",
    [
        'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, "", scales)',
        'y = Resize<nearest_mode = "">(x, "", scales)',
        'y = MaxPool<auto_pad = "", kernel_shape = [2, 2]>(x)',
        'y = Pad<mode = "wrap">(x, pads)',
        'y = RoiAlign<mode = "AVG">(x, box, image)',
    ],
)
def test_attribute_values_that_the_opset_lacks(body, compute_device):
    weights = {"scales": np.float32([1, 1, 1.5, 1.5]), "pads": np.int64([0, 0, 1, 1] * 2)}
    weights |= {"box": np.float32([[0, 0, 2, 2]]), "image": np.int64([0])}
    assert_matches(model_of(body, imports='"": 18', **weights), compute_device)
