"""Usage: make_models.py FOLDER. Exports small models with random weights for use_library.py.

Each has the inputs, the outputs and the kinds of layers of the one that its library would download.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model
from torch import nn
from torch.nn import functional


def block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.PReLU(outputs))


class Segmenter(nn.Module):
    """As rembg's U2-Net."""

    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(3, 8), block(8, 8, dilation=2), block(16, 1)

    def forward(self, image):
        fine = self.down(image)
        coarse = self.middle(functional.max_pool2d(fine, 2, ceil_mode=True))
        enlarged = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return self.up(torch.cat([fine, enlarged], 1)).sigmoid()


class FaceDetector(nn.Module):
    """As insightface's SCRFD: scores, boxes and five landmarks, at three strides."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 8, 2), block(8, 8, 2))
        self.levels = nn.ModuleList(block(8, 8, 2) for _ in range(3))
        self.head = nn.Conv2d(8, 2 * 15, 3, padding=1)

    def forward(self, image):
        x, rows = self.stem(image), []
        for level in self.levels:
            x = level(x)
            rows.append(self.head(x).permute(0, 2, 3, 1).reshape(-1, 15))
        face = torch.tensor([-1.0, -1, 1, -1, 0, 0, -1, 1, 1, 1])
        scores = [row[:, :1].sigmoid() for row in rows]
        return *scores, *(row[:, 1:5] + 3 for row in rows), *(row[:, 5:] + face for row in rows)


class Speaker(nn.Module):
    """As Kokoro: each token lasts for a predicted number of frames, which become sound."""

    def __init__(self):
        super().__init__()
        self.embedding, self.style = nn.Embedding(178, 16), nn.Linear(256, 16)
        self.context = nn.LSTM(16, 8, batch_first=True, bidirectional=True)
        self.vocoder = nn.ConvTranspose1d(16, 1, 600, 300)

    def forward(self, tokens, style, speed):
        x = self.context(self.embedding(tokens) + self.style(style))[0][0]
        lengths = torch.round(x.sigmoid().sum(1) / 3 / speed).clamp(min=1).long()
        ends = lengths.cumsum(0)
        frames = torch.arange(ends[-1])[:, None]
        alignment = ((frames < ends) & (frames >= ends - lengths)).float()
        return self.vocoder((alignment @ x).T[None]).sin().flatten()


def export(module, path, free_axes=None, **feeds):
    path.parent.mkdir(exist_ok=True)
    options = {"input_names": list(feeds), "dynamic_axes": free_axes, "dynamo": False}
    torch.onnx.export(module.eval(), tuple(feeds.values()), path, **options)


def export_transformers(folder):
    bert = transformers.BertConfig(100, 32, 2, 4, 64, num_labels=3, initializer_range=0.3)
    gpt2 = transformers.GPT2Config(100, 64, 32, 2, 4, initializer_range=0.3, eos_token_id=None)
    t5 = transformers.T5Config(100, 32, 8, 64, 2, 2, 4, initializer_factor=2.0)
    t5.decoder_start_token_id = 0
    for task, model in {
        "text-classification": transformers.BertForSequenceClassification(bert),
        "text-generation-with-past": transformers.GPT2LMHeadModel(gpt2),
        "text2text-generation-with-past": transformers.T5ForConditionalGeneration(t5),
    }.items():
        path = folder / model.config.model_type
        onnx_export_from_model(model.eval(), path, task=task, do_validation=False)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    export(Segmenter(), folder / "segmenter.onnx", image=torch.zeros(1, 3, 320, 320))

    free = {"image": {2: "height", 3: "width"}}
    export(FaceDetector(), folder / "faces/detect.onnx", free, image=torch.zeros(1, 3, 64, 64))
    layers = [block(3, 8, 2), block(8, 8, 2), block(8, 8, 2), nn.Flatten(), nn.Linear(1568, 32)]
    export(nn.Sequential(*layers), folder / "faces/embed.onnx", image=torch.zeros(1, 3, 112, 112))

    feeds = {"tokens": torch.ones(1, 9).long(), "style": torch.ones(1, 256), "speed": torch.ones(1)}
    export(Speaker(), folder / "speaker.onnx", {"tokens": {1: "length"}}, **feeds)
    np.savez(folder / "voices.npz", narrator=torch.randn(510, 1, 256).numpy())

    export_transformers(folder)
