"""Taking the large weights out of a serialised model, since protobuf's parser would copy them.

Nothing is judged here. All other bytes go to the parser, and so does any model that looks unusual.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import onnx

from webgl_engine.graph.load.excerpt import Excerpt

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER

_MIN_TENSOR_BYTES = 1 << 15
_MAX_MESSAGE_BYTES = 2**31 - 1
# A field's key and its length or number.
_MAX_HEAD_BYTES = 20
# With more, the parser is quicker.
_MAX_FIELDS = 200_000

_Pieces: TypeAlias = list[bytes | Excerpt]


class _Unusual(Exception):
    pass


def split_off_weights(model: Excerpt) -> tuple[bytes, dict[int, Excerpt]]:
    """The model with empty raw data in its large main initializers, and that data by place."""
    if _MIN_TENSOR_BYTES <= len(model) <= _MAX_MESSAGE_BYTES:
        splitter = _Splitter()
        try:
            pieces = splitter.model(model)
        except _Unusual:
            return bytes(model), {}
        if splitter.weights:
            return b"".join(map(bytes, pieces)), splitter.weights
    return bytes(model), {}


class _Splitter:
    def __init__(self) -> None:
        self.weights: dict[int, Excerpt] = {}
        self._initializers = self._fields = 0

    def model(self, message: Excerpt) -> _Pieces:
        return self._edited(message, _GRAPH, self._graph)

    def _graph(self, message: Excerpt) -> _Pieces:
        return self._edited(message, _INITIALIZER, self._tensor)

    def _tensor(self, message: Excerpt) -> _Pieces:
        self._initializers += 1
        is_large = len(message) >= _MIN_TENSOR_BYTES
        return self._edited(message, _RAW_DATA, self._raw_data) if is_large else [message]

    def _raw_data(self, data: Excerpt) -> _Pieces:
        # Of a field that is given twice, the last one holds.
        self.weights[self._initializers - 1] = data
        return []

    def _edited(self, message: Excerpt, number: int, edit: Callable[[Excerpt], _Pieces]) -> _Pieces:
        """The message, with what `edit` makes of the contents of each field of that number."""
        pieces: _Pieces = []
        done = 0
        for after_key, start, stop in self._find(message, number):
            contents = edit(message.part(start, stop))
            pieces += [message.part(done, after_key), _varint(sum(map(len, contents))), *contents]
            done = stop
        return [*pieces, message.part(done, len(message))]

    def _find(self, message: Excerpt, number: int) -> Iterator[tuple[int, int, int]]:
        """Where each such field's key ends, and where its contents start and stop."""
        position = 0
        while position < message.length:
            head = message.read(position, _MAX_HEAD_BYTES)
            key, after_key = _read_varint(head, 0)
            # Parsers differ on keys that are longer than any of ONNX's needs to be.
            if after_key > (1 if key < 0x80 else 2):
                raise _Unusual
            start, length = _contents(head, key & 7, after_key)
            stop = position + start + length
            self._fields += 1
            if stop > message.length or self._fields > _MAX_FIELDS:
                raise _Unusual
            if key == number << 3 | _DELIMITED:
                yield position + after_key, position + start, stop
            position = stop


def _contents(head: bytes, wire_type: int, after_key: int) -> tuple[int, int]:
    """Where a field's contents start, and their length."""
    if wire_type in (_FIXED_32, _FIXED_64):
        return after_key, 4 if wire_type == _FIXED_32 else 8
    value, end = _read_varint(head, after_key)
    if wire_type == _VARINT:
        return end, 0
    # Lengths get written anew, which must not mend one that is too long for the parser.
    if wire_type == _DELIMITED and end - after_key <= 5:
        return end, value
    raise _Unusual


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for place, byte in enumerate(data[start:]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise _Unusual


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
