"""Tensor.from_framebuffer and to_framebuffer, against OpenGL's own readback."""

import ctypes

import numpy as np
import pytest
from application import (
    as_batch,
    assert_close,
    egl_application,
    gl,
    random_pixels,
    resized,
    texture_of,
)
from PIL import Image

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.gl.platform.binding import current_binding

PIXELS = random_pixels(5, 7)
FRAMEBUFFER, RENDERBUFFER, COLOUR0, DEPTH = 0x8D40, 0x8D41, 0x8CE0, 0x8D00
TRIANGLE = """#version 330
void main() { gl_Position = vec4(gl_VertexID == 1 ? 1 : -1, gl_VertexID == 2 ? 1 : -1, 0, 1); }"""
ORANGE = "#version 330\nout vec4 colour; void main() { colour = vec4(1, 0.6, 0, 1); }"


def read(device, framebuffer, **options):
    before = device.stats()
    tensor = we.Tensor.from_framebuffer(framebuffer, device=device, **options)
    after = device.stats()
    assert after.bytes_uploaded == before.bytes_uploaded
    assert after.bytes_downloaded == before.bytes_downloaded
    return tensor.numpy()


def shown(framebuffer, attachment=0):
    data = framebuffer.read(components=4, attachment=attachment, dtype="f4")
    return as_batch(np.frombuffer(data, "f4").reshape(*framebuffer.size[::-1], 4))


def raw_framebuffer():
    name = gl.new("Framebuffers")
    gl.BindFramebuffer(FRAMEBUFFER, name)
    return name


def attach_renderbuffer(point, internal_format, samples=0, size=(7, 5)):
    name = gl.new("Renderbuffers")
    gl.BindRenderbuffer(RENDERBUFFER, name)
    gl.RenderbufferStorageMultisample(RENDERBUFFER, samples, internal_format, *size)
    gl.FramebufferRenderbuffer(FRAMEBUFFER, point, RENDERBUFFER, name)


def clear(*colour, depth=1.0):
    gl.Disable(0x0C11)
    gl.DepthMask(1)
    gl.ClearColor(*map(ctypes.c_float, colour))
    gl.ClearDepth(ctypes.c_double(depth))
    gl.Clear(0x4100)


@pytest.mark.parametrize("kind", ["renderbuffer", "texture"])
def test_samples_are_resolved_as_the_driver_resolves_them(ctx, attached, kind):
    scene = ctx.framebuffer(getattr(ctx, kind)((64, 36), 4, samples=4, dtype="f4"))
    scene.use()
    scene.clear(0.0, 0.2, 1.0)
    ctx.vertex_array(ctx.program(TRIANGLE, ORANGE), []).render(vertices=3)
    resolved = ctx.simple_framebuffer(scene.size, dtype="f4")
    ctx.copy_framebuffer(resolved, scene)
    assert len(np.unique(shown(resolved)[0, 0])) > 2
    assert_close(read(attached, scene, channels=4), shown(resolved))
    crops = read(attached, scene, channels=4, region=[(30, 8, 9, 9), (20, 20, 9, 9)])
    expected = shown(resolved)[0]
    assert_close(crops, np.array([expected[:, 19:28, 30:39], expected[:, 7:16, 20:29]]))


def test_any_attachment_is_read_and_the_read_buffer_stays(ctx, attached):
    floats, ids = random_pixels(5, 7, 2, np.float16), np.arange(35, dtype="i4") * -(2**25 + 1)
    depths = np.random.default_rng(0).random((5, 7, 1), np.float32)
    colours = [texture_of(ctx, PIXELS), texture_of(ctx, floats)]
    colours.append(ctx.texture((7, 5), 1, ids.tobytes(), dtype="i4"))
    colours[0].swizzle = "BGR1"  # It is no part of the attachment.
    scene = ctx.framebuffer(colours, ctx.depth_texture((7, 5), depths.tobytes()))
    gl.BindFramebuffer(FRAMEBUFFER, scene.glo)
    gl.ReadBuffer(COLOUR0 + 1)
    assert_close(read(attached, scene.glo, attachment=1, channels=2), as_batch(floats))
    assert_close(read(attached, scene, channels=4), as_batch(PIXELS))
    assert_close(read(attached, scene, attachment="depth", channels=1), as_batch(depths))
    found = read(attached, scene, attachment=2, channels=1, dtype="int32", flip_y=False)
    np.testing.assert_array_equal(found.ravel(), ids, strict=True)
    assert gl.get(0x0C02)[0] == COLOUR0 + 1


def test_multisampled_ids_and_depths(ctx, attached):
    for make, depth in [
        (ctx.texture, ctx.depth_texture),
        (ctx.renderbuffer, ctx.depth_renderbuffer),
    ]:
        scene = ctx.framebuffer(make((7, 5), 1, samples=4, dtype="u4"), depth((7, 5), samples=4))
        scene.use()
        gl.ClearBufferuiv(0x1800, 0, (ctypes.c_uint * 4)(2**31 + 1))
        gl.ClearBufferfv(0x1801, 0, (ctypes.c_float * 1)(0.25))
        assert (read(attached, scene, dtype="uint32") == 2**31 + 1).all()
        assert_close(read(attached, scene, attachment="depth"), np.full((1, 3, 5, 7), 0.25))


@pytest.mark.parametrize("samples", [0, 4])
def test_every_usual_format_of_renderbuffer(attached, samples):
    # Unsized RGB, RGBA8, RGB10_A2, RGBA16, R11F_G11F_B10F and sRGB, each with another depth.
    colours = 0x1907, 0x8058, 0x8059, 0x805B, 0x8C3A, 0x8C43
    depths = {0x1902: DEPTH, 0x81A5: DEPTH, 0x81A6: DEPTH, 0x8CAC: DEPTH}
    depths |= dict.fromkeys((0x88F0, 0x8CAD), 0x821A)
    for colour, (depth, point) in zip(colours, depths.items(), strict=True):
        name = raw_framebuffer()
        attach_renderbuffer(COLOUR0, colour, samples)
        attach_renderbuffer(point, depth, samples)
        clear(1, 0.25, 0, 1, depth=0.3)
        assert_close(read(attached, name)[0, :, 2, 3], np.array([1, 0.25, 0]), 2e-3)
        assert_close(read(attached, name, attachment="depth"), np.full((1, 3, 5, 7), 0.3), 2e-5)


def test_layers_levels_and_faces_of_textures(ctx, attached):
    pictures = np.array([random_pixels(4, 4, seed=seed) for seed in range(6)])
    expected = np.concatenate([as_batch(pixels)[:, :3] for pixels in pictures])
    array = ctx.texture_array((4, 4, 6), 4, pictures.tobytes())
    name = raw_framebuffer()
    gl.FramebufferTexture(FRAMEBUFFER, COLOUR0, array.glo, 0)
    assert_close(read(attached, name), expected)
    gl.FramebufferTextureLayer(FRAMEBUFFER, COLOUR0, array.glo, 0, 3)
    assert_close(read(attached, name), expected[3:4])
    cube = ctx.texture_cube((4, 4), 4, pictures.tobytes())
    gl.FramebufferTexture2D(FRAMEBUFFER, COLOUR0, 0x8515 + 2, cube.glo, 0)
    assert_close(read(attached, name), expected[2:3])
    pyramid = ctx.texture((8, 8), 4)
    pyramid.build_mipmaps()
    gl.TexSubImage2D(0x0DE1, 1, 0, 0, 4, 4, 0x1908, 0x1401, pictures[5].tobytes())
    gl.FramebufferTexture(FRAMEBUFFER, COLOUR0, pyramid.glo, 1)
    assert_close(read(attached, name), expected[5:])


def test_a_framebuffer_is_as_large_as_its_smallest_attachment(attached):
    name = raw_framebuffer()
    attach_renderbuffer(COLOUR0, 0x8058, size=(9, 4))
    attach_renderbuffer(DEPTH, 0x81A6, size=(6, 8))
    clear(1, 1, 1, 1)
    assert_close(read(attached, name), np.ones((1, 3, 4, 6)))


def test_a_batch_of_framebuffers(ctx, attached):
    large = random_pixels(9, 12)
    scenes, expected = [], []
    for pixels in (large, PIXELS, PIXELS // 2):
        scenes.append(ctx.simple_framebuffer(pixels.shape[1::-1]))
        ctx.copy_framebuffer(scenes[-1], ctx.framebuffer(texture_of(ctx, pixels)))
        expected.append(resized(as_batch(pixels), 7, 5))
    assert_close(read(attached, scenes, channels=4, size=(7, 5)), np.concatenate(expected), 2e-6)


def test_an_image_is_scaled_to_a_region_and_nothing_else_changes(ctx, attached):
    colours = [ctx.renderbuffer((20, 12), dtype="f4") for _ in range(2)]
    scene = ctx.framebuffer(colours, ctx.depth_renderbuffer((20, 12)))
    scene.clear(0.5, 0.5, 0.5, 0.5, depth=0.25)
    image, expected = we.Tensor(as_batch(PIXELS)).to(attached), shown(scene)
    image.to_framebuffer(scene, attachment=1, region=(3, 1, 16, 8))
    assert_close(shown(scene), expected, 0)
    expected[:, :, 3:11, 3:19] = resized(as_batch(PIXELS), 16, 8)
    assert_close(shown(scene, 1), expected, 2e-6)
    depths = scene.read(components=1, attachment=-1, dtype="f4")
    assert_close(np.frombuffer(depths, "f4"), np.full(240, 0.25))
    gl.BindFramebuffer(FRAMEBUFFER, scene.glo)
    assert [gl.get(0x8825 + i)[0] for i in range(3)] == [COLOUR0, COLOUR0 + 1, 0]

    image.to_framebuffer(scene.glo)
    assert_close(shown(scene), resized(as_batch(PIXELS), 20, 12), 2e-6)
    image.to_framebuffer(scene, region=(0, 10, 3, 2), antialias=True)
    planes = [Image.fromarray(p).resize((3, 2), Image.BILINEAR) for p in as_batch(PIXELS)[0]]
    assert_close(shown(scene)[0, :, :2, :3], np.array(planes))


def test_labels_are_drawn_without_blending(ctx, attached):
    scene = ctx.framebuffer(ctx.renderbuffer((4, 1), dtype="f4"))
    we.Tensor([[2, 8]]).to_framebuffer(scene, device=attached)
    assert shown(scene)[0, 0].tolist() == [[2, 2, 8, 8]]


def test_an_egl_surface_is_the_window():
    with egl_application():
        egl, binding = ctypes.CDLL("libEGL.so.1"), current_binding()
        display = ctypes.c_void_p(binding.handles[0])
        config, number = ctypes.c_void_p(), ctypes.c_int()

        def attributes(*values):
            return (ctypes.c_int * (len(values) + 1))(*values, 0x3038)

        # An 8-bit pbuffer for OpenGL, with depth.
        needs = attributes(0x3033, 1, 0x3040, 8, 0x3024, 8, 0x3025, 24)
        egl.eglChooseConfig(display, needs, ctypes.byref(config), 1, ctypes.byref(number))
        egl.eglCreatePbufferSurface.restype = egl.eglCreateContext.restype = ctypes.c_void_p
        size = attributes(0x3057, 7, 0x3056, 5)
        surface = ctypes.c_void_p(egl.eglCreatePbufferSurface(display, config, size))
        context = ctypes.c_void_p(egl.eglCreateContext(display, config, None, None))
        assert egl.eglMakeCurrent(display, surface, surface, context)
        with we.Device.attach() as device:
            clear(1, 0, 1, 1, depth=0.5)
            assert read(device, 0)[0, :, 0, 0].tolist() == [1, 0, 1]
            assert_close(read(device, 0, attachment="depth"), np.full((1, 3, 5, 7), 0.5))
            we.Tensor(as_batch(PIXELS)).to_framebuffer(0, device=device)
        pixels = np.zeros_like(PIXELS)
        gl.ReadPixels(0, 0, 7, 5, 0x1908, 0x1401, ctypes.c_void_p(pixels.ctypes.data))
        egl.eglDestroyContext(display, context)
        egl.eglDestroySurface(display, surface)
    np.testing.assert_array_equal(pixels[..., :3], PIXELS[..., :3])


def test_what_is_wrong_with_a_framebuffer_is_named(ctx, attached):
    scene, released = ctx.framebuffer(texture_of(ctx, PIXELS)), ctx.simple_framebuffer((1, 1))
    released.release()
    empty, mixed = raw_framebuffer(), raw_framebuffer()
    attach_renderbuffer(COLOUR0, 0x8058, 4)
    attach_renderbuffer(DEPTH, 0x81A6)
    image = we.Tensor(as_batch(PIXELS)).to(attached)
    for framebuffer, options, message in [
        (empty, {}, "incomplete: it has no attachments"),
        (mixed, {}, "incomplete: its attachments differ in their samples"),
        (0, {}, "no window"),
        (99999, {}, "no framebuffer 99999"),
        (released, {}, "released"),
        (scene.color_attachments[0], {}, "not a Texture"),
        (scene, {"attachment": 1}, r"no attachment 1, only \[0\]"),
        (scene, {"attachment": "depth"}, "no attachment 'depth'|only a colour"),
        (scene, {"attachment": "colour"}, "a number or 'depth'"),
        (scene, {"region": (1, 0, 7, 5)}, "outside the frame, which is 7 x 5"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            read(attached, framebuffer, **options)
        with pytest.raises(InvalidArgumentError, match=message):
            image.to_framebuffer(framebuffer, **options)
    with pytest.raises(InvalidArgumentError, match="integers"):
        image.to_framebuffer(ctx.simple_framebuffer((2, 2), dtype="u1"))
    with pytest.raises(InvalidArgumentError, match="one region"):
        image.to_framebuffer(scene, region=[(0, 0, 1, 1)] * 2)
    assert ctx.error == "GL_NO_ERROR"
