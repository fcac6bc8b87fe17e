"""Caches grow in place, and no tensor ever changes."""

import random

import numpy as np
import onnx
import pytest
from gl.call_order import CallOrder
from support import assert_same, make_model, node, normal, run_onnxruntime
from tiny_decoders import POSITIONS, SHARED, SPELLINGS, WIDTH, decoder, empty_cache, new_tokens

import webgl_engine as we
from webgl_engine.api.ort_value import OrtValue
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.textures import growth


@pytest.fixture
def copies(monkeypatch):
    """The texels of each copy of a past."""
    made, copy = [], growth.copy_start

    def counted(source, kept, *others):
        made.append(kept)
        copy(source, kept, *others)

    monkeypatch.setattr(growth, "copy_start", counted)
    return made


def cache_of(outputs):
    return dict(zip(("pk", "pv"), outputs[1:], strict=True))


def on_host(tensors):
    return [tensor.numpy() for tensor in tensors]


def grow_a_tree(device, spelling, seed, room=0, runs=14, padding=0):
    """Continue from the newest cache, or from any earlier one, and drop some on the way."""
    model, rng = decoder(spelling), random.Random(seed)
    nodes = [(0, empty_cache(2, room), empty_cache(2, room))]
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for run in range(runs):
            held, ours, theirs = nodes[-1] if rng.random() < 0.6 else rng.choice(nodes)
            count = 1 if held else 3
            feeds = new_tokens(count, held, 2, seed=run)
            feeds["mask"][0, 3 - padding : 3] = 0
            actual = session.run_tensors(None, feeds | ours)
            expected = run_onnxruntime(model, feeds | theirs)
            assert_same(actual[0].numpy(), expected[0])
            nodes.append((held + count, cache_of(actual), cache_of(expected)))
            if rng.random() < 0.2:
                nodes.pop(rng.randrange(len(nodes)))
    for _, ours, theirs in nodes:
        assert_same([np.asarray(x) for x in ours.values()], list(theirs.values()))


TREES = [*((spelling, 0) for spelling in SPELLINGS), ("GroupQueryAttention", 20)]
SLOW_TREES = [pytest.param(*tree, marks=pytest.mark.slow) for tree in TREES[:-1]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("spelling", "room"), TREES)
def test_random_trees_of_continuations(device, monkeypatch, spelling, room, seed):
    # With so little to spare, caches also outgrow their textures.
    monkeypatch.setattr(growth, "_LEAST_SPARE_TEXELS", 1)
    grow_a_tree(device, spelling, seed, room)


@pytest.mark.parametrize("stage", ["compute", pytest.param("fragment", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("spelling", "room"), [*SLOW_TREES, TREES[-1]])
def test_no_barrier_is_missing(monkeypatch, request, spelling, room, stage):
    if stage == "compute":
        request.getfixturevalue("work_groups")
    order = CallOrder(monkeypatch)
    with we.Device(stage=stage) as device:
        grow_a_tree(device, spelling, 7, room, runs=8)
    assert not order.faults


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 20])
@pytest.mark.parametrize("padding", [1, 2])
@pytest.mark.parametrize("as_gpu", [False, True])
def test_random_trees_of_a_padded_batch(device, monkeypatch, request, as_gpu, padding, room):
    """A short entry's new token lands among the zeros of every earlier cache."""
    if as_gpu:
        request.getfixturevalue("work_groups")
    monkeypatch.setattr(growth, "_LEAST_SPARE_TEXELS", 50)
    grow_a_tree(device, "GroupQueryAttention", padding, room, padding=padding)


def test_a_padded_batch_copies_only_its_prompt(device, copies):
    model, ours, theirs, ids = decoder("GroupQueryAttention"), empty_cache(3), empty_cache(3), []
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for held, count in ((0, 6), *((held, 1) for held in range(6, 14))):
            feeds = new_tokens(count, held, 3, seed=held)
            feeds["mask"][0, 2:6] = feeds["mask"][2, 5:6] = 0
            actual = session.run_tensors(None, feeds | ours)
            expected = run_onnxruntime(model, feeds | theirs)
            assert_same(on_host(actual), expected)
            ours, theirs = cache_of(actual), cache_of(expected)
            ids.append((device.stats().recordings, ours["pk"].id))
    # The first token clears what the prompt left in the padding, of the keys and of the values.
    assert len(copies) == 2
    assert ids[3] == ids[-1]


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("as_gpu", [False, True])
def test_a_cache_grows_a_hundredfold_on_one_recording(device, request, spelling, as_gpu):
    if as_gpu:
        request.getfixturevalue("work_groups")
    model, recordings = decoder(spelling), []
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for held in (17, 18, 300, 1023, 1024, 1900):
            theirs = {name: normal(1, SHARED, held - 1, WIDTH) for name in ("pk", "pv")}
            # A cache that has been through a run, as in decoding.
            with we.InferenceSession(model, device=device) as other:
                on_gpu = {name: we.Tensor(x).to(device) for name, x in theirs.items()}
                ours = cache_of(other.run_tensors(None, new_tokens(1, held - 1) | on_gpu))
            feeds, before = new_tokens(1, held), device.stats().recordings
            actual = session.run_tensors(None, feeds | ours)
            recordings.append(device.stats().recordings - before)
            theirs = {name: x.numpy() for name, x in ours.items()}
            assert_same(on_host(actual), run_onnxruntime(model, feeds | theirs))
    assert recordings == [1, 1, 0, 0, 0, 0]


APPENDING = ("movement/append", "attention/one_query")


def moved_bytes(device):
    stats = device.stats()
    return stats.bytes_uploaded + stats.bytes_downloaded


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_token_copies_nothing_and_is_not_recorded(device, copies, spelling, dtype):
    with we.InferenceSession(decoder(spelling, dtype), device=device, fallback="error") as session:
        cache, held, states = empty_cache(dtype=dtype), 0, []
        # Early on there are as many tokens as values in a head, which must not matter.
        for count in [WIDTH] + [1] * 44:
            cache = cache_of(
                session.run_tensors(None, new_tokens(count, held, dtype=dtype) | cache)
            )
            held += count
            # A tensor has the id of its texture.
            states.append((device.stats().recordings, cache["pk"].id, cache["pv"].id))
        assert states[2] == states[-1]
        assert not copies
        kernels = session.profile(new_tokens(1, held, dtype=dtype) | cache).kernels
    # No other kernel both reads and writes as much as a cache holds.
    others = [kernel for kernel in kernels if kernel.shader not in APPENDING]
    assert (
        max((kernel.byte_count for kernel in others), default=0) < 1.9 * cache["pk"].numpy().nbytes
    )


def test_caches_that_grow_alike_around_one_that_does_not(device, copies):
    added = {"a": "one", "b": "two", "c": "one", "d": "one"}
    nodes = [node("Concat", f"{k} {new}", f"next_{k}", axis=1) for k, new in added.items()]
    theirs = {name: normal(2, 3, 4) + i for i, name in enumerate(added)}
    new = {"one": normal(2, 1, 4), "two": normal(2, 2, 4)}
    model = make_model(nodes, theirs | new, outputs="next_a next_b next_c next_d")
    ours, history = {name: we.Tensor(x).to(device) for name, x in theirs.items()}, []
    with we.InferenceSession(model, device=device) as session:
        for run in range(5):
            new = {name: x + 1 for name, x in new.items()}
            if run == 3:
                assert not copies
                ours["d"], theirs["d"] = ours["a"], theirs["a"]
            actual = session.run_tensors(None, ours | new)
            expected = run_onnxruntime(model, theirs | new)
            history.append((actual, expected))
            ours, theirs = (dict(zip(added, x, strict=True)) for x in history[-1])
    for actual, expected in history:
        assert_same(on_host(actual), expected, 0, 0)


def test_a_cache_beside_its_own_beginning(device):
    """Both lie in one texture, which a run cannot write while it reads it."""
    nodes = [node("Concat", "past new", "present", axis=1), node("Neg", "other")]
    feeds = {"past": normal(2, 3, 4), "new": normal(2, 1, 4), "other": normal(2, 1, 4)}
    model = make_model(nodes, feeds, outputs="present y")
    with we.InferenceSession(model, device=device) as session:
        ours = feeds | {"past": we.Tensor(feeds["past"]).to(device)}
        for _ in range(3):
            actual, expected = session.run_tensors(None, ours), run_onnxruntime(model, feeds)
            assert_same(on_host(actual), expected)
            ours |= {"past": actual[0], "other": ours["past"]}
            feeds |= {"past": expected[0], "other": feeds["past"]}


@pytest.mark.parametrize("room", [0, 16], ids=["growing", "in a buffer"])
def test_one_value_bound_as_past_and_present(compute_device, copies, room):
    model, theirs = decoder("GroupQueryAttention"), empty_cache(1, room)
    with we.InferenceSession(model, device=compute_device) as session:
        binding = session.io_binding()
        binding.bind_output("y")
        for past, present in (("pk", "keys"), ("pv", "values")):
            value = OrtValue.ortvalue_from_shape_and_type([1, SHARED, room, WIDTH], np.float32)
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value) if room else binding.bind_output(present)
        for held, count in ((0, 5), (5, 1), (6, 1), (7, 1)):
            feeds, before = new_tokens(count, held), moved_bytes(compute_device)
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            session.run_with_iobinding(binding)
            moved = moved_bytes(compute_device) - before
            for name, value in cache_of(binding.get_outputs()).items():
                binding.bind_ortvalue_input(name, value)
            expected = run_onnxruntime(model, feeds | theirs)
            assert_same(binding.copy_outputs_to_cpu(), expected)
            theirs = cache_of(expected)
    assert not copies
    assert moved == sum(feeds[name].nbytes for name in "qkv")


def test_a_token_past_the_tables_is_refused_and_loses_nothing(compute_device):
    model = decoder("GroupQueryAttention")
    with we.InferenceSession(model, device=compute_device) as session:
        cache = empty_cache(1, POSITIONS - 3)
        for held in range(POSITIONS - 3, POSITIONS):
            cache = cache_of(session.run_tensors(None, new_tokens(1, held) | cache))
        values = on_host(cache.values())
        with pytest.raises(InvalidArgumentError, match=f"position {POSITIONS} is past"):
            session.run_tensors(None, new_tokens(1, POSITIONS) | cache)
        assert_same(on_host(cache.values()), values, 0, 0)


def test_a_mask_on_the_gpu_and_a_cache_through_numpy(compute_device):
    model, cache = decoder("GroupQueryAttention"), empty_cache()
    with we.InferenceSession(model, device=compute_device) as session:
        for held, count in ((0, 5), (5, 1), (6, 1)):
            feeds = new_tokens(count, held) | cache
            actual = session.run(
                None, feeds | {"mask": we.Tensor(feeds["mask"]).to(compute_device)}
            )
            assert_same(actual, run_onnxruntime(model, feeds))
            assert all(array.flags.c_contiguous for array in actual)
            cache = cache_of(actual)


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 12])
def test_a_cache_outlives_its_session_and_goes_on_in_another(device, room):
    model, ours, theirs = decoder("GroupQueryAttention"), empty_cache(1, room), empty_cache(1, room)
    options = we.SessionOptions()
    options.graph_optimization_level = we.GraphOptimizationLevel.ORT_DISABLE_ALL
    for held, count in ((0, 3), (3, 1), (4, 1)):
        feeds = new_tokens(count, held)
        with we.InferenceSession(model, options, device=device, fallback="error") as session:
            actual = session.run_tensors(None, feeds | ours)
        # The fed cache is as it was, although the run has written to its texture.
        assert_same([np.asarray(x) for x in ours.values()], list(theirs.values()))
        expected = run_onnxruntime(model, feeds | theirs)
        assert_same(on_host(actual), expected)
        ours, theirs = cache_of(actual), cache_of(expected)


@pytest.mark.slow
def test_a_decoder_in_a_branch(device, copies):
    model = decoder("GroupQueryAttention")
    graph, names = model.graph, [output.name for output in model.graph.output]
    inner = [onnx.ValueInfoProto(name=f"inner_{name}") for name in names]
    attention = graph.node.pop()
    attention.output[:] = [info.name for info in inner]
    branch = onnx.helper.make_graph([attention], "branch", [], inner)
    graph.node.append(node("If", "flag", " ".join(names), then_branch=branch, else_branch=branch))
    graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    ours, theirs, recordings = empty_cache(), empty_cache(), []
    with we.InferenceSession(model, device=device, fallback="error") as session:
        for held, count in ((0, 5), *((held, 1) for held in range(5, 10))):
            feeds = new_tokens(count, held) | {"flag": np.array(True)}
            actual = session.run_tensors(None, feeds | ours)
            expected = run_onnxruntime(model, feeds | theirs)
            assert_same(on_host(actual), expected)
            ours, theirs = cache_of(actual), cache_of(expected)
            recordings.append(device.stats().recordings)
    assert recordings[2] == recordings[-1]
    assert not copies


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_cache_that_needs_a_wider_texture(device, dtype):
    """On the limited device, the usual width holds 512 of these tokens."""
    whole = (normal(515, 4096) * 40).astype(dtype)
    feeds = {"past": whole[:510], "new": whole[:1]}
    model = make_model(node("Concat", "past new", axis=0), feeds)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        caches = [we.Tensor(feeds["past"]).to(device)]
        for held in range(510, 515):
            caches += session.run_tensors(None, {"past": caches[-1], "new": whole[held : held + 1]})
    assert_same(on_host(caches), [whole[:held] for held in range(510, 516)], 0, 0)
