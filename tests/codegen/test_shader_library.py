"""Every function of shaders/library against numpy, on special values and random bits."""

import math

import ml_dtypes
import moderngl
import numpy as np
import pytest

from webgl_engine.codegen.linker import link

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = ["float32", "float64"]
INTEGERS = ["int32", "uint32", "int64", "uint64"]
# How each type is made from two words, and turned back into them.
GLSL_TYPES = {
    "bool": ("bool", "{}.x != 0u", "uvec2(uint(y), 0u)"),
    "int32": ("int", "int({}.x)", "uvec2(uint(y), 0u)"),
    "uint32": ("uint", "{}.x", "uvec2(y, 0u)"),
    "int64": ("ivec2", "ivec2({})", "uvec2(y)"),
    "uint64": ("uvec2", "{}", "y"),
    "float32": ("float", "uintBitsToFloat({}.x)", "uvec2(floatBitsToUint(y), 0u)"),
    "float64": ("double", "packDouble2x32({})", "unpackDouble2x32(y)"),
}
WIDTH = 256
VERTEX = """#version 330 core
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }"""
FRAGMENT = """uniform usampler2D operands;
out uvec2 result;
void main() { result = apply(texelFetch(operands, ivec2(gl_FragCoord.xy), 0)); }"""
COMPUTE = """uniform usampler2D operands;
layout(local_size_x = 64) in;
layout(rg32ui, binding = 0) writeonly uniform uimage2D result;
void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    imageStore(result, at, uvec4(apply(texelFetch(operands, at, 0)), 0u, 0u));
}"""


@pytest.fixture(
    scope="module", params=["fragment", pytest.param("compute", marks=pytest.mark.slow)]
)
def run_words(request):
    """Runs `uvec2 apply(uvec4)` over a (rows, WIDTH, 4) array. The only code that touches GL."""
    compute = request.param == "compute"
    version = 430 if compute else 330
    ctx = moderngl.create_context(
        standalone=True,
        backend="egl",
        require=version,
        libegl="libEGL.so.1",
        libgl="libOpenGL.so.0",
        device_index=0,
    )

    def run(function, words):
        extension = "#extension GL_ARB_gpu_shader_fp64 : enable\n" if "double" in function else ""
        source = f"#version {version} core\n{extension}{link(function)}{function}\n"
        size = (WIDTH, len(words))
        with ctx:
            operands = ctx.texture(size, 4, words.tobytes(), dtype="u4")
            result = ctx.texture(size, 2, dtype="u4")
            operands.filter = result.filter = (moderngl.NEAREST, moderngl.NEAREST)
            operands.use(0)
            if compute:
                result.bind_to_image(0, read=False)
                ctx.compute_shader(source + COMPUTE).run(WIDTH // 64, len(words))
                ctx.memory_barrier()
            else:
                ctx.framebuffer(result).use()
                program = ctx.program(vertex_shader=VERTEX, fragment_shader=source + FRAGMENT)
                ctx.vertex_array(program, []).render(vertices=3)
            return np.frombuffer(result.read(), np.uint64)

    yield run
    ctx.release()


@pytest.fixture
def evaluate(run_words):
    """Evaluates a GLSL expression of `a` and `b` for each element of the operands."""

    def run(expression, dtype, *operands):
        count, dtype = len(operands[0]), np.dtype(dtype)
        words = np.zeros((-(-count // WIDTH) * WIDTH, 2), np.uint64)
        lines = []
        for column, operand in enumerate(operands):
            words[:count, column] = operand.view(f"u{operand.itemsize}")
            glsl_type, load, _ = GLSL_TYPES[operand.dtype.name]
            lines.append(f"{glsl_type} {'ab'[column]} = {load.format(['w.xy', 'w.zw'][column])};")
        glsl_type, _, store = GLSL_TYPES[dtype.name]
        lines += [f"{glsl_type} y = {expression};", f"return {store};"]
        function = "uvec2 apply(uvec4 w) {\n" + "\n".join(lines) + "\n}"
        result = run_words(function, words.view(np.uint32).reshape(-1, WIDTH, 4))
        return result[:count].astype(f"u{dtype.itemsize}").view(dtype)

    return run


def flushed(values):
    """Denormals as zeros: drivers may flush them in arithmetic."""
    tiny = np.abs(values) < np.finfo(values.dtype).tiny
    return np.where(tiny, np.copysign(0, values).astype(values.dtype), values)


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        values = [0, 0.1, 0.5, 1 - limits.epsneg, 1, 1 + limits.eps, 1.5, 2, 2.5, 3, 7, 10, 16, 33]
        values += [88.7, 89.3, 104, 709.7, 710.3, 2**24 - 1, 2**31, 2**32, 2**63, 2**64, 3e38]
        values = np.array([*values, limits.tiny, limits.max, np.inf, np.nan], dtype)
        return np.concatenate([values, -values])
    values = [2**bit + step for bit in (1, 5, 6, 24, 31, 32, 53, 63) for step in (-1, 0, 1)]
    values = np.array([0, 7, 2**60 + 2**36, 2**60 + 2**36 + 1, *values], np.uint64)
    return np.concatenate([values, -values]).astype(dtype)


def random_values(dtype, seed, count=4000):
    """Random bit patterns, and as many again of everyday size."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(2 * count) < 0.5
    bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    if dtype in FLOATS:
        everyday = rng.normal(size=count) * 10 ** rng.uniform(-1.5, 2.5, count)
        # Arithmetic quiets the signalling NaNs, on which numpy's own functions disagree.
        return flushed(np.concatenate([bits * 1, everyday.astype(dtype)]))
    return np.concatenate([bits, bits >> rng.integers(0, 8 * bits.itemsize, count).astype(dtype)])


def singles(dtype):
    return np.concatenate([special_values(dtype), random_values(dtype, 0)])


def pairs(dtype):
    grids = np.meshgrid(special_values(dtype), special_values(dtype))
    return [
        np.concatenate([grid.ravel(), random_values(dtype, seed)])
        for seed, grid in enumerate(grids)
    ]


def assert_matches(actual, expected, *operands, ulps=0, signed_zeros=True):
    if actual.dtype.kind == "f":
        actual, rounded = flushed(actual), flushed(expected.astype(actual.dtype))
        limits = np.finfo(actual.dtype)
        right = np.abs(actual - rounded) <= ulps * limits.eps * np.abs(rounded)
        right = np.where(np.isfinite(rounded), right, actual == rounded)
        if signed_zeros:
            right &= np.signbit(actual) == np.signbit(rounded)
        right |= np.isnan(actual) & np.isnan(rounded)
    else:
        right = actual == expected
    wrong = [
        f"{[x[i].item() for x in operands]} gave {actual[i]}, not {expected[i]}"
        for i in np.flatnonzero(~right)[:6]
    ]
    assert right.all(), f"{np.count_nonzero(~right)} wrong: " + "; ".join(wrong)


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


UNARY = {"negate": np.negative, "absolute": np.abs, "sign_of": np.sign}
UNARY_FLOAT = {"is_nan": np.isnan, "is_inf": np.isinf, "sqrt_of": np.sqrt}
UNARY_FLOAT |= {"floor_of": np.floor, "ceil_of": np.ceil, "round_even": np.rint}
ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": divide}
ARITHMETIC |= {"floor_mod": np.mod, "truncated_mod": np.fmod}
ORDER = {"minimum": np.minimum, "maximum": np.maximum, "is_equal": np.equal}
ORDER |= {"is_less": np.less, "is_less_equal": np.less_equal}
BITWISE = {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}
SHIFTS = {"shift_left": np.left_shift, "shift_right": np.right_shift}


def cases(functions, dtypes):
    return [
        pytest.param(name, function, dtype, id=f"{name}-{dtype}")
        for name, function in functions.items()
        for dtype in dtypes
    ]


@pytest.mark.parametrize(
    ("name", "function", "dtype"),
    cases(UNARY, FLOATS + INTEGERS)
    + cases(UNARY_FLOAT, FLOATS)
    + cases({"bit_not": np.invert}, [*INTEGERS, "bool"]),
)
def test_exact_unary(evaluate, name, function, dtype):
    a = singles(dtype)
    expected = function(a)
    assert_matches(evaluate(f"{name}(a)", expected.dtype, a), expected, a)


@pytest.mark.parametrize(
    ("name", "function", "dtype"),
    cases(ARITHMETIC, FLOATS + INTEGERS)
    + cases(ORDER, GLSL_TYPES)
    + cases(BITWISE, [*INTEGERS, "bool"])
    + cases(SHIFTS, INTEGERS),
)
def test_exact_binary(evaluate, name, function, dtype):
    a, b = pairs(dtype)
    if name == "multiply" and dtype in FLOATS:
        # Drivers may flush a denormal product before it rounds up to the smallest normal number.
        a, b = (x[np.abs(a * b) != np.finfo(dtype).tiny] for x in (a, b))
    expected = function(a, b)
    if name == "floor_mod" and dtype in FLOATS:
        # A denormal remainder is flushed before the divisor is added to it.
        expected = np.where(flushed(np.fmod(a, b)) == 0, np.copysign(0, b), expected)
    actual = evaluate(f"{name}(a, b)", expected.dtype, a, b)
    assert_matches(actual, expected, a, b, signed_zeros=name not in ORDER)


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_vector_extremes_keep_nan(evaluate, name):
    a, b = pairs("float32")
    actual = evaluate(f"{name}(vec4(b, a, 0, 1), vec4(a, b, 1, 0)).y", "float32", a, b)
    assert_matches(actual, ORDER[name](a, b), a, b, signed_zeros=False)


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_quotients_are_whole(evaluate, dtype):
    quotient, b = (grid.ravel().astype(dtype) for grid in np.mgrid[1:200, 1:200])
    assert_matches(evaluate("divide(a, b)", dtype, quotient * b, b), quotient, b)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("divide(a, 3.0)", lambda a: a / 3),
        ("divide(a, 0.0)", lambda a: a / 0),
        ("divide(1.0, a)", lambda a: 1 / a),
        ("power(a, 2.0)", np.square),
        ("maximum(a, 0.0)", lambda a: np.maximum(a, 0)),
        ("minimum(maximum(a, 0.0), 1.0)", lambda a: np.clip(a, 0, 1)),
        ("maximum(a, -INFINITY)", lambda a: a),
        ("minimum(a, NAN)", lambda a: a * np.nan),
    ],
)
def test_constant_operands_survive_the_optimiser(evaluate, expression, function):
    a = singles("float32")
    assert_matches(evaluate(expression, "float32", a), function(a), a, signed_zeros=False)


def softplus(x):
    return np.logaddexp(0, x)


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


MATHS = {
    name: getattr(np, name)
    for family in ("exp expm1 log log1p", "sin cos tan asin acos atan", "sinh cosh tanh")
    for name in family.split()
}
MATHS |= {"asinh": np.asinh, "acosh": np.acosh, "atanh": np.atanh}
MATHS |= {"erf": np.vectorize(math.erf), "sigmoid": sigmoid, "softplus": softplus}


@pytest.mark.parametrize(("name", "function", "dtype"), cases(MATHS, FLOATS))
def test_maths_has_small_relative_error(evaluate, name, function, dtype):
    steps = np.geomspace(1e-9, 1, 500)
    delicate = [1 + steps, 1 - steps, steps - 1, steps, np.arange(1, 500) * np.pi / 2]
    a = np.concatenate([singles(dtype), *delicate, np.linspace(-6, 6, 4000)]).astype(dtype)
    assert_matches(evaluate(f"{name}_of(a)", dtype, a), function(a.astype(float)), a, ulps=4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_power(evaluate, dtype):
    a, b = pairs(dtype)
    # Exponents that spread the results over the type's whole range.
    rng = np.random.default_rng(0)
    base = np.abs(random_values(dtype, 2))
    exponent = rng.uniform(-1, 1, len(base)) * np.log(np.finfo(dtype).max) / np.log(base)
    a, b = np.concatenate([a, base]), np.concatenate([b, exponent.astype(dtype)])
    expected = np.power(a.astype(float), b.astype(float))
    assert_matches(evaluate("power(a, b)", dtype, a, b), expected, a, b, ulps=16)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_power_is_exact_where_the_result_fits(evaluate, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    exact = [(x, n, x**n) for x in range(-40, 41) for n in range(40) if abs(x**n) < limit]
    exact += [(2, n, 2.0**n) for n in range(-126, 128)] + [(x * x, 0.5, x) for x in range(99)]
    a, b, expected = np.array(exact, dtype).T.copy()
    assert_matches(evaluate("power(a, b)", dtype, a, b), expected, a, b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_power(evaluate, dtype):
    a, b = pairs(dtype)
    expected = np.where(b >= 0, a ** np.maximum(b, 0), np.where(np.abs(a) == 1, a ** (b & 1), 0))
    assert_matches(evaluate("power(a, b)", dtype, a, b), expected, a, b)


CONVERSIONS = {"to_float": "float32", "to_double": "float64", "to_bool": "bool", "to_int": "int32"}
CONVERSIONS |= {"to_uint": "uint32", "to_int64": "int64", "to_uint64": "uint64"}


def saturated(value, dtype):
    """A float as an integer. Negative ones reach an unsigned type through the signed one."""
    limits = np.iinfo(dtype.removeprefix("u") if value < 0 else dtype)
    whole = 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))
    return np.uint64(whole % 2**64).astype(dtype)


@pytest.mark.parametrize(("name", "target", "dtype"), cases(CONVERSIONS, GLSL_TYPES))
def test_conversion(evaluate, name, target, dtype):
    a = singles(dtype)
    if dtype in FLOATS and target in INTEGERS:
        expected = np.array([saturated(value, target) for value in a.tolist()])
    else:
        expected = a.astype(target)
    assert_matches(evaluate(f"{name}(a)", target, a), expected, a)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_index_saturates(evaluate, dtype):
    a = singles(dtype)
    expected = np.array([min(max(value, -(2**31)), 2**31 - 1) for value in a.tolist()])
    assert_matches(evaluate("to_index(a)", "int32", a), expected, a)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("to_bool(a)", lambda a: a != 0),
        ("is_less(0.0, a)", lambda a: a > 0),
        ("to_double(a)", lambda a: a.astype(float)),
        ("log_of(a)", np.log),
        ("sqrt_of(a)", np.sqrt),
        ("divide(a, 1e-30)", lambda a: a / np.float32(1e-30)),
    ],
)
def test_denormal_operands_count_where_the_result_is_large(evaluate, expression, function):
    a = np.geomspace(1.5e-45, 1e-38, 200).astype(np.float32)
    expected = function(a)
    assert_matches(evaluate(expression, expected.dtype, a), expected, a, ulps=2)


NARROW = ["float16", "bfloat16", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
NARROW += [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


def every_value(name):
    dtype = np.dtype(name)
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint32)
    return codes, codes.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def assert_same_bits(actual, expected, operand):
    """Which NaN comes out is not compared."""
    actual, expected = (np.where(np.isnan(x), np.float32("nan"), x) for x in (actual, expected))
    assert_matches(actual.view(np.uint32), expected.view(np.uint32), operand)


@pytest.mark.parametrize("name", NARROW)
def test_every_code_decodes_and_survives_a_round_trip(evaluate, name):
    codes, values = every_value(name)
    assert_same_bits(evaluate(f"decode_{name}(a)", "float32", codes), values, codes)
    assert_matches(evaluate(f"encode_{name}(decode_{name}(a))", "uint32", codes), codes, codes)


@pytest.mark.parametrize("name", NARROW)
def test_encoding_rounds_as_ml_dtypes(evaluate, name):
    _, values = every_value(name)
    ladder = np.unique(values[np.isfinite(values)]).astype(float)
    ladder = np.append(ladder, 2 * ladder[-1] - ladder[-2])
    ties = ((ladder[1:] + ladder[:-1]) / 2).astype(np.float32)
    low_payload_nan = np.array([0x7F800001], np.uint32).view(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    a = np.concatenate([singles("float32"), ties, *near, low_payload_nan])
    actual = values[evaluate(f"encode_{name}(a)", "uint32", a)]
    assert_same_bits(actual, a.astype(name).astype(np.float32), a)


def test_random_bits_give_threefry_s_known_answer(evaluate):
    zero = np.zeros(1, np.uint32)
    assert evaluate("random_bits(uvec2(a), a)", "uint32", zero) == 0x6B200159


@pytest.mark.parametrize(
    ("name", "cumulative"),
    [("uniform", lambda x: x), ("normal", lambda x: (1 + MATHS["erf"](x / math.sqrt(2))) / 2)],
)
def test_random_numbers_are_independent_and_well_distributed(evaluate, name, cumulative):
    count = 2**15
    seeds = np.repeat(np.array([0, 1, 2**32], np.uint64), count)
    counters = np.tile(np.arange(count, dtype=np.uint32), 3)
    draws = evaluate(f"random_{name}(a, b)", "float32", seeds, counters).astype(float)
    ranks = np.sort(cumulative(draws))
    assert 0 <= ranks[0] <= ranks[-1] < 1
    assert np.abs(ranks - np.linspace(0, 1, len(ranks))).max() < 2 / math.sqrt(len(ranks))
    streams = draws.reshape(3, count)
    correlations = np.corrcoef([*streams, np.roll(streams[0], 1)])
    assert np.abs(correlations - np.eye(4)).max() < 4 / math.sqrt(count)
