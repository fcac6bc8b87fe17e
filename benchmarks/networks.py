"""The benchmark's architectures, without their weights: transformers' own where it has them."""

from collections.abc import Callable
from itertools import pairwise

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.whisper.modeling_whisper import WhisperEncoder


class FirstOutput(nn.Module):  # type: ignore[misc]
    """A model with positional inputs, and only the first of its outputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


class UNet(nn.Module):  # type: ignore[misc]
    """Four levels of two convolutions, each with GroupNorm and SiLU."""

    def __init__(self) -> None:
        super().__init__()
        widths = (64, 128, 256, 512)
        self.down = nn.ModuleList(_level(*pair) for pair in pairwise((3, *widths)))
        self.up = nn.ModuleList(_level(a + b, b) for a, b in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], 3, 1)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor]:
        skips = [self.down[0](image)]
        for level in self.down[1:]:
            skips.append(level(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for level in self.up:
            x = level(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return (self.head(x),)


def _level(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.GroupNorm(32, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class Upscaler(nn.Module):  # type: ignore[misc]
    """18 convolutions of 64 channels find what a picture enlarged four times lacks."""

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for width in (3, *[64] * 16):
            layers += [nn.Conv2d(width, 64, 3, padding=1), nn.PReLU(64)]
        self.body = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.body(image) + functional.interpolate(image, scale_factor=4),)


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet50": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=1000)
    ),
    "mobilenetv2": lambda: transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    ),
    "minilm": lambda: transformers.BertModel(
        transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        ),
        add_pooling_layer=False,
    ),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)),
    "convnext": lambda: transformers.ConvNextForImageClassification(
        transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    ),
    "efficientnet": lambda: transformers.EfficientNetForImageClassification(
        transformers.EfficientNetConfig(
            num_labels=1000, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
        )
    ),
    "unet": UNet,
    "whisper": lambda: WhisperEncoder(transformers.WhisperConfig()),
    "upscaler": Upscaler,
    "lstm": lambda: nn.LSTM(256, 256, num_layers=2, bidirectional=True, batch_first=True),
}
