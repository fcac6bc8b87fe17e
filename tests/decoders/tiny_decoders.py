"""Decoders of one layer, in each of the three ways in which files spell a cache."""

import numpy as np
from support import make_model, node, normal

HEADS, SHARED, WIDTH, POSITIONS = 4, 2, 16, 2048
ANGLES = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, WIDTH // 2))
TABLES = {"cos": np.cos(ANGLES).astype(np.float32), "sin": np.sin(ANGLES).astype(np.float32)}


def with_microsoft(model):
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def group_query(inputs, **attributes):
    counts = {"num_heads": HEADS, "kv_num_heads": SHARED} | attributes
    return node("GroupQueryAttention", inputs, "y keys values", domain="com.microsoft", **counts)


def empty_cache(batch=1, length=0, dtype=np.float32):
    return {name: np.zeros((batch, SHARED, length, WIDTH), dtype) for name in ("pk", "pv")}


def new_tokens(count, held, batch=1, seed=0, dtype=np.float32):
    """What a run takes besides its cache. Only GroupQueryAttention reads the mask."""
    sizes = {"q": HEADS, "k": SHARED, "v": SHARED}
    feeds = {
        name: normal(batch, count, heads * WIDTH, seed=3 * seed + number, dtype=dtype)
        for number, (name, heads) in enumerate(sizes.items())
    }
    return feeds | {"mask": np.ones((batch, held + count), np.int64)}


def _as_the_builder_writes_it():
    return [
        node("ReduceSum", "mask one", "lengths", keepdims=0),
        node("Sub", "lengths one", "lasts"),
        node("Cast", "lasts", "seqlens", to=6),
        node("Shape", "mask", "shape"),
        node("Gather", "shape second", "width"),
        node("Cast", "width", "total", to=6),
        group_query("q k v pk pv seqlens total cos sin", do_rotary=1),
    ]


def _standard():
    counts = {"q_num_heads": HEADS, "kv_num_heads": SHARED}
    return [node("Attention", "q k v _ pk pv", "y keys values", is_causal=1, **counts)]


def _as_torch_exports_it():
    nodes = []
    for name in "qkv":
        nodes += [
            node("Reshape", f"{name} by_head", f"{name}4"),
            node("Transpose", f"{name}4", f"{name}_heads", perm=[0, 2, 1, 3]),
        ]
    for name, cache in (("k", "keys"), ("v", "values")):
        nodes += [
            node("Concat", f"p{name} {name}_heads", cache, axis=-2),
            node("Unsqueeze", f"{cache} two", f"{name}5"),
            node("Expand", f"{name}5 repeats", f"{name}_repeated"),
            node("Reshape", f"{name}_repeated all_heads", f"{name}_all"),
        ]
    return [
        *nodes,
        node("Transpose", "k_all", "k_transposed", perm=[0, 1, 3, 2]),
        node("MatMul", "q_heads k_transposed", "scores"),
        node("Softmax", "scores", "weights", axis=-1),
        node("MatMul", "weights v_all"),
    ]


SPELLINGS = {
    "GroupQueryAttention": _as_the_builder_writes_it,
    "Attention": _standard,
    "Concat": _as_torch_exports_it,
}
_INTEGERS = {
    "one": [1],
    "second": 1,
    "two": [2],
    "by_head": [0, 0, -1, WIDTH],
    "repeats": [1, 1, HEADS // SHARED, 1, 1],
    "all_heads": [0, HEADS, -1, WIDTH],
}


def decoder(spelling, dtype=np.float32):
    nodes, feeds = SPELLINGS[spelling](), new_tokens(1, 0, dtype=dtype) | empty_cache(dtype=dtype)
    weights = {name: np.int64(values) for name, values in _INTEGERS.items()}
    weights |= {name: table.astype(dtype) for name, table in TABLES.items()}
    read = {name for each in nodes for name in each.input}
    weights = {name: values for name, values in weights.items() if name in read}
    return with_microsoft(make_model(nodes, feeds, weights, "y keys values", opset=23))
