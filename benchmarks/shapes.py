"""Trained models with a new shape on every call: `python -m benchmarks.shapes`."""

import argparse
import importlib
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.peers import PEERS, Engine
from benchmarks.report import cell, markdown
from benchmarks.worker import Fields, Worker
from benchmarks.workloads import CACHE, Array, Case, Feeds

WARM_UP_CALLS, CALLS = 20, 200
# So many calls have their results checked, and their shapes timed in sessions of their own.
SAMPLES = 8
SHAPE_PEERS = ("engine", "webgpu", "cpu")


def _real_models() -> Any:
    return importlib.import_module("tests.real_models")


@cache
def _page() -> Array:
    text = "\n".join([" ".join(_real_models().SENTENCES)] * 30)
    return np.asarray(_real_models().printed([text], 1248, 1248)["x"])


def _tokens(rng: np.random.Generator) -> Feeds:
    ids = rng.integers(1000, 30000, (rng.integers(1, 9), rng.integers(8, 257)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _picture(rng: np.random.Generator) -> Feeds:
    height, width = 32 * rng.integers(20, 40, 2)
    return {"x": _page()[..., :height, :width].copy()}


def _lines(rng: np.random.Generator) -> Feeds:
    return {"x": _page()[..., :48, : rng.integers(320, 901)].repeat(6, 0)}


def _phonemes(rng: np.random.Generator) -> Feeds:
    ids = rng.integers(14, 60, (1, rng.integers(20, 201)))
    # The first and last scales are the noise, which would differ between the peers.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


class Stream(NamedTuple):
    """`tolerance` is for the norm of the difference from ONNX Runtime CPU over the result's."""

    title: str
    make_feeds: Callable[[np.random.Generator], Feeds]
    tolerance: float

    def feeds(self, call: int) -> Feeds:
        return self.make_feeds(np.random.default_rng(call))


STREAMS = {
    "trained-minilm": Stream("MiniLM", _tokens, 1e-4),
    # A difference in the last digit moves a quantised value by a whole step.
    "trained-minilm-int8": Stream("MiniLM int8", _tokens, 0.3),
    "ocr-detection": Stream("PP-OCR detection", _picture, 1e-3),
    "ocr-reading": Stream("PP-OCR reading", _lines, 1e-3),
    "piper": Stream("Piper", _phonemes, 2e-2),
}
_FIGURES = {
    "median_ms": "Median",
    "mean_ms": "Mean",
    "again_median_ms": "Repeated: median",
    "again_mean_ms": "mean",
    "against_own_session": "Against a session for one shape",
    "recordings": "Recordings",
    "compiles": "Compiles",
}
_SAMPLED = range(WARM_UP_CALLS, WARM_UP_CALLS + CALLS, CALLS // SAMPLES)


def prepare(case: Case) -> None:
    """Put the model and the sampled calls' answers in the cache, unless they are there."""
    path, real = case.file(".onnx"), _real_models()
    case.reference_file().parent.mkdir(parents=True, exist_ok=True)
    packaged = {"ocr-detection": "detect", "ocr-reading": "read"}
    on_hub = {
        "trained-minilm": (real.MINILM, "onnx/model.onnx"),
        "trained-minilm-int8": (real.MINILM, "onnx/model_quantized.onnx"),
        "piper": real.PIPER,
    }
    if not path.exists() and case.model in packaged:
        path.write_bytes(real.packaged_model(packaged[case.model]))
    elif not path.exists():
        shutil.copy(real.hf_hub_download(*on_hub[case.model]), path)
    if missing := [call for call in _SAMPLED if not case.reference_file(call).exists()]:
        peer = PEERS["cpu"](case, "float32")
        for call in missing:
            np.save(case.reference_file(call), peer.run(STREAMS[case.model].feeds(call)))


def measure(name: str, case: Case, seconds: float) -> Iterator[Fields]:
    """The stream's times. For the engine, also those of the same shapes when they are repeated.

    A peer gets through as much of the stream as it can in `seconds`.
    """
    stream, peer = STREAMS[case.model], PEERS[name](case, "float32")
    for call in range(WARM_UP_CALLS):
        peer.run(stream.feeds(call))
    warm_up = partial(timing.keep_busy, partial(peer.run, stream.feeds(1)), peer.warm_up_seconds)
    calls = range(WARM_UP_CALLS, WARM_UP_CALLS + CALLS)

    def times(repeated: bool) -> list[float]:
        # The feeds are made first, since the GPU would lower its clock in the pauses. Each call
        # has its own, so that none finds them in the processor's cache.
        groups = [[stream.feeds(call) for _ in range(1 + repeated)] for call in calls]
        warm_up()
        samples, deadline = [], time.perf_counter() + seconds
        for group in groups:
            samples.append([timing.once_ms(partial(peer.run, feeds)) for feeds in group][-1])
            if time.perf_counter() > deadline and not isinstance(peer, Engine):
                break
        return samples

    before = peer.device.stats() if isinstance(peer, Engine) else None
    new = times(repeated=False)
    for call in _SAMPLED:
        case.check(peer.run(stream.feeds(call)), stream.tolerance, call)
    yield {"median_ms": statistics.median(new), "mean_ms": statistics.mean(new), "calls": len(new)}
    yield peer.about
    if not (before and isinstance(peer, Engine)):
        return
    after, again = peer.device.stats(), times(repeated=True)
    yield {
        "again_median_ms": statistics.median(again),
        "again_mean_ms": statistics.mean(again),
        "recordings": after.recordings - before.recordings,
        "compiles": after.programs_compiled - before.programs_compiled,
    }
    slowdowns = []
    for call in _SAMPLED:
        with type(peer.session)(case.file(".onnx"), device=peer.device) as alone:
            feeds = stream.feeds(call)
            runs = [partial(session.run, None, feeds) for session in (peer.session, alone)]
            runs[1]()
            timing.keep_busy(runs[0], 0.3)
            shared, own = (timing.median_ms(run, 0.05) for run in runs)
        slowdowns.append(shared / own)
    yield {"against_own_session": statistics.median(slowdowns)}
    peer.device.close()


def table(cache_folder: Path, models: list[str], peers: list[str], timeout: float) -> str:
    """Measure, and print each figure as it comes."""
    rows = [["", *_FIGURES.values()]]
    others = [peer for peer in peers if peer != "engine"]
    rows[0] += [PEERS[peer].title for peer in others]
    cases = [Case(cache_folder, model, 1) for model in models]
    results = {(case, peer): Fields() for case in cases for peer in ["", *SHAPE_PEERS]}
    for peer in ["", *peers]:
        with Worker(timeout) as worker:
            for case in cases:
                job = partial(measure, peer, seconds=timeout / 20) if peer else prepare
                for fields in worker.run(job, case):
                    results[case, peer].update(fields)
                    print(case.model, peer, {k: cell(v) for k, v in fields.items()}, flush=True)
    for case in cases:
        model, found = case.model, {peer: results[case, peer] for peer in SHAPE_PEERS}
        ours = found["engine"]
        row = [STREAMS[model].title, *(cell(ours.get(name)) for name in _FIGURES)]
        for theirs in (found[peer].get("median_ms") for peer in others):
            ratio = (
                f" ({cell(theirs / ours['median_ms'])}x)" if theirs and "median_ms" in ours else ""
            )
            row.append(cell(theirs) + ratio)
        rows.append(row)
    return markdown(f"A new shape on each of {CALLS} calls, numpy in to numpy out, ms", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--peers", nargs="+", choices=SHAPE_PEERS, default=list(SHAPE_PEERS))
    parser.add_argument("--cache", type=Path, default=CACHE, help="folder for the models")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for a peer")
    args = parser.parse_args()
    print(table(args.cache.resolve(), args.models, args.peers, args.timeout))


if __name__ == "__main__":
    main()
