"""Work past a limit is split or refused, never cut short, and the session stays usable."""

import cProfile
import dataclasses
import gc
import resource
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, stop_staging

import webgl_engine as we
from webgl_engine import Access, Program, limits
from webgl_engine.errors import InvalidArgumentError, LimitError, OutOfMemoryError
from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects.programs import ProgramCache
from webgl_engine.ops import control_flow
from webgl_engine.runtime.runner import GraphRunner

INDEX = "int compute(int index) { return index; }"
COUNTING = """float compute(int index) {
    float trips = 0.0;
    for (int i = 0; i < count; i++) trips += 1.0;
    return trips;
}"""


def assert_refused_cheaply(device, model, feeds, message):
    before = device.stats().peak_texture_bytes
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=message):
            we.InferenceSession(model, device=device, fallback="error").run(None, feeds)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    assert device.stats().peak_texture_bytes - before < 10 << 20


def graph(nodes, inputs, outputs):
    values = [[onnx.ValueInfoProto(name=n) for n in names.split()] for names in (inputs, outputs)]
    return onnx.helper.make_graph(nodes, "body", *values)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Expand", "x huge")],
        [node("Expand", "one huge", "e"), node("Add", "e x")],
        [node("ConstantOfShape", "huge", "c"), node("Add", "c x")],
        [node("Tile", "x huge")],
        [node("Pad", "x pads")],
        [node("Expand", "x row", "r"), node("Transpose", "r", "c"), node("Add", "r c")],
        [node("Expand", "x row", "r"), node("Transpose", "r", "c"), node("MatMul", "c r")],
    ],
    ids=lambda nodes: "-".join(each.op_type for each in nodes),
)
def test_a_huge_tensor_is_refused_before_it_is_allocated(device, nodes):
    feeds, many = {"x": normal(1, 1)}, 10**7
    weights = {"huge": [many] * 2, "row": [1, many], "pads": [many] * 4, "one": np.float32(1)}
    assert_refused_cheaply(device, make_model(nodes, feeds, weights), feeds, "past the limit")


@pytest.mark.parametrize("op_type", ["ConstantOfShape", "Range", "Tile"])
def test_a_large_tensor_from_small_constants_is_not_made_on_the_host(compute_device, op_type):
    """It is within the limit on tensors, but past that on folding."""
    many, one = limits.MAX_FOLDED_BYTES // 2, np.float32(1)
    inputs = {"ConstantOfShape": "size", "Range": "one end one", "Tile": "row size"}[op_type]
    weights = {"size": [many], "one": one, "end": one * many, "row": one[None]}
    nodes = [node(op_type, inputs, "table"), node("Gather", "table i")]
    feeds = {"i": np.array(0)}
    tracemalloc.start()
    try:
        with we.InferenceSession(make_model(nodes, feeds, weights), device=compute_device) as run:
            assert run.run(None, feeds) == [op_type != "ConstantOfShape"]
        assert tracemalloc.get_traced_memory()[1] < limits.MAX_FOLDED_BYTES
    finally:
        tracemalloc.stop()


def test_the_highest_rank_runs_and_the_next_is_refused(device):
    feeds = {"x": normal(*[2, 1] * (limits.MAX_RANK // 2))}
    check(device, [node("Transpose", "x", "t"), node("Neg", "t")], feeds)
    model = make_model(node("Unsqueeze", "x axis"), feeds, {"axis": [0]})
    assert_refused_cheaply(device, model, feeds, f"rank {limits.MAX_RANK + 1}")


def test_graphs_nested_too_deep_are_refused(compute_device):
    feeds = {"c": np.array(True), "x": normal(3)}
    model = make_model(node("If", "c", "y0"), feeds)
    outer = model.graph.node[0]
    for depth in range(1, limits.MAX_GRAPH_DEPTH + 2):
        branches = {
            "else_branch": graph([node("Neg", "x", f"n{depth}")], "", f"n{depth}"),
            "then_branch": graph([node("If", "c", f"y{depth}")], "", f"y{depth}"),
        }
        outer.attribute.extend(onnx.helper.make_attribute(*item) for item in branches.items())
        outer = outer.attribute[1].g.node[0]
    outer.CopyFrom(node("Abs", "x", outer.output[0]))
    with pytest.raises(we.EngineError, match="nest"):
        we.InferenceSession(model, device=compute_device)


@pytest.mark.parametrize("inputs", ["_ yes x", "too_many _ x"])
def test_a_loop_that_plainly_passes_the_limit_is_refused_at_once(device, inputs):
    body = graph([node("Identity", "c", "more"), node("Neg", "v", "w")], "i c v", "more w")
    feeds, before = {"x": normal(3)}, device.stats().dispatches
    weights = {"yes": True, "too_many": limits.MAX_LOOP_TRIPS + 1}
    model = make_model(node("Loop", inputs, body=body), feeds, weights)
    assert_refused_cheaply(device, model, feeds, "trips")
    assert device.stats().dispatches - before < 5


def test_a_scan_past_the_limit_is_refused(compute_device):
    body, feeds = graph([node("Neg", "v", "w")], "v", "w"), {"x": normal(limits.MAX_LOOP_TRIPS + 1)}
    model = make_model(node("Scan", "x", body=body, num_scan_inputs=1), feeds)
    assert_refused_cheaply(compute_device, model, feeds, "trips")


def test_a_loop_whose_data_never_ends_it_is_refused(device, monkeypatch):
    monkeypatch.setattr(control_flow, "MAX_LOOP_TRIPS", 50)
    monkeypatch.setattr(control_flow, "MAX_OPEN_LOOP_TRIPS", 50)
    body = graph([node("Less", "v ten", "more"), node("Add", "v x", "w")], "i c v", "more w")
    feeds = {"x": np.array(-1, np.float32)}
    weights = {"yes": True, "ten": np.float32(10)}
    model = make_model(node("Loop", "_ yes x", body=body), feeds, weights)
    with we.InferenceSession(model, device=device) as session:
        with pytest.raises(LimitError, match="50 trips"):
            session.run(None, feeds)
        assert session.run(None, {"x": -feeds["x"]}) == [11]


@pytest.mark.usefixtures("no_inlining")
def test_short_nested_loops_are_not_unrolled_into_a_vast_recording(compute_device, monkeypatch):
    inner, recorded, record = node("Add", "v0 x", "w0"), [], GraphRunner.record
    for level in range(3):
        nodes = [node("Identity", f"c{level}", f"more{level}"), inner]
        body = graph(nodes, f"i{level} c{level} v{level}", f"more{level} w{level}")
        inner = node("Loop", f"trips _ {f'v{level + 1}' if level < 2 else 'x'}", f"w{level + 1}")
        inner.attribute.append(onnx.helper.make_attribute("body", body))

    def noting(*arguments):
        recording = record(*arguments)
        recorded.append(len(recording.plan.commands))
        return recording

    monkeypatch.setattr(GraphRunner, "record", noting)
    feeds = {"x": np.ones(3, np.float32)}
    model = make_model(inner, feeds, {"trips": 12})
    with we.InferenceSession(model, device=compute_device) as session:
        assert session.run(None, feeds)[0].tolist() == [12**3 + 1] * 3
    assert max(recorded) == 12**2


@pytest.mark.parametrize(
    "each",
    [
        node("Conv", "x w", dilations=[2**31 - 1], pads=[2**31 - 1] * 2),
        node("ConvTranspose", "x w", dilations=[2**31], strides=[2], auto_pad="SAME_UPPER"),
        node("ConvTranspose", "x w", strides=[2**31 - 1], output_shape=[9]),
        node("MaxPool", "x", kernel_shape=[3], dilations=[2**31 - 1], auto_pad="SAME_LOWER"),
    ],
    ids=lambda each: each.op_type,
)
def test_a_window_whose_places_pass_32_bits_is_refused(compute_device, each):
    feeds = {"x": normal(1, 1, 5)}
    model = make_model(each, feeds, {"w": normal(1, 1, 3)})
    assert_refused_cheaply(compute_device, model, feeds, "padded axis")


def test_an_empty_tensor_may_not_have_just_any_shape(compute_device):
    feeds = {"x": normal(0, 1), "shape": np.array([0, 2**62])}
    assert_refused_cheaply(
        compute_device, make_model(node("Expand", "x shape"), feeds), feeds, "shape"
    )


def test_a_large_constant_is_not_folded_on_the_host(compute_device):
    side = 2 * int((limits.MAX_FOLDED_BYTES / 4) ** 0.5)
    weights = {"row": normal(1, side), "column": normal(side, 1)}
    nodes = [node("Add", "row column", "table"), node("Gather", "table i")]
    tracemalloc.start()
    try:
        feeds = {"i": np.array(5)}
        session = we.InferenceSession(make_model(nodes, feeds, weights), device=compute_device)
        assert_same(session.run(None, feeds), [weights["row"][0] + weights["column"][5]])
        assert tracemalloc.get_traced_memory()[1] < limits.MAX_FOLDED_BYTES
    finally:
        tracemalloc.stop()


def test_a_tensor_larger_than_the_largest_texture_is_refused():
    model = make_model(node("Neg", "x"), {"x": normal(1)})
    with we.Device(max_texture_size=16) as device:
        session = we.InferenceSession(model, device=device)
        with pytest.raises(LimitError, match="largest texture, 16 x 16"):
            session.run(None, {"x": normal(1025)})
        assert_same(session.run(None, {"x": normal(1024)}), [-normal(1024)])


def test_more_than_65535_work_groups_are_split(compute_device):
    shader = """layout(local_size_x = 1) in;
    void compute(int group) { store(group, 4 * group + ivec4(0, 1, 2, 3)); }"""
    program = Program(shader, {}, "int32", (280_000,), entry="work_group", work_groups=70_000)
    with we.InferenceHandler(compute_device) as handler:
        before = compute_device.stats().dispatches
        np.testing.assert_array_equal(handler.read(handler.run(program, [])), np.arange(280_000))
    assert compute_device.stats().dispatches - before == 2


def test_work_that_would_hold_the_gpu_for_long_is_split(device):
    program = Program(INDEX, {}, "int32", (50_001,), flops=10**13)
    with we.InferenceHandler(device) as handler:
        before = device.stats().dispatches
        np.testing.assert_array_equal(handler.read(handler.run(program, [])), np.arange(50_001))
    assert device.stats().dispatches - before >= 10


@pytest.mark.parametrize("op_type", ["Mean", "Concat"])
def test_more_inputs_than_a_shader_has_samplers(device, op_type):
    feeds = {f"x{i}": normal(5, seed=i) for i in range(40)}
    check(
        device, node(op_type, " ".join(feeds), **{"axis": 0} if op_type == "Concat" else {}), feeds
    )


def test_a_fused_chain_reads_no_more_inputs_than_a_shader_has_samplers(device):
    feeds = {f"x{i}": normal(5, seed=i) for i in range(20)} | {"s0": normal(5, seed=20)}
    check(device, [node("Add", f"s{i} x{i}", f"s{i + 1}") for i in range(20)], feeds)


def test_a_program_with_too_many_inputs_is_refused(device):
    program = Program(INDEX, {f"x{i}": Access() for i in range(17)}, "int32", (1,))
    with we.InferenceHandler(device) as handler, pytest.raises(LimitError, match="16 textures"):
        handler.run(program, [we.Tensor(normal(3)) for _ in range(17)])


@pytest.mark.parametrize("count", [16_000, 16_400, 70_000])
def test_a_loop_runs_to_its_end_or_is_refused(device, count):
    program = Program(COUNTING, {}, "float32", (5,), uniforms={"count": count}, iterations=count)
    with we.InferenceHandler(device) as handler:
        if count > 16_000 and device.context.capabilities.loop_limit:
            with pytest.raises(LimitError, match=f"{count} loop iterations"):
                handler.run(program, [])
        else:
            assert handler.read(handler.run(program, [])).tolist() == [count] * 5


@pytest.mark.parametrize(
    "each",
    [node("ReduceSum", "x"), node("MatMul", "x x"), node("CumSum", "x axis"), node("ArgMax", "x")],
    ids=lambda each: each.op_type,
)
def test_sums_longer_than_a_drivers_loop_cap_are_whole(device, each):
    x = np.ones(300_001, np.float32)
    x[-1] = 2
    check(device, each, {"x": x}, {"axis": 0}, rtol=0, atol=0)


class SmallMemory:
    """Makes the driver report GL_OUT_OF_MEMORY for a texture that would pass `limit`."""

    def __init__(self, device, monkeypatch):
        self.limit, self.failures = float("inf"), 0
        driver, errors = device.context, []
        create, get_error = driver.moderngl.texture, driver.gl.GetError
        create_storage = driver.gl.BufferStorage

        def claim(needed):
            if driver.stats.texture_bytes + needed > self.limit:
                errors.append(GL.OUT_OF_MEMORY)
                self.failures += 1

        def texture(size, channels, dtype):
            claim(size[0] * size[1] * channels * int(dtype[1]))
            return create(size, channels, dtype=dtype)

        def storage(target, size, *rest):
            claim(size.value)
            create_storage(target, size, *rest)

        monkeypatch.setattr(driver.gl, "BufferStorage", storage)
        monkeypatch.setattr(driver.moderngl, "texture", texture)
        monkeypatch.setattr(driver.gl, "GetError", lambda: errors.pop() if errors else get_error())


@pytest.mark.parametrize("stage", ["compute", "fragment"])
def test_running_out_of_memory_empties_the_pools_retries_once_and_raises(monkeypatch, stage):
    nodes = [node("Neg", "x", "n"), node("Transpose", "n", "t"), node("Abs", "t")]
    model = make_model(nodes, {"x": normal(1, 1)})
    with we.Device(stage=stage) as device:
        stop_staging(device.context, monkeypatch)
        memory, x = SmallMemory(device, monkeypatch), normal(300, 300)
        idle, session = (we.InferenceSession(model, device=device) for _ in range(2))
        idle.run(None, {"x": x})
        memory.limit = device.stats().texture_bytes
        assert_same(session.run(None, {"x": x}), [abs(x.T)])
        assert memory.failures == 1

        with pytest.raises(OutOfMemoryError, match="out of memory while allocating"):
            session.run(None, {"x": normal(1000, 1000)})
        assert memory.failures == 3
        assert_same(session.run(None, {"x": x}), [abs(x.T)])
        idle.close()
        session.close()
        assert device.stats().texture_bytes == 0


def test_an_output_that_the_host_has_no_room_for_is_refused(compute_device):
    model = make_model(node("ConstantOfShape", "size"), {"size": np.array([1])})
    limit = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    with we.InferenceSession(model, device=compute_device) as session:
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 30), limit[1]))
        try:
            with pytest.raises(LimitError, match="more memory than the host has"):
                session.run(None, {"size": np.array([limits.MAX_ELEMENTS])})
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limit)
        assert_same(session.run(None, {"size": np.array([3])}), [np.zeros(3, np.float32)])


@pytest.mark.parametrize("action", ["uploading a tensor", "running shaders"])
def test_memory_that_runs_out_only_at_first_use_is_retried_too(monkeypatch, action):
    feeds = {"x": normal(300, 300)}
    model = make_model(node("Neg", "x"), feeds)
    with we.Device() as device:
        idle, session = (we.InferenceSession(model, device=device) for _ in range(2))
        idle.run(None, feeds)
        gl, held = device.context.gl, []
        check_errors = gl.check

        def fail_once(doing):
            if doing == action:
                held.append(device.stats().texture_bytes)
                if len(held) == 1:
                    raise OutOfMemoryError(doing)
            check_errors(doing)

        monkeypatch.setattr(gl, "check", fail_once)
        assert_same(session.run(None, feeds), [-feeds["x"]])
        assert held[1] <= held[0] - 2 * feeds["x"].nbytes


@pytest.mark.usefixtures("no_inlining")
def test_programs_are_evicted_and_a_recording_keeps_its_own(monkeypatch):
    monkeypatch.setattr("webgl_engine.gl.objects.programs._MAX_CACHED_PROGRAMS", 1)
    with we.Device() as device:
        nodes = [node("Neg", "x", "n"), node("Transpose", "n", "t"), node("Exp", "t")]
        check(device, nodes, [{"x": normal(3, 5, seed=seed)} for seed in range(2)])
        compiled = device.stats().programs_compiled
        check(device, nodes, {"x": normal(3, 5)})
        assert device.stats().programs_compiled > compiled


def test_a_device_without_doubles_moves_them_but_never_computes_in_less():
    with we.Device(stage="fragment") as device:
        gpu = device.context
        gpu.capabilities = dataclasses.replace(gpu.capabilities, doubles=False)
        feeds = {"x": normal(3, 5, dtype=np.float64), "i": np.int32([2]), "f": np.float32([3])}
        check(device, node("Transpose", "x"), feeds, rtol=0, atol=0)
        for each in (node("Add", "x x"), node("Pow", "i f")):
            with pytest.raises(we.EngineError, match=f"no shader runs these nodes: {each.op_type}"):
                we.InferenceSession(make_model(each, feeds), device=device, fallback="error")


MARK = "marked */ ; {{ 1 / 0 }} {0}\n#error"


@pytest.fixture
def sources(monkeypatch):
    seen, get = [], ProgramCache.get

    def noting(cache, shader):
        seen.append(shader.source)
        return get(cache, shader)

    monkeypatch.setattr(ProgramCache, "get", noting)
    return seen


def test_no_name_from_a_model_reaches_a_shader(device, sources):
    x, w, m, y = (f"{MARK}{number}" for number in range(4))
    make = onnx.helper.make_node
    nodes = [make("MatMul", [x, w], [m], name=MARK), make("Relu", [m], [y], doc_string=MARK)]
    check(device, nodes, {x: normal(3, 5)}, {w: normal(5, 3)})
    assert sources and not any("marked" in source for source in sources)


@pytest.mark.parametrize(
    "each",
    [
        node("Gelu", "x", approximate=MARK),
        node("BitShift", "u u", direction=MARK),
        node("Pad", "x pads", mode=MARK),
        node("Resize", "x _ scales", mode=MARK),
        node("Resize", "x _ scales", coordinate_transformation_mode=MARK),
        node("ScatterElements", "x i x", reduction=MARK),
        node("DepthToSpace", "x", blocksize=2, mode=MARK),
        node("MaxPool", "x", kernel_shape=[1, 1], auto_pad=MARK),
        node("GridSample", "x x", padding_mode=MARK),
        node("Einsum", "x", equation=MARK),
    ],
    ids=lambda each: f"{each.op_type}-{each.attribute[-1].name}",
)
def test_no_attribute_text_reaches_a_shader(compute_device, sources, each):
    x = normal(1, 4, 2, 2)
    feeds = {"x": x, "u": np.uint8([1]), "i": np.zeros(x.shape, np.int64)}
    model = make_model(each, feeds, {"pads": [1] * 8, "scales": np.float32([1, 1, 2, 2])})
    with pytest.raises(we.EngineError):
        we.InferenceSession(model, device=compute_device, fallback="error").run(None, feeds)
    assert not any("marked" in source for source in sources)


@pytest.mark.parametrize("text", [MARK, MARK.encode(), (1, MARK), frozenset([MARK])], ids=type)
def test_a_template_cannot_print_text(compute_device, text):
    program = Program(INDEX + " // {{ text }}", {}, "int32", (1,), constants={"text": text})
    with we.InferenceHandler(compute_device) as handler:
        with pytest.raises(InvalidArgumentError, match="cannot be part of a shader"):
            handler.run(program, [])
        with pytest.raises(InvalidArgumentError, match="cannot name"):
            handler.run(Program(INDEX, {}, "int32", (1,), uniforms={MARK: 1}), [])


def long_graph(count):
    """A chain of views and arithmetic."""
    kinds = ["Transpose", "Neg", "Abs"]
    return [node(kinds[i % 3], f"v{i}", f"v{i + 1}") for i in range(count)]


def wide_graph(count):
    """A third of the values are alive at once, twice over."""
    width = count // 3
    nodes = [node("LeakyRelu", "v0", "a0")]
    nodes += [node("Neg", f"a{i}", f"a{i + 1}") for i in range(width - 1)]
    nodes += [node("Add", "a0 v0", f"b{width}")]
    nodes += [node("Max", f"b{i + 1} a{i}", f"b{i}") for i in reversed(range(width))]
    return nodes + [node("Min", f"{'c' if i else 'b'}{i} b{i}", f"c{i + 1}") for i in range(width)]


@pytest.mark.slow
@pytest.mark.parametrize("make_nodes", [long_graph, wide_graph])
def test_work_and_memory_grow_linearly_with_the_graph(compute_device, make_nodes):
    """Work is counted in calls, which a busy machine does not change."""

    def cost(count):
        feeds = {"v0": normal(2, 2)}
        source = make_model(make_nodes(count), feeds).SerializeToString()
        gc.collect()
        tracemalloc.start()
        try:
            with cProfile.Profile() as profile:
                session = we.InferenceSession(source, device=compute_device, fallback="error")
                results = [session.run(None, feeds) for _ in range(2)]
                session.close()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert_same(*results, 0, 0)
        return np.array([sum(entry.callcount for entry in profile.getstats()), peak])

    cost(600)
    assert (cost(60_000) < 12 * cost(6000)).all()


@pytest.mark.parametrize("stage", ["compute", "fragment"])
def test_a_limit_that_is_no_power_of_two_is_used_in_full(stage):
    with we.Device(stage=stage, float_readback=False, max_texture_size=11) as device:
        check(device, node("Relu", "x"), {"x": normal(11, 11, 4)})


def test_a_resize_is_refused_before_its_table_is_built():
    feeds = {"x": normal(1, 1, 2), "sizes": np.int64([1, 1, 20_000_000])}
    model = make_model(node("Resize", "x _ _ sizes", mode="linear"), feeds)
    with we.Device(max_texture_size=1024, stage="fragment") as device:
        session = we.InferenceSession(model, device=device)
        tracemalloc.start()
        try:
            with pytest.raises(LimitError):
                session.run(None, feeds)
            assert tracemalloc.get_traced_memory()[1] < 100e6
        finally:
            tracemalloc.stop()
