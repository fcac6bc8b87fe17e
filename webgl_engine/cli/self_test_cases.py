"""Small models that between them run every family of kernels, in each of its forms."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

from webgl_engine.kernels import attention_tilings, expanded_tilings, tilings, winograd_tilings
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.runtime.spec import Precision
from webgl_engine.tensors.dtypes import Array

_EPILOGUES = {
    "residual": "s = Add(c, r); y = Relu(s)",
    "clip": "y = Clip(c, low, high)",
    "SiLU": "s = Sigmoid(c); t = Mul(c, s); y = Add(t, r)",
    "GELU": "s = Div(c, high); t = Erf(s); u = Add(t, high); v = Mul(c, u); y = Mul(v, low)",
}
_ATTENTION = (
    "kt = Transpose<perm=[0,1,3,2]>(k); p = MatMul(q, kt); s = Mul(p, scale); m = Add(s, mask);"
    "w = Softmax(m); y = MatMul(w, v)"
)
_FUNCTIONS = "Exp Log Sqrt Sin Cos Tan Tanh Asin Atan Erf Sigmoid Softplus Mish Round Reciprocal"


@dataclass
class Model:
    """Nodes in ONNX's text form, between semicolons. Values that no node reads are the outputs."""

    text: str
    feeds: Mapping[str, Array]
    weights: Mapping[str, Any] = field(default_factory=dict)
    precision: Precision = "float32"

    @functools.cached_property
    def proto(self) -> onnx.ModelProto:
        nodes, helper = list(map(onnx.parser.parse_node, self.text.split(";"))), onnx.helper
        read = {name for node in nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=y) for n in nodes for y in n.output if y not in read]
        weights = [onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in self.weights.items()]
        graph = helper.make_graph(nodes, "case", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    @functools.cached_property
    def expected(self) -> list[Array]:
        """From ONNX's reference implementation, on the host."""
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(self.proto).run(None, dict(self.feeds))))


class Case(NamedTuple):
    """`kernel` is the name under which it can be avoided. `rivals` are avoided so that it runs."""

    family: str
    name: str
    model: Model
    kernel: str = ""
    rivals: tuple[str, ...] = ()


def cases(capabilities: Capabilities) -> list[Case]:
    families = _products(capabilities), _attention(capabilities), _reductions(), _others()
    return [x for family in families for x in family if x.kernel not in capabilities.avoided]


def _normal(*shape: int, over: float = 1) -> Array:
    return (np.random.default_rng(shape).standard_normal(shape) / over).astype(np.float32)


def _whole(low: int, high: int, dtype: Any, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def _products(capabilities: Capabilities) -> Iterator[Case]:
    models = {"MatMul": Model("y = MatMul(a, b)", {"a": _normal(2, 67, 69), "b": _normal(69, 45)})}
    for side in (1, 3):
        feeds = {"x": _normal(1, 16, 17, 16), "z": _normal(1, 128, 17, 16)}
        weights = {"w": _normal(128, 16, side, side, over=8), "b": _normal(128)}
        weights |= {"low": np.array(-0.5, np.float32), "high": np.array(1.5, np.float32)}
        conv = f"r = MaxPool<kernel_shape=[1,1]>(z); c = Conv<pads={[side // 2] * 4}>(x, w, b)"
        for name, epilogue in _EPILOGUES.items():
            models[f"{side}x{side} Conv, {name}"] = Model(f"{conv}; {epilogue}", feeds, weights)
    if capabilities.stage == "fragment":
        # There a 3x3 Conv has a kernel of its own, unless it has strides.
        weights, text = {"w": _normal(20, 6, 3, 3)}, "y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)"
        models["3x3 Conv with strides"] = Model(text, {"x": _normal(1, 6, 17, 16)}, weights)
    choices: dict[str, tuple[str, ...]] = {"blocks": (), "": ("blocks",)}
    if capabilities.stage == "compute":
        names = [tiling.name for tiling in tilings.candidates(capabilities)]
        choices = {name: tuple(other for other in names if other != name) for name in names}
    for kernel, rivals in choices.items():
        for name, model in models.items():
            yield Case("products", f"{name}, {kernel or 'plain'}", model, kernel, rivals)
    halves = [tiling.name for tiling in tilings.half_candidates(capabilities)]
    for name in halves:
        rivals = tuple(other for other in (*halves, *choices) if other != name)
        for label in ("MatMul", "1x1 Conv, GELU", "3x3 Conv, residual"):
            model = replace(models[label], precision="float16")
            yield Case("half floats", f"{label}, {name}", model, "half-arithmetic", rivals)

    weights = {"w": _normal(128, 128, 3, 3, over=32)}
    wide = Model(
        "c = Conv<pads=[1,1,1,1]>(x, w); y = Relu(c)", {"x": _normal(1, 128, 15, 13)}, weights
    )
    fused = [tiling.name for tiling in winograd_tilings.candidates(capabilities)]
    yield Case("products", "wide 3x3 Conv", wide, "winograd", tuple(fused))
    for name in fused if capabilities.uses_work_groups else []:
        rivals = tuple(other for other in (*fused, *choices) if other != name)
        yield Case("products", f"wide 3x3 Conv, {name}", wide, name, rivals)
    # With few pixels, threads share out the rows of the kernel.
    for side, height in ((3, 9), (7, 9), (3, 60)):
        text = f"y = Conv<group=10, pads={[side // 2] * 4}>(x, w)"
        model = Model(text, {"x": _normal(1, 10, height, 17)}, {"w": _normal(10, 1, side, side)})
        yield Case("products", f"{side}x{side} depthwise, {height} rows", model, "strips")
    text = (
        "p = Conv(x, point, b); e = Clip(p, low, high); d = Conv<group=6, pads=[1,1,1,1]>(e, w, b);"
        "s = Sigmoid(d); y = Mul(d, s)"
    )
    weights = {"point": _normal(6, 22, 1, 1, over=4), "w": _normal(6, 1, 3, 3), "b": _normal(6)}
    weights |= {"low": np.array(-0.5, np.float32), "high": np.array(1.5, np.float32)}
    model = Model(text, {"x": _normal(1, 22, 9, 7)}, weights)
    names = [tiling.name for tiling in expanded_tilings.candidates(capabilities)]
    for name in names:
        yield Case("products", name, model, name, tuple(x for x in names if x != name))
    text, weights = "y = ConvTranspose<strides=[2,2]>(x, w)", {"w": _normal(10, 6, 4, 4)}
    yield Case("products", "transposed", Model(text, {"x": _normal(1, 10, 9, 7)}, weights))
    weights = {"w": _normal(8, 1, 3, 3), "point": _normal(12, 8, 1, 1)}
    text = "d = Conv<group=8, pads=[1,1,1,1]>(x, w); r = Relu(d); y = Conv(r, point)"
    model = Model(text, {"x": _normal(1, 8, 6, 5)}, weights)
    yield Case("products", "depthwise inside pointwise", model, "inlining", ("strips",))

    for rows, kernel in ((1, "matvec"), (37, "")):
        feeds = {"x": _normal(rows, 256)}
        dense = Model("y = MatMul(x, w)", feeds, {"w": _normal(256, 70)})
        yield Case("weights", f"float, {rows} rows", dense, kernel)
        text = "w = DequantizeLinear<axis=0, block_size=32>(codes, scales); y = MatMul(x, w)"
        for bits, dtype in ((4, ml_dtypes.int4), (8, np.int8)):
            weights = {"codes": _whole(-8, 8, dtype, 256, 72), "scales": _normal(8, 72)}
            yield Case("weights", f"{bits} bits, {rows} rows", Model(text, feeds, weights), kernel)
    text = (
        "a, step, zero = DynamicQuantizeLinear(x); p = MatMulInteger(a, b, zero);"
        "c = Cast<to=1>(p); both = Mul(step, scale); y = Mul(c, both)"
    )
    # Whole numbers over a range of 255, so that none lies near the middle between two steps.
    feeds = {"x": _whole(-100, 156, np.float32, 40, 128)}
    weights = {"b": _whole(-127, 128, np.int8, 128, 24), "scale": np.array(0.01, np.float32)}
    yield Case("weights", "dynamic quantisation", Model(text, feeds, weights), "rounding")


def _attention(capabilities: Capabilities) -> Iterator[Case]:
    def model(queries: int, keys: int) -> Model:
        # Leading keys are hidden, so the running softmax starts with nothing to go on.
        mask = np.where(np.arange(keys) < 70, -np.inf, 0).astype(np.float32)
        feeds = {"q": _normal(1, 2, queries, 16), "k": _normal(1, 2, keys, 16), "mask": mask}
        feeds["v"] = _normal(1, 2, keys, 36)
        return Model(_ATTENTION, feeds, {"scale": np.array(0.25, np.float32)})

    many = model(67, 131)
    yield Case("attention", "as products", many, "", ("attention",))
    if capabilities.uses_work_groups and "attention" not in capabilities.avoided:
        limits = capabilities.shared_memory_bytes, capabilities.max_invocations
        names = [tiling.name for tiling in attention_tilings.candidates(4, 9, *limits)]
        for name in names:
            yield Case("attention", name, many, name, tuple(x for x in names if x != name))
    for keys in (300, 1100):
        yield Case("attention", f"one query, {keys} keys", model(1, keys), "one-query")


def _reductions() -> Iterator[Case]:
    for length in (77, 390, 1000, 4000, 16_000):
        text = "y = LayerNormalization(x, gain, bias); z = Softmax(x)"
        weights = {"gain": _normal(length), "bias": _normal(1, length)[0]}
        yield Case(
            "reductions",
            f"rows of {length}",
            Model(text, {"x": _normal(9, length)}, weights),
            "rows",
        )
    for shape in ((3, 20_000), (700, 200), (40, 6)):
        text = "y = ReduceSum(x, last); z = ReduceMax(x, first); at = ArgMin<axis=1>(x)"
        model = Model(text, {"x": _normal(*shape)}, {"first": [0], "last": [1]})
        yield Case("reductions", "{} by {}".format(*shape), model, "teams")
    text = "p = MaxPool<kernel_shape=[1,1]>(x); y = InstanceNormalization(p, gain, gain)"
    model = Model(text, {"x": _normal(2, 10, 31, 29)}, {"gain": _normal(10)})
    yield Case("reductions", "moments of an image", model, "moments")
    text = (
        "y, at = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x); g = GlobalAveragePool(x);"
        "a = AveragePool<kernel_shape=[2,3]>(x); c = CumSum(x, axis)"
    )
    yield Case("reductions", "pools, sums", Model(text, {"x": _normal(1, 6, 9, 11)}, {"axis": 3}))


def _others() -> Iterator[Case]:
    def case(family: str, name: str, text: str, feeds: dict[str, Array], **weights: Any) -> Case:
        return Case(family, name, Model(text, feeds, weights))

    special = np.array([0, np.inf, -np.inf, np.nan], np.float32)
    floats = {"x": np.append(np.linspace(-1.3, 1.3, 198, dtype=np.float32), special)}
    for name in _FUNCTIONS.split():
        yield case("elementwise", name, f"y = {name}(x)", floats)
    text = "h = Cast<to=10>(x); y = Cast<to=1>(h); n = IsNaN(x); m = Max(x, y); p = Pow(x, three)"
    yield case("elementwise", "casts, NaN", text, floats, three=np.float32(3))
    for dtype, reach in ((np.int8, 11), (np.int32, 46_000), (np.int64, 3_000_000_000)):
        feeds = {"a": _whole(-reach, reach, dtype, 50), "b": _whole(1, reach, dtype, 2, 50)}
        text = "p = Mul(a, b); m = Mod(a, b); l = Less(a, b)"
        yield case("elementwise", np.dtype(dtype).name, text, feeds)

    image = {"x": _normal(1, 5, 7, 9)}
    text = 't = Transpose(x); p = Pad<mode="reflect">(t, pads); y = Concat<axis=1>(p, p)'
    yield case("movement", "pad, join", text, image, pads=[1, 2, 0, 0, 3, 0, 0, 0])
    text = "g = Gather<axis=3>(x, at); y = ScatterND(row, places, updates)"
    feeds = image | {"at": np.array([8, -2, 0]), "row": _normal(20), "updates": _normal(3)}
    yield case("movement", "gather, scatter", text, feeds | {"places": np.array([[7], [0], [19]])})
    yield case("movement", "sort", "y, at = TopK(x, k)", {"x": _normal(3, 700)}, k=[40])
    text = 'y = Resize<mode="linear">(x, , scales); z = GridSample(x, grid)'
    scales = np.array([1, 1, 2, 3], np.float32)
    yield case(
        "sampling", "resize, grid", text, image | {"grid": _normal(1, 4, 6, 2)}, scales=scales
    )
    yield case("sequences", "Fourier", "y = DFT(x)", {"x": _normal(2, 60, 1)})
    for name, gates, units in (("LSTM", 4, 8), ("LSTM", 4, 100), ("RNN", 1, 1030)):
        weights = {
            "w": _normal(1, gates * units, 6),
            "r": _normal(1, gates * units, units, over=30),
        }
        model = Model(f"y = {name}<hidden_size={units}>(x, w, r)", {"x": _normal(4, 2, 6)}, weights)
        yield Case("sequences", f"{name} of {units} units", model, "recurrences")
