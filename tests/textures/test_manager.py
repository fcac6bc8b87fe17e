"""The tensor manager, and the transfers beneath it."""

import logging

import numpy as np
import pytest
from support import check, make_model, node, normal, texels_of

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.objects import transfers
from webgl_engine.gl.objects.staging import StagingBuffer


@pytest.fixture
def manager(device):
    opened = we.TensorManager(device)
    yield opened
    opened.release_all(None)


def filled(manager, array, owner=None):
    tensor_id = manager.reserve(owner)
    manager.ensure(tensor_id, array.dtype, array.shape)
    manager.upload(tensor_id, array)
    return tensor_id


@pytest.mark.parametrize("shape", [(), (0,), (13,), (3, 5, 301)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8", "float16"])
def test_what_is_uploaded_comes_back(manager, dtype, shape):
    array = np.asarray(abs(normal(*shape)) * 50, dtype)
    np.testing.assert_array_equal(manager.download(filled(manager, array)), array, strict=True)


def test_an_upload_is_held_until_the_type_and_shape_are_known(manager):
    tensor_id, array, before = manager.reserve(), normal(3, 5), manager.device.stats()
    manager.upload(tensor_id, array)
    array[:] = 0
    assert manager.device.stats() == before
    assert manager.download(tensor_id).tobytes() == normal(3, 5).tobytes()
    np.testing.assert_array_equal(manager.download(tensor_id, array), normal(3, 5))
    with pytest.raises(InvalidArgumentError, match="holds 60 bytes"):
        manager.ensure(tensor_id, "float32", (4, 4))
    manager.ensure(tensor_id, "float32", (3, 5))
    np.testing.assert_array_equal(manager.download(tensor_id), normal(3, 5), strict=True)


def test_an_upload_of_another_size_frees_the_texture_and_is_held(manager):
    tensor_id = filled(manager, normal(13))
    texture = manager.ensure(tensor_id, "float32", (13,))
    manager.upload(tensor_id, normal(5).tobytes())
    assert manager.ensure(manager.reserve(), "float32", (13,)) is texture
    manager.ensure(tensor_id, "float32", (5,))
    np.testing.assert_array_equal(manager.download(tensor_id), normal(5))


def test_ensure_reuses_the_present_or_a_pooled_texture_and_logs_it(manager, caplog):
    first, second = manager.reserve(), manager.reserve()
    with caplog.at_level(logging.DEBUG, "webgl_engine"):
        texture = manager.ensure(first, "float32", (3, 5))
        assert manager.ensure(first, "float32", (13,)) is texture
        manager.release(first)
        assert manager.ensure(second, "float32", (13,)) is texture
    assert [record.levelname for record in caplog.records] == ["DEBUG"] * 3
    for message, word in zip(caplog.messages, ["created", "keeps", "reusing"], strict=True):
        assert word in message


def test_contents_are_kept_only_at_the_same_size(manager):
    tensor_id = filled(manager, normal(3, 4))
    manager.ensure(tensor_id, "uint8", (48,), keep_contents=True)
    with pytest.raises(InvalidArgumentError, match="holds 48 bytes"):
        manager.ensure(tensor_id, "uint8", (49,), keep_contents=True)
    np.testing.assert_array_equal(manager.download(tensor_id), normal(3, 4).view(np.uint8).ravel())


def test_downloading_into_the_callers_buffer(manager):
    tensor_id, array, raw = filled(manager, normal(13)), np.empty(13, np.float32), bytearray(52)
    assert manager.download(tensor_id, array) is array
    manager.download(tensor_id, raw)
    assert array.tobytes() == raw == normal(13).tobytes()
    for unfit in (bytearray(51), memoryview(bytes(52)), np.empty(26, np.float32)[::2]):
        with pytest.raises(InvalidArgumentError, match="writable, contiguous buffer of 52"):
            manager.download(tensor_id, unfit)


def test_a_registered_texture_is_never_pooled_or_deleted(manager):
    gpu, array = manager.device.context, normal(3, 5, 4)
    with gpu:
        texture = gpu.moderngl.texture((5, 3), 4, array.tobytes(), dtype="f4")
    tensor_id = manager.register(texture, "float32", array.shape)
    np.testing.assert_array_equal(manager.download(tensor_id), array)
    manager.upload(tensor_id, -array)
    for misuse in (
        lambda: manager.upload(tensor_id, normal(7)),
        lambda: manager.ensure(tensor_id, "float32", (700,)),
        lambda: manager.register(texture, "int32", (4,)),
        lambda: manager.register(texture, "float32", (61,)),
    ):
        with pytest.raises(InvalidArgumentError):
            misuse()
    manager.release(tensor_id)
    assert manager.ensure(manager.reserve(), "float32", (4,)) is not texture
    manager.release_all(None)
    with gpu:
        assert texels_of(texture).tobytes() == (-array).tobytes()
        texture.release()


def test_releasing_one_owner_leaves_the_others(manager):
    kept = filled(manager, normal(13))
    before = manager.device.stats().texture_bytes
    gone = filled(manager, normal(5000), owner="session")
    manager.release(filled(manager, normal(9000), owner="session"))
    manager.release_all("session")
    assert manager.device.stats().texture_bytes == before
    assert gone not in manager
    np.testing.assert_array_equal(manager.download(kept), normal(13))


def test_misuse_is_an_error(manager):
    gone, bare = manager.reserve(), manager.reserve()
    manager.release(gone)
    for message, misuse in [
        ("unknown tensor id", lambda: manager.release(gone)),
        ("unknown tensor id", lambda: manager.upload(gone, b"")),
        ("unknown tensor id", lambda: manager.download(gone)),
        ("unknown tensor id", lambda: manager.ensure(gone, "float32", ())),
        ("no texture yet", lambda: manager.download(bare)),
        ("negative", lambda: manager.ensure(bare, "float32", (-1,))),
        ("array of numbers", lambda: manager.upload(bare, [1, 2])),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            misuse()


@pytest.fixture(params=["compute", "fragment"])
def staging_device(request, monkeypatch):
    """Transfers go through mapped buffers, as they do on real GPUs."""
    fences = []
    mark_busy = StagingBuffer.mark_busy
    monkeypatch.setattr(StagingBuffer, "mark_busy", lambda self: fences.append(mark_busy(self)))
    with we.Device(stage=request.param) as device:
        device.context.maps_buffers = True
        fences.clear()
        yield device
    assert fences


@pytest.mark.parametrize("size", [1, 13, 140_001, 2_500_003])
def test_staging_buffers_carry_awkward_sizes(staging_device, size):
    for dtype in (np.int8, np.float32):
        feeds = [{"x": (normal(size, seed=seed) * 20).astype(dtype)} for seed in range(2)]
        check(staging_device, node("Neg", "x"), feeds)


@pytest.mark.parametrize("size", [2048, 2049, 12_345])
def test_large_transfers_go_in_parts(staging_device, monkeypatch, size):
    for name in ("_PART_BYTES", "_STAGED_UPLOAD_BYTES", "_BYTES_PER_COPY_THREAD"):
        monkeypatch.setattr(transfers, name, 4096)
    feeds = [{"x": normal(size, seed=seed)} for seed in range(3)]
    check(staging_device, node("Neg", "x"), feeds, rtol=0, atol=0)


def test_staging_buffers_are_counted_reused_and_freed(staging_device):
    feeds = [{"x": normal(100_000, seed=seed)} for seed in range(12)]
    with we.InferenceSession(make_model(node("Neg", "x"), feeds[0]), device=staging_device) as run:
        for (actual,), feed in zip(run.stream(None, feeds, depth=3), feeds, strict=True):
            np.testing.assert_array_equal(actual, -feed["x"])
        next(run.stream(None, feeds, depth=3))
        # Two textures, and between one buffer and three for each direction.
        assert 3 <= staging_device.stats().texture_bytes / 400_000 <= 9
    assert staging_device.stats().texture_bytes == 0
