"""Float16 files compute in float32 from node to node, and half storage spares what needs range."""

import numpy as np
import onnx.parser
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16
from support import assert_same, normal, relative_error, run_onnxruntime

import webgl_engine as we

HALF = {"rtol": 1e-2, "atol": 1e-2}
X = np.float16([300, 1.001, -2, 1000])


def parse(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    arrays = (onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    model.graph.initializer.extend(arrays)
    return onnx.shape_inference.infer_shapes(model)


def run(device, model, feeds, **options):
    with we.InferenceSession(model, device=device, fallback="error", **options) as session:
        return session.run(None, feeds)


def residual_past_range():
    text = """g(float[1,4,32] x) => (float[1,4,32] y) {
        h = MatMul(x, big) res = Add(h, x) dd = Pow(res, two) var = ReduceMean<axes=[-1]>(dd)
        ve = Add(var, eps) sd = Sqrt(ve) n = Div(res, sd) y = Mul(gain, n)}"""
    weights = {"big": normal(32, 32) * 900, "two": np.float32(2), "eps": np.float32(1e-5)}
    return parse(text, gain=normal(32), **weights), {"x": normal(1, 4, 32) * 12}


def channel_first_layer_norm():
    """As in ConvNeXt and SAM."""
    text = """g(float[1,8,3,3] x) => (float[1,8,3,3] y) {
        mu = ReduceMean<axes=[1]>(x) d = Sub(x, mu) dd = Pow(d, two) var = ReduceMean<axes=[1]>(dd)
        ve = Add(var, eps) sd = Sqrt(ve) n = Div(d, sd) ng = Mul(n, gain) y = Add(ng, bias)}"""
    x = normal(1, 8, 3, 3)
    x[0, 2, ::2] += 800
    weights = {"gain": normal(8, 1, 1), "bias": normal(8, 1, 1, seed=1)}
    return parse(text, two=np.float32(2), eps=np.float32(1e-5), **weights), {"x": x}


def mean_pooling_sum():
    text = """g(float[1,512,4] x, float[1,512,1] mask) => (float[1,4] y) {
        kept = Mul(x, mask) total = ReduceSum<keepdims=0>(kept, one)
        count = ReduceSum<keepdims=0>(mask, one) y = Div(total, count)}"""
    x = normal(1, 512, 4) + np.float32([0, 150, 0, -200])
    return parse(text, one=[1]), {"x": x, "mask": np.ones((1, 512, 1), np.float32)}


def squares_of_a_convolution():
    """They are fused into it, and then pooled."""
    text = """g(float[1,4,3,3] x) => (float[1,4,2,2] y) {
        c = Conv(x, w) cc = Mul(c, c) mean = AveragePool<kernel_shape=[2,2]>(cc) y = Sqrt(mean)}"""
    return parse(text, w=np.eye(4, dtype="f4")[..., None, None] * 512), {"x": normal(1, 4, 3, 3)}


def attention_scores():
    """The scores pass 65,504, and so does the mask that hides the largest."""
    text = """g(float[1,4,4] q, float[1,4,4] k, float[1,1,4] hidden) => (float[1,4,4] y) {
        s = MatMul(q, k) mask = Mul(hidden, low) masked = Add(s, mask) p = Softmax(masked)
        y = MatMul(p, k)}"""
    k = np.float32([300, 400, 500, 600]) + np.eye(4, dtype="f4")
    feeds = {"q": np.full((1, 4, 4), 100, "f4"), "k": k[None]}
    return parse(text, low=np.float32(-9000)), feeds | {"hidden": np.float32([[[0, 0, 0, 64]]])}


def blocked_operator():
    """The converter leaves CumSum in float32, between Casts."""
    text = (
        """g(float[600] x) => (float[600] y) {a = Abs(x) sums = CumSum(a, zero) y = Sqrt(sums)}"""
    )
    return parse(text, zero=0), {"x": np.full(600, 200, "f4")}


CASES = [
    residual_past_range,
    mean_pooling_sum,
    *(
        pytest.param(case, marks=pytest.mark.slow)
        for case in (
            channel_first_layer_norm,
            squares_of_a_convolution,
            attention_scores,
            blocked_operator,
        )
    ),
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("device", ["compute", "fragment"], indirect=True)
def test_values_past_the_range_of_half_floats_survive(device, case):
    """In a converted file, under half storage, and under both."""
    model, feeds = case()
    halved = convert_float_to_float16(case()[0], keep_io_types=True)
    for file, precision in ((halved, "float32"), (halved, "float16"), (model, "float16")):
        expected = run_onnxruntime(file, feeds)
        assert np.isfinite(expected).all()
        assert_same(run(device, file, feeds, precision=precision), expected, **HALF)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Mul(x, x) y = Sqrt(s)", abs(X)),
        ("s = Mul(x, x) t = Transpose(s) u = Concat<axis=0>(t) y = Sqrt(u)", abs(X)),
        ("s = Mul(x, x) same = Cast<to=10>(s) y = Sqrt(same)", abs(X)),
        ("s = Mul(x, x) y = Softmax(s)", [0, 0, 0, 1]),
        ("s = Mul(x, x) n = Neg(s) both = Concat<axis=0>(s, n) y = ReduceMax(both)", [np.inf]),
        ("s = Mul(x, x) n = Neg(s) both = Max(s, n) y = Div(both, x)", X),
        ("s = Mul(x, x) more = Greater(s, top) y = Cast<to=10>(more)", [1, 0, 0, 1]),
        ("s = Mul(top, top) r = Div(s, top) y = Sub(r, top)", 0),
        ("s = Mul(x, x) y = Identity(s)", [np.inf, 1.002, 4, np.inf]),
    ],
)
def test_only_the_output_is_rounded(compute_device, body, expected):
    model = parse(f"g(float16[4] x) => (y) {{{body}}}", top=np.float16(65504))
    for level in (
        we.GraphOptimizationLevel.ORT_DISABLE_ALL,
        we.GraphOptimizationLevel.ORT_ENABLE_ALL,
    ):
        actual = run(compute_device, model, {"x": X}, sess_options=we.SessionOptions(level))
        assert_same(actual, [np.array(expected, np.float16)], 0, 0)


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=10>(x) y = Cast<to=1>(h)",
        "h = Cast<to=10>(x) t = Transpose(h) y = Cast<to=1>(t)",
        "h = Cast<to=10>(x) n = Neg(h) y = Cast<to=1>(h) z = Cast<to=1>(n)",
    ],
)
def test_a_cast_there_and_back_rounds(compute_device, body):
    outputs = "y, z" if "z" in body else "y"
    model = parse(f"g(float[3] x) => ({outputs}) {{{body}}}")
    actual = run(compute_device, model, {"x": np.float32([1e5, 1.0001, 2049])})
    assert actual[0].tolist() == [np.inf, 1, 2048]


def test_bits_are_those_of_the_rounded_value(compute_device):
    text = """g(float16[4] x) => (y, z) {
        s = Mul(x, x) t = Transpose(s) y = BitCast<to=4>(t)
        same = Sum(x) wide = Cast<to=1>(same) z = BitCast<to=6>(wide)}"""
    actual = run(compute_device, parse(text, 26), {"x": X})
    with np.errstate(over="ignore"):
        assert_same(actual, [(X * X).view(np.uint16), X.astype("f4").view(np.int32)])


def test_a_subgraph_is_widened_and_passes_half_floats(compute_device):
    text = """g(float16[4] x, int64 trips) => (float16[4] y, float16[?,4] all) {
        start = Abs(x)
        y, all = Loop(trips, "", start) <body = b(int64 i, bool go, float16[4] v)
            => (bool on, float16[4] next, float16[4] item) {
                on = Identity(go) s = Mul(v, start) next = Sqrt(s) item = Neg(next)}>}"""
    for trips in (2, 40):
        actual = run(compute_device, parse(text), {"x": X, "trips": np.array(trips)})
        assert_same(actual, [abs(X), np.tile(-abs(X), (trips, 1))], 1e-3, 0)


def test_the_fallback_reads_widened_values(compute_device, monkeypatch):
    monkeypatch.delitem(we.ops.registry.OPERATORS, ("", "Div"))
    model = parse("g(float16[4] x) => (y) {a = Abs(x) s = Mul(a, a) q = Div(s, x) y = Neg(q)}")
    with pytest.warns(UserWarning, match="Div 'q'"):
        session = we.InferenceSession(model, device=compute_device)
    assert_same(session.run(None, {"x": X}), [-X], 0, 0)


def test_an_output_on_the_gpu_holds_half_floats(device):
    model = parse("g(float16[4] x) => (y, s) {s = Mul(x, x) y = Sqrt(s)}")
    with we.InferenceSession(model, device=device) as session:
        _, squares = session.run_tensors(None, {"x": X})
        assert squares.storage.dtype == np.float16
        assert session.run(["y"], {"x": squares})[0].tolist() == [
            np.inf,
            squares.numpy()[1],
            4,
            np.inf,
        ]


def decoder(kind, dtype):
    by_head = "#4 = Reshape(#, heads) #h = Transpose<perm=[0,2,1,3]>(#4)"
    text = f"""g(int64[1,2] ids, {kind}[1,2,3,32] past_k, {kind}[1,2,3,32] past_v)
        => ({kind}[1,2,64] y, {kind}[1,2,5,32] ks, {kind}[1,2,5,32] vs) {{
        e = Gather(table, ids) n = LayerNormalization(e, gain)
        q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
        {" ".join(by_head.replace("#", name) for name in "qkv")}
        ks = Concat<axis=2>(past_k, kh) vs = Concat<axis=2>(past_v, vh)
        kt = Transpose<perm=[0,1,3,2]>(ks) s = MatMul(qh, kt) p = Softmax(s) a = MatMul(p, vs)
        at = Transpose<perm=[0,2,1,3]>(a) flat = Reshape(at, rows) o = MatMul(flat, wo)
        r = Add(o, e) y = Softmax(r)}}"""
    weights = {f"w{x}": normal(64, 64, seed=ord(x), dtype=dtype) / 8 for x in "qkvo"}
    weights |= {"table": normal(500, 64, dtype=dtype), "gain": normal(64, dtype=dtype) / 2}
    feeds = {f"past_{x}": normal(1, 2, 3, 32, seed=ord(x), dtype=dtype) for x in "kv"}
    model = parse(text, heads=[1, 2, 2, 32], rows=[1, 2, 64], **weights)
    return model, feeds | {"ids": np.int64([[7, 499]])}


def convolutions(kind, dtype):
    text = f"""g({kind}[1,3,8,8] x) => ({kind}[1,128] y) {{
        a = Conv(x, first) r = Relu(a) b = Conv<pads=[1,1,1,1]>(r, second) s = Add(b, r)
        up = ConvTranspose<strides=[2,2]>(s, third)
        mean = GlobalAveragePool(up) y = Flatten(mean)}}"""
    shapes = {"first": (32, 3, 1, 1), "second": (32, 32, 3, 3), "third": (32, 128, 2, 2)}
    weights = {name: normal(*shape, dtype=dtype) / 8 for name, shape in shapes.items()}
    return parse(text, **weights), {"x": normal(1, 3, 8, 8, dtype=dtype)}


@pytest.mark.slow
@pytest.mark.parametrize("network", [decoder, convolutions])
@pytest.mark.parametrize("device", ["compute", "fragment"], indirect=True)
def test_a_half_file_takes_half_the_memory_and_no_more_dispatches(device, network):
    costs = []
    for model, feeds in network("float", "f4"), network("float16", "f2"):
        before = device.stats()
        actual = run(device, model, feeds)
        after = device.stats()
        costs.append(
            (after.bytes_uploaded - before.bytes_uploaded, after.dispatches - before.dispatches)
        )
        for pair in zip(actual, run_onnxruntime(model, feeds), strict=True):
            assert pair[0].dtype == pair[1].dtype
            assert relative_error(*pair) < 2e-3
    (full_bytes, full_dispatches), (half_bytes, half_dispatches) = costs
    assert half_bytes < 0.51 * full_bytes
    assert half_dispatches <= full_dispatches
