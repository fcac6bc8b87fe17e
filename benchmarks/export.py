"""The benchmark's networks: transformers' own, with seeded weights, through torch.onnx."""

from dataclasses import replace
from typing import Any

import onnx
import torch
import transformers
from torch import nn

from benchmarks.workloads import Case


class Network(nn.Module):  # type: ignore[misc]
    """A transformers model with positional inputs and one output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def export(case: Case) -> onnx.ModelProto:
    """Save the network for the PyTorch peers, and export it with dynamic batch and length."""
    torch.manual_seed(0)
    feeds = replace(case, batch=4).feeds()
    inputs = tuple(torch.from_numpy(array) for array in feeds.values())
    network = Network(_architecture(case.model))
    _randomise(network, inputs)
    torch.save(network, case.file(".pt"))

    # PyTorch keeps its fused attention. Exported, that has an IsNaN in every layer, for which
    # WebGPU would go back to the CPU: the plain form is the fair one.
    network.model.set_attn_implementation("eager")
    axes = {0: "batch", 1: "length"} if case.model == "minilm" else {0: "batch"}
    program = torch.onnx.export(
        network,
        inputs,
        input_names=list(feeds),
        output_names=["output"],
        dynamic_shapes={"inputs": (axes,) * len(inputs)},
        dynamo=True,
        verbose=False,
    )
    model: onnx.ModelProto = program.model_proto
    return model


def _architecture(name: str) -> Any:
    if name == "resnet50":
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    if name == "mobilenetv2":
        config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
        return transformers.MobileNetV2ForImageClassification(config)
    if name == "vit":
        return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return transformers.BertModel(config, add_pooling_layer=False)


def _randomise(network: Network, inputs: tuple[torch.Tensor, ...]) -> None:
    """Keep activations near unit size in every layer.

    The stock initialisation has zero biases and identity normalisations, and its activations
    fade away, so a wrong kernel could pass the check.
    """
    network.eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.weight.normal_(0, module.weight[0].numel() ** -0.5)
            if module.bias is not None:
                module.bias.normal_(0, 0.1)
        elif isinstance(module, nn.LayerNorm):
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.1)
        elif isinstance(module, nn.BatchNorm2d):
            # With biases around zero a deep random network is chaotic and magnifies rounding.
            module.weight.uniform_(0.5, 1.0)
            module.bias.uniform_(0.0, 1.5)
            module.momentum = 1.0
            module.train()
    network(*inputs)  # Sets the running statistics.
    network.eval()
