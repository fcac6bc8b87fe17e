"""Weights that go around protobuf's parser load as if they had gone through it."""

import io
import tracemalloc

import numpy as np
import onnx
import pytest
from graph_interpreter import normal, parse

from webgl_engine.errors import EngineError, ModelError
from webgl_engine.graph.load import excerpt, private_file, wire_format
from webgl_engine.graph.load.excerpt import Excerpt
from webgl_engine.graph.load.snapshot import Snapshot
from webgl_engine.graph.load.source import GivenWeights, Source

A, B = normal(100, 90), normal(9001) + 1
MODEL = parse("g () => (a, small, b) {}", a=A, small=normal(3), b=B).SerializeToString()


def field(number, contents):
    """One of the delimited kind, whose length has a needless leading zero."""
    length = [len(contents) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + contents


def with_tensor(*parts):
    """A second graph field is merged into the first."""
    return MODEL + field(7, field(5, b"".join(parts)))


def described(**fields):
    return onnx.TensorProto(
        **{"name": "c", "dims": B.shape, "data_type": 1, **fields}
    ).SerializeToString()


def outcome(data):
    try:
        return Snapshot.of(Source(data)).portable()
    except EngineError as error:
        return type(error), str(error)


def outcome_of_the_parser(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire_format, "_MAX_MESSAGE_BYTES", 0)
        return outcome(data)


def split(data):
    return wire_format.split_off_weights(Excerpt(io.BytesIO(data), "it", 0, len(data)))


def test_only_large_weights_are_split_off():
    rest, weights = split(MODEL)
    assert {place: bytes(data) for place, data in weights.items()} == {
        0: A.tobytes(),
        2: B.tobytes(),
    }
    assert [len(x.raw_data) for x in onnx.load_from_string(rest).graph.initializer] == [0, 12, 0]


RAW = field(9, B.tobytes())
ODD_MODELS = {
    "two graphs": with_tensor(described(), RAW),
    "data first": with_tensor(RAW, described()),
    "data twice": with_tensor(described(), field(9, A.tobytes()), RAW),
    "emptied data": with_tensor(described(), RAW, field(9, b"")),
    "too much data": with_tensor(described(dims=[2000]), RAW),
    "small shape": with_tensor(described(dims=[2]), RAW),
    "strings": with_tensor(described(data_type=8), RAW),
    "listed values": with_tensor(described(float_data=B)),
    "also external": with_tensor(described(data_location=1), RAW),
    "fixed fields": with_tensor(described(), b"\x7d1234\x7912345678", RAW),
    "a group": with_tensor(described(), RAW, b"\x7b" + field(9, A.tobytes()) + b"\x7c"),
    "a number for an initializer": field(7, b"\x28\x01") + MODEL,
    "a long key": field(7, b"\xaa\0\0") + MODEL,
    "an endless number": MODEL + b"\x08" + b"\xff" * 30,
    "a long length": MODEL + b"\x3a" + b"\x80" * 7 + b"\0",
    "truncated": MODEL[:-5000],
}


@pytest.mark.parametrize("name", ODD_MODELS)
def test_odd_encodings(name):
    assert outcome(ODD_MODELS[name]) == outcome_of_the_parser(ODD_MODELS[name])


def test_damage_anywhere_around_the_weights(monkeypatch):
    monkeypatch.setattr(wire_format, "_MIN_TENSOR_BYTES", 0)
    data, rng = (
        parse("g () => (a, b) {}", a=normal(1025), b=normal(2)).SerializeToString(),
        np.random.default_rng(0),
    )
    for place in (*range(60), *range(-80, 0)):
        for byte in (*rng.integers(256, size=4), *(data[place] ^ 1 << bit for bit in range(8))):
            damaged = bytearray(data)
            damaged[place] = byte
            assert outcome(damaged) == outcome_of_the_parser(damaged)


def test_a_model_of_very_many_fields_is_left_to_the_parser(monkeypatch):
    monkeypatch.setattr(wire_format, "_MAX_FIELDS", 12)
    assert split(MODEL) == (MODEL, {})


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_replaced_weight_leaves_the_others_in_their_places(monkeypatch, room):
    monkeypatch.setattr(private_file, "_MAX_BYTES_IN_RAM", room)
    monkeypatch.setattr(excerpt, "_CHUNK_BYTES", 1000)
    snapshot = Snapshot.of(Source(MODEL, GivenWeights(initializers={"a": -A})))
    assert snapshot.portable().weights == [(-A).tobytes(), B.tobytes()]


def test_no_weight_of_a_file_is_in_memory_as_a_whole(tmp_path):
    weights = np.arange(1 << 22, dtype=np.float32)
    onnx.save(parse("g () => (a) {}", a=weights), tmp_path / "m.onnx")
    tracemalloc.start()
    try:
        snapshot = Snapshot.of(Source(tmp_path / "m.onnx"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < weights.nbytes / 4
    (tmp_path / "m.onnx").write_bytes(b"")
    assert bytes(snapshot.weights[0]()) == weights.tobytes()


def test_a_file_that_shrinks_while_it_is_read(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    with Source(path).parsed() as (_, initializers):
        path.write_bytes(MODEL[:100])
        with pytest.raises(ModelError, match="cut short"):
            bytes(initializers[0].raw_data)
