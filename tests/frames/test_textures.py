"""Tensor.from_texture and to_texture, against numpy and onnxruntime."""

import gc

import moderngl
import numpy as np
import pytest
from application import (
    MODES,
    TEXTURE_2D,
    as_batch,
    assert_close,
    gl,
    pixels_of,
    random_pixels,
    resized,
    texture_of,
)
from support import normal

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, LimitError

PIXELS = random_pixels(5, 7)
DTYPES = (np.uint8, np.float16, np.float32)


@pytest.fixture(scope="module", params=MODES)
def device(ctx, request):
    with we.Device.attach(ctx, **MODES[request.param]) as attached:
        yield attached


def in_one_dispatch(device, call):
    before = device.stats()
    result = call()
    after = device.stats()
    assert after.dispatches == before.dispatches + 1
    assert after.bytes_uploaded == before.bytes_uploaded
    assert after.bytes_downloaded == before.bytes_downloaded
    return result


def read(device, texture, **options):
    tensor = in_one_dispatch(
        device, lambda: we.Tensor.from_texture(texture, device=device, **options)
    )
    assert (tensor.dtype, tensor.location) == (np.float32, "gpu")
    return tensor.numpy()


def write(device, array, **options):
    tensor = we.Tensor(array).to(device)
    return pixels_of(in_one_dispatch(device, lambda: tensor.to_texture(**options)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("components", [1, 2, 3, 4])
def test_every_format_is_read_and_written(ctx, device, components, dtype):
    pixels = random_pixels(13, 5, components, dtype)
    assert_close(read(device, texture_of(ctx, pixels), channels=components), as_batch(pixels))
    target = texture_of(ctx, np.zeros_like(pixels))
    np.testing.assert_array_equal(write(device, as_batch(pixels), into=target), pixels)


def test_defaults_give_rgb_with_the_top_row_first(ctx, device):
    frame = ctx.texture((3, 2), 4)
    framebuffer = ctx.framebuffer(frame)
    framebuffer.clear(0.0, 0.0, 1.0)
    framebuffer.clear(1.0, 0.0, 0.0, viewport=(0, 1, 3, 1))
    assert read(device, frame)[0, :, :, 0].T.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert read(device, frame, flip_y=False)[0, :, :, 0].T.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_redrawn_texture_is_read_afresh_and_earlier_tensors_keep_their_values(ctx, device):
    frame = texture_of(ctx, PIXELS)
    earlier = we.Tensor.from_texture(frame, device=device, channels=4)
    frame.write((PIXELS // 2).tobytes())
    assert_close(read(device, frame, channels=4), as_batch(PIXELS // 2))
    assert_close(earlier.numpy(), as_batch(PIXELS))


def test_depth_is_read_not_compared_and_parameters_stay(ctx, device):
    depths = np.random.default_rng(0).random((5, 7, 1), np.float32)
    depth = ctx.depth_texture((7, 5), depths.tobytes())
    depth.filter = (moderngl.LINEAR_MIPMAP_LINEAR, moderngl.LINEAR)

    def parameters():
        gl.BindTexture(TEXTURE_2D, depth.glo)
        values = np.zeros((6, 1), np.int32)
        for name, out in zip((0x2800, 0x2801, 0x2802, 0x884C, 0x884D, 0x813D), values, strict=True):
            gl.GetTexParameteriv(TEXTURE_2D, name, np.ctypeslib.as_ctypes(out))
        return values.tolist()

    before = parameters()
    assert_close(read(device, depth, channels=1), as_batch(depths))
    assert_close(read(device, depth), as_batch(depths).repeat(3, axis=1))
    assert parameters() == before


def test_srgb_gives_the_stored_values(ctx, device):
    pixels = np.arange(256, dtype=np.uint8).repeat(4).reshape(16, 16, 4)
    texture = ctx.texture((16, 16), 4, pixels.tobytes(), internal_format=0x8C43)
    assert_close(read(device, texture, channels=4), as_batch(pixels))


def test_order_normalisation_and_layout_there_and_back(ctx, device):
    mean, std = np.float32([0.4, 0.5, 0.6]), [0.2, 0.3, 0.25]
    options = {"channels": "bgr", "mean": mean, "std": std, "layout": "NHWC", "flip_y": False}
    values = read(device, texture_of(ctx, PIXELS), **options)
    assert_close(values, (PIXELS[None, :, :, 2::-1] / 255 - mean) / std)
    np.testing.assert_array_equal(write(device, values, dtype="f1", **options), PIXELS[..., :3])


@pytest.mark.parametrize("size", [(3, 2), (20, 13), (1, 1), (7, 9)])
def test_resizing_is_onnxs_linear_resize(ctx, device, size):
    values = read(device, texture_of(ctx, PIXELS), channels=4, size=size)
    assert_close(values, resized(as_batch(PIXELS), *size), 2e-6)


def test_a_letterboxed_batch_of_unlike_textures(ctx, device):
    wide, tall = random_pixels(4, 12, 3), random_pixels(18, 6, 3, np.float32)
    textures = [texture_of(ctx, wide), texture_of(ctx, tall)]
    expected = np.full((2, 3, 9, 9), 0.25, np.float32)
    expected[:1, :, 3:6] = resized(as_batch(wide), 9, 3)
    expected[1:, :, :, 3:6] = resized(as_batch(tall), 3, 9)
    values = read(device, textures, size=(9, 9), letterbox=True, fill=0.25, mean=1)
    assert_close(values, expected - 1, 1e-5)


@pytest.mark.parametrize("count", [16, 17, 260])
def test_a_batch_of_any_length(ctx, device, count):
    pictures = [random_pixels(1, 3, seed=seed) for seed in range(count)]
    batch = we.Tensor.from_texture([texture_of(ctx, p) for p in pictures], device=device)
    assert_close(batch.numpy(), np.concatenate([as_batch(p)[:, :3] for p in pictures]))


def test_a_texture_wider_than_the_devices_limit(ctx, device):
    pixels = random_pixels(3, 700)
    tensor = we.Tensor.from_texture(texture_of(ctx, pixels), device=device, channels=4)
    np.testing.assert_array_equal(pixels_of(tensor.to_texture(dtype="f1")), pixels)


def test_raw_names_without_mipmaps(ctx):
    with we.Device.attach() as device:
        source, target = gl.texture(PIXELS), gl.texture(np.zeros_like(PIXELS))
        tensor = we.Tensor.from_texture(np.uint32(source), device=device, channels=4)
        assert tensor.to_texture(into=target) == target
        np.testing.assert_array_equal(gl.pixels(target, PIXELS.shape), PIXELS)
        gl.BindTexture(TEXTURE_2D, source)
        gl.TexImage2D(TEXTURE_2D, 0, 0x1908, 1, 2, 0, 0x1908, 0x1401, bytes([255] * 8))
        assert_close(read(device, source), np.ones((1, 3, 2, 1)))


def test_a_new_texture_is_float32_with_the_tensors_channels(ctx, device):
    values = normal(1, 3, 5, 7)
    texture = we.Tensor(values).to_texture(device=device)
    assert (texture.size, texture.components, texture.dtype, texture.ctx) == ((7, 5), 3, "f4", ctx)
    np.testing.assert_array_equal(as_batch(pixels_of(texture)), values)


def test_a_dropped_texture_is_freed(ctx, device):
    tensor = we.Tensor(normal(5, 7)).to(device)
    released, dropped = tensor.to_texture(), tensor.to_texture()
    name = dropped.glo
    released.release()
    kept = ctx.texture((1, 1), 1)
    del released, dropped
    gc.collect()
    device.finish()
    assert (gl.IsTexture(name) & 0xFF, gl.IsTexture(kept.glo) & 0xFF) == (0, 1)


def test_views_masks_and_bytes_are_drawn(ctx, device):
    planes = normal(3, 7, 5)
    view = we.Tensor(planes).to(device).transpose((0, 2, 1))
    assert_close(as_batch(pixels_of(view.to_texture()))[0], planes.transpose(0, 2, 1), 0)
    grey = write(device, np.array([[0, 2], [4, 8]]), std=1 / 8, components=4, flip_y=False)
    assert grey.reshape(4, 4).tolist() == [[v, v, v, 1] for v in (0, 0.25, 0.5, 1)]
    assert write(device, np.array([[True, False]])).ravel().tolist() == [1, 0]
    np.testing.assert_array_equal(write(device, PIXELS, layout="NHWC", dtype="f1")[::-1], PIXELS)
    assert write(device, np.float32([[-1, 0.3, 9]]), dtype="f1").ravel().tolist()[::2] == [0, 255]


def test_what_cannot_be_read_is_refused(ctx, device):
    frame, released = texture_of(ctx, PIXELS), ctx.texture((1, 1), 4)
    released.release()
    for texture, options, message in [
        (ctx.texture_cube((2, 2), 4).glo, {}, "cube"),
        (ctx.texture3d((2, 2, 2), 4), {}, "Texture3D"),
        (released, {}, "released"),
        (99999, {}, "no texture 99999"),
        ([], {}, "at least one"),
        ([frame, ctx.texture((2, 2), 4)], {}, "give a size"),
        (frame, {"channels": 5}, "channels"),
        (frame, {"channels": "rgx"}, "channels"),
        (frame, {"layout": "CHW"}, "layout"),
        (frame, {"size": (0, 4)}, "size"),
        (frame, {"size": 224}, "size"),
        (frame, {"letterbox": True}, "needs a size"),
        (frame, {"mean": (1, 2)}, "each of 3"),
        (frame, {"std": 0}, "std"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            we.Tensor.from_texture(texture, device=device, **options)
    with pytest.raises(LimitError):
        we.Tensor.from_texture(frame, device=device, size=(10**5, 10**5))
    assert ctx.error == "GL_NO_ERROR"


def test_what_cannot_be_written_is_refused(ctx, device):
    image = normal(1, 3, 5, 7)
    for values, options, message in [
        (normal(2, 3, 5, 7), {}, "not one image"),
        (normal(1, 5, 5, 7), {}, "1 to 4 channels"),
        (image.astype(np.float64), {}, "float64"),
        (image, {"into": ctx.texture((5, 7), 4)}, "width and height"),
        (image, {"into": ctx.texture((7, 5), 4, dtype="u1")}, "integers"),
        (image, {"into": ctx.texture((7, 5), 4, samples=4)}, "to_framebuffer"),
        (image, {"into": ctx.depth_texture((7, 5))}, "colour texture"),
        (image, {"into": ctx.texture((7, 5), 4), "dtype": "f1"}, "new texture"),
        (image, {"channels": "rg"}, "3 channels"),
        (image, {"dtype": "u1"}, "dtype"),
        (image, {"device": None}, "on the host"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            we.Tensor(values).to_texture(**{"device": device} | options)
    assert ctx.error == "GL_NO_ERROR"
