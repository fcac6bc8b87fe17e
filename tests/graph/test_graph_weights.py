import gc
import os
import tempfile
import weakref

import numpy as np
import onnx
import pytest
from graph_interpreter import Shaders, normal, parse

from webgl_engine.errors import ModelError
from webgl_engine.graph.load import private_file
from webgl_engine.graph.load.model import load_model
from webgl_engine.graph.passes.optimize import optimize

WEIGHTS = normal(40, 50)


def model_with(weights=WEIGHTS):
    return parse("g (float[2, 50] x) => (y) { t = Transpose(w)  y = MatMul(x, t) }", w=weights)


def save_external(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(model_with(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


@pytest.fixture(params=["path", "external", "bytes", "proto"])
def source(request, tmp_path):
    if request.param == "external":
        return save_external(tmp_path)
    if request.param == "path":
        onnx.save(model_with(), tmp_path / "m.onnx")
        return str(tmp_path / "m.onnx")
    return model_with() if request.param == "proto" else model_with().SerializeToString()


def test_weights_are_not_held_and_come_back(source, tmp_path):
    model = load_model(source)
    reference = weakref.ref(model.graph.constants["w"].load())
    optimize(model.graph, Shaders())
    assert reference() is None
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_array_equal(model.graph.constants["t"].load(), WEIGHTS.T)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("kind", ["INT4", "BFLOAT16", "BOOL", "COMPLEX64", "DOUBLE", "STRING"])
def test_weights_of_any_type_come_back_from_the_private_file(monkeypatch, kind, raw):
    monkeypatch.setattr(private_file, "_MAX_BYTES_IN_RAM", 0)
    monkeypatch.setattr(private_file, "_MIN_MAPPED_BYTES", 2000)
    number = onnx.TensorProto.DataType.Value(kind)
    values = (np.arange(1031) % 7).astype(str if kind == "STRING" else int)
    values = values.astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    model = parse("g () => (a, b) {}")
    for name, array in ("a", values), ("b", values[::-1]):
        listed = onnx.helper.make_tensor(name, number, array.shape, array)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name) if raw else listed)
    constants = load_model(model).graph.constants
    np.testing.assert_array_equal(constants["a"].load(), values, strict=True)
    np.testing.assert_array_equal(constants["b"].load(), values[::-1], strict=True)


def test_without_a_temporary_folder_the_weights_stay_in_ram(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(private_file, "_MAX_BYTES_IN_RAM", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    np.testing.assert_array_equal(load_model(model_with()).graph.constants["w"].load(), WEIGHTS)
    assert caplog.text.count("stay in RAM") == 1


def test_no_message_outlives_the_load():
    """Any part of a parsed model would keep all its weights in memory."""

    def messages():
        gc.collect()
        held = (item for holder in gc.get_objects() for item in gc.get_referents(holder))
        kinds = (onnx.ModelProto, onnx.GraphProto, onnx.NodeProto, onnx.TensorProto, onnx.TypeProto)
        return {id(item) for item in held if type(item) in kinds}

    data, before = model_with().SerializeToString(), messages()
    model = load_model(data)
    optimize(model.graph, Shaders())
    assert messages() <= before


def test_missing_or_short_external_data(tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(ModelError, match="give the model's path"):
        load_model(path.read_bytes())
    os.truncate(tmp_path / "m.data", 100)
    with pytest.raises(ModelError, match="100 bytes, not 8000"):
        load_model(path)
    (tmp_path / "m.data").unlink()
    with pytest.raises(ModelError, match=r"'m\.data' is missing"):
        load_model(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("location", "x" * 300), ("location", "a\0b"), ("location", "."), ("offset", "-1")],
    ids=["too long", "null", "folder", "negative"],
)
def test_external_data_that_cannot_be_opened(tmp_path, key, value):
    path = save_external(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError):
        load_model(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_folder(tmp_path, way):
    path = save_external(tmp_path / "model")
    outside = (path.parent / "m.data").rename(tmp_path / "outside")
    (path.parent / "m.data").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = {"relative": "../outside", "absolute": str(outside), "link": "m.data"}[way]
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="leaves the model's folder"):
        load_model(path)


def test_a_download_cache_links_model_and_data_to_blobs(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    model = load_model(tmp_path / "snapshot" / "m.onnx")
    np.testing.assert_array_equal(model.graph.constants["w"].load(), WEIGHTS)


def test_recipes_neither_recurse_deeply_nor_repeat_exponentially():
    steps = " ".join(f"w{i + 1} = Max(w{i}, w{i})" for i in range(1200))
    model = load_model(parse(f"g () => (w1200) {{ {steps} }}", w0=WEIGHTS))
    optimize(model.graph, Shaders())
    np.testing.assert_array_equal(model.graph.constants["w1200"].load(), WEIGHTS)
