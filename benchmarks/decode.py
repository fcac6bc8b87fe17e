"""How long a language model takes for a prompt and for a token: python -m benchmarks.decode

Batch 1 and 4-bit weights. A prompt of 128 tokens is followed by 128 single ones, and so is a cache
of 4,096. The cache stays on the device, and every step's logits come back to numpy. The last
logits of each part are checked against onnxruntime's CPU provider.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.decoder_files import SIZES, Size, write_gguf, write_onnx
from benchmarks.peers import webgpu_session
from benchmarks.timing import SECONDS_TO_SPEED_UP, keep_busy
from benchmarks.workloads import Array, Feeds

PROMPT, TOKENS, LONG = 128, 128, 4096
ROUNDS = 3
TOLERANCE = 1e-3


class Result(NamedTuple):
    """Milliseconds, and the largest relative error."""

    prompt: float
    token: float
    late_token: float
    error: float = float("nan")


class Decoder:
    """One step after another, each on the cache of the one before."""

    def __init__(self, session: Any, size: Size) -> None:
        self.session, self.size, self.length = session, size, 0
        self.names = [item.name for item in session.get_inputs()[2:]]
        self.cache: Sequence[Any] = []

    def start(self, length: int) -> None:
        shape = (1, self.size.kv_heads, length, self.size.head)
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.cache, self.length = [values] * len(self.names), length

    def feeds(self, count: int) -> Feeds:
        ids = np.arange(self.length, self.length + count)[None] * 7919 % self.size.vocabulary
        mask = np.ones((1, self.length + count), np.int64)
        return dict(zip(self.names, self.cache, strict=True), input_ids=ids, attention_mask=mask)

    def step(self, count: int) -> Array:
        logits, *self.cache = self.run(self.feeds(count))
        self.length += count
        return np.array(np.asarray(logits)[0, -1])

    def run(self, feeds: Feeds) -> Sequence[Any]:
        return list(self.session.run(None, feeds))


class Engine(Decoder):
    def run(self, feeds: Feeds) -> Sequence[Any]:
        return list(self.session.run_tensors(None, feeds))


class WebGPU(Decoder):
    def run(self, feeds: Feeds) -> Sequence[Any]:
        binding = self.session.io_binding()
        for name, value in feeds.items():
            on_host = isinstance(value, np.ndarray)
            (binding.bind_cpu_input if on_host else binding.bind_ortvalue_input)(name, value)
        binding.bind_output("logits")
        for name in self.names:
            binding.bind_output(name.replace("past", "present"), "webgpu")
        self.session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        return [logits.numpy(), *cache]


def open_decoder(peer: str, path: Path, size: Size) -> Decoder:
    if peer == "engine":
        import webgl_engine as we

        return Engine(we.InferenceSession(path, fallback="error"), size)
    if peer == "webgpu":
        return WebGPU(webgpu_session(path)[0], size)
    import onnxruntime

    return Decoder(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), size)


def expected_logits(reference: Decoder) -> list[Array]:
    """The single tokens go in at once, which must give the same."""
    reference.start(0)
    early = [reference.step(PROMPT), reference.step(TOKENS)]
    reference.start(LONG)
    return [*early, reference.step(TOKENS)]


def measure(decoder: Decoder, expected: list[Array]) -> Result:
    def timed(count: int, steps: int) -> tuple[float, Array]:
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            logits = decoder.step(count)
            times.append(1000 * (time.perf_counter() - start))
        return statistics.median(times), logits

    def one_round() -> list[tuple[float, Array]]:
        decoder.start(0)
        early = [timed(PROMPT, 1), timed(1, TOKENS)]
        decoder.start(LONG)
        return [*early, timed(1, TOKENS)]

    one_round()
    keep_busy(one_round, SECONDS_TO_SPEED_UP)
    rounds = [one_round() for _ in range(ROUNDS)]
    pairs = zip(rounds[-1], expected, strict=True)
    errors = [np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for (_, got), wanted in pairs]
    prompt, token, late_token = np.median([[ms for ms, _ in each] for each in rounds], axis=0)
    return Result(prompt, token, late_token, float(np.max(errors)))


def llama_bench(program: Path, path: Path) -> Result:
    """It checks no result, and leaves a prompt's logits but the last on the GPU."""

    def milliseconds(prompt: int, tokens: int, depth: int) -> float:
        sizes = ["-p", str(prompt), "-n", str(tokens), "-d", str(depth)]
        command = [str(program), "-m", str(path), *sizes, "-fa", "1", "-o", "json"]
        (test,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return float(statistics.median(test["samples_ns"]) / 1e6 / max(tokens, 1))

    tokens = (milliseconds(0, TOKENS, depth) for depth in (PROMPT, LONG))
    return Result(milliseconds(PROMPT, 0, 0), *tokens)


def print_profiles(decoder: Decoder) -> None:
    """The GPU's time for each shader, added up over the layers."""
    cases = {"prompt": (0, PROMPT), "token": (PROMPT, 1), "late token": (LONG, 1)}
    for title, (length, count) in cases.items():
        decoder.start(length)
        if length:
            decoder.step(1)
        rows = decoder.session.profile(decoder.feeds(count)).rows()
        kinds: dict[tuple[str, str], list[float]] = {}
        for row in rows:
            kinds.setdefault((row["node"].split()[0], row["shader"]), []).append(
                row["microseconds"]
            )
        print(f"  {title}: {sum(map(sum, kinds.values())):.0f} us in {len(rows)} kernels")
        for (node, shader), times in sorted(kinds.items(), key=lambda item: -sum(item[1])):
            print(f"  {sum(times):10.0f} us {len(times):4} x {node} ({shader})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    parser.add_argument("--peers", nargs="*", choices=["webgpu", "cpu"], default=[])
    parser.add_argument("--llama-bench", type=Path, help="the path of llama.cpp's program")
    parser.add_argument("--profile", action="store_true", help="list the engine's kernels")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    wrong = []
    print(f"{'ms':14} {'prompt':>8} {'token':>8} {f'at {LONG}':>8} {'error':>8}")
    for name in arguments.sizes:

        def report(peer: str, result: Result, name: str = name) -> None:
            times = " ".join(f"{ms:8.2f}" for ms in result[:3])
            print(f"{name:4} {peer:9} {times} {result.error:8.1e}", flush=True)

        with TemporaryDirectory() as folder:
            size = SIZES[name]
            path = write_onnx(size, Path(folder))
            expected = expected_logits(open_decoder("cpu", path, size))
            for peer in ("engine", *arguments.peers):
                decoder = open_decoder(peer, path, size)
                report(peer, result := measure(decoder, expected))
                if not result.error < TOLERANCE:
                    wrong.append(f"{name} on {peer}")
                if arguments.profile and peer == "engine":
                    print_profiles(decoder)
            if arguments.llama_bench:
                report(
                    "llama.cpp", llama_bench(arguments.llama_bench, write_gguf(size, Path(folder)))
                )
    if wrong:
        raise SystemExit(f"wrong logits: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
