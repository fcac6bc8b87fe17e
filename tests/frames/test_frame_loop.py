"""A steady loop of render, infer and draw."""

import dataclasses
import functools
import gc
import logging
import sys

import numpy as np
import pytest
from application import (
    MODES,
    NETWORK,
    as_batch,
    egl_application,
    expected_from,
    infer,
    pixels_of,
    random_pixels,
    texture_of,
)
from support import make_model, node, resident_bytes

import webgl_engine as we

COVER = """#version 330
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }"""
WAVES = """#version 330
uniform float time;
out vec4 colour;
void main() { colour = 0.5 + 0.5 * sin(time + gl_FragCoord.xyxy * vec4(0.7, 1.3, 2.1, 0)); }"""
SHOW = """#version 330
uniform sampler2D picture;
out vec4 colour;
void main() { colour = texelFetch(picture, ivec2(gl_FragCoord.xy), 0); }"""


@pytest.fixture
def ctx():
    with egl_application() as context:
        yield context


@pytest.mark.parametrize("frames", [60, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("output", ["into", "new"])
@pytest.mark.parametrize("mode", MODES)
def test_it_moves_compiles_and_grows_nothing(ctx, mode, output, frames, caplog):
    size = (13, 9)
    frame, canvas, screen = (ctx.texture(size, 4, dtype=dtype) for dtype in ("f1", "f4", "f4"))
    scene, window = ctx.framebuffer(frame), ctx.framebuffer(screen)
    waves, show = (ctx.vertex_array(ctx.program(COVER, code), []) for code in (WAVES, SHOW))

    def run(count):
        for number in range(count):
            scene.use()
            waves.program["time"] = number
            waves.render(vertices=3)
            window.use()
            picture = infer(session, frame).to_texture(into=canvas if output == "into" else None)
            picture.use(0)
            show.render(vertices=3)
        ctx.finish()
        return device.stats(), sys.getallocatedblocks(), resident_bytes()

    with we.Device.attach(ctx, **MODES[mode]) as device:
        session = we.InferenceSession(NETWORK, device=device, fallback="error")
        gc.disable()  # A frame must free its own garbage.
        try:
            before, blocks_before, resident_before = run(max(frames // 4, 80))
            with caplog.at_level(logging.DEBUG, "webgl_engine.gl.objects.pool"):
                run(3)
            after, blocks_after, resident_after = run(frames)
        finally:
            gc.enable()
        tensor, start = we.Tensor.from_texture(frame, device=device), device.stats().dispatches
        session.run_tensors(None, {"x": tensor})
        in_network = device.stats().dispatches - start
        assert we.InferenceHandler(device).is_cached(tensor, we.Layout.packed(1))
    assert "reusing" in caplog.text
    assert "created" not in caplog.text
    assert after.dispatches - before.dispatches == (frames + 3) * (1 + in_network + 1)
    assert after == dataclasses.replace(before, dispatches=after.dispatches)
    assert blocks_after - blocks_before < 2000
    assert resident_after - resident_before < 8 << 20
    shown = as_batch(pixels_of(screen))[:, :3]
    np.testing.assert_allclose(shown, expected_from(pixels_of(frame)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_outputs_stay_valid_and_feed_back_as_state(ctx, mode):
    pictures = [random_pixels(5, 7, 3, seed=seed) for seed in range(4)]
    first = as_batch(pictures[0])
    model = make_model(node("Add", "x state"), {"x": first, "state": first})
    with we.Device.attach(ctx, **MODES[mode]) as device:
        session, totals = we.InferenceSession(model, device=device), [np.zeros_like(first)]
        for pixels in pictures:
            x = we.Tensor.from_texture(texture_of(ctx, pixels), device=device)
            totals += session.run_tensors(None, {"x": x, "state": totals[-1]})
        session.close()
        expected = np.cumsum([as_batch(pixels) for pixels in pictures], axis=0)
        np.testing.assert_allclose([total.numpy() for total in totals[1:]], expected, atol=1e-5)


@pytest.mark.parametrize("stage", ["compute", "fragment"])
def test_regions_that_change_in_every_frame_build_nothing(ctx, stage, caplog):
    scene, random = ctx.simple_framebuffer((64, 48), samples=4), np.random.default_rng(0)

    def run(count):
        x = we.Tensor.from_framebuffer(scene, device=device, size=(16, 16), letterbox=True)
        regions = x.boxes_to_frame(random.uniform(0, 16, (count, 4)))
        options = {"region": regions, "size": (8, 8), "antialias": True, "dtype": "uint8"}
        crops = we.Tensor.from_framebuffer(scene, device=device, **options).astype("float32")
        assert session.run_tensors(None, {"x": crops})[0].shape == (count, 3, 8, 8)
        for region in regions[:2]:
            x.to_framebuffer(scene, region=region)

    with we.Device.attach(ctx, stage=stage) as device:
        model = make_model(node("Relu", "x"), {"x": np.zeros((1, 1, 1, 1), "f4")})
        session = we.InferenceSession(model, device=device, fallback="error")
        for count in (40, 0, 1, 2, 40):
            run(count)
        before = device.stats()
        with caplog.at_level(logging.DEBUG, "webgl_engine.gl.objects.pool"):
            for count in random.integers(0, 41, 30):
                run(count)
        after = device.stats()
    assert "created" not in caplog.text
    assert after == dataclasses.replace(before, dispatches=after.dispatches)


def test_large_and_small_regions_share_a_texture_unless_they_are_kept(ctx):
    frame = ctx.texture((1024, 600), 4)
    with we.Device.attach(ctx) as device:
        read = functools.partial(we.Tensor.from_texture, frame, device=device)
        read()
        large = device.stats().texture_bytes
        kept = [read(region=(0, 0, 2, 2))]
        assert device.stats().texture_bytes == large
        kept += [read(region=(0, 0, 2, 2)) for _ in range(8)]
        for _ in range(3):
            read()
            kept.append(read(region=(0, 0, 2, 2)))
        assert device.stats().texture_bytes < 2.1 * large


def test_a_window_that_keeps_growing_leaves_little_idle(ctx):
    with we.Device.attach(ctx) as device:
        for side in range(40, 200, 4):
            we.Tensor.from_texture(ctx.texture((side, side), 4), device=device)
        assert device.stats().texture_bytes < 1.5 * 16 * side**2


def test_closing_the_session_frees_the_textures_kept_for_frames(ctx):
    frame = texture_of(ctx, random_pixels(5, 7))
    with we.Device.attach(ctx) as device:
        with we.InferenceSession(NETWORK, device=device) as session:
            kept = we.Tensor.from_texture(frame, device=device)
            infer(session, frame)
            we.Tensor.from_framebuffer(ctx.simple_framebuffer((2, 2)), device=device)
        np.testing.assert_allclose(kept.numpy(), as_batch(pixels_of(frame))[:, :3], atol=1e-6)
        del kept
        assert device.stats().texture_bytes == 0
