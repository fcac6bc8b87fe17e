"""MiniLM as onnxruntime's quantisers write it, beside float32: `python -m benchmarks.quantized`."""

import argparse
import logging
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import webgl_engine as we
from benchmarks import timing
from benchmarks.workloads import CACHE, Case, prepare

ROUNDS, SECONDS = 10, 0.05


def write_forms(case: Case, folder: Path) -> Iterator[tuple[str, Path]]:
    plain, path = case.file(".onnx"), folder / "quantized.onnx"
    yield "float32", plain
    quantizer = MatMulNBitsQuantizer(str(plain), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    yield "4-bit", path
    # Without `reduce_range`, onnxruntime's own products saturate on some CPUs.
    quantization.quantize_dynamic(plain, path, reduce_range=True)
    yield "int8, dynamic", path
    reader = SimpleNamespace(get_next=partial(next, iter([case.feeds()]), None))
    quantization.quantize_static(plain, path, reader, reduce_range=True)
    yield "int8, QDQ", path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=CACHE, help="folder for exported models")
    case = Case(parser.parse_args().cache, "minilm", 1)
    logging.disable(logging.WARNING)  # The quantisers report on every node.
    prepare([case])
    feeds, device, forms = case.feeds(), we.Device(), {}
    with TemporaryDirectory() as folder:
        for name, path in write_forms(case, Path(folder)):
            session = we.InferenceSession(path, device=device, fallback="error")
            peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            errors = [case.check(each.run(None, feeds)[0], np.inf) for each in (session, peer)]
            forms[name] = (
                partial(session.run, None, feeds),
                errors,
                len(session.profile(feeds).kernels),
            )

    timing.keep_busy(forms["float32"][0], timing.SECONDS_TO_SPEED_UP)
    rounds = [[timing.median_ms(run, SECONDS) for run, *_ in forms.values()] for _ in range(ROUNDS)]
    print(f"{device.renderer}; the errors are against the float32 file")
    print(f"{'':14} {'ms':>7} {'kernels':>8} {'error':>8} {'ORT CPU':>8}")
    for place, (name, (_, (own, theirs), kernels)) in enumerate(forms.items()):
        ms = statistics.median(each[place] for each in rounds)
        print(f"{name:14} {ms:7.3f} {kernels:8} {own:8.1e} {theirs:8.1e}")


if __name__ == "__main__":
    main()
