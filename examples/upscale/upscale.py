"""Render at low resolution and double it with a network, all in the renderer's own context.

    python examples/upscale/upscale.py [--output upscaled.png]

The frame goes from texture to tensor to texture. It is read back only to score and save it.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scene import Photographer, headless_context, to_image

import webgl_engine as we

WIDTH, HEIGHT = 320, 180
ZOOM = 4


def psnr(image: Image.Image, reference: Image.Image) -> float:
    error = np.asarray(image, float) - np.asarray(reference, float)
    return float(10 * np.log10(255**2 / np.mean(error**2)))


def side_by_side(images: dict[str, Image.Image]) -> Image.Image:
    """Each image under its caption and above a magnified view of its middle."""
    width, height, caption_height, gap = 2 * WIDTH, 2 * HEIGHT, 40, 6
    size = (len(images) * (width + gap) - gap, caption_height + 2 * height + gap)
    sheet = Image.new("RGB", size, "white")
    left, top = (width - width // ZOOM) // 2, (height - height // ZOOM) // 2
    for column, (caption, image) in enumerate(images.items()):
        x = column * (width + gap)
        detail = image.crop((left, top, width - left, height - top))
        ImageDraw.Draw(sheet).text((x + 4, 6), caption, "black", ImageFont.load_default(24))
        sheet.paste(image, (x, caption_height))
        sheet.paste(detail.resize(image.size, Image.Resampling.NEAREST), (x, size[1] - height))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description="Upscale rendered frames on the GPU.")
    parser.add_argument("--output", type=Path, default=Path("upscaled.png"))
    parser.add_argument("seeds", type=int, nargs="*", default=[1, 2, 3, 4], help="scenes to draw")
    args = parser.parse_args()

    ctx = headless_context()
    photographer = Photographer(ctx, (WIDTH, HEIGHT))
    screen = ctx.texture((2 * WIDTH, 2 * HEIGHT), 4)
    device = we.Device.attach(ctx)
    session = we.InferenceSession(Path(__file__).with_name("upscaler.onnx"), device=device)

    for seed in args.seeds:
        frame = photographer.small.draw(seed)
        tensor = we.Tensor.from_texture(frame, device=device)
        (upscaled,) = session.run_tensors(None, {"frame": tensor})
        upscaled.to_texture(into=screen)

        reference = photographer.reference(seed)
        bicubic = to_image(frame).resize(reference.size, Image.Resampling.BICUBIC)
        images = {
            f"{name} {psnr(image, reference):.2f} dB": image
            for name, image in (("bicubic", bicubic), ("network", to_image(screen)))
        }
        print(f"scene {seed}: {', '.join(images)}")

    side_by_side({**images, "reference": reference}).save(args.output)
    print(f"Saved the last scene as {args.output}, drawn by {device.renderer}")


if __name__ == "__main__":
    main()
