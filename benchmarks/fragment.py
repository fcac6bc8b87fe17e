"""The forms of the fragment stage's Conv and MatMul, against the plain one.

python -m benchmarks.fragment [--cache FOLDER]
"""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

import numpy as np

import webgl_engine as we
from benchmarks import timing
from benchmarks.workloads import CACHE, MODELS, Array, Case, prepare
from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access
from webgl_engine.kernels import pixel_blocks, tilings
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import FLOAT32
from webgl_engine.textures.tensor import View

SIDE = 1024
SECONDS = 0.5
MATMUL_2X2 = Path(__file__).with_name("matmul_2x2.glsl").read_text("utf-8")


def forcing(tiling: tilings.Tiling) -> AbstractContextManager[object]:
    return mock.patch.object(tilings, "for_fragments", lambda problem: tiling)


def warm_median_ms(work: timing.Work) -> float:
    timing.keep_busy(work, timing.SECONDS_TO_SPEED_UP)
    return timing.median_ms(work, SECONDS)


def model_ms(device: we.Device, case: Case) -> float:
    feeds = case.feeds()
    with we.InferenceSession(case.file(".onnx"), device=device) as session:
        case.check(session.run(None, feeds)[0], 1e-4)
        return warm_median_ms(lambda: session.run(None, feeds))


def packed_2x2(ctx: OpContext, a: View, b: View, targets: int) -> list[View]:
    """The targets' texels as they lie: neither packing the operands nor joining these is timed."""
    inputs = {"a": (a, Access(Layout.packed())), "b": (b, Access(Layout.packed()))}
    options = {"constants": {"targets": targets}, "uniforms": {"side": SIDE // 2}}
    if targets == 4:
        return ctx.compute_block(MATMUL_2X2, inputs, FLOAT32, (SIDE // 4, SIDE), **options)
    shape, layout = (SIDE // 2, 2 * SIDE), Layout.packed(1)
    return [ctx.compute(MATMUL_2X2, inputs, FLOAT32, shape, layout=layout, entry="quad", **options)]


def from_2x2(targets: list[Array]) -> Array:
    across = round(len(targets) ** 0.5)
    blocks = np.reshape(targets, (across, across, SIDE // 2 // across, -1, 2, 2))
    return blocks.transpose(2, 0, 4, 3, 1, 5).reshape(SIDE, SIDE)


def compare_products(device: we.Device) -> None:
    left, right = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    a, b = we.Tensor(left), we.Tensor(right)

    def report(
        name: str, multiply: Callable[[], list[View]], join: Callable[[list[Array]], Array]
    ) -> None:
        np.testing.assert_allclose(
            join([np.asarray(x) for x in multiply()]), left @ right, atol=1e-3
        )

        def run() -> None:
            multiply()
            device.finish()

        print(f"MatMul {SIDE}, {name}: {warm_median_ms(run):.1f} ms")

    with we.InferenceHandler(device) as handler, handler.active():
        ctx = OpContext(handler)
        with forcing(tilings.PLAIN):
            report("plain", lambda: [matmul(ctx, a, b)], np.vstack)
        report("four targets", lambda: [matmul(ctx, a, b)], np.vstack)
        report("2x2", lambda: packed_2x2(ctx, a, b, 1), from_2x2)
        report("2x2 and four targets", lambda: packed_2x2(ctx, a, b, 4), from_2x2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=CACHE, help="folder for exported models")
    cache = parser.parse_args().cache
    with we.Device(stage="fragment") as device:
        print(device.renderer)
        compare_products(device)
        for model in ("resnet50", "minilm"):
            case = Case(cache, model, 1)
            prepare([case])
            blocks = model_ms(device, case)
            with forcing(tilings.PLAIN), mock.patch.object(pixel_blocks, "pays", lambda *_: False):
                plain = model_ms(device, case)
            print(
                MODELS[model].title,
                f"{blocks:.1f} ms, plain {plain:.1f} ms ({plain / blocks:.2f}x)",
            )


if __name__ == "__main__":
    main()
