"""Pictures as cameras, scanners, editors and depth sensors save them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from cli_support import PIXELS, levels_in, save_identity, save_model
from PIL import ExifTags, Image, ImageCms, ImageOps
from support import assert_same

DEPTHS = np.linspace(500, 2500, 48).astype(np.uint16).reshape(6, 8)


def picture(kind):
    """An image as some program saves it, the options to save it with, and the pixels meant."""
    image, grey = Image.fromarray(PIXELS), PIXELS[..., :1].repeat(3, 2)
    if kind == "grey":
        return image.getchannel(0), {}, grey
    if kind == "16-bit":
        return Image.fromarray(PIXELS[..., 0] * np.uint16(257)), {}, grey
    if kind == "1-bit":
        return Image.fromarray(PIXELS[..., 0] > 127), {}, (grey > 127) * 255
    if kind == "palette":
        return image.quantize(256), {}, PIXELS
    if kind == "cmyk":
        return image.convert("CMYK"), {"format": "TIFF"}, PIXELS
    if kind == "rotated":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        return image.rotate(90, expand=True), {"exif": exif}, PIXELS
    holed = PIXELS.copy()
    holed[0, 0] = 255
    if kind == "transparent palette":
        indexed = image.quantize(256)
        return indexed, {"transparency": indexed.getpixel((0, 0))}, holed
    image.putalpha(255)
    image.putpixel((0, 0), (1, 2, 3, 0))
    return image, {}, holed


@pytest.mark.parametrize(
    "kind",
    ["grey", "16-bit", "1-bit", "palette", "cmyk", "rotated", "transparent palette", "alpha"],
)
def test_run_reads_images_as_people_save_them(cli, kind):
    image, options, meant = picture(kind)
    image.save("in.PNG", **options)
    save_identity("float[n, 3, h, w]")
    cli("run m.onnx in.PNG -o out.npy")
    assert_same(np.load("out.npy"), np.float32(meant.transpose(2, 0, 1)[None] / 255))


@pytest.mark.parametrize(
    ("kind", "options", "mode"),
    [
        ("float[n, 3, h, w]", "", "RGB"),
        ("float[?, ?, ?, ?]", "--bgr --white 255", "RGB"),
        ("uint8[1, h, w, 3]", "", "RGB"),
        ("float16[3, h, w]", "", "RGB"),
        ("int32[h, w, 4]", "--bgr", "RGBA"),
        ("float[1, 1, h, w]", "", "L"),
        ("double[h, w]", "", "L"),
    ],
)
def test_an_image_survives_any_axis_order(cli, kind, options, mode):
    image = Image.fromarray(np.tile(PIXELS, (2, 1, 1)))
    image.save("in.png")
    save_identity(kind)
    cli(f"run m.onnx in.png -o out.png {options}")
    with Image.open("out.png") as saved:
        assert_same(np.asarray(saved), np.asarray(image.convert(mode)))


def test_an_image_is_resized_and_normalised(cli):
    Image.new("RGB", (9, 9), (255, 0, 51)).save("in.png")
    save_identity("float[1, 3, 2, w]")
    cli("run m.onnx in.png --axis w=5 --mean 0.5,0,0.1 --std 0.5 --bgr -o out.npy")
    assert_same(np.load("out.npy"), np.float32([0.2, 0, 1]).repeat(10).reshape(1, 3, 2, 5))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "mpo"])
@pytest.mark.parametrize("orientation", [2, 5, 8])
def test_a_picture_is_turned_upright_once(cli, suffix, orientation):
    stored, exif = Image.fromarray(np.kron(PIXELS, np.ones((16, 16, 1), np.uint8))), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    second = (
        {"save_all": True, "append_images": [ImageOps.invert(stored)]} if suffix == "mpo" else {}
    )
    stored.save(f"in.{suffix}", exif=exif, lossless=True, **second)
    save_identity("uint8[h, w, 3]")
    cli(f"run m.onnx in.{suffix} -o out.npy")
    meant = {2: PIXELS[:, ::-1], 5: PIXELS.swapaxes(0, 1), 8: np.rot90(PIXELS)}[orientation]
    np.testing.assert_allclose(np.load("out.npy")[8::16, 8::16], meant, atol=12)


def profile_with_red_and_blue_exchanged():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def linear_grey_profile():
    srgb = profile_with_red_and_blue_exchanged()
    header = srgb[4:16] + b"GRAY" + srgb[20:128]
    body = struct.pack(">I4sII4s8x", 1, b"kTRC", 144, 12, b"curv")
    return struct.pack(">I", 128 + len(body)) + header + body


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(cli, mode):
    image = Image.fromarray(PIXELS).quantize(256).convert(mode)
    if mode == "RGBA":
        image.putalpha(100)
    image.save("in.png", icc_profile=profile_with_red_and_blue_exchanged())
    save_identity("uint8[h, w, 4]")
    cli("run m.onnx in.png -o out.npy")
    np.testing.assert_allclose(np.load("out.npy")[..., :3], PIXELS[..., ::-1], atol=1)
    assert (np.load("out.npy")[..., 3] == (100 if mode == "RGBA" else 255)).all()


def test_a_grey_profile_is_applied(cli):
    Image.new("L", (5, 5), 55).save("in.tif", icc_profile=linear_grey_profile())
    save_identity("uint8[h, w]")
    cli("run m.onnx in.tif -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), 128, atol=1)


@pytest.mark.parametrize("profile", [b"torn", linear_grey_profile()], ids=["torn", "grey"])
def test_a_useless_profile_is_ignored_with_a_warning(job, profile):
    Image.fromarray(PIXELS).save("in.png", icc_profile=profile)
    save_identity("uint8[1, h, w, 3]")
    assert "in.png: the colour profile is ignored" in job("in.png -o out/")[1]
    assert_same(levels_in("out/in.png"), PIXELS)


def save_depths(name):
    if name == "big-endian.tif":
        Image.fromarray(DEPTHS.astype(">u2")).save(name)
    elif name == "32-bit.tif":
        Image.fromarray(DEPTHS.astype(np.int32)).save(name)
    elif name == "white-is-zero.tif":
        Image.fromarray(65535 - DEPTHS).save(name, tiffinfo={262: 0})
    else:
        Image.fromarray(DEPTHS).save(name, compression="tiff_lzw")


@pytest.mark.parametrize(
    "name",
    ["a.png", "a.pgm", "a.jp2", "a.tif", "big-endian.tif", "32-bit.tif", "white-is-zero.tif"],
)
def test_16_bits_reach_a_16_bit_input_as_they_are(cli, name):
    save_depths(name)
    save_identity("uint16[1, 1, h, w]")
    cli(f"run m.onnx {name} -o out.npy")
    assert_same(np.load("out.npy")[0, 0], DEPTHS)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("float[1, 1, h, w]", "--white 65535 -o in.tif"),
        ("float[1, 1, h, w]", "-o in.tif"),
        ("uint16[h, w]", "-o in.tif"),
        ("float[1, 1, h, w]", "-o ./ --suffix tif"),
    ],
)
def test_16_bits_are_saved_again(cli, kind, options):
    save_depths("in.png")
    save_identity(kind)
    cli(f"run m.onnx in.png {options}")
    assert_same(levels_in("in.tif"), DEPTHS)


def test_16_bits_become_8_by_scaling(cli, job):
    save_depths("in.png")
    save_identity("uint8[h, w]")
    cli("run m.onnx in.png -o out.npy")
    assert_same(np.load("out.npy"), np.uint8(np.rint(DEPTHS / 257)))
    save_identity("uint16[h, w]")
    assert "saved with 8 bits" in job("in.png -o out/ --suffix bmp")[1]
    assert_same(levels_in("out/in.bmp"), np.load("out.npy"))


def test_depths_from_a_photograph_are_saved_with_16_bits(cli):
    Image.fromarray(PIXELS[..., 0]).save("in.png")
    save_model("(uint8[h, w] x) => (uint16[h, w] y) { w = Cast<to = 4>(x)  y = Mul(w, w) }")
    cli("run m.onnx in.png -o out.png")
    assert_same(levels_in("out.png"), PIXELS[..., 0].astype(np.uint16) ** 2)


def test_16_bits_stay_in_range_when_resized(cli):
    Image.fromarray(np.tile(np.uint16([65535] * 31 + [0] * 33), (64, 1))).save("in.png")
    save_identity("float[1, 1, 48, 48]")
    cli("run m.onnx in.png -o out.npy")
    assert (np.load("out.npy").min(), np.load("out.npy").max()) == (0, 1)


def test_16_bit_colour_keeps_its_scale_and_says_what_it_loses(job):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    deep = PIXELS * np.uint16(257)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep)
    chunks = b"IHDR" + struct.pack(">IIBB3x", 6, 4, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND"
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    save_identity("uint16[h, w, 3]")
    assert "only the upper 8 bits" in job("in.png -o out/ --suffix npy")[1]
    assert_same(np.load("out/in.npy"), deep)


def test_a_float_tiff_keeps_its_values(cli):
    metres = np.float32(DEPTHS / 1000)
    metres[0, :2] = np.nan, -1
    Image.fromarray(metres).save("in.tif")
    save_identity("float[1, 1, h, w]")
    cli("run m.onnx in.tif -o out.tif")
    np.testing.assert_array_equal(levels_in("out.tif"), metres)


@pytest.mark.parametrize(("size", "options"), [("b", "--axis b=4"), ("4", "")])
def test_a_picture_fills_the_batch(cli, size, options):
    Image.fromarray(PIXELS).save("in.png")
    save_identity(f"uint8[{size}, h, w, 3]")
    cli(f"run m.onnx in.png {options} -o out.npy")
    assert_same(np.load("out.npy"), np.stack([PIXELS] * 4))
    cli(f"run m.onnx in.png {options} -o out.png")
    assert_same(levels_in("out.png"), PIXELS)


def test_a_letterbox_keeps_proportions_and_is_cut_from_a_saved_picture(cli):
    Image.new("RGB", (40, 20), (200, 0, 50)).save("in.png")
    save_identity("uint8[1, 8, 8, 3]")
    report = cli("run m.onnx in.png --letterbox --letterbox-fill 114 -o out.npy --json")
    assert report["letterbox"] == {"size": [40, 20], "box": [0, 2, 8, 4]}
    meant = np.full((1, 8, 8, 3), 114, np.uint8)
    meant[0, 2:6] = 200, 0, 50
    assert_same(np.load("out.npy"), meant)
    assert "lies at (0, 2) and is 8 x 4" in cli("run m.onnx in.png --letterbox -o out.png")
    assert_same(levels_in("out.png"), meant[0, 2:6])
    save_identity("uint8[1, 5, w, 3]")
    assert cli("run m.onnx in.png --letterbox --json")["inputs"] == {"x": [1, 5, 10, 3]}
