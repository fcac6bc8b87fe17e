"""Attention as exporters write it: fused on GPUs, and as three kernels elsewhere."""

import numpy as np
import pytest
from support import assert_same, check, make_model, node, normal, run_onnxruntime

import webgl_engine as we
from webgl_engine.kernels import attention_tilings


def exported_attention(guarded=False):
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "products"),
        node("Mul", "products scale", "scaled"),
        node("Add", "scaled mask", "scores"),
        node("Softmax", "scores", "raw" if guarded else "weights", axis=-1),
    ]
    if guarded:
        nodes += [node("IsNaN", "raw", "undefined"), node("Where", "undefined zero raw", "weights")]
    return [*nodes, node("MatMul", "weights v")]


WEIGHTS = {"scale": np.float32(0.3), "zero": np.float32(0)}


def feeds(queries, keys, head=13, value=5, key_heads=3, fill=-np.inf):
    mask = np.where(normal(2, 1, queries, keys) > 0.5, fill, 0).astype(np.float32)
    mask[0, 0, 0] = fill
    # Whole tiles of masked keys before the first that counts.
    mask[1, 0, -1, :-1], mask[1, 0, -1, -1] = fill, 0
    return {
        "q": normal(2, 3, queries, head),
        "k": normal(2, key_heads, keys, head, seed=1),
        "v": normal(2, key_heads, keys, value, seed=2),
        "mask": mask,
    }


@pytest.mark.parametrize("guarded", [False, True])
def test_attention(device, guarded):
    check(device, exported_attention(guarded), feeds(5, 7), WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize(("head", "value"), [(16, 36), (36, 8)])
@pytest.mark.parametrize("shape", attention_tilings.SHAPES, ids=str)
def test_every_fused_tiling(compute_device, work_groups, monkeypatch, shape, head, value):
    tiling = attention_tilings.AttentionTiling(*shape, head // 4, value // 4)
    monkeypatch.setattr(attention_tilings, "candidates", lambda *sizes: [tiling])
    runs = [feeds(67, 131, head, value), feeds(2, 3, head, value, fill=np.finfo(np.float32).min)]
    # The kernel, and unpacking its output.
    assert check(compute_device, exported_attention(), runs, WEIGHTS) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize(("head", "value"), [(13, 5), (96, 128), (512, 64)])
def test_one_query(compute_device, work_groups, head, value, fill):
    runs = [feeds(1, keys, head, value, fill=fill) for keys in (1, 300, 1100)]
    for run in runs:
        run["q"] /= 4
    check(compute_device, exported_attention(guarded=head == 13), runs, WEIGHTS)


def test_fused_with_shared_keys_and_ragged_heads(compute_device, work_groups):
    check(compute_device, exported_attention(True), feeds(19, 70, key_heads=1), WEIGHTS)


@pytest.mark.slow
@pytest.mark.desktop_limits
@pytest.mark.parametrize(("head", "dispatches"), [(128, 2), (512, 4)])
def test_heads_too_wide_to_tile_are_not_fused(compute_device, work_groups, head, dispatches):
    run = feeds(19, 36, head, head)
    run["q"] /= 8
    assert check(compute_device, exported_attention(), run, WEIGHTS) <= dispatches


def test_a_new_length_compiles_no_other_attention(compute_device, work_groups):
    check(compute_device, exported_attention(), feeds(8, 8, 16, 16), WEIGHTS)
    compiled = compute_device.stats().programs_compiled
    check(compute_device, exported_attention(), [feeds(n, n, 16, 16) for n in (8, 9, 22)], WEIGHTS)
    assert compute_device.stats().programs_compiled == compiled


def test_a_fixed_mask_of_zeros_may_still_widen_the_result(device):
    given = feeds(5, 7)
    del given["mask"]
    for shape in [(1, 1, 5, 7), (4, 1, 1, 1, 7)]:
        check(device, exported_attention(), given, WEIGHTS | {"mask": np.zeros(shape, np.float32)})


WINDOWED = [
    node("MatMul", "q k", "products"),
    node("Mul", "products by_head", "scaled"),
    node("Add", "scaled bias", "biased"),
    node("Reshape", "biased apart", "windows"),
    node("Add", "windows mask", "masked"),
    node("Reshape", "masked together", "scores"),
    node("Softmax", "scores", "weights"),
    node("MatMul", "weights v"),
]


def run_checked(device, model, runs):
    """The shaders of the last run, and how many recordings all of them took."""
    before = device.stats().recordings
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for run in runs:
            assert_same(session.run(None, run), run_onnxruntime(model, run))
        shaders = [kernel.shader for kernel in session.profile(run).kernels]
    return shaders, device.stats().recordings - before


@pytest.mark.parametrize(
    ("changes", "fused"),
    [
        pytest.param({}, True, id="a mask for each window"),
        pytest.param({"bias": normal(8, 3, 5, 7)}, True, id="a bias for each window"),
        pytest.param({"apart": [0, 3, 5, 7, 1], "mask": normal(5, 7, 1)}, True, id="keys apart"),
        pytest.param({"together": [-1, 3, 1, 7], "apart": [-1, 4, 3, 5, 7]}, False, id="new rows"),
        pytest.param({"apart": [8, 1, 3, 5, 7], "together": [8, 3, 20, 7]}, False, id="wider"),
    ],
)
def test_attention_in_windows(device, work_groups, changes, fused):
    weights = {
        "by_head": normal(3, 1, 1),
        "bias": normal(1, 3, 5, 7),
        "apart": [-1, 4, 3, 5, 7],
        "mask": np.where(normal(1, 4, 1, 5, 7) > 0.5, -100, 0).astype(np.float32),
        "together": [-1, 3, 5, 7],
    }
    shapes = {"q": (3, 5, 8), "k": (3, 8, 7), "v": (3, 7, 12)}
    counts = [8] if changes else [4, 8, 12]
    runs = [{name: normal(n, *shape) for name, shape in shapes.items()} for n in counts]
    for run in runs if not fused else ():
        run["v"] = run["v"][:1]
    shaders, _ = run_checked(device, make_model(WINDOWED, runs[0], weights | changes), runs)
    assert ("attention/fused" in shaders) == (fused and device.stage == "compute")


def test_heads_that_are_merged_with_the_batch(compute_device, work_groups):
    """As BART, CLIP and Whisper were long exported."""
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Shape", "x", "length", start=1, end=2),
        node("Mul", "batch heads", "matrices"),
        node("Concat", "matrices length width", "merged", axis=0),
        node("Concat", "batch heads length width", "parted", axis=0),
        node("Concat", "batch heads length length", "apart", axis=0),
        node("Concat", "matrices length length", "together", axis=0),
        node("Transpose", "x", "by_head", perm=[0, 2, 1, 3]),
        node("Reshape", "by_head merged", "q"),
        node("Transpose", "q", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "products"),
        node("Reshape", "products apart", "texts"),
        node("Add", "texts mask", "masked"),
        node("Reshape", "masked together", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights q", "mixed"),
        node("Reshape", "mixed parted", "result"),
        node("Transpose", "result", perm=[0, 2, 1, 3]),
    ]
    runs = [
        {"x": normal(batch, length, 3, 8) / 2, "mask": normal(batch, 1, length, length)}
        for batch, length in [(2, 9), (3, 11), (4, 10), (2, 13), (3, 12)]
    ]
    model = make_model(nodes, runs[0], {"heads": [3], "width": [8]})
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], (3, 8), strict=True):
        dim.dim_value = size
    assert run_checked(compute_device, model, runs) == (["attention/fused"], 2)
