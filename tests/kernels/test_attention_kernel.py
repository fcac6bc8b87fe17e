"""Attention as exporters write it: fused on GPUs, and as three kernels elsewhere."""

import numpy as np
import pytest
from support import check, node, normal

from webgl_engine.kernels import attention
from webgl_engine.kernels.context import Context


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


@pytest.fixture
def work_groups(monkeypatch):
    """Take the path of a real GPU on any compute device."""
    plain_init = Context.__init__

    def init(self, *arguments, **keywords):
        plain_init(self, *arguments, **keywords)
        self.uses_work_groups = True

    monkeypatch.setattr(Context, "__init__", init)


@pytest.mark.parametrize("guarded", [False, True])
def test_attention(device, guarded):
    check(device, exported_attention(guarded), feeds(5, 7), WEIGHTS)


@pytest.mark.parametrize("queries", attention._QUERIES)
def test_fused_over_several_tiles(compute_device, work_groups, monkeypatch, queries):
    monkeypatch.setattr(attention, "_QUERIES", (queries,))
    runs = [feeds(67, 131, 16, 36), feeds(1, 3, 16, 36, fill=np.finfo(np.float32).min)]
    # The kernel, and unpacking its output.
    assert check(compute_device, exported_attention(), runs, WEIGHTS) <= 2


def test_fused_with_shared_keys_and_ragged_heads(compute_device, work_groups):
    check(compute_device, exported_attention(True), feeds(19, 70, key_heads=1), WEIGHTS)
