"""Write the tiny transformers in this folder, with each of PyTorch's two exporters.

Their weights are random. This needs the `benchmark` extra: python tests/exports/export.py
"""

from pathlib import Path

import onnx
import torch
import transformers

SIZES = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 20,
}


class Positional(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(name, model, inputs, axes):
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    network, names = Positional(model, list(inputs)).eval(), list(inputs)
    exporters = {
        "script": {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)},
        "dynamo": {"dynamic_shapes": {"inputs": (axes,) * len(names)}, "external_data": False},
    }
    for exporter, options in exporters.items():
        path = Path(__file__).with_name(f"{name}_{exporter}.onnx")
        torch.onnx.export(network, (*inputs.values(),), path, input_names=names, **options)
        exported = onnx.load(path)
        # Stack traces make up most of the file.
        for node in exported.graph.node:
            node.ClearField("metadata_props")
        exported.graph.ClearField("metadata_props")
        onnx.save(exported, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    vit = transformers.ViTModel(transformers.ViTConfig(image_size=24, patch_size=4, **SIZES))
    export("vit", vit, {"pixel_values": torch.randn(2, 3, 24, 24)}, {0: "batch"})
    config = transformers.LlamaConfig(
        vocab_size=50, use_cache=False, num_key_value_heads=2, **SIZES
    )
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    text = {"input_ids": torch.randint(0, 50, (2, 5)), "attention_mask": mask}
    export("llama", transformers.LlamaModel(config), text, {0: "batch", 1: "length"})
