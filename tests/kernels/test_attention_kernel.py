"""Attention as exporters write it: fused on GPUs, and as three kernels elsewhere."""

import numpy as np
import pytest
from support import check, node, normal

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


@pytest.mark.parametrize(("head", "value"), [(16, 36), pytest.param(36, 8, marks=pytest.mark.slow)])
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
