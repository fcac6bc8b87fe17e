"""A session keeps the model that it loaded, wherever its weights came from."""

import os
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from support import assert_same, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.api.io_binding import OrtValue
from webgl_engine.errors import InvalidArgumentError, ModelError

# The weights are too large to be kept in RAM.
SIZE = 600
ONES = {"x": np.ones((1, SIZE), "f4")}
OVERRIDE = ONES | {"k": np.float32([1])}
FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    arrays = (onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    model.graph.initializer.extend(arrays)
    return model


def weight(value):
    return np.full((SIZE, SIZE), value, "f4")


def scaled_product(value):
    text = f"g(float[1,{SIZE}] x, float[1] k) => (y) {{a = MatMul(x, w) y = Mul(a, k)}}"
    return parse(text, w=weight(value), k=np.float32([1]))


def save(folder, value, external=True):
    folder.mkdir(exist_ok=True)
    options = {"save_as_external_data": external, "location": "w.data", "size_threshold": 0}
    onnx.save(scaled_product(value), folder / "m.onnx", **options)
    return folder / "m.onnx"


def weight_seen(session, feeds=ONES):
    return session.run(None, feeds)[0][0, 0] / SIZE


CHANGES = {
    "replaced": lambda file, other: os.replace(other, file),
    "overwritten": lambda file, other: file.write_bytes(other.read_bytes()),
    "truncated": lambda file, other: os.truncate(file, 10),
    "folder removed": lambda file, other: shutil.rmtree(file.parent),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["m.onnx", "w.data"])
def test_a_changed_file_changes_nothing(compute_device, tmp_path, name, change):
    external = name == "w.data"
    live, new = save(tmp_path / "live", 1, external), save(tmp_path / "new", 2, external)
    session = we.InferenceSession(live, device=compute_device)
    CHANGES[change](live.with_name(name), new.with_name(name))
    assert weight_seen(session) == weight_seen(session, OVERRIDE) == 1
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(session))))
    if external:
        with pytest.raises(ModelError, match=r"cannot get its weights: .*w\.data"):
            weight_seen(twin)
    else:
        assert weight_seen(twin) == 1


def test_an_edited_proto_changes_nothing(device):
    proto = scaled_product(1)
    session = we.InferenceSession(proto, device=device)
    assert proto == scaled_product(1)
    proto.CopyFrom(scaled_product(5))
    assert weight_seen(session) == weight_seen(session, OVERRIDE) == 1
    assert weight_seen(pickle.loads(pickle.dumps(session))) == 1


def test_a_pickle_needs_only_the_same_data_file_and_only_once(compute_device, tmp_path):
    pickled = pickle.dumps(we.InferenceSession(save(tmp_path / "m", 3), device=compute_device))
    assert len(pickled) < 5000
    shutil.rmtree(tmp_path / "m")
    twin = pickle.loads(pickled)
    with pytest.raises(ModelError, match="cannot get its weights"):
        weight_seen(twin)
    save(tmp_path / "m", 3).unlink()
    assert weight_seen(twin) == 3
    shutil.rmtree(tmp_path / "m")
    assert weight_seen(twin, OVERRIDE) == 3


def test_the_model_is_not_read_again_for_a_new_length(compute_device, tmp_path):
    """A table that is sliced by the length feeds a product, as in a Conformer."""
    text = """g(float[1,s,64] x, int64[1] id) => (float[1,s,64] y) {
        n = Shape<start=1,end=2>(x) p = Slice(table, zero, n, zero) q = MatMul(p, w)
        e = Gather(rest, id) a = Add(x, q) y = Add(a, e)}"""
    weights = {"table": normal(500, 64), "w": normal(64, 64), "rest": normal(40_000, 64)}
    model = parse(text, zero=[0], **weights)
    onnx.save(model, tmp_path / "m.onnx")
    session, costs = we.InferenceSession(tmp_path / "m.onnx", device=compute_device), []
    for length in (20, 24, 28):
        feeds = {"x": normal(1, length, 64), "id": np.int64([3])}
        before = bytes_read()
        tracemalloc.start()
        try:
            actual = session.run(None, feeds)
            costs.append(tracemalloc.get_traced_memory()[1] + bytes_read() - before)
        finally:
            tracemalloc.stop()
    assert_same(actual, run_onnxruntime(model, feeds))
    assert costs[-1] < weights["rest"].nbytes / 5


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_the_private_copy_goes_with_the_session(compute_device):
    we.InferenceSession(scaled_product(1), device=compute_device).run(None, ONES)
    before = len(os.listdir("/proc/self/fd"))
    session = we.InferenceSession(scaled_product(1), device=compute_device)
    session.run(None, ONES)
    assert len(os.listdir("/proc/self/fd")) == before + 1
    del session
    assert len(os.listdir("/proc/self/fd")) == before


def from_folder(options, value_type, folder):
    options.add_session_config_entry(FOLDER_ENTRY, str(folder))


def from_file_in_memory(options, value_type, folder):
    data = np.fromfile(folder / "w.data", np.uint8)
    options.add_external_initializers_from_files_in_memory(["w.data"], [data], [data.size])
    shutil.rmtree(folder)
    return data


def from_values(options, value_type, folder):
    values = [value_type.ortvalue_from_numpy(x) for x in (weight(4), np.float32([2]))]
    options.add_external_initializers(["w", "k"], values)
    shutil.rmtree(folder)
    return values


def from_folder_and_one_value(options, value_type, folder):
    from_folder(options, value_type, folder)
    value = value_type.ortvalue_from_numpy(weight(6))
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    return value


@pytest.mark.parametrize(
    "supply", [from_folder, from_file_in_memory, from_values, from_folder_and_one_value]
)
def test_options_supply_the_weights_of_a_model_given_as_bytes(device, tmp_path, supply):
    results = []
    for module, value_type in (onnxruntime, onnxruntime.OrtValue), (we, OrtValue):
        model, options = save(tmp_path / module.__name__, 3).read_bytes(), module.SessionOptions()
        _kept_alive = supply(options, value_type, tmp_path / module.__name__)
        session = module.InferenceSession(model, options, ["CPUExecutionProvider"], device=device)
        results.append((weight_seen(session), weight_seen(session, OVERRIDE)))
    assert results[0] == results[1]
    pickled = pickle.dumps(session)
    assert len(pickled) < 1.1 * weight(0).nbytes
    assert weight_seen(pickle.loads(pickled)) == results[0][0]


def test_a_supplied_array_is_copied_at_load(compute_device):
    array, options = weight(4), we.SessionOptions()
    options.add_initializer("w", array)
    session = we.InferenceSession(scaled_product(1), options, device=compute_device)
    array[...] = 0
    assert weight_seen(session) == weight_seen(session, OVERRIDE) == 4
    assert weight_seen(we.InferenceSession(scaled_product(1), device=compute_device)) == 1


def test_onnxruntimes_own_options_may_name_the_folder(compute_device, tmp_path):
    model, options = save(tmp_path, 3).read_bytes(), onnxruntime.SessionOptions()
    options.add_session_config_entry(FOLDER_ENTRY, str(tmp_path))
    assert weight_seen(we.InferenceSession(model, options, device=compute_device)) == 3


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_initializer", ("w", np.ones(3, "f4")), r"'w' is float32\[600, 600\].*float32\[3\]"),
        ("add_initializer", ("k", np.ones(1)), "float64"),
        ("add_initializer", ("k", None), "OrtValue of a tensor"),
        ("add_initializer", ("k",), "two arguments"),
        ("add_external_initializers", (["v"], [np.ones(1)]), r"no initializers \['v'\]"),
        ("add_external_initializers", (["k", "k"], [np.ones(1)] * 2), "'k' already"),
        ("add_external_initializers", (["k"], []), "as many names"),
        ("add_external_initializers_from_files_in_memory", (["f"], [b"12"], [3]), "cannot hold"),
        ("add_external_initializers_from_files_in_memory", (["f"], ["12"], [2]), "plain buffer"),
    ],
)
def test_weights_that_do_not_fit_are_refused(compute_device, method, arguments, message):
    options = we.SessionOptions()
    with pytest.raises(InvalidArgumentError, match=message):
        getattr(options, method)(*arguments)
        we.InferenceSession(scaled_product(1), options, device=compute_device)


def test_a_short_file_in_memory_or_one_outside_the_folder_is_refused(tmp_path):
    model, options = save(tmp_path, 3).read_bytes(), we.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["./w.data"], [bytes(99)], [12])
    with pytest.raises(ModelError, match="it has 12 bytes"):
        we.InferenceSession(model, options)
    (tmp_path / "inner").mkdir()
    options = we.SessionOptions()
    options.add_session_config_entry(FOLDER_ENTRY, str(tmp_path / "inner"))
    with pytest.raises(ModelError, match="leaves the model's folder"):
        we.InferenceSession(model.replace(b"w.data", b"../w.d"), options)
