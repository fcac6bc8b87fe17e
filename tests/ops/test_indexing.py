import numpy as np
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime, run_reference

import webgl_engine as we


def indices(extent, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(-extent, extent, shape).astype(dtype)


@pytest.mark.parametrize("axis", [0, -1])
def test_gather(device, axis):
    shapes = [(5, 3, 8), (5, 3, 5), (5, 0, 5)]
    runs = [{"x": normal(*shape), "i": indices(5, 2, 3)} for shape in shapes]
    check(device, node("Gather", "x i", axis=axis), runs)


def test_gather_from_an_embedding_table_is_one_dispatch(compute_device):
    runs = [{"i": indices(3001, 2, length)} for length in (7, 13)]
    assert check(compute_device, node("Gather", "table i"), runs, {"table": normal(3001, 12)}) == 1


def test_gather_of_wide_integers_by_a_scalar(device):
    x = indices(2**62, 3, 4)
    nodes = [node("Gather", "x fed", "a", axis=1), node("Gather", "x fixed", "b")]
    check(device, nodes, {"x": x, "fed": np.array(-1, np.int32)}, {"fixed": -2}, outputs="a b")


@pytest.mark.parametrize(("axis", "shape"), [(0, (7, 2, 5)), (1, (2, 9, 3)), (-1, (3, 3, 1))])
def test_gather_elements(device, axis, shape):
    feeds = {"x": normal(3, 3, 5), "i": indices(3, *shape)}
    check(device, node("GatherElements", "x i", axis=axis), feeds)


@pytest.mark.parametrize(("batch_dims", "shape"), [(0, (5, 2)), (0, (3,)), (1, (3, 2, 2, 1))])
def test_gather_nd(device, batch_dims, shape):
    feeds = {"x": normal(3, 4, 5), "i": indices(3, *shape)}
    check(device, node("GatherND", "x i", batch_dims=batch_dims), feeds)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(device, axis):
    feeds = {"i": np.array([[0, -1, 5], [-6, 2**32 + 1, 3]]), "values": np.array([-1, 2**40])}
    check(device, node("OneHot", "i depth values", axis=axis), feeds, {"depth": 5})


INDEXED = {
    "Gather": "x {}",
    "GatherElements": "x {}",
    "GatherND": "x {}",
    "ScatterElements": "x {} column",
    "ScatterND": "x {} rows",
}
WEIGHTS = {"x": normal(3, 1), "column": normal(2, 1), "rows": normal(2, 1, seed=1)}
OUTSIDE = [3, -4, 2**32 + 1, -(2**63)]


@pytest.mark.parametrize("op_type", INDEXED)
def test_fed_index_out_of_range_is_an_error_in_every_run(compute_device, op_type):
    good = {"ids": np.array([[2], [-3]])}
    model = make_model(node(op_type, INDEXED[op_type].format("ids")), good, WEIGHTS)
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        for bad in OUTSIDE:
            with pytest.raises(we.EngineError, match=f"{op_type}.* {bad} in 'ids'"):
                session.run(None, {"ids": np.array([[0], [bad]])})
            np.testing.assert_array_equal(session.run(None, good), run_reference(model, good))


@pytest.mark.parametrize("op_type", INDEXED)
def test_computed_index_out_of_range_is_an_error_in_every_run(device, op_type):
    nodes = [node("BitwiseNot", "inverse", "ids"), node(op_type, INDEXED[op_type].format("ids"))]
    good = {"inverse": ~np.array([[2], [-3]])}
    model = make_model(nodes, good, WEIGHTS)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for bad in OUTSIDE:
            with pytest.raises(we.EngineError, match=f"{op_type}.* {bad} "):
                session.run(None, {"inverse": ~np.array([[1], [bad]])})
            np.testing.assert_array_equal(session.run(None, good), run_reference(model, good))


def test_weights_as_indices_are_checked_against_each_table(compute_device):
    feed = {"table": normal(9)}
    model = make_model(node("Gather", "table ids"), feed, {"ids": np.arange(2000) % 9})
    with we.InferenceSession(model, device=compute_device) as session:
        session.run(None, feed)
        with pytest.raises(we.EngineError, match="out of the range"):
            session.run(None, {"table": normal(5)})


DETOURS = {
    "two casts": [node("Cast", "fed", "narrow", to=5), node("Cast", "narrow", "indices", to=7)],
    "a copy": [node("Transpose", "fed", "turned"), node("Reshape", "turned flat", "indices")],
    "a wait for the GPU": [
        node("Cast", "fed", "indices", to=7),
        node("NonZero", "indices", "found"),
    ],
}


@pytest.mark.parametrize("detour", DETOURS)
def test_fed_indices_are_checked_after_a_detour(device, detour):
    nodes = [*DETOURS[detour], node("Gather", "table indices")]
    good, weights = np.int32([[2, 0, 1], [1, 1, 2]]), {"table": normal(3, 5), "flat": [-1]}
    outputs = "y found" if "wait" in detour else "y"
    model = make_model(nodes, {"fed": good}, weights, outputs=outputs)
    with we.InferenceSession(model, device=device) as session:
        for _ in range(2):
            assert_same(session.run(None, {"fed": good}), run_onnxruntime(model, {"fed": good}))
            with pytest.raises(we.EngineError, match="index 3"):
                session.run(None, {"fed": good + 1})


def test_a_tensor_kept_on_the_gpu_forgets_the_feed_that_it_came_from(compute_device):
    fed, table = np.int32([2, 0]), normal(3, 5)
    cast = make_model(node("Cast", "fed", to=7), {"fed": fed})
    gather = make_model(node("Gather", "table i"), {"i": np.int64(fed)}, {"table": table})
    (indices,) = we.InferenceSession(cast, device=compute_device).run_tensors(None, {"fed": fed})
    fed[:] = 9
    results = we.InferenceSession(gather, device=compute_device).run(None, {"i": indices})
    assert_same(results, [table[[2, 0]]])


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_fed_indices_are_checked_through_a_cast(device, dtype):
    nodes = [
        node("Cast", "fed", "wide", to=7),
        node("Transpose", "wide", "indices"),
        node("Gather", "table indices"),
    ]
    good, table = np.array([[2, 0, 1], [1, 1, 2]], dtype), normal(3, 5)
    model = make_model(nodes, {"fed": good}, {"table": table})
    with we.InferenceSession(model, device=device) as session:
        assert_same(session.run(None, {"fed": good}), [table[good.T.astype(int)]])
        with pytest.raises(we.EngineError, match="index 3"):
            session.run(None, {"fed": good + 1})
