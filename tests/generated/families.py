"""Ways to extend a graph, one for each family of operators. `b` is the `Builder`."""

from math import prod

import numpy as np
import onnx
from onnx import helper

from generated.builder import DTYPES, Builder
from generated.oracle import Unsuitable

FAMILIES = []
_ANY_AXIS = range(1, 6)


def generate(seed, steps=None, symbolic=False):
    """The graph of a seed. With fewer steps, it is the start of the same graph."""
    b = Builder(seed, symbolic)
    families = FAMILIES + [from_sizes] * 16 * symbolic
    left = b.randint(2, 9)
    left = min(left, steps or left)
    while left:
        try:
            b.choice(families)(b)
        except Unsuitable:
            continue
        left -= 1
    return b


def family(weight=1):
    return lambda extend: FAMILIES.extend([extend] * weight) or extend


def one_of(b, words):
    return b.choice(words.split())


def some_axes(b, x):
    axes = b.sample(range(x.rank), b.randint(1, x.rank))
    return [axis - x.rank * b.chance(0.3) for axis in axes]


def indices_below(b, extent, shape, dtype="int64"):
    if not extent:
        raise Unsuitable("nothing to index")
    return b.given(lambda: np.asarray(b.rng.integers(-extent, extent, shape), dtype), fed=0.5)


@family(5)
def unary(b):
    if b.chance(0.4):
        b.add(
            one_of(b, "Relu Relu Neg Abs Sign Floor Ceil Round Identity"), b.pick("fi"), exact=True
        )
    elif b.chance(0.3):
        b.add(one_of(b, "LeakyRelu Elu Selu HardSigmoid"), b.pick("f"), alpha=b.uniform(0.1, 2))
    else:
        names = """Sigmoid Tanh Exp Log Sqrt Reciprocal Sin Cos Atan Asinh Cosh Erf Gelu Softplus
            Softsign HardSwish Mish"""
        op_type, x = one_of(b, names), b.pick("f")
        if op_type == "HardSwish" and x.dtype == np.float64:
            raise Unsuitable("the references round its factor of 1/6 to float32")
        b.add(op_type, x)


@family(6)
def arithmetic(b):
    x = b.pick("fiu")
    operands = b.sample([x, b.partner(x)], 2)
    op_type = one_of(b, "Add Add Add Sub Mul Mul Div Mod Max Min Sum Mean Pow PRelu")
    if op_type in ("Div", "Mod") and x.dtype.kind != "f":
        operands = [x, b.constant(b.choice([2, 3, 7] + [-3] * (x.dtype.kind == "i")), x.dtype)]
    elif op_type == "Pow":
        operands = [b.pick("f"), b.constant(b.choice([2, 3, 0.5, -1, 0]), np.float32)]
    elif op_type in ("Max", "Min", "Sum", "Mean"):
        operands += [b.partner(x) for _ in range(b.randint(0, 2))]
    fmod = {"fmod": int(x.dtype.kind == "f" or b.chance(0.5))} if op_type == "Mod" else {}
    b.add(op_type, *operands, exact=op_type in ("Max", "Min"), **fmod)


@family(2)
def logic(b):
    x = b.pick()
    names = {"b": "And Or Xor", "f": "Less Greater LessOrEqual Equal"}.get(
        x.dtype.kind, "Less GreaterOrEqual Equal BitwiseAnd BitwiseXor"
    )
    result = b.add(one_of(b, names), x, b.partner(x))
    if result.dtype == bool and b.chance(0.7):
        b.add("Where", result, x, b.partner(x), exact=True)


@family()
def clip(b):
    x = b.pick("fi")
    limits = [b.constant(limit, x.dtype) if b.chance(0.8) else None for limit in (-1, 2)]
    b.add("Clip", x, *limits, exact=True)


@family(2)
def cast(b):
    x, dtype = b.pick(), np.dtype(b.choice(DTYPES[20:]))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        lowest = 0 if dtype.kind == "u" else -127
        if not x.always(lambda values: (values >= lowest) & (values <= 127)):
            raise Unsuitable("undefined")
    b.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype), exact=dtype == x.dtype)


@family(4)
def transpose(b):
    x = b.pick(ranks=range(2, 6))
    b.add("Transpose", x, perm=b.sample(range(x.rank), x.rank), exact=True)


@family(3)
def reshape(b):
    x = b.pick(ranks=_ANY_AXIS)
    axis, way = b.randrange(x.rank), one_of(b, "split merge flatten unsqueeze squeeze shape")
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if way == "split":
        part = b.choice([n for n in range(1, size + 2) if size % n == 0])
        b.add("Reshape", x, b.ints([*before, part, size // part, *after]), exact=True)
    elif way == "merge":
        b.add("Reshape", x, b.ints([0] * axis + [-1, *after[1:]]), exact=True)
    elif way == "flatten":
        b.add("Flatten", x, axis=axis, exact=True)
    elif way == "shape":
        sizes = b.add("Shape", x, keep=False)
        order = b.constant(b.sample(range(x.rank), x.rank))
        b.add("Reshape", x, b.add("Gather", sizes, order, keep=False), exact=True)
    else:
        squeezes = way == "squeeze" and size == 1
        b.add("Squeeze" if squeezes else "Unsqueeze", x, b.ints([axis]), exact=True)


@family(3)
def slice_(b):
    x = b.pick(ranks=_ANY_AXIS)
    axes = some_axes(b, x)[:2]
    steps = [b.choice([1, 1, 1, 2, -1, -3]) for _ in axes]

    def starts():
        firsts = [b.choice([0, 0, 1, 4]) % (x.shape[axis] or 1) for axis in axes]
        return np.array([n if step > 0 else -1 - n for n, step in zip(firsts, steps, strict=True)])

    ends = [b.choice([99, 99, -1, 4]) if step > 0 else -99 for step in steps]
    b.add("Slice", x, b.given(starts), b.ints(ends), b.ints(axes), b.ints(steps), exact=True)


@family()
def repeat(b):
    x = b.pick()
    if x.rank and b.chance(0.5):
        b.add("Tile", x, b.ints([b.choice([1, 1, 2, 3]) for _ in x.shape]), exact=True)
    else:
        shape = [2] * b.chance(0.4) + [b.extent() if size == 1 else 1 for size in x.shape]
        b.add("Expand", x, b.ints(shape), exact=True)


@family(3)
def concat_or_split(b):
    x = b.pick(ranks=_ANY_AXIS)
    axis = b.axis(x)
    if b.chance(0.3):
        cut = b.randint(0, x.shape[axis])
        b.add("Split", x, b.ints([cut, x.shape[axis] - cut]), axis=axis, outputs=2, exact=True)
        return
    shape = list(x.shape)
    shape[axis] = b.extent()
    parts = [x, b.partner(x, broadcast=False), b.weight(x.dtype, shape)]
    if any(part.tracks[0].shape != part.tracks[1].shape for part in parts):
        raise Unsuitable("onnxruntime accepts an empty part that does not fit the others")
    b.add("Concat", *b.sample(parts, b.randint(2, 3)), axis=axis, exact=True)


@family()
def pad(b):
    x = b.pick("fiu", _ANY_AXIS)
    pads = b.ints([b.choice([0, 0, 0, 1, 2]) for _ in range(2 * x.rank)])
    value = b.constant(3, x.dtype) if b.chance(0.4) else None
    b.add("Pad", x, pads, value, mode=one_of(b, "constant constant edge reflect"), exact=True)


@family(3)
def index(b):
    x = b.pick(ranks=_ANY_AXIS)
    axis, op_type = b.axis(x), one_of(b, "Gather Gather GatherElements GatherND Scatter Trilu")
    if op_type == "Gather":
        shape = [b.extent() for _ in range(b.randint(0, 2))]
        indices = indices_below(b, x.shape[axis], shape, one_of(b, "int32 int64"))
        b.add(op_type, x, indices, axis=axis, exact=True)
    elif op_type == "GatherND":
        depth = b.randint(1, x.rank)
        b.add(op_type, x, indices_below(b, min(x.shape[:depth]), (b.extent(), depth)), exact=True)
    elif op_type == "GatherElements":
        b.add(op_type, x, indices_below(b, x.shape[axis], x.shape), axis=axis, exact=True)
    elif op_type == "Scatter":
        indices, updates = indices_below(b, x.shape[axis], x.shape), b.partner(x, broadcast=False)
        b.add("ScatterElements", x, indices, updates, axis=axis, reduction="add")
    else:
        b.add(op_type, x, b.constant(b.randint(-2, 2)), upper=b.randint(0, 1), exact=True)


def small(x):
    """onnxruntime takes some integer sums through floats, or saturates them."""
    if x.dtype.kind != "f" and not x.always(lambda values: abs(values.astype(float)) < 1000):
        raise Unsuitable("may overflow")
    return x


@family(3)
def reduce(b):
    kind = one_of(b, "Sum Sum Mean Mean Max Min L1 L2 SumSquare LogSumExp Prod")
    kinds = "fi" if kind in ("Sum", "Max", "Min", "L1") else "f"
    x = small(b.pick(kinds, _ANY_AXIS, finite=kind not in ("Sum", "Mean")))
    options = {"keepdims": b.randint(0, 1), "exact": kind in ("Max", "Min")}
    if b.opset >= 18 or kind == "Sum":
        b.add(f"Reduce{kind}", x, b.ints(some_axes(b, x)), **options)
    else:
        b.add(f"Reduce{kind}", x, axes=some_axes(b, x), **options)


@family(2)
def along_an_axis(b):
    op_type = one_of(b, "Softmax Softmax LogSoftmax ArgMax ArgMin CumSum TopK")
    x = small(b.pick("f" if "Softmax" in op_type else "fi", _ANY_AXIS, finite=True))
    axis = b.axis(x)
    if op_type == "CumSum":
        b.add(op_type, x, b.constant(axis), exclusive=b.randint(0, 1), reverse=b.randint(0, 1))
    elif op_type == "TopK":
        count = b.ints([min(b.randint(1, 5), x.shape[axis])])
        b.add(op_type, x, count, axis=axis, largest=b.randint(0, 1), outputs=2, exact=True)
    elif "Softmax" in op_type or x.shape[axis]:  # An empty axis has no extreme.
        b.add(op_type, x, axis=axis)


@family(4)
def product(b):
    x = small(b.pick("fffi", range(1, 5)))
    inner, columns = x.shape[-1], b.extent()
    scale = max(inner, 1) ** -0.5 if x.dtype.kind == "f" else 1
    way = one_of(b, "weight weight gemm square einsum vector")
    if way == "gemm" and x.rank == 2:
        weight, bias = b.weight(x.dtype, (columns, inner), scale), b.weight(x.dtype, (columns,))
        other = 0.5 if x.dtype.kind == "f" else 2.0
        b.add("Gemm", x, weight, bias, transB=1, alpha=b.choice([1.0, other]))
    elif way == "square" and x.rank > 1:
        perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        other = b.add("Transpose", b.partner(x, broadcast=False), perm=perm, exact=True)
        b.add("MatMul", x, other)
    elif way == "einsum" and x.size and columns:  # onnxruntime crashes on an empty one.
        b.add("Einsum", x, b.weight(x.dtype, (columns, inner), scale), equation="...k,nk->n...")
    else:
        shape = (inner,) if way == "vector" else (inner, columns)
        b.add("MatMul", x, b.weight(x.dtype, shape, scale))


def window(b, x):
    kernel = [b.randint(1, min(size + 1, 3)) for size in x.shape[2:]]
    pads = [b.randrange(size) for size in kernel * 2]
    if any(
        size + pads[i] + pads[i + len(kernel)] < kernel[i] for i, size in enumerate(x.shape[2:])
    ):
        raise Unsuitable("the window does not fit")
    return {"kernel_shape": kernel, "pads": pads, "strides": [b.choice([1, 1, 2]) for _ in kernel]}


def image(b, finite=False):
    x = b.pick("f", (4,) if b.chance(0.8) else (3, 5), finite)
    if 0 in x.shape[1:]:
        raise Unsuitable("no pixels")
    return x


@family(5)
def convolve(b):
    x = image(b)
    options, channels = window(b, x), x.shape[1]
    groups = b.choice([1, 1, b.choice([n for n in range(1, channels + 1) if channels % n == 0])])
    each = b.choice([1, 2, 3, 4, 8]) if groups < 4 else b.choice([1, 1, 2])
    scale = (prod(options["kernel_shape"]) * channels // groups) ** -0.5
    transposed = b.chance(0.15)
    leading = (channels, each) if transposed else (groups * each, channels // groups)
    weight = b.weight(x.dtype, (*leading, *options["kernel_shape"]), scale)
    bias = [b.weight(x.dtype, (groups * each,))] * b.chance(0.6)
    b.add("ConvTranspose" if transposed else "Conv", x, weight, *bias, group=groups, **options)


@family(2)
def pool(b):
    x, op_type = image(b, finite=True), one_of(b, "MaxPool AveragePool GlobalAveragePool")
    options = {} if "Global" in op_type else window(b, x)
    b.add(op_type, x, exact=op_type == "MaxPool", **options)


@family()
def resize(b):
    x = image(b, finite=True)
    scales = b.constant([1, 1] + [b.choice([1, 2, 2, 3]) for _ in x.shape[2:]], np.float32)
    b.add("Resize", x, None, scales, mode=one_of(b, "nearest linear"))


@family(3)
def normalize(b):
    x, kind = b.pick("f", range(2, 5), finite=True), one_of(b, "Batch Batch Layer Instance")
    if not x.size or (kind == "Layer" and b.opset < 17):
        raise Unsuitable("not defined")
    shape = x.shape[-1:] if kind == "Layer" else x.shape[1:2]
    parameters = [b.weight(x.dtype, shape) for _ in range(3 if kind == "Batch" else 2)]
    if kind == "Batch":
        parameters.append(b.constant(b.rng.uniform(0.5, 2, shape), x.dtype))
    elif x.dtype == np.float64:
        raise Unsuitable("the specification takes the statistics in float32")
    b.add(f"{kind}Normalization", x, *parameters, epsilon=0.01)


@family()
def quantize(b):
    x = b.pick("f", finite=True)
    parameters = b.constant(0.05, x.dtype), b.constant(3, one_of(b, "int8 uint8"))
    b.add("DequantizeLinear", b.add("QuantizeLinear", x, *parameters), *parameters)


@family()
def select(b):
    x = b.pick(ranks=_ANY_AXIS)
    if b.chance(0.5):
        b.add("NonZero", x)
    else:
        axis = b.axis(x)
        # After NonZero or Compress, the length of an axis differs between the runs.
        length = min(array.shape[axis] for array in x.tracks)
        b.add("Compress", x, b.weight(bool, (length,)), axis=axis, exact=True)


def subgraph(nodes, inputs, outputs):
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    return helper.make_graph(nodes, "body", inputs, results)


@family(2)
def control_flow(b):
    x = b.pick("f")
    other, name, make = b.partner(x), f"inner{b.getrandbits(32)}", helper.make_node
    if b.chance(0.6):
        condition = b.given(lambda: b.chance(0.5), fed=0.8)
        if b.chance(0.4):
            condition = b.add("Not", condition, keep=False)
        branches = {
            key: subgraph([make(op_type, [x.name, other.name], [name + key])], [], [name + key])
            for key, op_type in (("then_branch", "Add"), ("else_branch", "Mul"))
        }
        b.add("If", condition, **branches)
        return
    types = {"trip": np.dtype(np.int64), "more": np.dtype(bool), "state": x.dtype}
    inputs = [
        helper.make_tensor_value_info(name + key, helper.np_dtype_to_tensor_dtype(dtype), None)
        for key, dtype in types.items()
    ]
    nodes = [
        make("Identity", [name + "more"], [name + "again"]),
        make("Sub", [name + "state", other.name], [name + "next"]),
    ]
    body = subgraph(nodes, inputs, [name + "again", name + "next"])
    b.add("Loop", b.given(lambda: b.choice([0, 1, 3]), fed=0.5), b.constant(True), x, body=body)


def size_of(b, x, axis):
    """An axis's size as a vector of one, now and then after some arithmetic."""
    size = b.add("Gather", b.add("Shape", x, keep=False), b.constant([axis]), keep=False)
    for _ in range(b.choice([0, 0, 1, 2])):
        op_type = one_of(b, "Add Sub Mul Div Mod Max Min Float")
        if op_type == "Float":
            real = b.add("Cast", size, to=onnx.TensorProto.FLOAT, exact=True, keep=False)
            real = b.add("Mul", real, b.constant(0.75, np.float32), exact=True, keep=False)
            size = b.add("Cast", real, to=onnx.TensorProto.INT64, keep=False)
        else:
            size = b.add(op_type, size, b.constant([b.choice([1, 2, 3, 8])]), keep=False)
    return size


def from_sizes(b):
    """What exporters make of a tensor's sizes: slices, positions, masks and targets."""
    x = b.pick(ranks=range(1, 5))
    axis = b.randrange(x.rank)
    size, zero = size_of(b, x, axis), b.constant([0])

    def vector(at, filler, length=x.rank):
        parts = [size if place == at else filler(place) for place in range(length)]
        return b.add("Concat", *parts, axis=0, keep=False)

    def positions():
        end = b.add("Squeeze", size, zero, keep=False)
        return b.add("Range", b.constant(b.choice([0, 0, 2])), end, b.constant(1))

    way = one_of(b, "slice table positions mask fill pad tile split resize pick mean")
    if way == "slice":
        bounds = b.choice([(zero, size), (size, b.constant([2**63 - 1]))])
        b.add("Slice", x, *bounds, b.constant([axis]), exact=True)
    elif way == "table":
        b.add("Slice", b.constant(b.array("float32", (40, 4))), zero, size, zero, exact=True)
    elif way == "positions":
        b.add("Gather", b.constant(b.array("float32", (40, 4))), positions(), exact=True)
    elif way == "mask":
        row = positions()
        b.add("Less", row, b.add("Unsqueeze", row, b.constant([1]), keep=False))
    elif way == "fill":
        b.add(
            "Expand", b.constant(b.array(x.dtype, (3, 1))), vector(1, lambda _: b.constant([1]), 2)
        )
    elif way == "pad":
        pads = vector(axis + x.rank * b.randint(0, 1), lambda _: zero, 2 * x.rank)
        b.add("Pad", x, pads, exact=True)
    elif way == "tile":
        b.add("Tile", x, vector(b.randrange(x.rank), lambda _: b.constant([1])), exact=True)
    elif way == "split":
        b.add("Reshape", x, vector(b.randint(0, 1), lambda _: b.constant([-1]), 2), exact=True)
    elif way == "resize" and x.dtype == np.float32 and x.size and x.always(np.isfinite):
        shape = b.add("Shape", x, keep=False)
        sizes = vector(x.rank - 1, lambda i: b.add("Gather", shape, b.constant([i]), keep=False))
        b.add("Resize", x, None, None, sizes, mode=one_of(b, "nearest linear"))
    elif way == "pick":
        b.add("Gather", x, b.add("Sub", size, b.constant([1]), keep=False), axis=axis, exact=True)
    else:
        count = b.add(
            "Cast", size, to=helper.np_dtype_to_tensor_dtype(x.dtype), exact=True, keep=False
        )
        b.add("Add", x, count)
