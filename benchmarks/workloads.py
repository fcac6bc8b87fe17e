"""What is measured: the models, their seeded inputs and the answers that they must give."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from platformdirs import user_cache_path

Array = NDArray[Any]
Feeds = dict[str, Array]

CACHE = user_cache_path("webgl-engine") / "benchmarks"
MATMUL_SIDE = 4096
TOKENS = 128


class Model(NamedTuple):
    """`shape` is that of one item of its input. Unless `batched`, it only ever gets one."""

    title: str
    shape: tuple[int, ...] = (3, 224, 224)
    batched: bool = False

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 3


MODELS = {
    "resnet50": Model("ResNet-50", batched=True),
    "mobilenetv2": Model("MobileNetV2", batched=True),
    "minilm": Model("MiniLM", (TOKENS,), batched=True),
    "vit": Model("ViT-B/16", batched=True),
    "convnext": Model("ConvNeXt-T"),
    "efficientnet": Model("EfficientNet-B0"),
    "unet": Model("U-Net", (3, 256, 256)),
    "whisper": Model("Whisper-tiny encoder", (80, 3000)),
    "upscaler": Model("Upscaler", (3, 360, 640)),
    "lstm": Model("LSTM", (200, 256)),
    "matmul": Model("MatMul 4096", (MATMUL_SIDE, MATMUL_SIDE)),
}


@dataclass(frozen=True)
class Case:
    """One model at one batch size, with its files in a cache folder."""

    cache: Path
    model: str
    batch: int

    def file(self, suffix: str) -> Path:
        return self.cache / f"{self.model}{suffix}"

    def feeds(self) -> Feeds:
        rng, model = np.random.default_rng([self.batch, TOKENS]), MODELS[self.model]
        if self.model == "matmul":
            return {name: rng.standard_normal(model.shape, np.float32) for name in "ab"}
        if self.model == "minilm":
            ids = rng.integers(1000, 30000, (self.batch, TOKENS))
            mask = np.ones_like(ids)
            mask[1::2, TOKENS * 3 // 4 :] = 0
            return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        if not model.takes_images:
            return {"features": rng.standard_normal((self.batch, *model.shape), np.float32)}
        # Tinted blocks under the noise, so that pooling leaves each image an answer of its own.
        blocks = rng.standard_normal((self.batch, 3, 4, 4), np.float32)
        blocks = blocks.repeat(model.shape[1] // 4, 2).repeat(model.shape[2] // 4, 3)
        return {"image": blocks + rng.standard_normal(blocks.shape, np.float32)}

    def reference_file(self, call: int = 0) -> Path:
        return self.cache / "references" / f"{self.model}-{self.batch}-{call}.npy"

    def check(self, actual: Array, tolerance: float, call: int = 0) -> float:
        """The norm of the difference from ONNX Runtime CPU's answer over that answer's norm."""
        expected = np.load(self.reference_file(call)).astype(np.float64)
        if actual.shape != expected.shape:
            raise ValueError(f"wrong result: shape {actual.shape}, expected {expected.shape}")
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        if not error <= tolerance:
            raise ValueError(f"wrong result: error {error:.1e}, allowed {tolerance:.0e}")
        return error


def prepare(cases: list[Case]) -> None:
    """Put one model's ONNX file and reference answers in the cache, unless they are there."""
    import onnxruntime

    model, path = cases[0].model, cases[0].file(".onnx")
    cases[0].reference_file().parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        for stale in cases[0].reference_file().parent.glob(f"{model}-*.npy"):
            stale.unlink()
        partial = path.with_suffix(".partial")
        partial.write_bytes(_build(cases[0]).SerializeToString())
        partial.replace(path)

    if missing := [case for case in cases if not case.reference_file().exists()]:
        options = onnxruntime.SessionOptions()
        # The other models are being prepared on the same cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        for case in missing:
            np.save(case.reference_file(), session.run(None, case.feeds())[0])


def _build(case: Case) -> onnx.ModelProto:
    if case.model != "matmul":
        from benchmarks.export import export  # PyTorch is not needed once the cache is full.

        return export(case)
    matrix = f"float[{MATMUL_SIDE}, {MATMUL_SIDE}]"
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 18]> '
        f"product ({matrix} a, {matrix} b) => ({matrix} output) {{ output = MatMul(a, b) }}"
    )
