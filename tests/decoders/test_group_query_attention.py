"""GroupQueryAttention against onnxruntime's CPU kernel."""

import numpy as np
import pytest
from support import assert_same, make_model, node, normal, run_onnxruntime
from tiny_decoders import HEADS, SHARED, TABLES, WIDTH, group_query, new_tokens, with_microsoft

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError

INPUTS = ["q", "k", "v", "pk", "pv", "seqlens", "total", "cos", "sin", "positions", "bias", "sinks"]


def step(new, lengths, total, packed=False, extras=(), pairs=WIDTH // 2, dtype=np.float32):
    """The feeds of a run after which the batch entries have these lengths, without a past."""
    batch = len(lengths)
    feeds = new_tokens(new, 0, batch, seed=total)
    del feeds["mask"]
    if packed:
        feeds = {"q": np.concatenate(list(feeds.values()), axis=2)}
    feeds |= {name: table[:, :pairs] for name, table in TABLES.items()}
    optional = {
        "positions": np.arange(batch * new).reshape(batch, new) * 3 + total,
        "bias": normal(1, HEADS, new, total),
        "sinks": normal(HEADS),
    }
    feeds |= {name: optional[name] for name in extras}
    feeds = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in feeds.items()}
    return feeds | {"seqlens": np.int32(lengths) - 1, "total": np.array(total, np.int32)}


def model_for(feeds, **attributes):
    inputs = " ".join(name if name in feeds else "_" for name in INPUTS)
    return with_microsoft(make_model(group_query(inputs, **({"do_rotary": 1} | attributes)), feeds))


def decode(device, steps, room=0, limits=None, **attributes):
    """Feed each run's cache to the next. Returns the last run's dispatches."""
    batch, dtype = steps[0]["q"].shape[0], steps[0]["q"].dtype
    ours = theirs = {name: x.astype(dtype) for name, x in past(room, batch).items()}
    model = model_for(steps[0] | ours, **attributes)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for feeds in steps:
            before = device.stats().dispatches
            actual = session.run_tensors(None, feeds | ours)
            dispatches = device.stats().dispatches - before
            expected = run_onnxruntime(model, feeds | theirs)
            assert_same([x.numpy() for x in actual], expected, **(limits or {}))
            ours, theirs = ({"pk": x[1], "pv": x[2]} for x in (actual, expected))
    return dispatches


def conversation(**options):
    """A prompt, a token, a second prompt and a token."""
    return [
        step(new, [total], total, **options) for new, total in ((5, 5), (1, 6), (3, 9), (1, 10))
    ]


def padded_batch(**options):
    return [step(n, [t, t - 3], t, **options) for n, t in ((4, 4), (1, 5), (1, 6))]


EVERYTHING = {"local_window_size": 3, "softcap": 1.5, "rotary_interleaved": 1, "scale": 0.4}
CASES = {
    "packed": (conversation(packed=True), {}),
    "everything": (conversation(extras=["positions", "bias", "sinks"], pairs=8), EVERYTHING),
    "a window in a buffer": (conversation(), {"room": 12, "local_window_size": 4}),
    "padded": (padded_batch(), {"local_window_size": 2}),
    "padded in a buffer": (padded_batch(extras=["positions"]), {"room": 8, "smooth_softmax": 1}),
    "not causal": (padded_batch(), {"causal": 0, "do_rotary": 0}),
    "a batch": ([step(n, [t, t], t, extras=["positions"]) for n, t in ((2, 2), (1, 3))], {}),
    "going back": ([step(n, [t], t) for n, t in ((5, 5), (1, 6), (1, 3), (1, 4))], {"room": 7}),
    "half floats": (conversation(dtype=np.float16), {"limits": {"rtol": 4e-3, "atol": 4e-3}}),
}
EACH_CASE = [
    pytest.param(*case, id=name, marks=[pytest.mark.slow] * (name != "packed"))
    for name, case in CASES.items()
]


@pytest.mark.parametrize(("steps", "options"), EACH_CASE)
def test_on_each_stage(device, steps, options):
    decode(device, steps, **options)


@pytest.mark.parametrize(("steps", "options"), EACH_CASE)
def test_in_work_groups(compute_device, work_groups, steps, options):
    decode(compute_device, steps, **options)


def test_a_token_takes_one_dispatch(compute_device, work_groups):
    assert decode(compute_device, conversation(packed=True)[:2]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("extras", "window"), [([], -1), (["sinks"], 1100)])
def test_a_long_cache_is_split_among_work_groups(compute_device, work_groups, extras, window):
    runs = ((1023, 1023), (1, 1024), (1, 1025), (511, 1536), (1, 1537))
    steps = [step(new, [total], total, extras=extras) for new, total in runs]
    assert decode(compute_device, steps, local_window_size=window) == 2


def run_once(device, feeds, **attributes):
    model = model_for(feeds, **attributes)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return session.run(None, feeds), model


def past(length, batch=1):
    return {x: normal(batch, SHARED, length, WIDTH, seed=n) for n, x in enumerate(("pk", "pv"))}


@pytest.mark.slow
@pytest.mark.parametrize("interleaved", [0, 1])
def test_wide_heads_that_are_rotated_in_part(compute_device, work_groups, interleaved):
    feeds = step(1, [4], 4) | {x: normal(1, 1, 3, 2 * WIDTH) for x in ("pk", "pv")}
    options = {"num_heads": 2, "kv_num_heads": 1, "rotary_interleaved": interleaved}
    actual, model = run_once(compute_device, feeds, **options)
    assert_same(actual, run_onnxruntime(model, feeds))


@pytest.mark.slow
@pytest.mark.parametrize(
    "feeds",
    [step(3, [3], 3), step(1, [5], 5) | past(5) | dict.fromkeys("kv", normal(1, 0, 32))],
    ids=["no past", "the cache of another layer"],
)
def test_one_run(device, feeds):
    actual, model = run_once(device, feeds)
    assert_same(actual, run_onnxruntime(model, feeds))


@pytest.mark.slow
@pytest.mark.parametrize("packed", [False, True])
def test_norms_of_queries_and_keys(compute_device, packed):
    """onnxruntime's CPU kernel refuses them, so it gets queries and keys that are normalised."""
    plain, weights = step(3, [3], 3), {"q": normal(WIDTH), "k": normal(WIDTH, seed=1)}
    for name, weight in weights.items():
        heads = plain[name].reshape(1, 3, -1, WIDTH)
        heads = heads / np.sqrt((heads**2).mean(axis=3, keepdims=True) + 1e-6) * weight
        plain[name] = heads.reshape(1, 3, -1)
    feeds = step(3, [3], 3, packed) | {f"{name}_norm": x for name, x in weights.items()}
    model = model_for(feeds)
    model.graph.node[0].input.extend(["", "", "q_norm", "k_norm"])
    with we.InferenceSession(model, device=compute_device, fallback="error") as session:
        assert_same(session.run(None, feeds), run_onnxruntime(model_for(plain), plain))


SHORT_TABLES = {name: table[:4] for name, table in TABLES.items()}


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (step(1, [5], 5) | past(4) | SHORT_TABLES, "position 4 is past the 4 rows"),
        (
            step(1, [3], 3, extras=["positions"]) | past(2) | {"positions": np.int64([[2048]])},
            "2048",
        ),
        (step(1, [7], 7) | past(4), "total_sequence_length"),
        (step(1, [6], 5) | past(4), "seqlens_k"),
        (step(2, [1], 6) | past(4), "seqlens_k"),
        (step(1, [5], 5) | past(4, batch=2), "past_key"),
        (step(1, [5], 5, pairs=6) | past(4), "cos_cache"),
    ],
)
def test_wrong_feeds(compute_device, feeds, message):
    with pytest.raises(InvalidArgumentError, match=message):
        run_once(compute_device, feeds)


@pytest.mark.slow
def test_a_position_that_only_the_gpu_has_is_checked(device):
    feeds = step(1, [3], 3, extras=["positions"]) | past(2)
    with we.InferenceSession(model_for(feeds), device=device, fallback="error") as session:
        negate = make_model(node("Neg", "x"), {"x": feeds["positions"]})
        (wrong,) = we.InferenceSession(negate, device=device).run_tensors(None, {"x": [[-2048]]})
        with pytest.raises(InvalidArgumentError, match="position 2048"):
            session.run(None, feeds | {"positions": wrong})
