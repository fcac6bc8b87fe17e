"""Random lives of sessions, against a simple model of what each step must give."""

import pickle
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    multiple,
    rule,
    run_state_machine_as_test,
)
from support import assert_same, normal

import webgl_engine as we
from webgl_engine.errors import ClosedError, InvalidArgumentError, ModelError

# The table is too large for a session to keep in RAM.
WIDTH, ROWS = 8, 40_000
WEIGHTS = [
    {"w": normal(WIDTH, WIDTH, seed=seed) / 4, "table": normal(ROWS, WIDTH, seed=seed)}
    for seed in range(3)
]


def make_model(version):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, {WIDTH}] x, int64[n] i, float[1] k) => (y) <float[1] k = {{1}}> {{
            a = MatMul(x, w) b = Mul(a, k) j = Neg(i) c = Gather(table, j) y = Add(b, c)
        }}""")
    arrays = (onnx.numpy_helper.from_array(v, name) for name, v in WEIGHTS[version].items())
    model.graph.initializer.extend(arrays)
    return model


@dataclass
class Call:
    x: np.ndarray
    rows: np.ndarray
    k: float | None

    @property
    def feeds(self):
        override = {} if self.k is None else {"k": np.float32([self.k])}
        return {"x": self.x.copy(), "i": -self.rows} | override

    def answer(self, version):
        """The result, or the error that must come in its place."""
        if (self.rows >= ROWS).any():
            return InvalidArgumentError
        weights = WEIGHTS[version]
        return self.x @ weights["w"] * (self.k or 1) + weights["table"][self.rows]


@st.composite
def calls(draw):
    rows = np.array(draw(st.lists(st.integers(0, ROWS - 1), max_size=9)), np.int64)
    rows[-1:] = draw(st.sampled_from([7, 7, 7, ROWS]))
    x = normal(len(rows), WIDTH, seed=draw(st.integers(0, 99)))
    return Call(x, rows, draw(st.sampled_from([None, None, 0.5, -2])))


@dataclass
class Life:
    session: we.InferenceSession
    version: int
    has_data_file: bool
    closed: bool = False

    def answer(self, call):
        return ClosedError if self.closed else call.answer(self.version)


def expect(answer, action):
    if isinstance(answer, type):
        with pytest.raises(answer):
            action()
    else:
        assert_same(action(), answer)


VERSIONS = st.integers(0, len(WEIGHTS) - 1)
SOURCES = st.sampled_from(["data file", "file", "proto", "bytes"])


class Lives(RuleBasedStateMachine):
    lives, streams, bindings, tensors, pickles = map(
        Bundle, ["lives", "streams", "bindings", "tensors", "pickles"]
    )

    def __init__(self, device):
        super().__init__()
        self.device, self.folder = device, Path(tempfile.mkdtemp())
        self.proto, self.on_disk, self.results = onnx.ModelProto(), None, []

    def teardown(self):
        shutil.rmtree(self.folder)
        for result, answer in self.results:
            assert_same(np.asarray(result), answer)

    # Sources

    @rule(version=st.none() | VERSIONS)
    def change_the_sources(self, version):
        for file in self.folder.iterdir():
            file.unlink()
        self.on_disk = version
        self.proto.Clear()
        if version is not None:
            self.proto.CopyFrom(make_model(version))
            onnx.save(self.proto, self.folder / "file.onnx")
            options = {"save_as_external_data": True, "location": "data", "size_threshold": 64}
            onnx.save(make_model(version), self.folder / "data file.onnx", **options)

    @rule(target=lives, version=VERSIONS, kind=SOURCES)
    def open(self, version, kind):
        self.change_the_sources(version)
        in_memory = {"proto": self.proto, "bytes": self.proto.SerializeToString()}
        source = in_memory.get(kind, self.folder / f"{kind}.onnx")
        session = we.InferenceSession(source, device=self.device, fallback="error")
        return Life(session, version, kind == "data file")

    @initialize(target=lives, version=VERSIONS, kind=SOURCES)
    def open_the_first(self, version, kind):
        return self.open(version, kind)

    @rule(target=pickles, life=lives)
    def dump(self, life):
        return replace(life, session=pickle.dumps(life.session))

    @rule(target=lives, dumped=pickles)
    def load(self, dumped):
        session = pickle.loads(dumped.session)
        if dumped.has_data_file and self.on_disk != dumped.version:
            expect(ModelError, session.get_inputs)
            return multiple()
        session.get_inputs()
        return replace(dumped, session=session)

    # Runs

    @rule(life=lives, call=calls())
    def run(self, life, call):
        def action():
            (y,) = life.session.run(None, call.feeds)
            self.results.append((y, life.answer(call)))
            return y

        expect(life.answer(call), action)

    @rule(life=lives, call=calls(), name=st.sampled_from("xi"))
    def feed_wrongly(self, life, call, name):
        feeds = call.feeds | {name: np.zeros((2, 3), np.float32)}
        expect(InvalidArgumentError, lambda: life.session.run(None, feeds))

    @rule(target=tensors, life=lives, call=calls())
    def run_tensors(self, life, call):
        return life.session.run_tensors(None, call.feeds)[0], life.answer(call)

    @rule(held=tensors)
    def read(self, held):
        tensor, answer = held
        expect(answer, tensor.numpy)

    @rule(life=lives, held=tensors)
    def feed_back(self, life, held):
        tensor, values = held
        call = Call(np.zeros(tensor.shape, np.float32), np.arange(tensor.shape[0]), None)
        failed = isinstance(values, type)
        answer = values if failed else life.answer(replace(call, x=values))
        expect(answer, lambda: life.session.run(None, call.feeds | {"x": tensor})[0])

    # Streams and bindings, which live on between other steps

    @rule(target=streams, life=lives, many=st.lists(calls(), min_size=1), depth=st.integers(1, 3))
    def start_a_stream(self, life, many, depth):
        return life, life.session.stream(None, (call.feeds for call in many), depth=depth), many[:]

    @rule(stream=streams)
    def go_on(self, stream):
        life, results, left = stream
        if not left:
            assert next(results, None) is None
            return
        answer = life.answer(left.pop(0))
        expect(answer, lambda: next(results)[0])
        if isinstance(answer, type):
            left.clear()

    @rule(target=bindings, life=lives)
    def bind(self, life):
        binding = life.session.io_binding()
        binding.bind_output("y")
        return life, binding, []

    @rule(bound=bindings, call=calls())
    def run_a_binding(self, bound, call):
        life, binding, values = bound
        binding.clear_binding_inputs()
        for name, array in call.feeds.items():
            binding.bind_cpu_input(name, array)

        def action():
            life.session.run_with_iobinding(binding)
            values[:] = values or binding.get_outputs()
            return values[0].numpy()

        expect(life.answer(call), action)

    # Ends

    @rule(target=lives, life=consumes(lives), close=st.booleans(), version=VERSIONS, kind=SOURCES)
    def replace_a_session(self, life, close, version, kind):
        """Its streams, bindings and tensors live on, whether it is closed or only dropped."""
        if close:
            life.session.close()
            life.closed = True
            expect(ClosedError, lambda: life.session.run(None, {}))
        return self.open(version, kind)


@pytest.mark.parametrize("examples", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_every_step_gives_what_it_must(device, examples):
    run_state_machine_as_test(
        lambda: Lives(device),
        settings=settings(
            max_examples=examples,
            stateful_step_count=50,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
