import numpy as np
import onnx
import pytest
from support import check, make_model, node, normal

import webgl_engine as we


@pytest.mark.parametrize(
    ("dtype", "ranges"),
    [
        (np.int64, [(2**60, 2**60 + 5, 2), (2**40, -(2**40), -(2**38) - 1), (3, 3, 1)]),
        (np.int32, [(10, -3, -3), (0, 5, -1)]),
        (np.float32, [(0, 0.3, 0.1), (1, -2, -0.25), (0.1, 0.4, 0.1), (0.1, 1.1, 0.25)]),
        (np.float64, [(1, 1 + 1e-11, 3e-12)]),
    ],
)
def test_range(device, dtype, ranges):
    runs = [{name: np.array(x, dtype) for name, x in zip("abc", r, strict=True)} for r in ranges]
    check(device, node("Range", "a b c"), runs, rtol=1e-6 if dtype == np.float32 else 1e-14, atol=0)


def test_range_refuses_a_step_of_zero(compute_device):
    feeds = {"a": np.array(0), "b": np.array(5)}
    with pytest.raises(we.EngineError, match="steps of 0"):
        check(compute_device, node("Range", "a b a"), feeds)


def test_constant_of_shape_is_a_view(compute_device):
    value = onnx.numpy_helper.from_array(np.float32([1.5]))
    nodes = [node("ConstantOfShape", "shape", "c", value=value), node("Add", "c x")]
    runs = [{"shape": np.array(shape), "x": normal(3)} for shape in ([0, 3], [2000, 3])]
    assert check(compute_device, nodes, runs) == 1


@pytest.mark.parametrize("attributes", [{"k": -1}, {"k": 2, "dtype": onnx.TensorProto.INT64}])
def test_eye_like(device, attributes):
    check(device, node("EyeLike", "x", **attributes), {"x": normal(3, 5)})


def draws(device, nodes, feeds, runs=1, weights=None):
    """The outputs of successive runs of a fresh session."""
    model = make_model(nodes, feeds, weights, opset=22)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return [session.run(None, feeds) for _ in range(runs)]


HALVES = {"x": np.full((5, 13), 0.5, np.float32)}


@pytest.mark.parametrize(
    "op_type", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"]
)
def test_a_seed_fixes_the_sequence_of_runs(compute_device, op_type):
    def sequence(**seed):
        return np.array(draws(compute_device, node(op_type, "x", **seed), HALVES, runs=3))

    seeded = sequence(seed=1.5)
    assert len({run.tobytes() for run in seeded}) == 3
    assert np.array_equal(seeded, sequence(seed=1.5))
    assert not np.array_equal(seeded, sequence(seed=1.25))
    assert not np.array_equal(sequence(), sequence())


def test_two_nodes_draw_apart(compute_device):
    nodes = [node("RandomNormalLike", "x", name) for name in "ab"] + [node("Equal", "a b")]
    assert not np.any(draws(compute_device, nodes, HALVES))


@pytest.mark.parametrize(
    "dtype", [onnx.TensorProto.FLOAT, pytest.param(onnx.TensorProto.DOUBLE, id="float64")]
)
def test_distributions(device, dtype):
    common = {"shape": [200, 200], "dtype": dtype, "seed": 1.0}
    [[flat]] = draws(device, node("RandomUniform", "", low=-1.0, high=3.0, **common), {})
    [[bell]] = draws(device, node("RandomNormal", "", mean=2.0, scale=3.0, **common), {})
    assert flat.dtype == bell.dtype == onnx.helper.tensor_dtype_to_np_dtype(dtype)
    assert -1 <= flat.min() < flat.max() < 3
    np.testing.assert_allclose(np.quantile(flat, [0.25, 0.5, 0.75]), [0, 1, 2], atol=0.04)
    np.testing.assert_allclose(np.quantile(bell, [0.0228, 0.5, 0.8413]), [-4, 2, 5], atol=0.15)
    assert abs(np.corrcoef(bell[:, 1:].flat, bell[:, :-1].flat)[0, 1]) < 0.02
    assert np.any(flat != flat.astype(np.float32)) == (flat.dtype == np.float64)


def test_bernoulli_and_multinomial_follow_their_probabilities(device):
    chances = np.float32([0, 0.1, 0.6, 0.3])
    [[hits]] = draws(device, node("Bernoulli", "x", seed=1.0), {"x": np.tile(chances, (9000, 1))})
    logits = np.float32([[-np.inf, *np.log(chances[1:]) + 50]])
    [[picks]] = draws(device, node("Multinomial", "x", sample_size=9000, seed=1.0), {"x": logits})
    for shares in (hits.mean(0), np.bincount(picks[0]) / 9000):
        assert shares[0] == 0
        np.testing.assert_allclose(shares, chances, atol=0.02)


def test_dropout(device):
    x, weights = normal(100, 100), {"ratio": np.float32(0.25)}
    dropout = node("Dropout", "x ratio training", "y mask", seed=1)
    [[y, mask]] = draws(device, dropout, {"x": x, "training": np.array(True)}, weights=weights)
    assert abs(mask.mean() - 0.75) < 0.02
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    check(device, dropout, {"x": x, "training": np.array(False)}, weights)
