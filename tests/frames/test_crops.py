"""Regions, layers, types and antialiasing on the way in, and the way back to the frame."""

import numpy as np
import pytest
from application import as_batch, assert_close, random_pixels, resized, texture_of
from PIL import Image
from support import make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, UnsupportedError

PIXELS = random_pixels(20, 30)
IDS = np.random.default_rng(0).integers(0, 2**32, (4, 6, 2), np.uint32)


@pytest.fixture(scope="module")
def frame(ctx):
    return texture_of(ctx, PIXELS)


def cropped(x, y, width, height):
    return as_batch(PIXELS[y : y + height, x : x + width, :3])


def test_a_uint8_model_is_fed_the_frames_own_bytes(frame, attached):
    x = we.Tensor.from_texture(frame, device=attached, layout="NHWC", dtype="uint8")
    np.testing.assert_array_equal(x.numpy(), PIXELS[None, ::-1, :, :3], strict=True)
    model = make_model(node("BitwiseNot", "x"), {"x": x.numpy()})
    (y,) = we.InferenceSession(model, device=attached).run(None, {"x": x})
    np.testing.assert_array_equal(y, 255 - x.numpy())


def test_narrow_types_round_and_uint8_saturates(ctx, attached):
    pixels = random_pixels(5, 7, 3, np.float32)
    texture, values = texture_of(ctx, pixels), as_batch(pixels)
    for dtype, expected in {"f2": values, "u1": np.rint(255 * values.clip(0, 1))}.items():
        x = we.Tensor.from_texture(texture, device=attached, dtype=np.dtype(dtype))
        np.testing.assert_array_equal(x.numpy(), expected.astype(dtype), strict=True)


def test_a_region_counts_from_the_bottom_left(frame, attached):
    options = {"device": attached, "region": (8, 2, 15, 11)}
    assert_close(we.Tensor.from_texture(frame, **options), cropped(8, 2, 15, 11))
    upside_down = we.Tensor.from_texture(frame, flip_y=False, **options)
    assert_close(upside_down, cropped(8, 2, 15, 11)[:, :, ::-1])


@pytest.mark.parametrize("count", [0, 1, 35])
def test_regions_make_a_batch_of_crops(frame, attached, count):
    regions = np.random.default_rng(count).integers((0, 0, 1, 1), (15, 10, 16, 11), (count, 4))
    batch = we.Tensor.from_texture(frame, device=attached, region=regions, size=(7, 5))
    expected = [resized(cropped(*region), 7, 5)[0] for region in regions]
    assert_close(batch, np.reshape(expected, (count, 3, 5, 7)), 2e-6)


def test_each_frame_may_have_its_own_region_or_share_one(ctx, frame, attached):
    frames, regions = [frame, texture_of(ctx, PIXELS[2:])], [(1, 3, 4, 5), (9, 0, 4, 5)]
    batch = we.Tensor.from_texture(frames, device=attached, region=regions)
    assert_close(batch, np.concatenate([cropped(1, 3, 4, 5), cropped(9, 2, 4, 5)]))
    batch = we.Tensor.from_texture(frames, device=attached, region=regions[0])
    assert_close(batch, np.concatenate([cropped(1, 3, 4, 5), cropped(1, 5, 4, 5)]))


@pytest.mark.parametrize("size", [(7, 4), (1, 1), (40, 3), (25, 17)])
def test_antialiasing_is_pillows_bilinear_filter(frame, attached, size):
    region = 2, 1, 25, 17
    x = we.Tensor.from_texture(frame, device=attached, region=region, size=size, antialias=True)
    planes = [Image.fromarray(plane).resize(size, Image.BILINEAR) for plane in cropped(*region)[0]]
    assert_close(x, np.array(planes)[None])


def test_a_shrunk_frame_keeps_its_thin_lines(ctx, attached):
    pixels = np.zeros((1080, 1920, 4), np.uint8)
    pixels[:, ::12] = 255
    texture = texture_of(ctx, pixels)
    x = we.Tensor.from_texture(texture, device=attached, size=(160, 90), antialias=True)
    assert x.numpy().mean() == pytest.approx(1 / 12, rel=0.05)


def test_a_frame_shrinks_by_more_than_one_loop_can_average(ctx, attached):
    pixels = random_pixels(300, 400, 1) // 4 + np.arange(300)[:, None, None] // 2
    texture = texture_of(ctx, pixels.astype(np.uint8))
    regions = [(0, 0, 400, 300), (5, 9, 20, 15), (100, 100, 200, 150)]
    options = {"size": (3, 4), "letterbox": True, "antialias": True, "mean": 1}
    x = we.Tensor.from_texture(texture, device=attached, region=regions, channels=1, **options)
    for found, (left, low, width, height) in zip(x.numpy(), regions, strict=True):
        plane = np.float32(pixels[low : low + height, left : left + width, 0][::-1] / 255)
        expected = np.pad(Image.fromarray(plane).resize((3, 2), Image.BILINEAR), [(1, 1), (0, 0)])
        assert_close(found[0], expected - 1, 1e-5)


def test_a_first_pass_that_happens_to_have_the_tensors_size(ctx, attached):
    pixels = random_pixels(64, 4096, 1)
    options = {"size": (4, 64), "letterbox": True, "antialias": True, "channels": 1}
    x = we.Tensor.from_texture(texture_of(ctx, pixels), device=attached, **options).numpy()
    expected = np.array(Image.fromarray(as_batch(pixels)[0, 0]).resize((4, 1), Image.BILINEAR))
    assert_close(x[0, 0], np.pad(expected, [(31, 32), (0, 0)]), 1e-5)


@pytest.mark.parametrize("code", ["u4", "i2"])
def test_integers_are_exact_and_never_blended(ctx, attached, code):
    ids = IDS.astype(code)
    texture = ctx.texture((6, 4), 2, ids.tobytes(), dtype=code)
    options = {"device": attached, "channels": 2, "layout": "NHWC", "flip_y": False}
    fill = int(ids[0, 0, 0])
    x = we.Tensor.from_texture(
        texture, dtype=ids.dtype, size=(12, 10), letterbox=True, fill=fill, **options
    )
    doubled = ids.repeat(2, 0).repeat(2, 1)
    expected = np.pad(doubled, [(1, 1), (0, 0), (0, 0)], constant_values=fill)
    np.testing.assert_array_equal(x.numpy()[0], expected, strict=True)
    np.testing.assert_allclose(we.Tensor.from_texture(texture, **options).numpy()[0], ids, 2e-7)


def test_the_layers_of_an_array_texture_are_a_batch(ctx, attached):
    pictures = [random_pixels(3, 5, seed=seed) for seed in range(20)]
    cameras = ctx.texture_array((5, 3, 20), 4, np.array(pictures).tobytes())
    expected = np.concatenate([as_batch(pixels)[:, :3] for pixels in pictures])
    assert_close(we.Tensor.from_texture(cameras, device=attached), expected)
    chosen = we.Tensor.from_texture(cameras.glo, device=attached, layer=[7, 2])
    assert_close(chosen, expected[[7, 2]])


def test_astype_stays_on_the_gpu(frame, attached):
    values = 100 * normal(2, 3, 5)
    x, before = we.Tensor(values).to(attached).transpose((2, 0, 1)), attached.stats()
    results = {name: x.astype(name) for name in ("float16", "int64", "bool", "float32")}
    assert attached.stats().bytes_downloaded == before.bytes_downloaded
    attached.frames.free_idle()
    for name, result in results.items():
        on_host, expected = we.Tensor(values).astype(name), values.astype(name)
        assert (result.location, on_host.location) == ("gpu", "cpu")
        np.testing.assert_array_equal(result.numpy(), expected.transpose(2, 0, 1), strict=True)
        np.testing.assert_array_equal(on_host.numpy(), expected, strict=True)
    with pytest.raises(UnsupportedError, match="complex64"):
        x.astype("complex64")


@pytest.mark.parametrize("flip_y", [True, False])
def test_what_is_found_in_a_letterboxed_region_maps_back_to_the_frame(ctx, attached, flip_y):
    pixels = np.zeros((40, 60, 1), np.uint8)
    pixels[10:18, 20:32] = 255
    options = {"device": attached, "channels": 1, "flip_y": flip_y}
    texture = texture_of(ctx, pixels)
    x = we.Tensor.from_texture(
        texture, region=(8, 6, 48, 24), size=(24, 24), letterbox=True, **options
    )
    found = x.numpy()[0, 0] > 0.5
    rows, columns = np.nonzero(found)
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert x.boxes_to_frame(box).tolist() == [20, 10, 12, 8]
    # Boxes that reach into the bars, or lie there, are still regions that can be read.
    assert x.boxes_to_frame([[-9, -9, 99, 99]]).tolist() == [[8, 6, 48, 24]]
    assert x.boxes_to_frame([3, 0, 3, 1]).tolist() == [14, 29 if flip_y else 6, 1, 1]
    assert x.boxes_to_frame([]).shape == (0, 4)
    whole = we.Tensor.from_texture(texture, **options).numpy()[0, 0] > 0.5
    for mask in (found, found[::2, ::2]):
        np.testing.assert_array_equal(x.masks_to_frame(mask).numpy(), whole, strict=True)


def test_each_image_of_a_batch_maps_back_to_its_own_region(frame, attached):
    regions = [(2, 4, 12, 6), (20, 0, 9, 18)]
    x = we.Tensor.from_texture(frame, device=attached, region=regions, size=(6, 6), letterbox=True)
    assert x.boxes_to_frame([[0, 0, 6, 6]] * 2).tolist() == list(map(list, regions))
    assert x.boxes_to_frame([[0, 0, 6, 6]], image=1).tolist() == [list(regions[1])]
    values, expected = x.numpy(), np.zeros((2, 3, 20, 30))
    expected[:1, :, 10:16, 2:14] = resized(values[:1, :, 1:4].copy(), 12, 6)
    expected[1:, :, 2:, 20:29] = resized(values[1:, :, :, 1:4].copy(), 9, 18)
    assert_close(x.masks_to_frame(x), expected, 1e-5)
    assert_close(x.masks_to_frame(values[1], image=1), expected[1], 1e-5)
    for call, message in [
        (lambda: x.boxes_to_frame([0, 0, 6, 6]), "first axis"),
        (lambda: x.boxes_to_frame([0, 0, 6, 6], image=2), "no image 2"),
        (lambda: x.boxes_to_frame([[0, 0, 6]] * 2), "four finite"),
        (lambda: x.boxes_to_frame([[0, 0, 6, np.nan]] * 2), "four finite"),
        (lambda: x.masks_to_frame(values[0]), "first axis"),
        (lambda: x.masks_to_frame([1.0]), "a height and a width"),
        (lambda: we.Tensor(values).boxes_to_frame([]), "knows its frame"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            call()


def test_wrong_options_are_refused(ctx, frame, attached):
    ids = ctx.texture((30, 20), 1, dtype="u2")
    for texture, options, message in [
        (frame, {"region": (20, 0, 11, 5)}, "outside the frame, which is 30 x 20"),
        (frame, {"region": [(0, 0, 1, 1), (0, -1, 1, 1)]}, "outside"),
        (frame, {"region": (0, 0, 0, 5), "size": (4, 4), "letterbox": True}, "empty"),
        (frame, {"region": (0, 0, 1.5, 5)}, "whole pixels"),
        (frame, {"region": (0, 0, 5)}, "whole pixels"),
        (frame, {"region": "all"}, "whole pixels"),
        (frame, {"region": [(0, 0, 1, 1), (0, 0, 2, 2)]}, "give a size"),
        (frame, {"region": []}, "give a size"),
        ([frame] * 3, {"region": [(0, 0, 1, 1)] * 2}, "2 regions came for 3"),
        (frame, {"layer": 1}, "no layer 1"),
        (frame, {"layer": 0.5}, "layer must be"),
        (frame, {"dtype": "int32"}, "astype"),
        (ids, {"dtype": "uint8"}, "holds uint16"),
        (ids, {"dtype": "int32", "mean": 1}, "need floats"),
        (ids, {"dtype": "uint16", "fill": -1}, "fill"),
        (ids, {"antialias": True}, "antialiased"),
        ([frame, ids], {}, "cannot mix"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            we.Tensor.from_texture(texture, device=attached, **options)
    assert ctx.error == "GL_NO_ERROR"
