"""Growing a graph node by node, with the values that each should give."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from generated.oracle import ROUNDING, Oracle, Sensitive, Unsuitable, difference, scale_of

FLOATS = ["float32"] * 8 + ["float16", "float64"]
INTEGERS = ["int32", "int64"] * 3 + ["int8", "uint8", "int16", "uint16", "uint32", "uint64"]
DTYPES = FLOATS * 4 + INTEGERS + ["bool"] * 2
SIZES = [1, 2, 3, 4, 5, 8] * 3 + [6, 7, 12, 13, 16, 33]
# In a graph with symbolic axes, these sizes stand for them. No other axis starts with one.
SYMBOLS = [9, 11, 14]
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
MAX_ELEMENTS = 20_000
MAX_MAGNITUDE = 1e4


@dataclass(eq=False)
class Value:
    """A value in two runs: `tracks` has each run's, then each with rounding errors up and down.

    A node that the errors throw off, as they do Floor near a whole number, is left out.
    """

    name: str
    tracks: list

    @property
    def shape(self):
        return self.tracks[0].shape

    @property
    def rank(self):
        return self.tracks[0].ndim

    @property
    def size(self):
        return self.tracks[0].size

    @property
    def dtype(self):
        return self.tracks[0].dtype

    def always(self, test):
        return all(np.all(test(array)) for array in self.tracks)


class Builder(random.Random):
    def __init__(self, seed, symbolic=False):
        super().__init__(seed)
        self.rng = np.random.default_rng(seed)
        self.opset = self.choice([13, 18, 21, 21])
        self.declares_sizes = self.chance(0.5) and not symbolic
        self.symbols = SYMBOLS * symbolic
        self.nodes, self.feeds, self.weights = [], [], []
        # Those that later nodes may pick.
        self.values = []
        self._names = (f"v{number}" for number in itertools.count())
        self._has_special_values = self.chance(0.2)
        self._sizes = SIZES + [0] * 4 * self.chance(0.15) + self.symbols * 6
        # For each node: its oracle, what it reads, and whether it is exact.
        self._oracles = {}

    def chance(self, probability):
        return self.random() < probability

    def extent(self):
        return self.choice(self._sizes)

    def axis(self, value):
        return self.randrange(-value.rank, value.rank)

    def array(self, dtype, shape, special=False):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            values = self.rng.standard_normal(shape)
            values = np.round(2 * values) / 2 if self.chance(0.2) else values
            odd = self.rng.random(shape) < 0.15 * special
            return np.where(odd, self.rng.choice(SPECIAL_VALUES, shape), values).astype(dtype)
        if dtype.kind != "b" and special:
            limits = np.iinfo(dtype)
            return np.asarray(self.rng.integers(limits.min, limits.max, shape, dtype, True))
        low, high = {"b": (0, 2), "u": (0, 12), "i": (-6, 7)}[dtype.kind]
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def constant(self, values, dtype=None):
        self.weights.append(Value(next(self._names), [np.asarray(values, dtype)] * 6))
        return self.weights[-1]

    def feed(self, make):
        self.feeds.append(Value(next(self._names), [np.asarray(make()), np.asarray(make())] * 3))
        return self.feeds[-1]

    def given(self, make, fed=0.25):
        """A constant, or now and then a feed that differs between the runs."""
        if self.symbols and set(np.shape(make())) & set(self.symbols):
            fed = 0.9
        return self.feed(make) if self.chance(fed) else self.constant(make())

    def ints(self, values):
        return self.given(lambda: np.array(values, np.int64), fed=0.1)

    def weight(self, dtype, shape, scale=1):
        return self.given(lambda: np.asarray(self.array(dtype, shape) * scale, dtype))

    def pick(self, kinds="fiub", ranks=range(6), finite=False):
        """An earlier value, most often the latest, or else a new feed."""
        fitting = [
            value
            for value in self.values
            if value.dtype.kind in kinds
            and value.rank in ranks
            and (not finite or value.always(np.isfinite))
        ]
        if fitting:
            return fitting[-1] if self.chance(0.65) else self.choice(fitting)
        dtype = self.choice([name for name in DTYPES if np.dtype(name).kind in kinds])
        rank = self.choice([rank for rank in (0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5) if rank in ranks])
        shape = [self.extent() for _ in range(rank)]
        if np.prod(shape) > MAX_ELEMENTS / 4:
            raise Unsuitable("too large")
        special = self._has_special_values and not finite
        self.values.append(self.feed(lambda: self.array(dtype, shape, special)))
        return self.values[-1]

    def partner(self, value, dtype=None, broadcast=True):
        """A second operand: an earlier value if one fits, so that branches meet again."""
        dtype, shape = np.dtype(dtype or value.dtype), value.shape
        alike = [other for other in self.values if (other.dtype, other.shape) == (dtype, shape)]
        if alike and self.chance(0.5):
            return self.choice(alike)
        if broadcast:
            shape = [size if self.chance(0.6) else 1 for size in shape]
            shape = shape[self.choice([0, self.randint(0, value.rank)]) :]
        return self.given(lambda: self.array(dtype, shape, self._has_special_values), fed=0.4)

    def add(self, op_type, *inputs, outputs=1, exact=False, keep=True, **attributes):
        """Append a node. An `exact` one does not round. Without `keep`, its result is private."""
        names = [next(self._names) for _ in range(outputs)]
        node = helper.make_node(op_type, [x.name if x else "" for x in inputs], names, **attributes)
        read = names_read(node)
        known = [*self.feeds, *(value for _, values in self.nodes for value in values)]
        fed = [value for value in known if value.name in read]
        oracle = Oracle(self._model([node], fed, names, sized=False))
        tracks = self._tracks(oracle, {value.name: value.tracks for value in fed}, exact)
        values = list(map(Value, names, tracks))
        self._oracles[names[0]] = oracle, fed, exact
        self.nodes.append((node, values))
        self.values += values * keep
        return values[0] if outputs == 1 else values

    def case(self, outputs=None):
        """A model, and (feeds, expected outputs) for each run. By default, no node is unused."""
        if outputs is None:
            read = {name for node, _ in self.nodes for name in names_read(node)}
            also = random.Random(len(read))
            computed = [value for _, values in self.nodes for value in values]
            outputs = [x for x in computed if x.name not in read or also.random() < 0.1]
        needed, nodes = {value.name for value in outputs}, []
        for node, _ in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed |= names_read(node)
        feeds = [value for value in self.feeds if value.name in needed]
        model = self._model(nodes, feeds, [x.name for x in outputs], self.declares_sizes)
        return model, [
            ({x.name: x.tracks[run] for x in feeds}, [x.tracks[run] for x in outputs])
            for run in range(2)
        ]

    def expected(self, feeds, outputs):
        """The named outputs for feeds of other sizes, held to the same tests as the first ones."""
        known = {name: [array] * 6 for name, array in feeds.items()}
        for node, _ in self.nodes:
            oracle, fed, exact = self._oracles[node.output[0]]
            if any(x.size and not known[x.name][0].size for x in fed):
                raise Unsuitable("the references differ over empty tensors, or crash")
            tracks = self._tracks(oracle, {x.name: known[x.name] for x in fed}, exact)
            known.update(zip(node.output, tracks, strict=True))
        return [known[name][0] for name in outputs]

    def _tracks(self, oracle, inputs, exact):
        tracks = []
        for track in range(6):
            feeds = {name: arrays[track] for name, arrays in inputs.items()}
            results = oracle.run_twice(feeds) if track < 2 else oracle.run(feeds)
            if track >= 2 and any(map(_is_thrown_off, results, tracks[track % 2])):
                raise Sensitive("too sensitive to rounding")
            tracks.append(results)
        return [self._rounded(arrays, exact) for arrays in zip(*tracks, strict=True)]

    def _rounded(self, arrays, exact):
        if max(array.size for array in arrays) > MAX_ELEMENTS or arrays[0].ndim > 5:
            raise Unsuitable("too large")
        tracks = list(arrays)
        if arrays[0].dtype.kind != "f":
            return tracks
        for run, array in enumerate(arrays[:2]):
            scale = scale_of(array)
            if scale.max(initial=0) > MAX_MAGNITUDE:
                raise Sensitive("near overflow")
            error = self.rng.choice([-1, 1], array.shape) * ROUNDING[array.itemsize] * scale
            for track, sign in ((run + 2, 1.0), (run + 4, -1.0)):
                # Even an exact operator, such as Max, may give either zero.
                moved = np.where(arrays[track] == 0, sign * 0.0, arrays[track])
                tracks[track] = np.asarray(moved if exact else moved + sign * error, array.dtype)
            if not exact and array.itemsize >= 4:
                # Drivers may flush a denormal result to zero.
                denormal = (array != 0) & (abs(array) < np.finfo(array.dtype).tiny)
                tracks[run + 4][denormal] = 0
        return tracks

    def _model(self, nodes, feeds, outputs, sized):
        read = {name for node in nodes for name in names_read(node)}
        inputs = [
            helper.make_tensor_value_info(
                x.name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                x.shape if sized else [None] * x.rank,
            )
            for x in feeds
        ]
        weights = [
            onnx.numpy_helper.from_array(x.tracks[0], x.name)
            for x in self.weights
            if x.name in read
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "generated", inputs, results, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def names_read(node):
    inner = [inner for attribute in node.attribute for inner in attribute.g.node]
    return set(node.input).union(*map(names_read, inner))


def _is_thrown_off(disturbed, plain):
    return difference(disturbed, plain, 0.25) is not None
