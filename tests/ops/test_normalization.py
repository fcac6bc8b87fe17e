import numpy as np
import pytest
from reducing_forms import device, exactly, packed_image, work_group_device  # noqa: F401
from support import assert_same, check, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.normalization import group_normalization

# ruff: noqa: F811
NAN, INF = np.nan, np.inf
BATCH_NORM = "x scale bias mean variance"


def affine(*shape, dtype=np.float32):
    return {"scale": normal(*shape, seed=1, dtype=dtype), "bias": normal(*shape, dtype=dtype)}


def batch_parameters(*shape, dtype=np.float32):
    mean, spread = (normal(*shape, seed=seed, dtype=dtype) for seed in (2, 3))
    return affine(*shape, dtype=dtype) | {"mean": mean, "variance": np.abs(spread) + 0.5}


def standardized(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


class TestEveryForm:
    def test_softmax_lengths(self, device):
        feeds = [{"x": 3 * normal(3, n)} for n in (1, 13, 128, 1001, 20_000, 0)]
        check(device, node("Softmax", "x"), feeds, atol=0)

    def test_softmax_of_special_rows(self, device):
        x = np.float32([[0, -INF, 1], [-INF] * 3, [1, NAN, 2], [-3e38] * 3, [500, 501, -500]])

        def probabilities(x):
            shifted = np.exp(x - x.max(1, keepdims=True))
            return shifted / shifted.sum(1, keepdims=True)

        check(device, node("Softmax", "x"), {"x": x}, reference=exactly(probabilities))

    def test_log_softmax_keeps_tiny_losses_and_counts_ties(self, device):
        x = np.full((3, 1101), -25, np.float32)
        x[0, 7] = x[1, [0, 1, 600, 1100]] = 0
        reference = exactly(lambda x: x - np.logaddexp.reduce(x, 1, keepdims=True))
        check(device, node("LogSoftmax", "x"), {"x": x}, reference=reference, atol=0)

    @pytest.mark.parametrize("opset", [11, 13])
    def test_softmax_family_on_channels(self, device, opset):
        kinds = ("Softmax", "LogSoftmax", "Hardmax")
        nodes = [packed_image(), *(node(kind, "image", kind, axis=1) for kind in kinds)]
        check(device, nodes, {"x": normal(2, 6, 3, 5)}, outputs=" ".join(kinds), opset=opset)

    def test_layer_norm_with_a_large_mean(self, device):
        x = normal(5, 384) + 3000
        options = {"reference": exactly(standardized), "atol": 1e-3}
        weights = {"scale": np.ones(384, np.float32)}
        check(device, node("LayerNormalization", "x scale"), {"x": x}, weights, **options)

    @pytest.mark.parametrize("outputs", ["y", "y mean inverse"])
    def test_layer_norm_over_two_axes(self, device, outputs):
        norm = node("LayerNormalization", "x scale bias", outputs, axis=1)
        check(device, norm, {"x": normal(9, 3, 5)}, affine(3, 5))

    def test_rms_norm_with_fused_operators(self, device):
        nodes = [
            node("RMSNormalization", "x scale", "normed", epsilon=0.1),
            node("Sub", "other normed", "difference"),
            node("Relu", "difference"),
        ]
        feeds = {"x": normal(2, 3, 44), "other": normal(3, 1)}
        check(device, nodes, feeds, {"scale": normal(44)}, opset=23)

    @pytest.mark.parametrize(("dtype", "rtol"), [(np.float16, 1e-3), (np.float64, 1e-10)])
    def test_other_floats(self, device, dtype, rtol):
        x, weights = 300 * normal(3, 36, dtype=dtype), {"scale": np.ones(36, dtype)}
        options = {"reference": exactly(standardized), "rtol": rtol, "atol": 0}
        check(device, node("LayerNormalization", "x scale"), {"x": x}, weights, **options)

    @pytest.mark.parametrize("source", ["x", "image"])
    def test_image_norms(self, device, source):
        nodes = [
            packed_image(),
            node("InstanceNormalization", f"{source} scale bias", "instance"),
            node("GroupNormalization", f"{source} scale bias", "group", num_groups=2),
            node("LpNormalization", source, "unit", axis=1),
            node("LRN", source, "local", size=3, alpha=0.5),
        ]
        x = normal(2, 6, 5, 7)
        x[0, :, 0, 0] = 0
        check(device, nodes, {"x": x}, affine(6), outputs="instance group unit local")

    def test_mean_variance_norm_with_a_large_mean(self, device):
        options = {"reference": exactly(lambda x: standardized(x, (0, 2, 3))), "atol": 1e-3}
        check(
            device,
            node("MeanVarianceNormalization", "x"),
            {"x": normal(2, 3, 5, 4) + 999},
            **options,
        )


class TestWorkGroups:
    @pytest.mark.parametrize("length", [4, 128, 384, 768, 4096, 16384])
    def test_a_layer_norm_is_one_dispatch(self, work_group_device, length):
        nodes = [node("LayerNormalization", "x scale bias", "normed"), node("Tanh", "normed")]
        assert check(work_group_device, nodes, {"x": normal(1, 11, length)}, affine(length)) == 1

    def test_new_sequence_lengths_compile_nothing(self, work_group_device):
        def run(lengths):
            feeds = [{"x": normal(1, 3, n, n)} for n in lengths]
            check(work_group_device, node("Softmax", "x"), feeds)
            return work_group_device.stats().programs_compiled

        assert run([8, 17, 32, 63]) == run([9, 12, 20, 33, 48, 50])


@pytest.mark.parametrize(("source", "axis"), [("x", -1), ("x", 2), ("image", 1)])
def test_scaling_to_unit_length_as_exported(device, source, axis):
    nodes = [
        packed_image(),
        node("ReduceL2", f"{source} axes", "length"),
        node("Clip", "length least", "divisor"),
        node("Div", f"{source} divisor", "unit"),
        node("Mul", "unit gain"),
    ]
    x = normal(3, 6, 3, 10)
    x[0], x[1] = 0, x[1] / 1000
    weights = {"axes": [axis], "least": np.float32(0.01), "gain": normal(6, 1, 1)}
    check(device, nodes, {"x": x}, weights)


class TestBatchNormalization:
    """`check` leaves the channels open, so these reach the operator's own shader."""

    @pytest.mark.parametrize("shape", [(7,), (3, 5), (2, 5, 3), (2, 3, 2, 3, 5), (0, 3, 2)])
    def test_ranks(self, device, shape):
        parameters = batch_parameters(*(shape[1:2] or (1,)))
        check(device, node("BatchNormalization", BATCH_NORM), {"x": normal(*shape)}, parameters)

    @pytest.mark.parametrize("source", ["x", "image"])
    def test_with_fused_operators(self, device, source):
        nodes = [
            packed_image(),
            node("BatchNormalization", BATCH_NORM.replace("x", source), "normed"),
            node("Add", "normed x", "total"),
            node("Relu", "total"),
        ]
        feeds, parameters = {"x": normal(2, 6, 3, 5)}, batch_parameters(6)
        assert check(device, nodes, feeds, parameters) == check(
            device, nodes[:2], feeds, parameters
        )

    def test_per_activation(self, device):
        norm = node("BatchNormalization", BATCH_NORM, spatial=0)
        check(device, norm, {"x": normal(3, 2, 5)}, batch_parameters(2, 5), opset=7)

    def test_float64(self, device):
        feeds = {"x": normal(3, 2, 5, dtype=np.float64)}
        parameters = batch_parameters(2, dtype=np.float64)
        check(device, node("BatchNormalization", BATCH_NORM), feeds, parameters, rtol=1e-12, atol=0)

    def test_training(self, device):
        norm = node("BatchNormalization", BATCH_NORM, "y m v", training_mode=1, momentum=0.7)
        check(device, norm, {"x": normal(4, 3, 5)}, batch_parameters(3), reference=run_reference)

    def test_channels_last(self, device):
        nodes = [
            node("Transpose", "nhwc", "x", perm=[0, 3, 1, 2]),
            node("BatchNormalization", BATCH_NORM, "normed"),
            node("Transpose", "normed", perm=[0, 2, 3, 1]),
        ]
        for channels in (7, 8):
            check(device, nodes, {"nhwc": normal(2, 3, 5, channels)}, batch_parameters(channels))

    def test_one_program_serves_every_size(self, device):
        def run(*shapes):
            feeds = [{"x": normal(*shape), **batch_parameters(shape[1])} for shape in shapes]
            check(device, node("BatchNormalization", BATCH_NORM), feeds)
            return device.stats().programs_compiled

        assert run((2, 3, 5, 7)) == run((1, 8, 4, 4), (3, 1, 1, 9), (1, 13, 1, 1), (2, 4, 50, 61))


def test_old_group_norm_has_parameters_per_group(compute_device):
    norm = node("GroupNormalization", "x scale bias", num_groups=2)
    x, parameters = normal(2, 6, 5), affine(2)
    (expected,) = run_onnxruntime(make_model(norm, {"x": x}, parameters, opset=18), {"x": x})
    with we.InferenceHandler(compute_device) as handler, handler.active():
        inputs = map(we.Tensor, (x, *parameters.values()))
        y = group_normalization(OpContext(handler), *inputs, num_groups=2, opset=18)
        assert_same(handler.read(y), expected)


@pytest.mark.parametrize(
    ("op_type", "inputs", "culprit"),
    [
        *(("BatchNormalization", BATCH_NORM, name) for name in BATCH_NORM.split()[1:]),
        ("InstanceNormalization", "x scale bias", "bias"),
        ("LayerNormalization", "x scale bias", "scale"),
    ],
)
def test_a_misshapen_parameter_is_named(compute_device, op_type, inputs, culprit):
    feeds = {"x": normal(2, 3, 3), **batch_parameters(3), culprit: normal(4)}
    model = make_model(node(op_type, inputs), feeds)
    with pytest.raises(we.EngineError, match=f"{culprit} .*4"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)


def exported_group_norm(channels, groups):
    """As PyTorch writes it, after a node that leaves its image packed."""
    nodes = [
        node("MaxPool", "x", "image", kernel_shape=[1, 1]),
        node("Reshape", "image grouped", "rows"),
        node("InstanceNormalization", "rows scale bias", "normal"),
        node("Shape", "image", "shape"),
        node("Reshape", "normal shape", "back"),
        node("Mul", "back gain", "scaled"),
        node("Tanh", "scaled"),
    ]
    return nodes, affine(groups) | {"grouped": [0, groups, -1], "gain": normal(channels, 1, 1)}


@pytest.mark.parametrize(("channels", "groups"), [(6, 3), (40, 4), (7, 7), (5, 1), (6, 4)])
def test_group_norm_as_exported(device, channels, groups):
    """Four groups of six channels part them within a plane, which no GroupNorm does."""
    nodes, weights = exported_group_norm(channels, groups)
    sizes = [(2, 9, 8), (1, 40, 34), (3, 1, 2)]
    runs = [{"x": normal(n, channels, height, width)} for n, height, width in sizes]
    check(device, nodes, runs, weights)


def test_an_exported_group_norm_takes_three_dispatches(work_group_device):
    nodes, weights = exported_group_norm(64, 32)
    # Besides the pool and the output's unpacking, into which the last of them may go.
    assert check(work_group_device, nodes, {"x": normal(1, 64, 30, 30)}, weights) <= 1 + 3 + 1


@pytest.mark.parametrize("op_type", ["GroupNormalization", "InstanceNormalization"])
def test_the_moments_of_an_image_survive_a_large_mean_and_keep_a_nan_to_its_group(device, op_type):
    options, groups = ({"num_groups": 2}, 2) if op_type == "GroupNormalization" else ({}, 6)
    nodes = [node("MaxPool", "x", "image", kernel_shape=[1, 1])]
    nodes += [node(op_type, "image scale bias", **options)]
    x = normal(2, 6, 33, 31) + np.float32(1000)
    x[0, :, 0, 0], x[1, 4, 7, 7] = 0, INF
    rows = x.astype(np.float64).reshape(2, groups, -1)
    with np.errstate(invalid="ignore"):
        expected = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    weights = {"scale": np.ones(6, np.float32), "bias": np.zeros(6, np.float32)}
    reference = lambda *_: [expected.reshape(x.shape).astype(np.float32)]  # noqa: E731
    check(device, nodes, {"x": x}, weights, reference=reference, atol=3e-4)
