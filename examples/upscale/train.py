"""Train the 2x upscaler on the example's own renders, and export it as upscaler.onnx.

    pip install torch onnxscript
    python examples/upscale/train.py

It takes under ten minutes on one CPU core.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from scene import Photographer, headless_context, to_image
from torch import nn
from tqdm import trange

FIRST_SEED = 1000  # Lower seeds are kept for judging the network.
FRAME_SIZE = (320, 180)
CHANNELS = 16
PATCH, BATCH = 32, 12

Pair = tuple[torch.Tensor, torch.Tensor]


class Upscaler(nn.Module):  # type: ignore[misc]
    """Five small convolutions that correct a linear enlargement."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, CHANNELS, 3, padding=1), nn.ReLU()]
        for _ in range(3):
            layers += [nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.ReLU()]
        self.detail = nn.Sequential(*layers, nn.Conv2d(CHANNELS, 12, 3, padding=1))
        self.enlarge = nn.Conv2d(3, 12, 1, bias=False)
        with torch.no_grad():
            # Start as nearest-neighbour enlargement, with first filters that see edges and
            # not brightness, so that the training goes into the detail.
            self.enlarge.weight.copy_(torch.eye(3).repeat_interleave(4, 0)[..., None, None])
            for conv in self.detail[::2]:
                nn.init.kaiming_normal_(conv.weight)
                nn.init.zeros_(conv.bias)
            self.detail[0].weight -= self.detail[0].weight.mean((2, 3), keepdim=True)
            self.detail[-1].weight *= 0.1

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        return nn.functional.pixel_shuffle(self.enlarge(frame) + self.detail(frame), 2)


def render_pairs(count: int) -> list[Pair]:
    def pixels(image: Image.Image) -> torch.Tensor:
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    photographer = Photographer(headless_context(), FRAME_SIZE)
    return [
        (pixels(to_image(photographer.small.draw(seed))), pixels(photographer.reference(seed)))
        for seed in trange(FIRST_SEED, FIRST_SEED + count, desc="rendering")
    ]


def sample_patches(pairs: list[Pair], rng: np.random.Generator) -> Pair:
    small, large = [], []
    for index in rng.integers(len(pairs), size=BATCH):
        x, y = rng.integers(np.subtract(FRAME_SIZE, PATCH - 1))
        colours = rng.permutation(3)
        frame, reference = pairs[index]
        small.append(frame[:, y : y + PATCH, x : x + PATCH][colours])
        large.append(reference[:, 2 * y : 2 * (y + PATCH), 2 * x : 2 * (x + PATCH)][colours])
    frames = torch.stack(small).contiguous(memory_format=torch.channels_last)
    return frames / 255, torch.stack(large) / 255


def train(pairs: list[Pair], steps: int) -> Upscaler:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = Upscaler()
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, total_steps=steps, pct_start=0.05, cycle_momentum=False
    )
    progress = trange(steps, desc="training", mininterval=2)
    for _ in progress:
        frames, references = sample_patches(pairs, rng)
        loss = nn.functional.smooth_l1_loss(network(frames), references, beta=0.03)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.5f}", refresh=False)
    return network


def export(network: Upscaler, path: Path) -> None:
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format).eval(),
        (torch.zeros(2, 3, 36, 64),),
        input_names=["frame"],
        output_names=["upscaled"],
        dynamic_shapes=[{0: "batch", 2: "height", 3: "width"}],
        opset_version=18,
    )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of whoever trained it.
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the upscaler on rendered scenes.")
    parser.add_argument("--scenes", type=int, default=40)
    parser.add_argument("--steps", type=int, default=11_000)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("upscaler.onnx"))
    args = parser.parse_args()
    torch.set_flush_denormal(True)  # Adam's averages for idle channels would slow a CPU down.
    export(train(render_pairs(args.scenes), args.steps), args.output)


if __name__ == "__main__":
    main()
