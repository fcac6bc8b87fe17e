"""The benchmark's networks with seeded weights, through torch.onnx."""

from dataclasses import replace

import onnx
import torch
import transformers
from torch import nn

from benchmarks.networks import ARCHITECTURES, FirstOutput
from benchmarks.workloads import MODELS, Case


def export(case: Case) -> onnx.ModelProto:
    """Save the network for the PyTorch peers, and export it with the axes that vary dynamic."""
    torch.manual_seed(0)
    batched = MODELS[case.model].batched
    feeds = replace(case, batch=4 if batched else 1).feeds()
    inputs = tuple(torch.from_numpy(array) for array in feeds.values())
    network = FirstOutput(ARCHITECTURES[case.model]())
    _randomise(network, inputs)
    torch.save(network, case.file(".pt"))

    # PyTorch keeps its fused attention. Exported, that has an IsNaN in every layer, for which
    # WebGPU would go back to the CPU: the plain form is the fair one.
    if isinstance(network.model, transformers.PreTrainedModel):
        network.model.set_attn_implementation("eager")
    axes = {0: "batch", 1: "length"} if case.model == "minilm" else {0: "batch"}
    program = torch.onnx.export(
        network,
        inputs,
        input_names=list(feeds),
        output_names=["output"],
        dynamic_shapes={"inputs": (axes,) * len(inputs)} if batched else None,
        dynamo=True,
        verbose=False,
    )
    model: onnx.ModelProto = program.model_proto
    return model


def _randomise(network: FirstOutput, inputs: tuple[torch.Tensor, ...]) -> None:
    """Keep activations near unit size in every layer.

    The stock initialisation has zero biases and identity normalisations, and its activations
    fade away, so a wrong kernel could pass the check.
    """
    network.eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
            module.weight.normal_(0, module.weight[0].numel() ** -0.5)
            if module.bias is not None:
                module.bias.normal_(0, 0.1)
        elif isinstance(module, nn.LayerNorm | nn.GroupNorm):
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
