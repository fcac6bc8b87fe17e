"""Trained ResNets as ONNX models, assembled from the hub's weights with no PyTorch.

python examples/resnet.py resnet50 resnet50.onnx
"""

import argparse
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

# The timm project's ImageNet weights.
REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def load_resnet(name: str) -> onnx.ModelProto:
    """A model from `image` (batch x 3 x height x width) to `logits` (batch x 1000)."""
    graph = _Builder(load_file(hf_hub_download(REPOSITORIES[name], "model.safetensors")))
    x = graph.node("Relu", [graph.convolve("image", "conv1", "bn1", stride=2)])
    x = graph.node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in (1, 2, 3, 4):
        for block in count():
            if f"layer{layer}.{block}.conv1.weight" not in graph.weights:
                break
            stride = 2 if layer > 1 and block == 0 else 1
            x = graph.residual_block(x, f"layer{layer}.{block}", stride)
    x = graph.node("Flatten", [graph.node("GlobalAveragePool", [x])])
    graph.node("Gemm", [x, *graph.parameters("fc", "weight", "bias")], "logits", transB=1)

    float32 = onnx.TensorProto.FLOAT
    image = helper.make_tensor_value_info("image", float32, ["batch", 3, "height", "width"])
    logits = helper.make_tensor_value_info("logits", float32, ["batch", 1000])
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, name, [image], [logits], graph.initializers),
        opset_imports=[helper.make_opsetid("", 18)],
    )


def load_photo(path: Path, size: tuple[int, int] = (224, 224)) -> NDArray[np.float32]:
    """The middle of a photo as the ResNets want it: normalised, 1 x 3 x height x width."""
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, size), np.float32) / 255
    return ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32, order="C")


class _Builder:
    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, op: str, inputs: list[str], name: str = "", **attributes: Any) -> str:
        name = name or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def parameters(self, module: str, *fields: str) -> list[str]:
        names = [f"{module}.{field}" for field in fields]
        self.initializers += [numpy_helper.from_array(self.weights[name], name) for name in names]
        return names

    def convolve(self, x: str, conv: str, norm: str, stride: int) -> str:
        pads = [self.weights[f"{conv}.weight"].shape[-1] // 2] * 4
        weight = self.parameters(conv, "weight")
        x = self.node("Conv", [x, *weight], conv, strides=[stride] * 2, pads=pads)
        statistics = self.parameters(norm, "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", [x, *statistics], norm)

    def residual_block(self, x: str, block: str, stride: int) -> str:
        bottleneck = f"{block}.conv3.weight" in self.weights
        y = x
        for index, step in enumerate([1, stride, 1] if bottleneck else [stride, 1], start=1):
            if index > 1:
                y = self.node("Relu", [y])
            y = self.convolve(y, f"{block}.conv{index}", f"{block}.bn{index}", step)
        if f"{block}.downsample.0.weight" in self.weights:
            x = self.convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.node("Relu", [self.node("Add", [y, x])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Save a trained ResNet as an ONNX file.")
    parser.add_argument("name", choices=REPOSITORIES)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    onnx.save(load_resnet(args.name), args.output)
